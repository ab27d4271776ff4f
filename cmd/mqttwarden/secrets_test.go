package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var secretURLs = []string{
	"https://127.0.0.1:1/mqtt?token=S3CRET", "mqtts://127.0.0.1:1/mqtt?token=S3CRET", "ws://127.0.0.1:1/mqtt?a=1,S3CRET",
	"127.0.0.1/mqtt?token=S3CRET", "ws://127.0.0.1:port/?S3CRET", "ws://127.0.0.1:99999/?t=S3CRET", "ws://127.0.0.1:1/%zz?t=S3CRET%",
	"ws:/127.0.0.1:1?t=a//S3CRET", `wss//127.0.0.1:1?t="S3CRET"`, "ws://127.0.0.1:1/?to=a@b&t=S3CRET", "ws://127.0.0.1:1/?t=a S3CRET",
	"redis://user:S3CRET@127.0.0.1:port", "rediss//user:S3CRET@127.0.0.1:1", "user:S3CRET@127.0.0.1:1", "http://S3CRET@127.0.0.1:1",
	"mqtt://user:S3CRET,x@127.0.0.1:1", "mqtt://user:a/S3CRET?b#c@127.0.0.1:1",
}

func assertKeepsSecret(t *testing.T, args ...string) {
	t.Helper()
	var out strings.Builder
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	run(ended, args, strings.NewReader(""), &out, &out)
	assert.NotContains(t, strings.ToUpper(out.String()), "S3CRET", args)
}

// mayBeAName reports whether a URL is too far from one to be refused as a name.
func mayBeAName(url string) bool { return !strings.Contains(url, "://") && !strings.Contains(url, "?") }

func TestNoArgumentShowsItsSecret(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("w.yaml", []byte("listen: mqtts://127.0.0.1:0\nupstream: mqtts://127.0.0.1:1"), 0o600))
	for i, url := range secretURLs {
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

func TestNoLineOfAConfigShowsItsSecret(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, url := range secretURLs {
		for _, line := range []string{
			"%s", "- %s", "%s: 1", "version: %s", "upstream:%s", "upstream: [%s]", "upstream: {url: %s}", "upstream: '%s", "upstream: *%s",
			"upstream: %s\n  name: a", "listen: %s", "sinks: %s", "store: %s", "store: {url: %s}", "admin: %s", "drain: %s",
			"rules: {'%s': off}", "spool: %s", "overrides: [{network: '%s'}]", "sinks: [{url: 'https://127.0.0.1:1', token_file: '%s'}]",
			"listeners: [{name: '%s', listen: ':1'}]",
		} {
			if strings.HasPrefix(line, "listeners") && mayBeAName(url) {
				continue
			}
			require.NoError(t, os.WriteFile("w.yaml", fmt.Appendf(nil, line, url), 0o600))
			assertKeepsSecret(t, "config", "check", "w.yaml")
		}
	}
}
