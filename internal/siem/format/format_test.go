package format

import (
	"encoding/json"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func sample() *Event {
	return &Event{Finding: rules.Finding{
		Time: time.Date(2026, 3, 1, 11, 0, 2, 114e6, time.FixedZone("CET", 3600)),
		ID:   "00112233445566778899aabbccddeeff", Rule: "example-rule", Severity: rules.High, Action: rules.Kill,
		Spec: []string{"MQTT-2.3.1-3", "MQTT-4.4.0-1"}, Message: "PUBLISH 7 was re-sent as 8",
		ClientID: "dev1", Username: "plant", Protocol: decode.V311, ConnID: "c1",
		ClientAddr: netip.MustParseAddrPort("192.0.2.10:40002"), BrokerAddr: netip.MustParseAddrPort("192.0.2.1:1883"),
		PacketType: "PUBLISH", PacketID: 8, HasPacketID: true, Topic: "plant/valve", File: "site.pcap", Frame: 31,
		Details: map[string]any{"original_packet_id": int64(7), "changed": []string{"will"}, "late": false, "case": "will"},
	}}
}

func folded() *Event {
	e := sample()
	e.Kind, e.Count, e.Kills, e.First = Folded, 40, 3, e.Time.Add(-time.Minute)
	e.Confidence, e.Sender, e.Action, e.WouldKill = rules.Suspected, rules.Broker, rules.Flag, true
	e.ClientAddr = netip.MustParseAddrPort("[fe80::1%eth0]:40002")
	e.Addresses = []netip.Addr{e.ClientAddr.Addr(), netip.MustParseAddr("192.0.2.11")}
	e.Sensor, e.Listener, e.Subject = "edge-1", "plain", "CN=dev1"
	return e
}

func loss() *Event {
	return &Event{Kind: Loss, Count: 2, Finding: rules.Finding{
		Time: time.Unix(1772359202, 1000), ID: "ff", Rule: "findings-dropped", Severity: rules.High, Message: "dropped 2 events",
	}}
}

func render(f Format, e *Event) string { return string(Encoder{f, "1.2.3"}.Append(nil, e)) }

func TestEachFormatKeepsItsLayout(t *testing.T) {
	for _, name := range Names() {
		want, err := os.ReadFile("testdata/" + name + ".txt")
		require.NoError(t, err)
		var got string
		for _, event := range []*Event{sample(), folded(), loss()} {
			got += render(Format(name), event) + "\n"
		}
		assert.Equal(t, string(want), got, name)
	}
}

func TestJSONLeavesOutWhatDoesNotApply(t *testing.T) {
	e := &Event{Finding: rules.Finding{Time: time.Unix(0, 0), ID: "1", Rule: "r", Severity: rules.Low, Action: rules.Flag, HasPacketID: true}}
	assert.JSONEq(t, `{"time":"1970-01-01T00:00:00.000Z","id":"1","rule":"r","severity":"low","confidence":"certain",
		"action":"flag","sender":"client","spec":[],"packet_id":0}`, render(JSON, e))
}

func TestADryRunIsNotBlocked(t *testing.T) {
	e := sample()
	e.WouldKill = true
	assert.Contains(t, render(CEF, e), " act=would-block ")
	assert.Contains(t, render(ECS, e), `"type":["allowed","protocol"]`)
	assert.Contains(t, render(OCSF, e), `"action_id":1,"disposition_id":15`)
}

func TestACountedFindingIsAFoldedEvent(t *testing.T) {
	finding := sample().Finding
	finding.Action, finding.Count, finding.FirstTime = rules.Flag, 4900, finding.Time.Add(-time.Minute)
	for format, parts := range map[Format][]string{
		JSON: {`"kind":"folded"`, `"count":4900,"first_time":"2026-03-01T09:59:02.114Z"`},
		CEF:  {" cat=folded ", " cnt=4900 start=1772359142114 "},
		LEEF: {"^cat=folded^", "^count=4900^firstTime=1772359142114^"},
		ECS:  {`"kind":"folded"`, `"count":4900`, `"start":"2026-03-01T09:59:02.114Z"`},
		OCSF: {`"kind":"folded"`, `"count":4900,"start_time":1772359142114`},
	} {
		line := string(Encoder{Format: format}.AppendFinding(nil, &finding))
		for _, part := range parts {
			assert.Contains(t, line, part)
		}
		assert.NotContains(t, line, "kills")
	}
}

func TestEventsComeBackFromJSON(t *testing.T) {
	wild := sample()
	wild.Time = time.Unix(1<<40, 0)
	for _, event := range []*Event{sample(), folded(), loss(), wild} {
		back, err := ParseJSON([]byte(render(JSON, event)))
		require.NoError(t, err)
		for _, name := range Names() {
			assert.Equal(t, render(Format(name), event), render(Format(name), back))
		}
	}
}

func TestTextFormatsSpellOutWhatTheyCannotEscape(t *testing.T) {
	e := sample()
	e.ClientID = "a|b=c\\d\r\n\t^\x1b\xff\u202eщ"
	assert.Contains(t, render(CEF, e), ` cs1=a|b\=c\\d\r\n\\x09^\\x1b\\xff\\u202eщ cs1Label=clientId `)
	assert.Contains(t, render(LEEF, e), `^clientId=a\x7cb\x3dc\d\x0d\x0a\x09\x5e\x1b\xff\u202eщ^`)
	assert.Contains(t, render(JSON, e), `"client_id":"a|b=c\\d\r\n\t^\u001b\ufffd\u202eщ"`)
}

var hostileText = rapid.Custom(func(t *rapid.T) string {
	pieces := []string{"|", "=", `\`, " src=", "^", `"`, "\n", "\r", "\x00", "\x7f", "\u0085", "\u2028", "\u202e", "\xff", "\xe2\x80", "温", "x"}
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 8).Draw(t, "pieces"), "")
})

func withText(e *Event, text string) *Event {
	e.ClientID, e.Username, e.Topic, e.Message, e.Subject, e.File = text, text, text, text, text, text
	e.Details = map[string]any{"second_client_id": text, "list": []string{text}}
	return e
}

var (
	cefEscape = regexp.MustCompile(`\\.`)
	cefKey    = regexp.MustCompile(`\w+=`)
)

// fieldsOf lists the keys of a line, as a receiver would find them.
func fieldsOf(f Format, line string) (keys []string) {
	if f == CEF {
		keys = cefKey.FindAllString(cefEscape.ReplaceAllString(line, "."), -1)
		return strings.Fields(strings.Replace(strings.Join(keys, " "), "mqttTruncated=", "", 1))
	}
	for pair := range strings.SplitSeq(line, "^") {
		if key, _, _ := strings.Cut(pair, "="); key != "truncated" {
			keys = append(keys, key)
		}
	}
	return keys
}

func TestTheWireForgesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, text := Format(rapid.SampledFrom(Names()).Draw(t, "format")), hostileText.Draw(t, "text")
		line := render(f, withText(folded(), text))
		require.True(t, utf8.ValidString(line))
		require.False(t, strings.ContainsAny(line, "\n\r\x00\x7f\u0085\u2028\u202e"))
		if !f.IsJSON() {
			require.Equal(t, fieldsOf(f, render(f, withText(folded(), "plain"))), fieldsOf(f, line))
			return
		}
		require.True(t, json.Valid([]byte(line)))
		if back, err := ParseJSON([]byte(line)); f == JSON {
			require.NoError(t, err)
			require.Equal(t, string([]rune(text)), back.ClientID)
		}
	})
}

func TestALineFitsItsLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, limit := Format(rapid.SampledFrom(Names()).Draw(t, "format")), rapid.SampledFrom([]int{MinLimit, 2000, 8000}).Draw(t, "limit")
		text := hostileText.Draw(t, "text")
		e := withText(folded(), strings.Repeat(text, 1+rapid.SampledFrom([]int{0, 100, 600}).Draw(t, "bytes")/len(text)))
		e.Rule, e.ClientAddr = strings.Repeat("r", 64), netip.MustParseAddrPort("[2001:1111:2222:3333:4444:5555:6666:7777]:40002")
		if rapid.Bool().Draw(t, "repair") {
			e.WouldKill, e.WouldRepair, e.Custom = false, true, &rules.Rule{Summary: e.Message}
		}
		encoder := Encoder{f, strings.Repeat("9", 100)}
		line := encoder.AppendWithin(nil, e, limit)
		require.LessOrEqual(t, len(line), limit)
		require.Contains(t, string(line), e.ID)
		require.True(t, utf8.Valid(line) && (!f.IsJSON() || json.Valid(line)))
		if len(encoder.Append(nil, e)) > limit {
			require.Contains(t, strings.ToLower(string(line)), "truncated")
		}
	})
}

func TestParse(t *testing.T) {
	f, err := Parse("CEF")
	require.NoError(t, err)
	assert.Equal(t, CEF, f)
	_, err = Parse("xml")
	assert.EqualError(t, err, `unknown format "xml": want one of json, cef, leef, ecs, ocsf`)
}

func TestASitesRuleKeepsItsSummaryThroughJSON(t *testing.T) {
	e := sample()
	e.Rule, e.Spec, e.Custom = "own-tree", nil, &rules.Rule{ID: "own-tree", Summary: "publishes | elsewhere"}
	back, err := ParseJSON([]byte(render(JSON, e)))
	require.NoError(t, err)
	assert.Contains(t, render(CEF, back), `|own-tree|publishes \| elsewhere|8|`)
	assert.Contains(t, render(ECS, back), `"description":"publishes | elsewhere"`)
	assert.Contains(t, render(OCSF, back), `"desc":"publishes | elsewhere"`)
}
