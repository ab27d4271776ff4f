// Package packet holds the facts of one packet: its sender, time, identifier and content hash, and
// what a scan of its strings finds. It knows nothing of a connection.
package packet

import (
	"bytes"
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// Side is one end of a connection.
type Side uint8

// The two ends.
const (
	Client Side = iota
	Broker
)

// Peer returns the other end.
func (s Side) Peer() Side { return s ^ 1 }

// String returns "client" or "broker".
func (s Side) String() string {
	if s == Client {
		return "client"
	}
	return "broker"
}

// Instant is when something happened on a connection.
type Instant struct {
	// Clock counts from the opening, and stands still while the caller does not read. All waits use it.
	Clock time.Duration
	// Wall is in Unix nanoseconds.
	Wall  int64
	Frame uint64
}

// Event is as much of a packet as tracking and a finding need, so that it can be judged later.
type Event struct {
	At Instant
	// Content is zero if it is not known.
	Content Digest
	// End is the stream offset after the packet, and Number its place among the connection's packets.
	End    uint64
	Number uint64
	// Topic is borrowed from the caller's buffer. See Clone.
	Topic []byte
	// Items counts the filters of a request, or the codes of its ack.
	Items uint32
	// Size counts the packet's bytes in the read that ended it. Earlier ones may have passed.
	Size  uint32
	ID    uint16
	From  Side
	Kind  decode.Type
	Flags decode.Flags
	Code  uint8
	// HasKind and HasID say which of the two a finding shows.
	HasKind, HasID bool
	BeforeConnack  bool
	// Expires says that it has a Message Expiry Interval.
	Expires bool
	// Unique says that it is a client's PUBLISH on a topic whose content is said never to repeat.
	Unique bool
}

// Current is the packet being read. It is valid until the next one is.
type Current struct {
	// Event has a PUBLISH's topic with its alias resolved.
	Event
	Decoded decode.Packet
	// TopicHash is set for a topic over LongTopic bytes.
	TopicHash uint64
	// BadText says that the payload is not the UTF-8 that it claims to be.
	BadText bool
}

// Faulty reports whether the packet could not be parsed.
func (p *Current) Faulty() bool { return p.Decoded.Fault.Code != decode.NoFault }

// ShownTopic is as much of the topic as a finding shows, and a byte to tell that there is more.
func (ev *Event) ShownTopic() []byte { return ev.Topic[:min(len(ev.Topic), MaxText+1)] }

// Clone returns a copy that owns its topic.
func (ev *Event) Clone() Event {
	kept := *ev
	kept.Topic = bytes.Clone(ev.ShownTopic())
	return kept
}

// Start is the stream offset of the packet's first byte in the read that ended it.
func (ev *Event) Start() uint64 { return ev.End - min(ev.End, uint64(ev.Size)) }

// QoS is that of a PUBLISH, and 0 for a request.
func (ev *Event) QoS() uint8 {
	if ev.Kind != decode.Publish {
		return 0
	}
	return ev.Flags.QoS()
}

// Dup reports whether it is a PUBLISH with DUP set.
func (ev *Event) Dup() bool { return ev.Kind == decode.Publish && ev.Flags.Dup() }

// Ack returns the packet that answers this one.
func (ev *Event) Ack() decode.Type {
	if ev.QoS() == 2 {
		return decode.Pubrec
	}
	return ev.Kind + 1 // the standard numbers each ack right after what it answers
}

// Label names a packet in a message, such as "PUBLISH 7 on plant/valve".
func (ev *Event) Label() string { return ev.LabelAs(ev.ID) }

// LabelAs is Label with another identifier.
func (ev *Event) LabelAs(id uint16) string {
	const shownTopicBytes = 120
	label := ev.Kind.String()
	if ev.HasID {
		label = fmt.Sprintf("%s %d", label, id)
	}
	if len(ev.Topic) == 0 {
		return label
	}
	preposition := "for"
	if ev.Kind == decode.Publish {
		preposition = "on"
	}
	return label + " " + preposition + " " + Cut(ev.Topic, shownTopicBytes)
}

// MaySend reports whether the standard has this side send this type.
func MaySend(from Side, t decode.Type, version decode.Version) bool {
	switch t {
	case decode.Connect, decode.Subscribe, decode.Unsubscribe, decode.Pingreq:
		return from == Client
	case decode.Connack, decode.Suback, decode.Unsuback, decode.Pingresp:
		return from == Broker
	case decode.Disconnect:
		return from == Client || version == decode.V5 || version == decode.UnknownVersion
	default:
		return true
	}
}
