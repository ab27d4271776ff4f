package rules_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/transcript"
)

var loadScripts = sync.OnceValues(func() ([]*transcript.Script, error) { return transcript.Load("testdata") })

func TestTranscripts(t *testing.T) {
	scripts, err := loadScripts()
	require.NoError(t, err)
	for _, script := range scripts {
		t.Run(script.Name, func(t *testing.T) {
			t.Parallel()
			for _, run := range script.Runs() {
				if _, err := script.Play(run); err != nil {
					t.Fatalf("%s: %v", run, err)
				}
			}
		})
	}
}
