package fold

import (
	"fmt"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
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
		"another severity":       {"dev", func(f *rules.Finding) { f.Severity = rules.High }, true},
		"another confidence":     {"dev", func(f *rules.Finding) { f.Confidence = rules.Suspected }, true},
		"one that would kill":    {"dev", func(f *rules.Finding) { f.WouldKill = true }, true},
		"one that is repaired":   {"dev", func(f *rules.Finding) { f.Action = rules.Repair }, true},
		"one that would be":      {"dev", func(f *rules.Finding) { f.WouldRepair = true }, true},
		"one that could not be":  {"dev", func(f *rules.Finding) { f.Details = map[string]any{"not_repaired": "gap"} }, true},
		"another remedy":         {"dev", func(f *rules.Finding) { f.Details = map[string]any{"repair": "restored"} }, true},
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

func TestKillsPassAndAreCountedApartFromFlags(t *testing.T) {
	folder, counts := newFolder(Config{First: 1})
	for second := range 7 {
		f := finding(second, "dev", 1)
		if second >= 3 {
			f.Action = rules.Kill
		}
		assert.Equal(t, second == 0 || second == 3, folder.Add(f), second)
	}
	folder.Flush()
	require.Len(t, *counts, 2)
	flags, kills := (*counts)[0], (*counts)[1]
	assert.Equal(t, []any{false, int64(2), int64(0)}, []any{flags.Killed(), flags.Count, flags.Kills})
	assert.Equal(t, []any{true, int64(3), int64(3)}, []any{kills.Killed(), kills.Count, kills.Kills})
}

func TestTheEnginesCountsAddUp(t *testing.T) {
	folder, counts := newFolder(Config{First: 1})
	counted := finding(50, "dev", 1)
	counted.Count, counted.FirstTime = 700, at(-10)
	for _, f := range []*rules.Finding{finding(0, "dev", 1), counted, finding(1, "dev", 1)} {
		folder.Add(f)
	}
	folder.Flush()
	require.Len(t, *counts, 1)
	count := (*counts)[0]
	assert.Equal(t, []any{int64(701), at(-10), at(50)}, []any{count.Count, count.First, count.Time})
}

func TestLateFindingsResetNothing(t *testing.T) {
	for name, play := range map[string]func(folder *Folder, second int) (passed bool){
		"another device's": func(folder *Folder, second int) bool {
			folder.Add(finding(second-500, fmt.Sprint("late", second), 1))
			return folder.Add(finding(second, "dev", 1))
		},
		"its own": func(folder *Folder, second int) bool { return folder.Add(finding(second-second%2*500, "dev", 1)) },
		"all of them, against a clock": func(folder *Folder, second int) bool {
			folder.Advance(at(second))
			return folder.Add(finding(second-500, "dev", 1))
		},
	} {
		folder, counts := newFolder(Config{})
		passed := 0
		for second := range 3600 {
			if play(folder, second) {
				passed++
			}
		}
		folder.Flush()
		assert.Equal(t, [2]int{5, 60}, [2]int{passed, len(*counts)}, name)
	}
}

func TestACountListsFewAddresses(t *testing.T) {
	folder, counts := newFolder(Config{First: 1})
	for host := range 200 {
		folder.Add(finding(0, "dev", byte(host)))
	}
	folder.Flush()
	require.Len(t, *counts, 1)
	assert.Len(t, (*counts)[0].Addresses, maxAddresses)
	assert.True(t, (*counts)[0].Truncated)
}

func TestOpenCountsAreBoundedInBytes(t *testing.T) {
	liveHeap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	const devices = 1200
	var counted int64
	folder, before := New(Config{First: 1}, func(e *format.Event) { counted += e.Count }), liveHeap()
	folder.maxTallyBytes = 2 << 20
	for n := range 2 * devices {
		f := finding(0, fmt.Sprint(n/2), 1)
		f.Message = strings.Repeat("x", 3000)
		folder.Add(f)
	}
	assert.InEpsilon(t, folder.maxTallyBytes, liveHeap()-before, 0.15)
	assert.Positive(t, counted, "the oldest have ended early")
	assert.EqualValues(t, devices, int(counted)+len(folder.entries))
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
			f := finding(now, client, 1)
			if f.Count = rapid.SampledFrom([]int{0, 0, 7}).Draw(t, "count"); !folder.Add(f) {
				owed[client] += int64(f.Faults())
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
		require.Zero(t, folder.tallyBytes)
	})
}
