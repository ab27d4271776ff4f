package rules

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file keeps the packets of a trail. It runs for every packet, so it allocates nothing once the ring is
// full, and leaves the making of a Summary to whoever reads the trail.

const (
	// pinnedPackets bounds the handshake that stays in a trail for good.
	pinnedPackets = 4
	// rescuedPackets bounds those that outlast the ring because their message is still unacknowledged.
	rescuedPackets = 8
	// recheckEvery is how many packets pass until all of those are checked again: not every ack is seen here.
	recheckEvery = 256
	// A connection is too fast once it has had periodPackets in a period.
	periodPackets, period = 250, 100 * time.Millisecond
)

// trailRing holds a connection's handshake, its latest packets, and a few in between.
type trailRing struct {
	// rescued is in no order.
	pinned, rescued, ring []trailPacket
	// oldest is the ring's first packet, once it is full.
	oldest int
	// recheck has a bit for each of rescued whose message may have settled.
	recheck uint8
	// The period ends at periodEnd on the connection's clock, and has room up to the packet with this number.
	periodEnd  time.Duration
	periodLast uint64
}

// trailPacket is a Summary in less room. The next packet in its place reuses the memory of its topic.
type trailPacket struct {
	wall                   int64
	frame, number, content uint64
	topic                  []byte
	connect                *ConnectSummary
	size, payloadSize      int32
	id                     uint16
	from                   packet.Side
	kind                   decode.Type
	flags                  decode.Flags
	version                decode.Version
	code                   uint8
	role                   Role
	unreadable, present    bool
}

func (t *trailRing) tooFast(p *packet.Current) bool {
	if p.At.Clock >= t.periodEnd {
		t.periodEnd, t.periodLast = p.At.Clock+period, p.Number+periodPackets
	}
	return p.Number > t.periodLast
}

// next returns the place of a new packet.
func (t *trailRing) next(m *state.Conn, messages *ledger.Ledger, size int) *trailPacket {
	if len(t.ring) == size {
		dropped := &t.ring[t.oldest]
		if t.oldest++; t.oldest == size {
			t.oldest = 0
		}
		if dropped.content != 0 || dropped.kind == decode.Pubrec {
			t.rescue(dropped, messages)
		}
		return dropped
	}
	list, most := &t.ring, size
	if len(t.ring) == 0 && len(t.pinned) < pinnedPackets && (m.Phase() == state.Opening || m.Phase() == state.AwaitingConnack) {
		list, most = &t.pinned, pinnedPackets
	}
	return extend(list, most)
}

// extend adds a place to a list, whose memory stays within most of them.
func extend(list *[]trailPacket, most int) *trailPacket {
	n := len(*list)
	if n == cap(*list) {
		*list = append(make([]trailPacket, 0, min(max(2*n, 2), most)), *list...)
	}
	*list = (*list)[:n+1]
	return &(*list)[n]
}

// fill describes the current packet.
func (s *trailPacket) fill(m *state.Conn, p *packet.Current, role Role) {
	d := &p.Decoded
	s.wall, s.frame, s.number, s.content = p.At.Wall, p.At.Frame, p.Number, p.Content.Lo
	s.size, s.payloadSize, s.id, s.from, s.kind, s.flags = int32(d.Size), int32(d.PayloadSize), d.ID, p.From, d.Type, d.Flags
	s.version, s.code, s.role, s.unreadable, s.present = d.Version, d.ReasonCode, role, !d.Readable(), d.SessionPresent()
	if s.topic = s.topic[:0]; len(p.Topic) > 0 {
		s.topic = append(s.topic, p.ShownTopic()...)
	}
	if len(d.Codes) > 0 {
		s.code = d.Codes[0]
	}
	if s.connect = nil; d.Type == decode.Connect && d.Readable() {
		s.connect = summarizeConnect(m, p)
	}
}

func summarizeConnect(m *state.Conn, p *packet.Current) *ConnectSummary {
	info, f := m.ReadConnect(p), &p.Decoded.Connect
	s := &ConnectSummary{
		Flags: f.Flags, KeepAlive: f.KeepAlive, SessionExpiry: p.Decoded.Properties.Number(decode.SessionExpiry, 0),
		Will: info.Will, Credentials: info.Credentials, Options: info.Options,
	}
	s.ClientID, s.Username = CutNames(info.ClientID, info.Username)
	if f.Flags.Password() {
		s.Password = m.Env.KeyedHash(0, f.Password)
	}
	return s
}

func (c *Conn) summary(s *trailPacket, connID string) Summary {
	file, frame := c.engine.locate(s.frame)
	return Summary{
		Time: time.Unix(0, s.wall).UTC(), File: file, Frame: frame, ConnID: connID, ClientAddr: state.PlainAddr(c.mqtt.ClientAddr), Role: s.role,
		From: Side(s.from), Type: s.kind, Flags: s.flags, Version: s.version, Size: int(s.size), Unreadable: s.unreadable,
		PacketID: s.id, ReasonCode: s.code, SessionPresent: s.present,
		Topic: packet.Cut(s.topic, MaxText), PayloadSize: int(s.payloadSize), Content: s.content, Connect: s.connect,
	}
}

// noteID marks the rescued packets whose message the current one may settle.
func (t *trailRing) noteID(p *packet.Current) {
	for i := range t.rescued {
		if t.rescued[i].id == p.ID || p.Number%recheckEvery == 0 {
			t.recheck |= 1 << i
		}
	}
}

// rescue keeps a packet that the ring drops while its message is unacknowledged, since it may be an original.
func (t *trailRing) rescue(dropped *trailPacket, messages *ledger.Ledger) {
	if len(t.rescued) == rescuedPackets && t.recheck == 0 || !dropped.stillUnacked(messages) {
		return
	}
	for t.recheck != 0 {
		i, last := bits.Len8(t.recheck)-1, len(t.rescued)-1
		if t.recheck &^= 1 << i; !t.rescued[i].stillUnacked(messages) {
			t.rescued[i], t.rescued[last] = t.rescued[last], t.rescued[i]
			t.rescued = t.rescued[:last]
		}
	}
	if len(t.rescued) < rescuedPackets {
		place := extend(&t.rescued, rescuedPackets)
		*place, dropped.topic = *dropped, place.topic
	}
}

func (s *trailPacket) stillUnacked(messages *ledger.Ledger) bool {
	sender := s.from
	if s.kind == decode.Pubrec {
		sender = sender.Peer()
	}
	l := messages.Find(sender)
	if l == nil {
		return false
	}
	m := l.InFlight.ByID(s.id)
	return m != nil && m.Has(ledger.Unacked) && (m.Content.Lo == s.content || s.kind == decode.Pubrec && m.Has(ledger.HadPubrec))
}

// inOrder returns copies that are valid until the next packet.
func (t *trailRing) inOrder() []trailPacket {
	all := slices.Concat(t.pinned, t.rescued, t.ring[t.oldest:], t.ring[:t.oldest])
	slices.SortFunc(all[len(t.pinned):][:len(t.rescued)], func(a, b trailPacket) int { return cmp.Compare(a.number, b.number) })
	return all
}
