//go:build real && linux

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// A row fails by itself if an ack is wrong, a packet is not counted, or its traffic earns a finding.
func TestEveryRowMeasuresTheRealPrograms(t *testing.T) {
	anyCore := testbed.ProcField("/proc/self/status", "Cpus_allowed_list")
	s := settings{slices: 1, slice: 10 * time.Millisecond, idleConnections: 200, mostConnections: 200, captureBytes: 200e3, proxyCPU: anyCore}
	chosen, err := choose(strings.Join(defaultRows(), ","))
	require.NoError(t, err)
	for _, r := range chosen {
		t.Run(r.name, func(t *testing.T) {
			lines := r.measure(t, s)
			require.NotEmpty(t, lines)
			for _, l := range lines {
				assert.Regexp(t, `^-?[0-9.]+ (µs|ms|kB|s|MiB)`, l.cells[warden])
			}
		})
	}
}
