package devices

import (
	"fmt"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// The events of a Line, beside those of rules.Event.
const (
	PacketEvent  = "packet"
	FindingEvent = "finding"
	MissedEvent  = "missed"
	StartEvent   = "start"
)

// Line is one step of a trace. It holds no payload or password.
type Line struct {
	Time       time.Time `json:"time"`
	Event      string    `json:"event"`
	ConnID     string    `json:"conn_id,omitempty"`
	ClientAddr string    `json:"client_addr,omitempty"`
	File       string    `json:"file,omitempty"`
	Frame      uint64    `json:"frame,omitempty"`
	Sender     string    `json:"sender,omitempty"`

	Type        string  `json:"type,omitempty"`
	Size        int     `json:"size,omitempty"`
	PacketID    *uint16 `json:"packet_id,omitempty"`
	QoS         *uint8  `json:"qos,omitempty"`
	Dup         bool    `json:"dup,omitempty"`
	Retain      bool    `json:"retain,omitempty"`
	Topic       string  `json:"topic,omitempty"`
	PayloadSize *int    `json:"payload_size,omitempty"`
	Code        uint8   `json:"code,omitempty"`
	Unreadable  bool    `json:"unreadable,omitempty"`

	FindingID string `json:"finding_id,omitempty"`
	Rule      string `json:"rule,omitempty"`
	Severity  string `json:"severity,omitempty"`

	Connection *Connection `json:"connection,omitempty"`
	// Missed counts the lines for which the reader was too slow.
	Missed uint64 `json:"missed,omitempty"`
	// Text says it in words, and is safe for a terminal.
	Text string `json:"text"`

	// These wait for described, which runs off the packet's path.
	packet  *rules.Summary
	request *rules.Request
}

func missedLine(missed uint64, at time.Time) Line {
	return Line{Time: at, Event: MissedEvent, Missed: missed, Text: terminal.Count(missed, "line") + " missed: they came faster than they were read"}
}

func findingLine(f *rules.Finding) Line {
	return Line{
		Time: f.Time, Event: FindingEvent, File: f.File, Frame: f.Frame, Sender: f.Sender.String(),
		FindingID: f.ID, Rule: f.Rule, Severity: f.Severity.String(), Text: f.Message,
	}
}

func (l Line) described() Line {
	switch c := l.Connection; {
	case l.packet != nil:
		l.describePacket(l.packet)
	case l.request != nil:
		l.Text = describeRequest(l.Event, l.request)
	case l.Event == FindingEvent:
		l.Text = terminal.Safe(l.Text)
	case l.Event == rules.Connect.String() && c.Accepted:
		l.Text = "accepted from " + c.ClientAddr + ", MQTT " + c.Protocol
	case l.Event == rules.Connect.String():
		l.Text = "not accepted from " + c.ClientAddr
	case l.Event == rules.Close.String():
		l.Text = fmt.Sprintf("ended after %s: %s", c.Closed.Sub(c.Opened).Round(time.Millisecond), c.Ending())
	default:
		l.Text = "still open at the end of the capture"
	}
	return l
}

func (l *Line) describePacket(p *rules.Summary) {
	l.Time, l.Event, l.File, l.Frame, l.Sender = p.Time, PacketEvent, p.File, p.Frame, p.From.String()
	l.Type, l.Size, l.Topic, l.Code, l.Unreadable, l.Text = p.Type.String(), p.Size, p.Topic, p.ReasonCode, p.Unreadable, terminal.Packet(p)
	if p.Unreadable {
		return
	}
	publish := p.Type == decode.Publish
	if publish {
		l.QoS, l.Dup, l.Retain, l.PayloadSize = new(p.Flags.QoS()), p.Flags.Dup(), p.Flags.Retain(), &p.PayloadSize
	}
	if terminal.Numbered(p) {
		l.PacketID = &p.PacketID
	}
}

func describeRequest(event string, r *rules.Request) string {
	parts := make([]string, len(r.Filters))
	for i, f := range r.Filters {
		switch parts[i] = terminal.Value(f.Filter); {
		case f.Refused():
			parts[i] += fmt.Sprintf(" refused with 0x%02x", f.Code)
		case !f.Answered:
			parts[i] += " unanswered"
		case event == rules.Subscribe.String():
			parts[i] += fmt.Sprintf(" granted QoS %d", f.Code)
		}
	}
	return event + " " + strings.Join(parts, ", ")
}
