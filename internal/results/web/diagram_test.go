package web

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/transcript"
	"github.com/mqttwarden/mqttwarden/rules"
)

// lines writes each step as its direction, title, and then what sets it apart.
func lines(steps []Step) string {
	var all []string
	for _, s := range steps {
		way := map[bool]string{false: ">", true: "<"}[s.FromBroker]
		if s.Kind == remark {
			way = "="
		}
		line := way + " " + s.Title
		if s.Kind == missing && len(s.Notes) > 0 {
			line += " (" + strings.Join(s.Notes, ", ") + ")"
		}
		if s.Kind != "" && s.Kind != missing && s.Kind != remark {
			line += " " + string(s.Kind)
		}
		if s.Only != "" {
			line += " only " + s.Only
		}
		if s.Mark != "" {
			line += " [" + s.Mark + "]"
		}
		all = append(all, line)
	}
	return strings.Join(all, "\n")
}

func findingsOf(t *testing.T, script *transcript.Script) []rules.Finding {
	run := script.Runs()[0]
	run.Trail = 16
	findings, err := script.Play(run)
	require.NoError(t, err, script.Name)
	return findings
}

func TestEveryDiagramShowsItsFault(t *testing.T) {
	scripts, err := transcript.Load("../../../rules/testdata")
	require.NoError(t, err)
	drawn := map[string]bool{}
	for _, script := range scripts {
		if !slices.ContainsFunc(script.Expects(), func(e transcript.Expect) bool { return e.Required }) {
			continue
		}
		for _, f := range findingsOf(t, script) {
			steps := draw(&f)
			drawn[f.Rule] = true
			atFault := slices.ContainsFunc(steps, func(s Step) bool { return s.Role == offender })
			assert.True(t, atFault || f.Count > 0, "%s in %s:\n%s", f.Rule, script.Name, lines(steps))
		}
	}
	for id := range faultsBeyondOnePacket {
		assert.True(t, drawn[id], "no transcript has %s", id)
	}
}

func TestFaultsBeyondOnePacket(t *testing.T) {
	const opening = "> CONNECT keepalive=10 clean=0\n< CONNACK\n"
	for _, test := range []struct{ rule, script, want string }{
		{"connect-not-first", "> PINGREQ", "> No CONNECT [missing]\n> PINGREQ inferred [came first]"},
		{"connect-not-first", "> raw 47 45 54 20", "> No CONNECT [missing]\n> Bytes that are no MQTT inferred [came first]"},
		{"keep-alive-overrun", opening + "> PUBLISH\nwait 16s\n> PINGREQ",
			"> PUBLISH [last heard]\n> No PINGREQ or other packet (silent for 15s, Keep Alive 10s) [missing]"},
		{"keep-alive-overrun", "> CONNECT v=5 keepalive=10\n< CONNACK\nwait 14s\n< DISCONNECT code=0x8d",
			"> CONNECT [last heard]\n< CONNACK\n> No PINGREQ or other packet (silent for 14s, Keep Alive 10s) [missing]\n< DISCONNECT"},
		{"answer-missing", "> CONNECT\n< CONNACK\n> PUBLISH qos=1 pid=4\nwait 31s", "> PUBLISH 4 [unanswered]\n< No PUBACK (for 30s) [missing]"},
		{"answer-missing", "> CONNECT\n< CONNACK\n> PINGREQ\n< PINGRESP\n> PINGREQ\nwait 20s\n> PINGREQ\nwait 11s",
			"< PINGRESP\n> PINGREQ [unanswered]\n> PINGREQ\n< No PINGRESP (for 30s) [missing]"},
		{"connect-refused", "for 1 10\n> CONNECT\n< CONNACK code=5\nclose broker\nend", "< CONNACK [refused]\n= That makes 10 such refusals"},
		{"requests-refused", "> CONNECT\n< CONNACK\nfor 1 10\n> SUBSCRIBE pid={i} filter=a filter=b\n< SUBACK pid={i} codes=0,0x80\nend",
			"< SUBACK 10 [refused]\n= That makes 10 such refusals"},
		{"reconnect-loop", "for 1 15\n> CONNECT\n< CONNACK\nreconnect\nend", "< CONNACK\n> No DISCONNECT [missing]\n= That makes 15 such connections"},
		{"poison-message", "for 1 5\n> CONNECT\n< CONNACK\n> PUBLISH qos=1 pid=1\nclose broker\nend",
			"> PUBLISH 1 [never answered]\n= The connection ends before an answer\n= That makes 5 such connections"},
		{"packet-incomplete", opening + "> raw 32 09 00 03 61 2f 62 00 01 78\nwait 2s\nclose",
			"> The start of PUBLISH 1 inferred [incomplete]\n> 1 more byte [missing]"},
		{"resend-missing", "> CONNECT clean=0\n< CONNACK\n> PUBLISH qos=1 pid=4\nreconnect\n> CONNECT clean=0\n< CONNACK present=1\nwait 11s",
			"> PUBLISH 4 [unacknowledged]\n> CONNECT\n< CONNACK\n> No re-send of PUBLISH 4 [missing]"},
	} {
		t.Run(test.rule, func(t *testing.T) {
			got := lines(draw(findingIn(t, test.script, test.rule)))
			assert.True(t, strings.HasSuffix(got, test.want), "got:\n%s\nwant it to end with:\n%s", got, test.want)
		})
	}
}

func findingIn(t *testing.T, script, rule string) *rules.Finding {
	scripts, err := transcript.Parse(rule, script+"\n! "+rule)
	require.NoError(t, err)
	return &findingsOf(t, scripts[0])[0]
}

func TestATakeoverShowsBothConnections(t *testing.T) {
	f := findingIn(t, "for 1 6\nconn {i} from=198.51.100.{i}\n> CONNECT\n< CONNACK\nend", "client-id-conflict")
	steps := draw(f)
	at := func(mark string) string {
		i := slices.IndexFunc(steps, func(s Step) bool { return s.Mark == mark })
		require.GreaterOrEqual(t, i, 0, "%s in:\n%s", mark, lines(steps))
		return steps[i].Title + " " + steps[i].Client
	}
	assert.Equal(t, fmt.Sprint("CONNECT ", f.Details["other_addr"]), at("holds the identifier"))
	assert.Equal(t, fmt.Sprint("CONNECT ", f.ClientAddr), at("takes it over"))
	assert.Contains(t, steps[len(steps)-1].Title, fmt.Sprint("The broker drops ", f.Details["other_addr"]))
}

func TestOutcomes(t *testing.T) {
	for name, test := range map[string]struct {
		qos     decode.Flags
		outcome rules.Finding
		want    string
	}{
		"killed": {1, rules.Finding{Action: rules.Kill}, "> PUBLISH 8 [copy]\n= mqttwarden cuts the connection"},
		"passed": {1, rules.Finding{Message: "x; not repaired: it is large", Details: map[string]any{"not_repaired": "too_large"}},
			"> PUBLISH 8 [copy]\n= The copy passes, not repaired: it is large"},
		"answered": {1, rules.Finding{Action: rules.Repair, Details: map[string]any{"repair": "answered"}},
			"> PUBLISH 8 only client [copy]\n= mqttwarden answers the copy, since the broker has the message\n< PUBACK 8 inferred only client"},
		"would restore": {1, rules.Finding{Action: rules.Repair, WouldRepair: true, Details: map[string]any{"repair": "restored"}},
			"> PUBLISH 8 [copy]\n= mqttwarden would pass the copy under its first identifier\n" +
				"> PUBLISH 7 planned only broker\n< PUBACK 7 planned only broker\n< PUBACK 8 planned only client"},
		"released": {2, rules.Finding{Action: rules.Repair, Details: map[string]any{"repair": "released"}},
			"> PUBLISH 8 only client [copy]\n= mqttwarden releases the original, and answers the copy\n" +
				"> PUBREL 7 inferred only broker\n< PUBCOMP 7 inferred only broker\n< PUBREC 8 inferred only client\n" +
				"> PUBREL 8 expected only client"},
	} {
		t.Run(name, func(t *testing.T) {
			f := test.outcome
			f.Rule, f.PacketID = "resend-new-id", 8
			f.Trail = []rules.Summary{{Type: decode.Publish, Flags: test.qos << 1, PacketID: 8, Role: rules.Offender}}
			if f.Details != nil {
				f.Details["original_packet_id"] = int64(7)
			}
			assert.Equal(t, test.want, lines(draw(&f)))
		})
	}
}

func TestARepairFollowsTheAckThatItWaitedFor(t *testing.T) {
	f := rules.Finding{Rule: "resend-new-id", Action: rules.Repair, PacketID: 8, Details: map[string]any{"repair": "answered"}, Trail: []rules.Summary{
		{Type: decode.Publish, Flags: 0b0010, PacketID: 8, Role: rules.Offender},
		{Type: decode.Puback, From: rules.Broker, PacketID: 7},
		{Type: decode.Puback, From: rules.Broker, PacketID: 8, Role: rules.ProxyAck},
	}}
	assert.Contains(t, lines(draw(&f)), "[copy]\n< PUBACK 7\n= mqttwarden answers")
}

func TestSteps(t *testing.T) {
	packets := []rules.Summary{
		{Type: decode.Connect, Connect: &rules.ConnectSummary{ClientID: "pump"}},
		{Type: decode.Publish, Flags: 0b0010, PacketID: 7, Topic: "a/b", Content: 99, Role: rules.Original},
		{Type: decode.Puback, PacketID: 7, Role: rules.LostAck},
		{Type: decode.Connack, SessionPresent: true},
		{Type: decode.Publish, Flags: 0b1010, PacketID: 8, Topic: "a/b", Content: 99, Role: rules.Offender},
		{Type: decode.Puback, PacketID: 8, Role: rules.ProxyAck},
		{Type: decode.Publish, Flags: 0b0101, Topic: "c", PayloadSize: 1, Content: 5},
		{Type: decode.Subscribe, Unreadable: true},
		{Type: decode.Disconnect, Version: decode.V5, ReasonCode: 0x82},
	}
	var got []string
	for _, s := range newSteps(packets, letters{}) {
		got = append(got, fmt.Sprintf("%s %v %s (%s)", s.Title, s.Tags, strings.Join(s.Notes, " · "), s.Mark))
	}
	assert.Equal(t, []string{
		`CONNECT [keep session] client "pump" ()`,
		"PUBLISH 7 [QoS 1] a/b · 0 bytes · content A (original)",
		"PUBACK 7 []  (ack never arrived)",
		"CONNACK [session present]  ()",
		"PUBLISH 8 [QoS 1 DUP] a/b · 0 bytes · content A (at fault)",
		"PUBACK 8 []  (by the proxy)",
		"PUBLISH 0 [QoS 2 retain] c · 1 byte · content B ()",
		"SUBSCRIBE [unreadable]  ()",
		"DISCONNECT [code 0x82 protocol error]  ()",
	}, got)
}

func TestNamesThatWereCutStayApart(t *testing.T) {
	name := rules.CutText(strings.Repeat("x", 300))
	one := rules.Finding{ClientID: name, ClientAddr: netip.MustParseAddrPort("192.0.2.1:1")}
	other := rules.Finding{ClientID: name, ClientAddr: netip.MustParseAddrPort("192.0.2.2:1")}
	assert.NotEqual(t, DeviceOf(&one), DeviceOf(&other))
	assert.Equal(t, "short…", DeviceName("short…", "192.0.2.1"))
}

func TestTimesStayWithinWhatJavaScriptHolds(t *testing.T) {
	assert.Zero(t, Micros(time.Time{}))
	assert.EqualValues(t, 1772366400_000000, Micros(time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)))
	assert.EqualValues(t, 1<<53-1, Micros(time.Unix(1<<60, 0)))
}
