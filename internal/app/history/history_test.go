package history

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

func TestHistoryCountsAll(t *testing.T) {
	h := New()
	spared := finding("b")
	spared.WouldKill, spared.Count = true, 40
	h.Add(new(finding("a")))
	h.Add(&spared)
	h.Add(new(finding("c")))
	assert.Equal(t, Tally{Findings: 42, Kills: 2, WouldKill: 40}, h.Tallies()[Class{"second-connect", rules.High, rules.Certain}])
}

func TestRepeatedlyKilled(t *testing.T) {
	h, start := New(), time.Now()
	kill := func(clientID string, times int, apart time.Duration) {
		for i := range times {
			f := finding(clientID)
			f.Time = start.Add(-time.Duration(times-1-i) * apart)
			h.Add(&f)
		}
	}
	kill("loop", 9, time.Second)
	kill("", RepeatKills, time.Second)
	kill("few", RepeatKills-1, time.Second)
	kill("slow", 20, repeatWindow/(RepeatKills-2))
	devices := h.RepeatedlyKilled(start)
	require.Len(t, devices, 2)
	assert.Equal(t, "loop", devices[0].ClientID)
	assert.EqualValues(t, 9, devices[0].Kills)
	assert.Equal(t, "192.0.2.1:1000", devices[1].ClientAddr)
	assert.Empty(t, h.RepeatedlyKilled(start.Add(repeatWindow)))
}

func TestManyNamesNeitherGrowTheTableNorHideALoop(t *testing.T) {
	h := New()
	for i := range 3 * killGeneration {
		h.addKill(new(finding(fmt.Sprint(i))))
		if i%(killGeneration/2) == 0 {
			h.addKill(new(finding("loop")))
		}
	}
	assert.LessOrEqual(t, len(h.killed)+len(h.killedBefore), 2*killGeneration)
	require.Len(t, h.RepeatedlyKilled(time.Now()), 1)
}

func finding(clientID string) rules.Finding {
	return rules.Finding{
		Time: time.Now(), ID: clientID, Rule: "second-connect", Severity: rules.High, Action: rules.Kill,
		ClientID: clientID, ClientAddr: netip.MustParseAddrPort("192.0.2.1:1000"),
	}
}
