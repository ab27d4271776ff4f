package evidence

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

func writeAll(t *testing.T, options Options, findings ...rules.Finding) Stats {
	w, err := Open(options)
	require.NoError(t, err)
	for _, f := range findings {
		w.Send(f)
	}
	require.NoError(t, w.Close(t.Context()))
	return w.Stats()
}

func TestTheBudgetHoldsAcrossRuns(t *testing.T) {
	options := Options{Dir: filepath.Join(t.TempDir(), "new"), Budget: 10_000}
	var written uint64
	for run := range 2 {
		source := fmt.Sprintf("conn %d\nfor 1 20\n> CONNECT id=../../x\n> CONNECT id=/y\nreconnect\nend", run+1)
		stats := writeAll(t, options, findingsOf(t, source)...)
		assert.EqualValues(t, 20, stats.Written+stats.Skipped)
		written += stats.Written
	}
	entries, err := os.ReadDir(options.Dir)
	require.NoError(t, err)
	assert.Len(t, entries, int(written))
	var total int64
	for _, entry := range entries {
		assert.Regexp(t, `^second-connect-[0-9a-f]{32}\.pcapng$`, entry.Name())
		info, err := entry.Info()
		require.NoError(t, err)
		total += info.Size()
	}
	assert.InDelta(t, 8500, total, 1500)
}

func TestOtherRulesGetNoFile(t *testing.T) {
	assert.Zero(t, writeAll(t, Options{Dir: t.TempDir()}, rules.Finding{Rule: "packet-id-zero"}))
}

func TestAFileThatCannotBeStoredIsAnError(t *testing.T) {
	_, err := Open(Options{Dir: filepath.Join("writer.go", "below")})
	require.ErrorContains(t, err, "evidence: ")

	folder := t.TempDir()
	w, err := Open(Options{Dir: folder})
	require.NoError(t, err)
	require.NoError(t, os.Remove(folder))
	w.Offer(findingsOf(t, "> CONNECT\n> CONNECT")[0])
	assert.ErrorIs(t, w.Close(t.Context()), os.ErrNotExist)
}

func TestAPanicCostsOneFile(t *testing.T) {
	sound := findingsOf(t, "> CONNECT\n> CONNECT")[0]
	// Its trail has no packet of its own connection, which no draft expects.
	broken := sound
	broken.Rule, broken.ConnID = "resend-new-id", "another"
	assert.Equal(t, Stats{Written: 1, Skipped: 1}, writeAll(t, Options{Dir: t.TempDir()}, broken, sound))
}
