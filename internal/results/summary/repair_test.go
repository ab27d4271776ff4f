package summary

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// withCopies takes pairs of a client and its topic.
func withCopies(pairs ...string) *Run {
	r := New()
	for _, pair := range pairs {
		clientID, topic, _ := strings.Cut(pair, " ")
		r.Add(&rules.Finding{Rule: "resend-new-id", Severity: rules.High, PacketType: "PUBLISH", ClientID: clientID, Topic: topic})
	}
	return r
}

func TestTheFiltersThatAreSuggested(t *testing.T) {
	for want, pairs := range map[string][]string{
		"--unique 'meters/+/kwh'":                       {"m7 meters/m7/kwh"},
		"--unique 'site/+/kwh' --unique 'site/1/alarm'": {"m1 site/1/kwh", "m2 site/2/kwh", "m1 site/1/alarm"},
		"--unique 'a/hum' --unique 'a/temp'":            {"m1 a/temp", "m2 a/hum"},
		"--unique 'm1'":                                 {"m1 m1"},
		"--unique 'd' --unique 'a' --unique 'b' ...":    {"m a", "m b", "m c", "m d", "m d"},
		"--unique FILTER":                               {"m a'; rm -r ~; '", "m \x1b[2J", "m #"},
	} {
		assert.Equal(t, want, withCopies(pairs...).copied.uniqueFlags(nil))
	}
	copied := withCopies("m a", "m a/b/c", "m d/e").copied
	assert.Equal(t, "--unique 'a/#' --unique '+' --unique 'd/e'", copied.uniqueFlags([]string{"a/#", "+"}))
	assert.Empty(t, copied.uniqueFlags([]string{"a/#", "+/e"}))
}

func TestOnlyAClientsCopiesEarnAdviceAndFewAreKept(t *testing.T) {
	r := New()
	r.Add(&rules.Finding{Rule: "resend-new-id", Sender: rules.Broker, PacketType: "PUBLISH", Topic: "a"})
	r.Add(&rules.Finding{Rule: "resend-new-id", PacketType: "SUBSCRIBE"})
	assert.NotContains(t, r.Text(terminal.Style{}), "repair")
	for i := range 2 * maxCopiedTopics {
		r.Add(&rules.Finding{Rule: "duplicate-message", PacketType: "PUBLISH", Topic: fmt.Sprint(i)})
	}
	assert.Len(t, r.copied, maxCopiedTopics)
}

func TestTheSummaryCountsRepairs(t *testing.T) {
	r := withCopies("m a")
	r.UniqueTopics = []string{"a"}
	assert.Contains(t, r.Text(terminal.Style{Width: 200}), "would stop, with --mode repair\n")

	r.Repair = NewRepair(rules.RepairStats{
		WouldRepair: map[rules.Remedy]uint64{rules.Answered: 1200, rules.Restored: 2, rules.Released: 0},
		Resends:     5, NotRepaired: map[string]uint64{"too_large": 1, "expired": 0},
	})
	assert.Contains(t, r.Text(terminal.Style{Width: 200}), `
  repair      1,202 of 1,203 duplicates would be stopped: 1,200 answered, 2 restored (5 legal re-sends, with no finding)
              1 would pass: 1 too large to hold
  next        to stop them, run "mqttwarden proxy"`)
}

func TestEveryCauseHasAPhrase(t *testing.T) {
	engine, err := rules.New(rules.Options{})
	require.NoError(t, err)
	assert.ElementsMatch(t, slices.Collect(maps.Keys(engine.Stats().Repairs.NotRepaired)), slices.Collect(maps.Keys(causePhrases)))
}
