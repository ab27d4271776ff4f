package format

import (
	"encoding/json"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

// activities returns one of each shape, with text wherever the wire can put it.
func activities(text string) (events []*Event) {
	const passwordAndClean = 0b1100_0010
	for _, a := range []rules.Activity{
		{Event: rules.Connect, Connect: &rules.Handshake{Answered: true, Accepted: true, Readable: true, Flags: passwordAndClean, KeepAlive: 60}},
		{Event: rules.Connect, Connect: &rules.Handshake{Answered: true, Code: 0x86, Readable: true, Second: true}},
		{Event: rules.Subscribe, Request: &rules.Request{PacketID: 1, Filters: []rules.Filter{
			{Filter: text, QoS: 2, Answered: true, Code: 1}, {Filter: "#", Answered: true, Code: 0x87},
		}}},
		{Event: rules.Unsubscribe, Request: &rules.Request{PacketID: 2, Filters: []rules.Filter{{Filter: text, Answered: true, Code: 0x11}}}},
		{Event: rules.Close, Close: &rules.Ending{
			Reason: rules.ReasonTakenOver, By: rules.ByBroker, Code: 0x8E, HasCode: true, TakenBy: netip.MustParseAddrPort("192.0.2.11:40003"),
			Duration: 1500 * time.Millisecond, Packets: [2]uint64{5, 6}, Publishes: [2]uint64{2, 0}, Bytes: [2]uint64{120, 30},
		}},
		{Event: rules.Close, Close: &rules.Ending{Reason: rules.ReasonKilled, By: rules.ByBroker, Rule: "second-connect", WouldKill: true}},
	} {
		f := sample()
		a.Time, a.ID, a.Identity = f.Time, f.ID, rules.Identity{
			ClientID: text, Username: text, Protocol: decode.V5, ClientAddr: f.ClientAddr, BrokerAddr: f.BrokerAddr, ConnID: "c1",
			LocalAddr: netip.MustParseAddrPort("192.0.2.2:50000"),
		}
		events = append(events, NewActivity(&a))
	}
	return events
}

func TestEachFormatKeepsItsLayoutOfActivity(t *testing.T) {
	for _, name := range Names() {
		want, err := os.ReadFile("testdata/activity-" + name + ".txt")
		require.NoError(t, err)
		var got string
		for _, event := range activities("dev1") {
			back, err := ParseJSON([]byte(render(JSON, event)))
			require.NoError(t, err)
			got += render(Format(name), event) + "\n"
			assert.Equal(t, render(Format(name), event), render(Format(name), back), "the spool must lose no field")
		}
		assert.Equal(t, string(want), got, name)
	}
}

func TestTheWireForgesNoFieldOfAnActivity(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, text := Format(rapid.SampledFrom(Names()).Draw(t, "format")), hostileText.Draw(t, "text")
		for i, event := range activities(text) {
			line := render(f, event)
			require.True(t, utf8.ValidString(line) && !strings.ContainsAny(line, "\n\r\x00\x7f\u0085\u2028\u202e"))
			if f.IsJSON() {
				require.True(t, json.Valid([]byte(line)))
			} else {
				require.Equal(t, fieldsOf(f, render(f, activities("plain")[i])), fieldsOf(f, line))
			}
		}
	})
}

func TestAnActivityFitsItsLimit(t *testing.T) {
	for _, name := range Names() {
		for _, event := range activities(strings.Repeat("\x00", rules.MaxText)) {
			event.ClientAddr = netip.MustParseAddrPort("[2001:1111:2222:3333:4444:5555:6666:7777]:40002")
			for _, limit := range []int{MinLimit, 2000} {
				line := Encoder{Format(name), strings.Repeat("9", 100)}.AppendWithin(nil, event, limit)
				assert.LessOrEqual(t, len(line), limit)
				for _, part := range []string{event.ID, event.name(), "runcated"} {
					assert.Contains(t, string(line), part)
				}
			}
		}
	}
}

func TestARepairShowsInEveryFormat(t *testing.T) {
	repaired, marked := sample(), sample()
	repaired.Action, marked.Action, marked.WouldRepair = rules.Repair, rules.Repair, true
	for format, parts := range map[Format][2]string{
		JSON: {`"action":"repair","sender"`, `"action":"repair","would_repair":true`},
		CEF:  {" act=repaired ", " act=would-repair "},
		LEEF: {"^action=repaired^", "^action=would-repair^"},
		ECS:  {`"action":"repaired","category":["intrusion_detection","network"],"type":["info",`, `"would_repair":true`},
		OCSF: {`"action_id":4,"disposition_id":11`, `"action_id":1,"disposition_id":15`},
	} {
		for i, event := range []*Event{repaired, marked} {
			back, err := ParseJSON([]byte(render(JSON, event)))
			require.NoError(t, err)
			assert.Contains(t, render(format, back), parts[i])
		}
	}
}

func TestParseEvents(t *testing.T) {
	set, err := ParseEvents([]string{"Connect, subscribe"})
	require.NoError(t, err)
	all, err := ParseEvents([]string{"none", "all"})
	require.NoError(t, err)
	for event, want := range map[rules.Event][2]bool{
		rules.Connect: {true, true}, rules.Unsubscribe: {true, true}, rules.Close: {false, true}, rules.StillOpen: {false, false},
	} {
		assert.Equal(t, want, [2]bool{set.Has(event), all.Has(event)}, event)
	}
	_, err = ParseEvents([]string{"close", "conect"})
	require.ErrorContains(t, err, `unknown event "conect"`)
	assert.Equal(t, []string{`the closest name is "connect"`}, hint.Of(err))
}
