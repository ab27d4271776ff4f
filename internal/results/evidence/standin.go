package evidence

import (
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// maxPayload keeps a file small. Up to it, a stand-in is as long as the real payload.
const maxPayload = 512

// standIns makes packets from summaries. It numbers the digests in order of appearance, so that
// stand-ins are equal where the real values were, and tell nothing else about them.
type standIns struct {
	finding *rules.Finding
	numbers map[string]map[uint64]int
	// lastConnect is the latest readable CONNECT.
	lastConnect *rules.Summary
}

func (s *standIns) text(what string, digest uint64) string {
	if s.numbers[what] == nil {
		s.numbers[what] = map[uint64]int{}
	}
	numbers := s.numbers[what]
	if numbers[digest] == 0 {
		numbers[digest] = len(numbers) + 1
	}
	return fmt.Sprintf("stand-in %s %d", what, numbers[digest])
}

// whole returns a name that the summary cut as the finding has it, so that it is shown alike again.
func whole(cut string, candidates ...any) string {
	for _, candidate := range candidates {
		name, _ := candidate.(string)
		if start, marked := strings.CutSuffix(name, "…"); marked && len(cut) == rules.MaxText && len(name) >= len(cut) && strings.HasPrefix(cut, start) {
			return name
		}
	}
	return cut
}

func (s *standIns) packet(summary *rules.Summary) []byte {
	if summary.Type == decode.Connect && summary.Connect == nil {
		// It ends inside its protocol name, so only its type can be read.
		return encode.Frame(byte(decode.Connect)<<4, []byte{0, 4, 'M', 'Q'})
	}
	p := encode.Packet{Type: summary.Type, Version: summary.Version, ID: summary.PacketID, Code: summary.ReasonCode}
	switch summary.Type {
	case decode.Connect:
		s.fillConnect(&p, summary)
	case decode.Connack:
		s.fillConnack(&p, summary)
	case decode.Publish:
		p.Dup, p.QoS, p.Retain = summary.Flags.Dup(), summary.Flags.QoS(), summary.Flags.Retain()
		p.Topic, p.Payload = whole(summary.Topic, s.finding.Topic), s.payload(summary)
	case decode.Subscribe, decode.Unsubscribe:
		p.Dup, p.Filters = summary.Flags.Dup(), []encode.Filter{{Filter: summary.Topic}}
		if summary.Type == decode.Subscribe {
			p.Filters[0].Options = 2
		}
	case decode.Suback:
		p.Codes = []byte{summary.ReasonCode}
	case decode.Unsuback:
		if summary.Version == decode.V5 {
			p.Codes = []byte{summary.ReasonCode}
		}
	default:
	}
	return p.Bytes()
}

func (s *standIns) payload(summary *rules.Summary) []byte {
	text := "stand-in for a payload that was not compared"
	if summary.Content != 0 {
		text = s.text("payload", summary.Content)
	}
	return []byte(text + strings.Repeat(".", max(min(summary.PayloadSize, maxPayload)-len(text), 0)))
}

func (s *standIns) fillConnack(p *encode.Packet, summary *rules.Summary) {
	if summary.SessionPresent {
		p.AckFlags = 1
	}
	if p.Version == decode.V5 && p.Code == 0 && s.lastConnect != nil && s.lastConnect.Connect.ClientID == "" && s.finding.ClientID != "" {
		p.Properties = []encode.Property{encode.Text(decode.AssignedClientID, s.finding.ClientID)}
	}
}

func (s *standIns) fillConnect(p *encode.Packet, summary *rules.Summary) {
	c := summary.Connect
	p.Connect = encode.Connect{Clean: c.Flags.Clean(), KeepAlive: c.KeepAlive, ClientID: whole(c.ClientID, s.finding.ClientID)}
	if summary.Role == rules.Offender {
		p.Connect.ClientID = whole(c.ClientID, s.finding.Details["second_client_id"], s.finding.ClientID)
		if s.finding.Details["case"] == "client-id" && p.Connect.ClientID == s.finding.ClientID {
			p.Connect.ClientID += "2" // The two differ only behind the cut.
		}
	}
	if c.Flags.Will() {
		p.Connect.Will = &encode.Will{
			Topic: "stand-in/will", Payload: []byte(s.text("will", c.Will)), QoS: c.Flags.WillQoS(), Retain: c.Flags.WillRetain(),
		}
	}
	if c.Flags.Username() {
		p.Connect.Username = new(whole(c.Username, s.finding.Username))
	}
	if c.Flags.Password() {
		p.Connect.Password = new(s.text("password", c.Password))
	}
	p.Connect.FlipFlags = p.Connect.Flags() ^ c.Flags
	if c.SessionExpiry != 0 {
		p.Properties = append(p.Properties, encode.Number(decode.SessionExpiry, c.SessionExpiry))
	}
	if previous := s.lastConnect; previous != nil && previous.ConnID == summary.ConnID {
		s.showHiddenChanges(p, previous, summary)
	}
	s.lastConnect = summary
}

// showHiddenChanges gives a second CONNECT a difference where the real one had one that its
// summary holds only as a digest.
func (s *standIns) showHiddenChanges(p *encode.Packet, first, second *rules.Summary) {
	a, b := first.Connect, second.Connect
	if p.Version == decode.V5 && a.Credentials != b.Credentials && a.Username == b.Username && a.Password == b.Password {
		p.Properties = append(p.Properties, encode.Text(decode.AuthMethod, "stand-in"), encode.Text(decode.AuthData, s.text("credentials", b.Credentials)))
	}
	if a.Options == b.Options || a.KeepAlive != b.KeepAlive || a.SessionExpiry != b.SessionExpiry || first.Version != second.Version {
		return
	}
	if p.Version == decode.V5 {
		p.Properties = append(p.Properties, encode.User("stand-in", s.text("options", b.Options)))
	} else {
		const bridgeBit = 0x80
		p.Connect.Level = new(uint8(p.Version) | bridgeBit)
	}
}
