package rules

import (
	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Packet is the one that has just been judged. It is valid during the call that gives it, and only what is
// asked of it costs anything.
type Packet struct {
	conn    *Conn
	current *packet.Current
}

// UnixNano is when it passed.
func (p Packet) UnixNano() int64 { return p.current.At.Wall }

// From is its sender.
func (p Packet) From() Side { return Side(p.current.From) }

// Type is its type.
func (p Packet) Type() decode.Type { return p.current.Decoded.Type }

// Flags has the QoS, DUP and RETAIN of a PUBLISH.
func (p Packet) Flags() decode.Flags { return p.current.Flags }

// ID is its Packet Identifier, or 0.
func (p Packet) ID() uint16 { return p.current.ID }

// Code is the reason code of a CONNACK, an ack of a PUBLISH, a DISCONNECT or an AUTH.
func (p Packet) Code() uint8 { return p.current.Code }

// Size counts the whole packet.
func (p Packet) Size() int { return p.current.Decoded.Size }

// PayloadSize is that of a PUBLISH.
func (p Packet) PayloadSize() int { return p.current.Decoded.PayloadSize }

// Topic is that of a PUBLISH with its alias resolved, or a request's first filter. It is borrowed, and not cut.
func (p Packet) Topic() []byte { return p.current.Topic }

// Readable reports whether all its fields were read.
func (p Packet) Readable() bool { return p.current.Decoded.Readable() }

// Stopped reports whether the connection was killed at it.
func (p Packet) Stopped() bool { return p.conn.mqtt.Killed() }

// Digest is a keyed hash of a PUBLISH's content, and equal for a repeat at the same QoS. It is 0 if the content
// is not known: after a gap, or at QoS 0 for a payload that took several reads.
func (p Packet) Digest() uint64 {
	switch cur, d := p.current, &p.current.Decoded; {
	case d.Type != decode.Publish:
		return 0
	case d.Flags.QoS() > 0:
		return cur.Content.Lo
	case !d.Readable() || len(d.Payload) != d.PayloadSize || len(cur.Topic) == 0:
		return 0
	case len(cur.Topic) > packet.LongTopic:
		return xxh3.HashSeed(d.Payload, cur.TopicHash)
	default:
		return xxh3.HashSeed(d.Payload, xxh3.HashSeed(cur.Topic, p.conn.mqtt.Seed))
	}
}

// Summary returns a description that may be kept. It allocates, so ask only while somebody reads it.
func (p Packet) Summary() Summary {
	var s trailPacket
	s.fill(&p.conn.mqtt.Conn, p.current, Bystander)
	return p.conn.summary(&s, p.conn.extra.observed.connID)
}
