package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func runTestSink(t *testing.T, args ...string) (status int, output string) {
	var written strings.Builder
	status = run(t.Context(), append([]string{"test-sink"}, args...), nil, &written, &written)
	return status, written.String()
}

func TestTestSinkSendsAMarkedEventPastTheFilter(t *testing.T) {
	path := filepath.Join(t.TempDir(), "findings")
	status, output := runTestSink(t, "--sink", "file:"+path+"?min_severity=critical")
	require.Zero(t, status, output)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	events := testbed.ParseFindings(t, string(content))
	require.Len(t, events, 1)
	assert.Contains(t, events[0].Line, `"kind":"test","rule":"test-sink"`)
	assert.Regexp(t, "^ok .*"+events[0].ID, output)
}

func TestTestSinkTriesEverySinkAndSaysWhyOneFailed(t *testing.T) {
	forbidding := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"text":"Invalid token","code":4}`, http.StatusForbidden)
	}))
	defer forbidding.Close()
	t.Setenv("HEC_TOKEN", "hunter22")
	status, output := runTestSink(t,
		"--sink", "splunk+"+forbidding.URL+"?token_env=HEC_TOKEN&name=splunk",
		"--sink", "syslog+tcp://"+testbed.FreeAddr(t)+"?name=down",
		"--sink", "splunk+"+forbidding.URL+"?token_env=UNSET_TOKEN&name=unset",
		"--sink", "syslog+tcp://"+testbed.Local.Listen(t, "127.0.0.1:0").Addr().String()+"?name=up")
	assert.Equal(t, statusFailed, status)
	assert.Regexp(t, `^FAILED  splunk: HTTP 403 .*Invalid token.*\nFAILED  down: .*refused.*\nFAILED  unset: .*not set\nsent    up: .*\n.*3 of 4 sinks failed`, output)
	assert.NotContains(t, output, "hunter22")
}

func TestTestSinkNeedsASink(t *testing.T) {
	status, output := runTestSink(t)
	assert.Equal(t, statusFailed, status)
	assert.Contains(t, output, "there is no sink to test")
}
