package subs

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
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
		patterns, filters := map[string]string{}, map[textRange]string{}
		for range 1 << r.IntN(9) {
			pattern := randomLevels(r, append(names, "+", "+")...) + []string{"", "", "/#"}[r.IntN(3)]
			if r.IntN(40) == 0 {
				pattern = "#"
			}
			filter := []string{"", "", "$share/g/"}[r.IntN(3)] + pattern
			patterns[filter] = pattern
			s := table.add([]byte(filter), time.Time{}, 1<<20)
			s.grant(0, 0, 0)
			filters[s.key] = filter
		}
		for range 20 {
			topic := randomLevels(r, append(names, "+", "#", "\x00")...)
			var want, got []string
			for filter, pattern := range patterns {
				if matchesByLevel(pattern, topic) {
					want = append(want, filter)
				}
			}
			query := Query{Topic: []byte(topic), HeaderSize: 100, HideDollar: true}
			require.True(t, table.Match(query, func(s Subscription) { got = append(got, filters[s.key]) }))
			slices.Sort(want)
			slices.Sort(got)
			require.Equal(t, want, got, "topic %q", topic)
		}
	}
}

func TestFilterTableForgetsOnlyWhatHasDrained(t *testing.T) {
	var table filterTable
	now := time.Unix(1_700_000_000, 0)
	table.add([]byte("kept"), now, 1<<20).grant(0, 0, 0)
	for i := range 1000 {
		now = now.Add(time.Minute)
		table.add(fmt.Append(nil, "reply/", i), now, 1<<20).removed = now.Unix()
		require.NotNil(t, table.find(fmt.Append(nil, "reply/", max(0, i-10))))
	}
	assert.NotNil(t, table.find([]byte("kept")))
	assert.Less(t, len(table.list), 2*sweepSize)
	assert.Nil(t, table.add(make([]byte, 5000), now, 5000), "the limit holds")
}

// Each new filter finds the table nearly full, and one old filter that has drained.
func TestFilterTableSweepsSeldom(t *testing.T) {
	for _, size := range race.Rounds([]int{400, 4000}, []int{400}) {
		for _, room := range []int{size + 2, size + size/4, 4 * size} {
			var table filterTable
			now, added := time.Unix(1_700_000_000, 0), 0
			steps := work.StepsOf(func() {
				for ; added < 5*size; added++ {
					now = now.Add(drainTime / time.Duration(size))
					s := table.add(fmt.Appendf(nil, "%08d", added), now, room*(filterOverhead+9))
					if s == nil {
						return
					}
					s.removed = now.Unix()
				}
			})
			assert.Less(t, steps, 50*added, "%d filters in room for %d", size, room)
			assert.Equal(t, room > size+2, added == 5*size, "%d filters in room for %d", size, room)
		}
	}
}
