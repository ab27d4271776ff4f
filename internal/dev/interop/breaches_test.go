//go:build real

package interop

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// breach is a fault of a real program that was confirmed against the standard. Each has a transcript
// in rules/testdata/clients.
type breach struct {
	// program is a broker's name, or the start of a library's client identifiers.
	program, rule string
	// clientID is a further part of the client identifier, where only some profiles show it.
	clientID string
	// message is a part of the message, where the rule has faults of other kinds.
	message string
}

var breaches = []breach{
	// These replay the messages of their last connection into a clean session.
	{"mosquitto-", "dup-without-original", "clean", ""},
	{"pahogo3-", "dup-without-original", "clean", ""},
	{"pahopy-", "dup-without-original", "clean", ""},
	{"mqttjs-", "dup-without-original", "clean", ""},
	{"mosquitto-", "unexpected-ack", "q2clean", ""},
	{"mqttjs-", "unexpected-ack", "q2clean", ""},
	{"pahogo3-", "unexpected-ack", "q2clean", ""},
	// It answers a refusing PUBREC with PUBREL.
	{"pahopy-", "unexpected-ack", "v5q2", "follows a PUBREC that refused"},
	// On resuming, these answer a repeated PUBREC with PUBREL, and then still re-send the PUBLISH.
	{"pahogo3-", "publish-after-pubrel", "q2keep", ""},
	{"mqttjs-", "publish-after-pubrel", "q2keep", ""},
	// It writes 0x01 in an MQTT 5 PUBACK that has properties, and 0x91 in an MQTT 3 SUBACK.
	{"mochi broker", "reason-code", "", ""},
	// It sends MQTT 5's DISCONNECT to an older client whose session is taken over.
	{"mochi broker", "wrong-direction", "", ""},
	// It can deliver to a session that it has taken up, before it sends CONNACK.
	{"mochi broker", "connack-not-first", "", ""},
}

func (b breach) explains(broker string, f testbed.Finding) bool {
	culprit := f.ClientID
	if f.Sender == "broker" {
		culprit = broker + " broker"
	}
	return strings.HasPrefix(culprit, b.program) && f.Rule == b.rule && strings.Contains(f.ClientID, b.clientID) && strings.Contains(f.Message, b.message)
}

// racesDisconnect is a breach of Paho Go v5, which sends pings and acks from goroutines of their own.
func racesDisconnect(f testbed.Finding) bool {
	return f.Rule == "packet-after-disconnect" && f.Sender == "client" && f.Protocol == "5.0" && f.PacketType != "PUBLISH"
}

// assertSpared wants no kill, and no certain finding that is not a known breach.
func assertSpared(t *testing.T, broker string, findings []testbed.Finding) {
	t.Helper()
	counts := map[string]int{}
	for _, f := range findings {
		assert.NotEqual(t, "kill", f.Action, f.Line)
		known := racesDisconnect(f) || slices.ContainsFunc(breaches, func(b breach) bool { return b.explains(broker, f) })
		kind := strings.Join([]string{f.Confidence, f.Rule, "by the", f.Sender}, " ")
		if counts[kind]++; f.Confidence == "certain" && !known {
			t.Errorf("%s", f.Line)
		}
	}
	t.Logf("findings: %v", counts)
}
