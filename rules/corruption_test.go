package rules_test

import (
	"flag"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/dev/transcript"
	"github.com/mqttwarden/mqttwarden/rules"
)

var corruptions = flag.Int("corruptions", race.Rounds(300, 50), "how many corrupted transcripts to play")

// corrupt returns a copy of the script with a few bytes changed, or packets moved or turned round.
func corrupt(script *transcript.Script, r *rand.Rand) *transcript.Script {
	corrupted := *script
	corrupted.Steps = slices.Clone(script.Steps)
	for range 1 + r.IntN(3) {
		step, other := &corrupted.Steps[r.IntN(len(corrupted.Steps))], script.Steps[r.IntN(len(script.Steps))]
		switch choice := r.IntN(8); {
		case choice == 0:
			*step = other
		case choice == 1:
			step.From = step.From.Peer()
		case len(step.Data) > 0:
			step.Data = slices.Clone(step.Data)
			step.Data[r.IntN(len(step.Data))] ^= 1 << r.IntN(8)
		}
	}
	return &corrupted
}

// The scripts reach every rule, so their near neighbours reach the corners of each.
func TestCorruptedTranscriptsAreJudgedSoundly(t *testing.T) {
	scripts, err := loadScripts()
	require.NoError(t, err)
	r := rand.New(rand.NewPCG(1, 2))
	for range *corruptions {
		script := scripts[r.IntN(len(scripts))]
		if len(script.Steps) > 100 || slices.ContainsFunc(script.Steps, func(s transcript.Step) bool { return len(s.Data) > 1000 }) {
			continue
		}
		// The script's own expectations no longer hold.
		script = corrupt(script, r)
		whole, _ := script.Play(transcript.Run{})
		split, _ := script.Play(transcript.Run{Split: true})
		require.Equal(t, whole, split, script.Name)
		for _, f := range whole {
			rule, _ := rules.Lookup(f.Rule)
			require.Subset(t, rule.Statements, f.Cited(), "%s: %s", script.Name, f.Rule)
			require.NotContains(t, f.Message, "%!", script.Name)
		}
	}
}
