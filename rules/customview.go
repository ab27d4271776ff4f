package rules

import (
	"errors"
	"iter"
	"net/netip"
	"slices"
	"time"
	"unsafe"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// View shows a Condition one packet and its connection, and never a password or a payload. It and its strings
// are valid only during the call. A field that the packet's type lacks is zero.
//
// A Part may be unknown, as in a packet too large to hold. Its fields are then zero, and a Condition that asks for
// one is undecided, whatever it returns. One that may do without the Part asks Known first.
type View struct {
	conn    *Conn
	packet  *packet.Current
	connect *state.ConnectInfo
	// will says that the packet is a CONNECT, whose Will is shown as a PUBLISH.
	will    bool
	unknown Part
	// missed holds the unknown parts that were asked for.
	missed Part
	// onlyFilter, unless it is 0, hides every filter but that one, counted from 1.
	onlyFilter int
}

// Part is a set of the groups of fields that can be unknown.
type Part uint8

// The parts.
const (
	// ConnectPart is what the client's CONNECT says.
	ConnectPart Part = 1 << iota
	// HeaderPart is the packet's flags and size.
	HeaderPart
	// TopicPart is the topic of a PUBLISH.
	TopicPart
	// BodyPart is the rest of the packet.
	BodyPart
	// ListenerPart and SubjectPart are those two fields, which only a capture can lack.
	ListenerPart
	SubjectPart
)

// ErrUnknown is what a Condition returns if its result depends on a Part that is not known.
var ErrUnknown = errors.New("a field that the condition needs is not known")

// ErrNotCaptured is what Options.RuleFailed gets if a result depends on a ListenerPart or SubjectPart that is not known.
var ErrNotCaptured = errors.New("the capture does not show the listener or the subject")

// Known reports whether all of the parts are.
func (v *View) Known(parts Part) bool { return v.unknown&parts == 0 }

// field returns value if its part is known.
func field[T any](v *View, part Part, value T) T {
	if v.unknown&part != 0 {
		v.missed |= part
		return *new(T)
	}
	return value
}

// borrow spares each packet a copy of its topic.
func borrow(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }

// Address is the client's.
func (v *View) Address() netip.Addr { return v.conn.mqtt.ClientAddr.Addr().Unmap().WithZone("") }

// Listener is in ListenerPart. It is ConnInfo.Listener, or what Policy.ListenerNames calls that.
func (v *View) Listener() string {
	m := &v.conn.mqtt
	return field(v, ListenerPart, m.Policy.Snapshot().ListenerName(m.Endpoints().Listener))
}

// TLS is ConnInfo.TLS.
func (v *View) TLS() bool { return v.conn.mqtt.Is(state.TLS) }

// Subject is in SubjectPart. It is ConnInfo.Subject.
func (v *View) Subject() string { return field(v, SubjectPart, v.conn.subject()) }

func (c *Conn) subject() string {
	if c.extra == nil {
		return ""
	}
	return c.extra.subject
}

// ClientID is in ConnectPart. One that the broker assigns counts from its CONNACK on.
func (v *View) ClientID() string { return field(v, ConnectPart, v.connect.ClientID) }

// Username is in ConnectPart.
func (v *View) Username() string { return field(v, ConnectPart, v.connect.Username) }

// ConnectFlags is in ConnectPart.
func (v *View) ConnectFlags() decode.ConnectFlags { return field(v, ConnectPart, v.connect.Flags) }

// Version is in ConnectPart.
func (v *View) Version() decode.Version { return field(v, ConnectPart, v.connect.Version) }

// KeepAlive is in ConnectPart. It is the one in force.
func (v *View) KeepAlive() time.Duration {
	return field(v, ConnectPart, time.Duration(v.connect.KeepAlive)*time.Second)
}

// Type is always known.
func (v *View) Type() decode.Type {
	if v.will {
		return decode.Publish
	}
	return v.packet.Kind
}

// IsWill is in HeaderPart. It says that the PUBLISH is the Will of a CONNECT.
func (v *View) IsWill() bool { return field(v, HeaderPart, v.will) }

// Size is in HeaderPart. It counts the whole packet, which for a Will is the CONNECT.
func (v *View) Size() int { return field(v, HeaderPart, v.packet.Decoded.Size) }

// Flags is in HeaderPart. They are the QoS, DUP and RETAIN of a PUBLISH.
func (v *View) Flags() (flags decode.Flags) {
	switch will := v.packet.Decoded.Connect.Flags; {
	case v.will:
		if flags = decode.Flags(will.WillQoS() << 1); will.WillRetain() {
			flags |= 1
		}
	case v.packet.Kind == decode.Publish:
		flags = v.packet.Flags
	}
	return field(v, HeaderPart, flags)
}

// Topic is in TopicPart. It is that of a PUBLISH, with its Topic Alias resolved.
func (v *View) Topic() string {
	var topic []byte
	if v.will {
		topic = v.packet.Decoded.Connect.WillTopic
	} else if v.packet.Kind == decode.Publish {
		topic = v.packet.Topic
	}
	return field(v, TopicPart, borrow(topic))
}

// PayloadSize is in BodyPart.
func (v *View) PayloadSize() int {
	if v.will {
		return field(v, BodyPart, len(v.packet.Decoded.Connect.WillPayload))
	}
	return field(v, BodyPart, v.packet.Decoded.PayloadSize)
}

// WillTopic is in BodyPart. It is that of a CONNECT.
func (v *View) WillTopic() string {
	return field(v, BodyPart, borrow(v.packet.Decoded.Connect.WillTopic))
}

// SessionPresent is in BodyPart. It is that of a CONNACK.
func (v *View) SessionPresent() bool { return field(v, BodyPart, v.packet.Decoded.SessionPresent()) }

// Codes is in BodyPart. It yields those of a SUBACK or UNSUBACK, or the one of any other packet.
func (v *View) Codes() iter.Seq[uint8] {
	d, known := &v.packet.Decoded, field(v, BodyPart, true)
	return func(yield func(uint8) bool) {
		switch {
		case !known:
		case d.Type == decode.Suback || d.Type == decode.Unsuback:
			slices.Values(d.Codes)(yield)
		default:
			yield(d.ReasonCode)
		}
	}
}

// TopicFilter is one that a SUBSCRIBE or UNSUBSCRIBE names.
type TopicFilter struct {
	// Text selects the topics. That of a shared subscription lacks the "$share/GROUP/".
	Text   string
	Shared bool
	// QoS is the one that a SUBSCRIBE asks for.
	QoS uint8
}

// Filters is in BodyPart.
func (v *View) Filters() iter.Seq[TopicFilter] {
	all := field(v, BodyPart, v.packet.Decoded.Filters)
	return func(yield func(TopicFilter) bool) {
		rest := all
		for range v.onlyFilter - 1 {
			rest.Next()
		}
		for {
			text, options, ok := rest.Next()
			if !ok {
				return
			}
			// Brokers share subscriptions in every version.
			_, filter, shared := packet.SplitShared(text)
			if filter != nil { // "$share/name" alone stays whole
				text = filter
			}
			if !yield(TopicFilter{Text: borrow(text), Shared: shared, QoS: options & packet.OptionQoS}) || v.onlyFilter != 0 {
				return
			}
		}
	}
}
