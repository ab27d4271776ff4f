package rules

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// matchesByLevel is the standard's definition, written for clarity.
func matchesByLevel(filter, topic string) bool {
	if strings.HasPrefix(topic, "$") && strings.IndexAny(filter, "+#") == 0 {
		return false
	}
	wanted, levels := strings.Split(filter, "/"), strings.Split(topic, "/")
	for i, want := range wanted {
		if want == "#" {
			return true
		}
		if i == len(levels) || want != "+" && want != levels[i] {
			return false
		}
	}
	return len(wanted) == len(levels)
}

func randomLevels(r *rand.Rand, choices ...string) string {
	levels := make([]string, 1+r.IntN(4))
	for i := range levels {
		levels[i] = choices[r.IntN(len(choices))]
	}
	return strings.Join(levels, "/")
}

func TestFilterTableMatchesAsTheStandardSays(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	names := []string{"a", "a", "ab", "a b", "b", "", "$s"}
	for range 60 {
		var table filterTable
		patterns := map[string]string{}
		for range 1 << r.IntN(9) {
			pattern := randomLevels(r, append(names, "+", "+")...) + []string{"", "", "/#"}[r.IntN(3)]
			if r.IntN(40) == 0 {
				pattern = "#"
			}
			filter := []string{"", "", "$share/g/"}[r.IntN(3)] + pattern
			patterns[filter] = pattern
			table.add(filter, time.Time{}, 1<<20).grant(0, 0, 0)
		}
		for range 20 {
			topic := randomLevels(r, names...)
			var want, got []string
			for filter, pattern := range patterns {
				if matchesByLevel(pattern, topic) {
					want = append(want, filter)
				}
			}
			table.match([]byte(topic), true, func(s *subscription) { got = append(got, s.filter) })
			slices.Sort(want)
			slices.Sort(got)
			require.Equal(t, want, got, "topic %q", topic)
		}
	}
}

func TestFilterTableForgetsOnlyWhatHasDrained(t *testing.T) {
	var table filterTable
	now := time.Unix(1_700_000_000, 0)
	table.add("kept", now, 1<<20).grant(0, 0, 0)
	for i := range 1000 {
		now = now.Add(time.Minute)
		table.add(fmt.Sprint("reply/", i), now, 1<<20).removed = now.Unix()
		require.NotNil(t, table.find(fmt.Sprint("reply/", max(0, i-10))))
	}
	assert.NotNil(t, table.find("kept"))
	assert.Less(t, len(table.list), 2*sweepSize)
	assert.Nil(t, table.add(strings.Repeat("x", 5000), now, 5000), "the limit holds")
}
