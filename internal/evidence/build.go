package evidence

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/format"
	"github.com/mqttwarden/mqttwarden/internal/synth"
	"github.com/mqttwarden/mqttwarden/rules"
)

// mqttPort is the only port on which Wireshark reads plain MQTT unasked.
const mqttPort = 1883

var (
	errNoTrail = errors.New("its packets are no longer in the ring")

	// unknownAddr stands in for an address that the finding lacks.
	unknownAddr = netip.MustParseAddrPort("192.0.2.1:49152")

	roleNotes = map[rules.Role]string{
		rules.Original: "The original.",
		rules.Offender: "The packet at fault.",
		rules.LostAck:  "This acknowledgement passed the inspector, and its receiver's TCP did not confirm it.",
	}
)

// Build returns the pcapng for a finding. version is the program's.
func Build(finding *rules.Finding, version string) ([]byte, error) {
	if !slices.ContainsFunc(finding.Trail, func(s rules.Summary) bool { return s.Role == rules.Offender }) {
		return nil, errNoTrail
	}
	return draft{finding: finding, packets: finding.Trail, version: version}.render()
}

// draft is one way to tell a finding's story.
type draft struct {
	finding *rules.Finding
	packets []rules.Summary
	version string
}

func (d draft) comment() string {
	f := d.finding
	return fmt.Sprintf("Evidence for the %s finding %s (%s, %s), written by mqttwarden %s.\n"+
		"This is not a recording. It is rebuilt from summaries of the packets: their order, times, types, flags, identifiers, "+
		"names and topics are real. Payloads, passwords and Wills are stand-ins, equal where the real ones were equal. "+
		"TCP is made up, and TLS, WebSocket and most properties are left out. The broker is shown on port %d; its port was %d.",
		f.Rule, f.ID, f.Confidence, format.Timestamp(f.Time), cmp.Or(d.version, "dev"), mqttPort, f.BrokerAddr.Port())
}

func (d draft) render() ([]byte, error) {
	var file bytes.Buffer
	capture := synth.New(&file, synth.Options{Comment: d.comment()})
	standIns := standIns{finding: d.finding, numbers: map[string]map[uint64]int{}}
	conns := map[string]*synth.Conn{}
	for i := range d.packets {
		packet := &d.packets[i]
		capture.At(packet.Time)
		if conns[packet.ConnID] == nil {
			conns[packet.ConnID] = d.open(capture, packet)
		}
		conn := conns[packet.ConnID]
		if packet.Role == rules.LostAck {
			conn.Deaf(packet.From.Peer(), true)
		}
		capture.Annotate(roleNotes[packet.Role])
		conn.Send(packet.From, standIns.packet(packet))
		if packet.ConnID != d.finding.ConnID && !slices.ContainsFunc(d.packets[i+1:], func(s rules.Summary) bool { return s.ConnID == packet.ConnID }) {
			conn.Reset(rules.Client)
		}
	}
	err := capture.Close()
	return file.Bytes(), err
}

func (d draft) open(capture *synth.Capture, first *rules.Summary) *synth.Conn {
	client := cmp.Or(first.ClientAddr, unknownAddr)
	broker := netip.AddrPortFrom(cmp.Or(d.finding.BrokerAddr, unknownAddr).Addr(), mqttPort)
	if first.Type == decode.Connect {
		return capture.Dial(client, broker)
	}
	return capture.Join(client, broker)
}
