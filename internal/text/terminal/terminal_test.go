package terminal

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const hostile = "a\x1b[2J\r\nb\u202e\u009b\u2028\xff"

func TestSafe(t *testing.T) {
	assert.Equal(t, `a\x1b[2J\r\nb\u202e\u009b\u2028\xff`, Safe(hostile))
	assert.Equal(t, `温度/größe "1" 🌡`, Safe(`温度/größe "1" 🌡`))
}

func TestValue(t *testing.T) {
	for text, want := range map[string]string{
		"plant/valve": "plant/valve", "": `""`, "a, user root": `"a, user root"`, `a\n`: `"a\\n"`, "a\n": `"a\n"`,
		strings.Repeat("é", 300):                      strings.Repeat("é", 128) + "…",
		rules.CutText("x" + strings.Repeat("é", 300)): "x" + strings.Repeat("é", 127) + "…",
	} {
		assert.Equal(t, want, Value(text))
	}
}

func TestSafeJSONKeepsTheValue(t *testing.T) {
	const text = "a\u202e\u009b\x7f\U000e0041é"
	document, err := json.Marshal(text)
	require.NoError(t, err)
	safe := SafeJSON(document)
	assert.Equal(t, `"a\u202e\u009b\u007f\udb40\udc41é"`, string(safe))
	var back string
	require.NoError(t, json.Unmarshal(safe, &back))
	assert.Equal(t, text, back)
}

func TestWrap(t *testing.T) {
	assert.Equal(t, []string{"one two", "three", "unbreakable", "x"}, Wrap("one two three unbreakable x", 7))
}

func resend() *rules.Finding {
	at := time.Date(2026, 3, 1, 10, 0, 2, 114e6, time.UTC)
	first, second := netip.MustParseAddrPort("192.0.2.10:40001"), netip.MustParseAddrPort("192.0.2.10:40002")
	return &rules.Finding{
		Time: at, Rule: "resend-new-id", Severity: rules.High, Action: rules.Kill,
		Message: "PUBLISH 7 on plant/valve was re-sent as 8 after a reconnect", ClientID: "dev1", Username: "plant",
		Protocol: decode.V311, ClientAddr: second, BrokerAddr: netip.MustParseAddrPort("192.0.2.1:1883"),
		PacketType: "PUBLISH", PacketID: 8, HasPacketID: true, Topic: "plant/valve", File: "site.pcap", Frame: 31,
		Details: map[string]any{"original_packet_id": int64(7), "dup": true},
		Trail: []rules.Summary{
			{Time: at, Frame: 19, ConnID: "1", ClientAddr: first, Role: rules.Original, Type: decode.Publish, Flags: 0b0010, PacketID: 7, Topic: "plant/valve", PayloadSize: 4},
			{Time: at, Frame: 20, ConnID: "1", ClientAddr: first, Role: rules.LostAck, From: rules.Broker, Type: decode.Puback, PacketID: 7, Skipped: 2},
			{Time: at, Frame: 27, ConnID: "2", ClientAddr: second, Type: decode.Connect, Connect: &rules.ConnectSummary{ClientID: "dev1", KeepAlive: 60}},
			{Time: at, Frame: 31, ConnID: "2", ClientAddr: second, Role: rules.Offender, Type: decode.Publish, Flags: 0b1010, PacketID: 8, Topic: "plant/valve", PayloadSize: 4},
		},
	}
}

func render(style Style, f *rules.Finding, trail bool) string {
	return string(style.AppendFinding(nil, f, trail))
}

func TestFindingText(t *testing.T) {
	const paragraph = `2026-03-01 10:00:02.114Z  HIGH  resend-new-id  certain
  PUBLISH 7 on plant/valve was re-sent as 8 after a reconnect
  who         device dev1 at 192.0.2.10:40002, user plant, MQTT 3.1.1
  where       site.pcap, frame 31, broker 192.0.2.1:1883
  evidence    PUBLISH id 8, topic plant/valve, dup: yes, original packet id: 7
  action      killed the connection
`
	const trail = `  packets     10:00:02.114 #19   device > PUBLISH id=7 qos=1 plant/valve (4 B)  <- the original
              -- 2 not shown --
              10:00:02.114 #20   broker < PUBACK id=7  <- never arrived
              -- another connection, from 192.0.2.10:40002 --
              10:00:02.114 #27   device > CONNECT dev1 keep-alive=60s
              10:00:02.114 #31   device > PUBLISH id=8 qos=1 dup plant/valve (4 B)  <- the fault
`
	assert.Equal(t, paragraph+"\n", render(Style{}, resend(), false))
	assert.Equal(t, paragraph+trail+"\n", render(Style{}, resend(), true))
}

func TestFindingQuotesTheStatementOfItsVersion(t *testing.T) {
	f := resend()
	f.Spec = []string{"MQTT-4.4.0-1"}
	cited := f.Cited()
	require.Len(t, cited, 1)
	assert.Contains(t, render(Style{Width: 1000}, f, false), "  breaks      MQTT-4.4.0-1: "+cited[0].Text+"\n")
}

func TestFindingSaysWhoAndWhatWasDone(t *testing.T) {
	for want, change := range map[string]func(*rules.Finding){
		"action      would kill the connection (dry run)\n":             func(f *rules.Finding) { f.WouldKill = true },
		"action      flagged; enforce mode would kill the connection\n": func(f *rules.Finding) { f.Action, f.WouldKill = rules.Flag, true },
		"action      flagged\n":                                         func(f *rules.Finding) { f.Action = rules.Flag },
		"who         the broker, towards device dev1":                   func(f *rules.Finding) { f.Sender = rules.Broker },
		"count       4,900 such faults since 2026-03-01 09:59:02.114Z,": func(f *rules.Finding) { f.Count, f.FirstTime = 4900, f.Time.Add(-time.Minute) },
		"evidence    PUBLISH id 0,":                                     func(f *rules.Finding) { f.PacketID = 0 },
		"changed: client-id and will":                                   func(f *rules.Finding) { f.Details["changed"] = []string{"client-id", "will"} },
	} {
		f := resend()
		change(f)
		assert.Contains(t, render(Style{}, f, false), want)
	}
}

func TestNothingFromTheWireControlsTheTerminal(t *testing.T) {
	f := resend()
	f.Message, f.ClientID, f.Username, f.Topic, f.File, f.Subject = hostile, hostile, hostile, hostile, hostile, hostile
	f.Details = map[string]any{"one": hostile, "many": []string{hostile}}
	f.Trail[0].Topic, f.Trail[2].Connect = hostile, &rules.ConnectSummary{ClientID: hostile, Username: hostile}
	text := render(Style{}, f, true)
	assert.True(t, utf8.ValidString(text))
	assert.Equal(t, -1, strings.IndexFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }))
	assert.Equal(t, 11, strings.Count(text, Safe(hostile)), "each is shown, on one line")
}

func TestColourChangesNoText(t *testing.T) {
	coloured := render(Style{Color: true}, resend(), true)
	assert.Contains(t, coloured, "\x1b[1;31mHIGH\x1b[0m")
	assert.Equal(t, render(Style{}, resend(), true), regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(coloured, ""))
	assert.False(t, StyleFor(&bytes.Buffer{}).Color)
}
