// Package peers simulates a device, with its application, and a broker, with a subscriber, for the
// simulation of repair. They are written from the standards and from the habits of real programs.
// Each packet carries the truth about its message, which the wire does not show.
package peers

import (
	"fmt"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
)

// Env is what the peers of a history share.
type Env struct {
	*world.Agenda
	// Version is the protocol level: 3, 4 or 5.
	Version uint8
	// Calm is the time from which nothing fails, and a device waits for Patience.
	Calm time.Duration
}

// Patience is longer than any wait that a proxy may cause, so that no retry hides one without an end.
const Patience = 20 * time.Second

// Socket is a peer's end of a connection.
type Socket interface {
	Send(p *Packet)
	// Close follows what was sent with a FIN, or with a reset.
	Close(reset bool)
}

// Peer is the program behind a Socket.
type Peer interface {
	Receive(s Socket, p *Packet)
	// Lost says that the connection has ended, and not by the peer's own Close.
	Lost(s Socket)
}

// Content is what an application publishes. The payload is Value, padded to Size bytes.
type Content struct {
	Topic       string
	Value, Size int
	QoS         uint8
	Retain      bool
}

// Limits are those of an MQTT 5 CONNACK. 0 is absent.
type Limits struct{ ReceiveMax, AliasMax, PacketSize int }

// The reason codes in use.
const (
	noSubscriber   = 0x10
	failure        = 0x80
	unavailable    = 0x88
	unavailableOld = 0x03
	takenOver      = 0x8e
	identifierGone = 0x92
	quotaExceeded  = 0x97
)

// Packet is a control packet.
type Packet struct {
	Type world.Type
	ID   uint16
	Code uint8
	Dup  bool
	Content
	// OmitTopic says that Alias stands for the topic.
	OmitTopic bool
	// Expiry is the session's or the message's, in seconds.
	Alias, Expiry int
	// These are for CONNECT and CONNACK.
	Clean, Present     bool
	KeepAlive          int
	ClientID, Username string
	Limits

	// Raw is its form on the wire, once it is sent.
	Raw []byte
	// Message is the one that a device's PUBLISH or PUBREL is about.
	Message *Message
	// Reused marks a PUBLISH under an identifier whose exchange the device once left unfinished, or one that comes on
	// a connection which the broker reads only after a newer one.
	Reused bool
	// Unasked marks a PUBREC that a broker repeats when a session resumes.
	Unasked bool
	// Answered says that the broker has answered this very packet.
	Answered bool
	Passage
}

// Passage is what became of a packet at the proxy. The peers only pass it on.
type Passage struct {
	// Conn numbers its connection, from 1.
	Conn int
	// Sent is when it left its peer, and In and Out when it came and went. They are 0 if it did not.
	Sent, In, Out time.Duration
	// End is where it ends in the stream that the proxy writes.
	End uint64
	// Made marks a packet of the proxy's own.
	Made bool
	// Request is the device's packet that this one answers or releases, or for which the proxy made it.
	Request *Packet
}

var typeNames = strings.Fields("- CONNECT CONNACK PUBLISH PUBACK PUBREC PUBREL PUBCOMP SUBSCRIBE SUBACK UNSUBSCRIBE UNSUBACK PINGREQ PINGRESP DISCONNECT AUTH")

// String describes the packet in the words of the rules' transcripts.
func (p *Packet) String() string {
	words := []string{typeNames[p.Type]}
	add := func(wanted bool, format string, args ...any) {
		if wanted {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	add(p.Type == world.Connect, "user=%s clean=%t keepalive=%d", p.Username, p.Clean, p.KeepAlive)
	add(p.Type == world.Connack, "present=%t", p.Present)
	add(p.ID != 0, "pid=%d", p.ID)
	add(p.Type == world.Publish, "qos=%d payload=%d", p.QoS, p.Value)
	add(p.Size != 0, "size=%d", p.Size)
	add(p.Topic != "" && !p.OmitTopic, "topic=%s", p.Topic)
	add(p.Alias != 0, "alias=%d", p.Alias)
	add(p.Dup, "dup=1")
	add(p.Retain, "retain=1")
	add(p.Code != 0, "code=%#x", p.Code)
	add(p.Expiry != 0, "expiry=%d", p.Expiry)
	add(p.Limits != Limits{}, "%+v", p.Limits)
	add(p.Unasked, "(repeated unasked)")
	if p.Message != nil {
		add(true, "(message %d)", p.Message.Number)
	}
	return strings.Join(words, " ")
}

// Answer returns the type of packet that a device's packet earns, or 0.
func (p *Packet) Answer() world.Type {
	switch p.Type {
	case world.Publish:
		return [...]world.Type{0, world.Puback, world.Pubrec}[p.QoS]
	case world.Connect, world.Pubrel, world.Subscribe, world.Pingreq:
		return p.Type + 1
	default:
		return 0
	}
}

// Refuses reports whether an ack or CONNACK says no.
func (p *Packet) Refuses() bool { return p.Code >= failure || p.Type == world.Connack && p.Code != 0 }
