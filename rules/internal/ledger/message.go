package ledger

import (
	"cmp"
	"math"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Entry is what is remembered of a message, in flight or settled.
type Entry struct {
	Content packet.Digest
	// Clock is the time of its last step, and Frame holds its first copy.
	Clock time.Duration
	Frame uint64
	// Serial numbers the sender's messages in the order of their first copies, wrapping.
	Serial uint32
	ID     uint16
	flags  Flags
}

// Message is a PUBLISH, SUBSCRIBE or UNSUBSCRIBE that is in flight.
type Message struct {
	Entry
	// Turn numbers this connection's packets that await the same ack, in their order. Once the message has
	// settled that is not needed, and the field holds the low bits of its place in the history instead.
	Turn uint32
	// Items counts the filters of a request.
	Items uint32
	Kind  decode.Type
	// Awaits is the packet that must come next.
	Awaits decode.Type

	sameBucket   *Message
	older, newer *Message
}

// Settled is a message that has had its PUBACK, its PUBREL or a refusing PUBREC.
type Settled struct {
	Entry
	// AckEnd is how far its sender must have read to have its last ack: PUBACK, PUBCOMP or a refusing
	// PUBREC. It is 0 if that does not matter.
	AckEnd uint64
}

// Values of Settled.AckEnd that are beyond what TCP can have delivered.
const (
	// NeverRead is for an ack to a side that has left.
	NeverRead = math.MaxUint64 - 1
	// NoPubcompYet is for a message that has had its PUBREL.
	NoPubcompYet = math.MaxUint64
)

// Flags is a set of things known about a message. Only transitions.go changes it. Session records store
// the values.
type Flags uint16

// The flags.
const (
	// Unacked: it has not settled.
	Unacked Flags = 1 << iota
	// InDoubt: its sender may have finished with it unseen.
	InDoubt
	// FromEarlierConn: it was last sent on an earlier connection.
	FromEarlierConn
	// FirstHadDup: the first copy that we saw had DUP=1.
	FirstHadDup
	Resent
	HadPubrec
	// SentAfterResends: it cannot have overtaken the re-send of an older message.
	SentAfterResends
	// IDTaken: other content has taken its identifier.
	IDTaken
	// Renumbered: a packet under another identifier has been taken for its copy.
	Renumbered
	// Overdue: the wait for its answer or its re-send has run out.
	Overdue
	BeforeConnack
	QoS2
	// Rejected: its ack had an error code.
	Rejected
	// AckLost: its sender lacks the ack that ends its exchange. We saw that ack pass, unless AckAssumed is set too.
	AckLost
	// AckAssumed: we never saw its last ack. That may have been in a gap or, for a PUBCOMP, not sent at all.
	AckAssumed
	// BeforeGap: packets have gone unread since it was sent.
	BeforeGap
)

// Has reports whether the message has any of the flags.
func (e *Entry) Has(f Flags) bool { return e.flags&f != 0 }

// AckSeenLost reports whether its last ack was seen to pass, and did not arrive.
func (e *Entry) AckSeenLost() bool { return e.flags&(AckLost|AckAssumed) == AckLost }

// FirstAck names the answer to the message's PUBLISH.
func (e *Entry) FirstAck() decode.Type {
	if e.Has(QoS2) {
		return decode.Pubrec
	}
	return decode.Puback
}

// LastAck names the packet that ends a settled message's exchange.
func (e *Entry) LastAck() decode.Type {
	if e.Has(QoS2) && !e.Has(Rejected) {
		return decode.Pubcomp
	}
	return e.FirstAck()
}

// MayEqual reports whether a packet has the message's type and content. Content that is not known may.
func (m *Message) MayEqual(ev *packet.Event) bool {
	return m.Kind == ev.Kind && (m.Content == ev.Content || !m.Content.Known() || !ev.Content.Known())
}

// Publish returns as much as is known of a PUBLISH's packet.
func (m *Message) Publish() packet.Event {
	const qos1, qos2 = 0b010, 0b100
	ev := packet.Event{Content: m.Content, ID: m.ID, Kind: m.Kind, Flags: qos1}
	if m.Has(QoS2) {
		ev.Flags = qos2
	}
	return ev
}

// Precedes compares two serials or turns that may have wrapped.
func Precedes(a, b uint32) bool { return int32(a-b) < 0 }

// OldestFirst orders messages by their first copies.
func OldestFirst(a, b *Message) int { return cmp.Compare(int32(a.Serial-b.Serial), 0) }
