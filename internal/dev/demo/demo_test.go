package main

import (
	"encoding/json"
	"io"
	"net/http"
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

	for _, want := range []string{
		"second-connect", "MQTT-3.1.0-2", "resend-new-id", "tracker-09", "All went as expected",
		"--mode monitor  a subscriber got 10:00 10:15 10:15 10:30 10:45 10:45  2 duplicates, 30 kWh billed",
		"--mode repair   a subscriber got 10:00 10:15 10:30 10:45              0 duplicates, 20 kWh billed",
	} {
		assert.Contains(t, out.String(), want)
	}
	report, err := os.ReadFile(filepath.Join(dir, "report.html"))
	require.NoError(t, err)
	for _, want := range []string{"<h1>2 faults proven, 3 suspected", `"role":"original"`, `"role":"lost"`, `"role":"offender"`} {
		assert.True(t, strings.Contains(string(report), want), "the report lacks %s", want)
	}
}

func TestTheLiveFleetIsRepairedAndRefused(t *testing.T) {
	t.Parallel()
	d := demo{t: t, out: io.Discard, binary: testbed.Binary(t), broker: startBroker(t)}
	proxy, admin := d.startLive()
	proxy.AwaitPort(testbed.Local, admin)
	testbed.Await(t, "four repaired meters and a refused camera", func() bool {
		response, err := http.Get("http://" + admin + "/fleet")
		require.NoError(t, err)
		defer func() { _ = response.Body.Close() }()
		var shown struct {
			Devices struct{ Total, Repaired, Refused int }
		}
		require.NoError(t, json.NewDecoder(response.Body).Decode(&shown))
		return shown.Devices.Total == len(fleet()) && shown.Devices.Repaired == 4 && shown.Devices.Refused == 1
	})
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
	unrepaired := meterRuns[0]
	unrepaired.received = meterRuns[1].received
	scene := func(s scene) func(*demo) { return func(d *demo) { d.play(s) } }
	for want, play := range map[string]func(*demo){
		"should have been cut off": scene(spared), "should have found": scene(unreported), "the broker has": scene(undelivered),
		"the subscriber got": func(d *demo) { d.runMeter(unrepaired, d.recording) },
	} {
		reason := make(chan string, 1)
		testbed.Main(func(scope testbed.T) {
			d := demo{failure{scope, reason}, io.Discard, terminal.Style{}, testbed.Binary(t), startBroker(t), newRecording(io.Discard)}
			play(&d)
		})
		close(reason)
		assert.Contains(t, <-reason, want)
	}
}
