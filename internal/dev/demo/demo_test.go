package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	dir := t.TempDir()
	run(t, &out, testbed.Binary(t), dir)

	for _, want := range []string{"second-connect", "MQTT-3.1.0-2", "resend-new-id", "tracker-09", "All went as expected"} {
		assert.Contains(t, out.String(), want)
	}
	report, err := os.ReadFile(filepath.Join(dir, "report.html"))
	require.NoError(t, err)
	for _, want := range []string{"<h1>2 faults proven, 3 suspected", `"role":"original"`, `"role":"lost"`, `"role":"offender"`} {
		assert.True(t, strings.Contains(string(report), want), "the report lacks %s", want)
	}
}

// failure records why a run gave up.
type failure struct {
	testbed.T
	reason chan string
}

func (f failure) Fatalf(format string, _ ...any) {
	f.reason <- format
	f.Skipf("gave up, as it should")
}

func TestAnotherOutcomeFailsTheDemo(t *testing.T) {
	t.Parallel()
	spared, unreported, undelivered := scenes[2], scenes[1], scenes[0]
	spared.mode = "monitor"
	unreported.findings = nil
	undelivered.delivered++
	for want, s := range map[string]scene{
		"should have been cut off": spared, "should have found": unreported, "the broker has": undelivered,
	} {
		reason := make(chan string, 1)
		testbed.Main(func(scope testbed.T) {
			d := demo{failure{scope, reason}, io.Discard, terminal.Style{}, testbed.Binary(t), startBroker(t), newRecording(io.Discard)}
			d.play(s)
		})
		close(reason)
		assert.Contains(t, <-reason, want)
	}
}
