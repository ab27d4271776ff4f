package rules_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/dev/transcript"
)

var loadScripts = sync.OnceValues(func() ([]*transcript.Script, error) { return transcript.Load("testdata") })

func TestTranscripts(t *testing.T) {
	scripts, err := loadScripts()
	require.NoError(t, err)
	for _, script := range scripts {
		t.Run(script.Name, func(t *testing.T) {
			t.Parallel()
			runs := script.Runs()
			// The first is whole, and the last is split and may kill.
			for _, run := range race.Rounds(runs, slices.Compact([]transcript.Run{runs[0], runs[len(runs)-1]})) {
				if _, err := script.Play(run); err != nil {
					t.Fatalf("%s: %v", run, err)
				}
			}
		})
	}
}
