package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func assertKeepsSecret(t *testing.T, args ...string) {
	t.Helper()
	var out strings.Builder
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	run(ended, args, strings.NewReader(""), &out, &out)
	assert.NotContains(t, strings.ToUpper(out.String()), "S3CRET", args)
}

func TestNoArgumentShowsItsSecret(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("w.yaml", []byte("listen: mqtts://127.0.0.1:0\nupstream: mqtts://127.0.0.1:1"), 0o600))
	for i, url := range testbed.SecretURLs {
		if race.Enabled && i%5 != 0 {
			continue // the detector is slow, and make test-real tries them all
		}
		for j, s := range allSettings() {
			// Most flags take a path or a word, and share their code, so they take turns.
			if (i+j)%4 == 0 || strings.Contains(s.usage, "`URL`") {
				assertKeepsSecret(t, "config", "check", "w.yaml", "--skip-files", "--"+s.flag+"="+url)
			}
		}
		for _, command := range []string{
			"", "proxy", "proxy --config", "rules", "rules --format", "config", "config check", "completion", "test-sink", "help",
			"analyze", "analyze - --keylog", "analyze - --fail-on", "analyze - --max-open",
		} {
			assertKeepsSecret(t, append(strings.Fields(command), url)...)
		}
		assertKeepsSecret(t, "proxy", "--"+url)
		t.Setenv("MQTTWARDEN_CONFIG", url)
		assertKeepsSecret(t, "proxy")
		t.Setenv("MQTTWARDEN_CONFIG", "")
	}
}

func TestNoResultFileShowsTheSecretOfAnArgument(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, url := range testbed.SecretURLs {
		for _, source := range [][]string{{url}, {"--interface", url}} {
			assertKeepsSecret(t, append([]string{"analyze", "--summary", "-", "--junit", "-", "--report", "-"}, source...)...)
		}
	}
}
