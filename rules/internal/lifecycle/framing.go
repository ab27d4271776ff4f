package lifecycle

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/checks"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file goes on after bytes that are missing or cannot be parsed.

// MissingBytes is rules.Conn.Gap.
func (c *Conn) MissingBytes(from packet.Side, n uint64) (framed bool) {
	s := &c.Streams[from]
	s.Offset += n
	if from == packet.Client {
		c.HeardAt = c.Now.Clock
	}
	if n == 0 || n > uint64(s.Decoder.Left()) {
		s.StartGap(n)
		c.missPackets(from, n)
		return false
	}
	// The gap lies inside one packet. If a PUBLISH goes on behind it, only its content is unknown.
	s.Decoder.Skip(int(n))
	if s.Decoder.AtBoundary() {
		s.DropPayload()
		s.ForgetAliases()
		c.Gap(from, n)
	} else if _, inPublish := s.Decoder.Partial(); inPublish {
		s.SkipPayload(c.Seed)
	}
	return true
}

// loseFraming lets the rest of a direction pass unread.
func (c *Conn) loseFraming(from packet.Side) {
	c.Streams[from].LoseFraming()
	c.missPackets(from, 0)
}

// missPackets gives up on whatever a side may have sent unseen, the handshake included. size is 0 if
// the number of bytes is unknown.
func (c *Conn) missPackets(from packet.Side, size uint64) {
	if from == packet.Client && (c.Phase() == state.Opening || c.Phase() == state.NoConnect && !c.Streams[packet.Client].FramingLost()) {
		c.MissConnect()
	}
	c.Gap(from, size)
	c.CheckClose()
	if from == packet.Broker {
		sentAhead := c.Phase() == state.AwaitingConnack && c.HasDeferred()
		if c.assumeAccepted(); sentAhead {
			c.Gap(from, size) // they are in flight only now, and their acks may be in the gap too
		}
	}
}

// MissConnect judges a connection without its CONNECT, against a ledger of its own.
func (c *Conn) MissConnect() {
	c.StartMidStream()
	c.NeedLedger()
}

// OpeningIsMalformed reports whether an unreadable packet that is not in turn still goes to the checks.
// A client that was only flagged for opening without CONNECT must not go on to stop the inspection and stay.
func (c *Conn) OpeningIsMalformed(p *packet.Current) bool {
	s := &c.Streams[p.From]
	return c.Phase() == state.NoConnect && p.From == packet.Client && !s.InFaultyRun() && !s.FramingLost() &&
		c.Policy.PickHarshest(certainly(connectNotFirst), certainly(checks.MalformedPacket)) != 0
}

// ApplyUnreadable is Apply for a packet that cannot be parsed.
func (c *Conn) ApplyUnreadable(p *packet.Current, framingLost bool) {
	if c.Killed() {
		return
	}
	if tooMany := c.Streams[p.From].FaultyPacket(p.Decoded.Fault.Code); framingLost || tooMany {
		c.loseFraming(p.From)
		return
	}
	c.GapOfUnknownSize(p.From)
	switch {
	case p.From != packet.Broker || p.Kind != decode.Connack:
	case c.Phase() == state.AwaitingConnack && p.Code != 0:
		c.refuse()
	default:
		c.assumeAccepted()
	}
}
