//go:build real

package admin

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

func TestPromtoolAcceptsTheMetrics(t *testing.T) {
	check := exec.Command(testbed.Require(t, "promtool"), "check", "metrics")
	check.Stdin = strings.NewReader(get(t, "/metrics"))
	complaints, err := check.CombinedOutput()
	assert.NoError(t, err)
	assert.Empty(t, string(complaints))
}

func TestPromtoolAcceptsTheAlertsAndEachFires(t *testing.T) {
	assert.Contains(t, testbed.Run(t, "promtool", "check", "rules", "../../../docs/alerts.yml"), "SUCCESS")
	assert.Contains(t, testbed.Run(t, "promtool", "test", "rules", "testdata/alerts_test.yml"), "SUCCESS")
}
