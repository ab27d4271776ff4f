package fold

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/mqttwarden/mqttwarden/internal/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

var start = time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)

func at(second int) time.Time { return start.Add(time.Duration(second) * time.Second) }

func finding(second int, client string, host byte) *rules.Finding {
	return &rules.Finding{
		Time: at(second), ID: fmt.Sprint(second, client), Rule: "second-connect", Action: rules.Flag, Message: "again",
		ClientID: client, ClientAddr: netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, host}), uint16(40000+second)),
	}
}

func newFolder(config Config) (*Folder, *[]*format.Event) {
	counts := new([]*format.Event)
	return New(config, func(e *format.Event) { *counts = append(*counts, e) }), counts
}

func TestALoopBecomesOneCountForEachInterval(t *testing.T) {
	folder, counts := newFolder(Config{First: 2})
	for second := range 150 {
		assert.Equal(t, second < 2, folder.Add(finding(second, "dev", byte(second%2))), second)
	}
	folder.Advance(at(180))
	require.Len(t, *counts, 3)
	first := (*counts)[0]
	assert.Equal(t, []int64{58, 60, 30}, []int64{first.Count, (*counts)[1].Count, (*counts)[2].Count})
	assert.Equal(t, []time.Time{at(2), at(59)}, []time.Time{first.First, first.Time})
	assert.Equal(t, "[192.0.2.0 192.0.2.1]", fmt.Sprint(first.Addresses))
	assert.Equal(t, "58 more like this: again", first.Message)
	assert.NotEqual(t, first.ID, (*counts)[1].ID)
	assert.True(t, folder.Add(finding(241, "dev", 1)), "a quiet interval ends the loop")
}

func TestWhatCountsAsOneDevice(t *testing.T) {
	for name, test := range map[string]struct {
		client string
		change func(*rules.Finding)
		passes bool
	}{
		"another address":        {"dev", func(f *rules.Finding) { f.ClientAddr = finding(0, "", 2).ClientAddr }, false},
		"another rule":           {"dev", func(f *rules.Finding) { f.Rule = "resend-new-id" }, true},
		"another user":           {"dev", func(f *rules.Finding) { f.Username = "u" }, true},
		"names that concatenate": {"dev", func(f *rules.Finding) { f.Username, f.ClientID = "d", "ev" }, true},
		"nameless, another port": {"", func(*rules.Finding) {}, false},
		"nameless, another host": {"", func(f *rules.Finding) { f.ClientAddr = finding(0, "", 2).ClientAddr }, true},
	} {
		folder, _ := newFolder(Config{First: 1})
		folder.Add(finding(0, test.client, 1))
		second := finding(1, test.client, 1)
		test.change(second)
		assert.Equal(t, test.passes, folder.Add(second), name)
	}
}

func TestAKillDoesNotHideBehindAFlag(t *testing.T) {
	folder, counts := newFolder(Config{First: 1})
	for second := range 5 {
		f := finding(second, "dev", 1)
		if second == 3 {
			f.Action = rules.Kill
		}
		folder.Add(f)
	}
	folder.Flush()
	require.Len(t, *counts, 1)
	assert.True(t, (*counts)[0].Killed())
	assert.EqualValues(t, 1, (*counts)[0].Kills)
}

func TestACountIsBounded(t *testing.T) {
	folder, counts := newFolder(Config{First: 1})
	for host := range 200 {
		folder.Add(finding(0, strings.Repeat("x", 60000), byte(host)))
	}
	folder.Flush()
	require.Len(t, *counts, 1)
	assert.Len(t, (*counts)[0].Addresses, maxAddresses)
	assert.Len(t, (*counts)[0].ClientID, sampleWidth)
	assert.True(t, (*counts)[0].Truncated)
}

func TestAClockSetBackHoldsNoCount(t *testing.T) {
	folder, counts := newFolder(Config{First: 1})
	folder.Add(finding(3600, "dev", 1))
	folder.Add(finding(3595, "dev", 1))
	assert.Empty(t, *counts, "a late finding is no new clock")
	folder.Advance(at(0))
	assert.Len(t, *counts, 1)
}

func TestEveryFindingPassesOrIsCountedOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		folder, counts := newFolder(Config{First: 2, Interval: 10 * time.Second, Devices: 3})
		owed, now := map[string]int64{}, 0
		for range rapid.IntRange(1, 100).Draw(t, "findings") {
			now += rapid.SampledFrom([]int{0, 0, 1, 1, 4, 11, -2, -100}).Draw(t, "step")
			client := rapid.SampledFrom([]string{"a", "a", "b", "c", "d"}).Draw(t, "client")
			if !folder.Add(finding(now, client, 1)) {
				owed[client]++
			}
			require.LessOrEqual(t, len(folder.entries), 3)
			for _, element := range folder.entries {
				require.True(t, element.Value.(*entry).due.After(folder.now), "an interval ended unnoticed")
			}
		}
		folder.Flush()
		counted := map[string]int64{}
		for _, count := range *counts {
			counted[count.ClientID] += count.Count
		}
		require.Equal(t, owed, counted)
	})
}
