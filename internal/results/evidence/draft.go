package evidence

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// mqttPort is the only port on which Wireshark reads plain MQTT unasked.
const mqttPort = 1883

// finalWait exceeds the default wait of resend-new-id.
const finalWait = 2 * time.Second

var (
	// unknownAddr stands in for an address that the finding lacks.
	unknownAddr = netip.MustParseAddrPort("203.0.113.1:49152")

	roleNotes = map[rules.Role]string{
		rules.Original: "The original.",
		rules.Offender: "The packet at fault.",
		rules.LostAck:  "This acknowledgement passed the inspector, and its receiver's TCP did not confirm it.",
		rules.ProxyAck: "The proxy sent this acknowledgement, in a repair. The broker did not.",
	}
)

// draft is one way to tell a finding's story.
type draft struct {
	finding *rules.Finding
	version string
	packets []rules.Summary
	setup   setup
	doubt   doubt
}

// doubt is a stand-in for what shaped a finding, where the trail does not show it.
// Without one the file would claim more than the finding did, or something else. Its text is the file's note on it.
type doubt string

const (
	noDoubt           doubt = ""
	earlyEnd          doubt = "The connection's end right behind the copy is a stand-in for whatever left it unproved."
	unansweredConnect doubt = "The unanswered CONNECT is a stand-in for whatever put the original in doubt."
	orderlyEnd        doubt = "The orderly close is a stand-in for an end of the session that the inspector saw ahead of the next CONNECT."
	earlyGap          doubt = "The missing segment is a stand-in for traffic that the inspector did not see or did not keep."
)

func (d draft) comment() string {
	f := d.finding
	text := fmt.Sprintf(capture.EvidenceComment+"%s finding %s (%s, %s), written by mqttwarden %s.\n"+
		"This is not a recording. It is rebuilt from summaries of some of the packets: their order, times, types, flags, "+
		"identifiers, names and topics are real. Payloads, passwords and Wills are stand-ins, equal where the real messages "+
		"and values were equal. TCP is made up, and TLS, WebSocket and most properties are left out. "+
		"The broker is shown on port %d; its port was %d.",
		f.Rule, f.ID, f.Confidence, format.Timestamp(f.Time), cmp.Or(d.version, "dev"), mqttPort, f.BrokerAddr.Port())
	if d.doubt != noDoubt {
		text += "\n" + string(d.doubt)
	}
	if d.setup.yaml != "" {
		text += "\nThe finding depends on a setting. Analyse this file with: " + d.setup.yaml
	}
	return text
}

func (d draft) render() ([]byte, error) {
	var file bytes.Buffer
	capture := synth.New(&file, synth.Options{Comment: d.comment()})
	standIns := standIns{finding: d.finding, numbers: map[string]map[uint64]int{}}
	conns, last := map[string]*synth.Conn{}, map[string]int{}
	for i, packet := range d.packets {
		last[packet.ConnID] = i
	}
	for i := range d.packets {
		packet := &d.packets[i]
		capture.At(packet.Time)
		if conns[packet.ConnID] == nil {
			if d.doubt == unansweredConnect && packet.ConnID == d.finding.ConnID && i > 0 {
				d.knock(capture)
			}
			conns[packet.ConnID] = d.open(capture, packet)
		}
		conn := conns[packet.ConnID]
		if packet.Role == rules.LostAck {
			conn.Deaf(packet.From.Peer(), true)
		}
		if packet.Role == rules.Original && d.doubt == earlyGap {
			conn.Skip(packet.From, 2)
		}
		capture.Annotate(roleNotes[packet.Role])
		conn.Send(packet.From, standIns.packet(packet))
		if packet.Type == decode.Connect && d.doubt == earlyGap && !d.showsConnack(packet.ConnID) {
			conn.Skip(rules.Broker, 4)
		}
		if i == last[packet.ConnID] && packet.ConnID != d.finding.ConnID {
			d.leave(conn)
		}
	}
	// A copy after a reconnect is proved by the wait. The end ripens a suspicion, whatever wait is configured.
	if d.doubt != earlyEnd {
		capture.Wait(finalWait)
	}
	conns[d.finding.ConnID].Close(rules.Client)
	err := capture.Close()
	return file.Bytes(), err
}

// leave ends an earlier connection. A reset acknowledges nothing, but a capture's reader waits for what may follow it.
func (d draft) leave(conn *synth.Conn) {
	if d.doubt == orderlyEnd {
		conn.Close(rules.Client)
	} else {
		conn.Reset(rules.Client)
	}
}

func (d draft) showsConnack(connID string) bool {
	return slices.ContainsFunc(d.packets, func(s rules.Summary) bool { return s.ConnID == connID && s.Type == decode.Connack })
}

func (d draft) brokerAddr() netip.AddrPort {
	return netip.AddrPortFrom(cmp.Or(d.finding.BrokerAddr, unknownAddr).Addr(), mqttPort)
}

func (d draft) open(capture *synth.Capture, first *rules.Summary) *synth.Conn {
	client := cmp.Or(first.ClientAddr, unknownAddr)
	if first.Type == decode.Connect && first.Role != rules.Offender {
		return capture.Dial(client, d.brokerAddr())
	}
	return capture.Join(client, d.brokerAddr())
}

// knock writes a clean CONNECT that gets no answer, after which the client may have dropped its messages.
func (d draft) knock(capture *synth.Capture) {
	f := d.finding
	connect := encode.Connect{Clean: true, ClientID: f.ClientID}
	if f.Username != "" {
		connect.Username = &f.Username
	}
	conn := capture.Dial(unknownAddr, d.brokerAddr())
	capture.Annotate(string(unansweredConnect))
	conn.Send(rules.Client, encode.Packet{Type: decode.Connect, Version: f.Protocol, Connect: connect}.Bytes())
	conn.Reset(rules.Client)
}
