package rules

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

const (
	// pinnedPackets bounds the handshake that stays in a trail for good.
	pinnedPackets = 4
	// rescuedPackets bounds those that outlast the ring because their message is still owed.
	rescuedPackets = 8
	summaryBytes   = 256
	sequelPackets  = 4
	maxSequels     = 64
	// pastConnections is how many reconnects a trail reaches back across.
	pastConnections = 2
	// maxPastTrails bounds the trails that the engine keeps of closed connections.
	maxPastTrails = 2048
)

// trail holds summaries of a connection's handshake and of its latest packets.
type trail struct {
	connID string
	// past holds the summaries of the session's earlier connections.
	past                  []Summary
	pinned, rescued, ring []numbered
	// oldest is the ring's first packet, once it is full.
	oldest  int
	sequels []sequel
}

// numbered is a Summary with its event.number.
type numbered struct {
	Summary
	number uint64
}

type sequel struct {
	findingID string
	packets   []Summary
}

// witness picks an earlier packet out of a trail.
type witness struct {
	from    Side
	kind    decode.Type
	id      uint16
	content uint64
	// lostAck is the type of the ack that passed and did not arrive, if one did.
	lostAck decode.Type
}

func (t *trace) witness(from Side, kind decode.Type) *witness {
	w := &witness{from: from, kind: kind, id: t.id, content: t.content.lo}
	if t.ackSeenLost() {
		w.lostAck = t.lastAck()
	}
	return w
}

func (c *Conn) record(x *inspection) {
	t, s := c.trail, numbered{x.summary(), x.number}
	switch size := c.engine.options.Trail; {
	case len(t.ring) == 0 && len(t.pinned) < pinnedPackets && (c.phase == opening || c.phase == awaiting):
		t.pinned = append(t.pinned, s)
	case len(t.ring) < size:
		t.ring = append(t.ring, s)
	default:
		c.rescue(&t.ring[t.oldest])
		t.ring[t.oldest], t.oldest = s, (t.oldest+1)%size
	}
	for i := range t.sequels {
		t.sequels[i].packets = append(t.sequels[i].packets, s.Summary)
	}
	for len(t.sequels) > 0 && len(t.sequels[0].packets) == sequelPackets {
		c.finishSequel()
	}
}

func (x *inspection) summary() Summary {
	c, p := x.conn, &x.packet
	s := Summary{
		Time: time.Unix(0, x.at.wall).UTC(), ConnID: c.trail.connID, ClientAddr: plainAddr(c.info.ClientAddr),
		From: x.from, Type: p.Type, Flags: p.Flags, Version: p.Version, Size: p.Size, Unreadable: !p.Readable(),
		PacketID: p.ID, ReasonCode: p.ReasonCode, SessionPresent: p.SessionPresent(),
		Topic: string(x.topic[:min(len(x.topic), summaryBytes)]), PayloadSize: p.PayloadSize, Content: x.content.lo,
	}
	s.File, s.Frame = c.engine.locate(x.at.frame)
	if len(p.Codes) > 0 {
		s.ReasonCode = p.Codes[0]
	}
	if p.Type == decode.Connect && p.Readable() {
		h, f := x.readHello(), &p.Connect
		s.Connect = &ConnectSummary{
			ClientID: string(f.ClientID[:min(len(f.ClientID), summaryBytes)]),
			Username: string(f.Username[:min(len(f.Username), summaryBytes)]),
			Flags:    f.Flags, KeepAlive: f.KeepAlive, SessionExpiry: p.Properties.Number(decode.SessionExpiry, 0),
			Will: h.will, Credentials: h.credentials, Options: h.options,
		}
		if f.Flags.Password() {
			s.Connect.Password = c.engine.keyedHash(0, f.Password)
		}
	}
	return s
}

// rescue keeps a packet that the ring drops while its message is owed, since it may be an original.
func (c *Conn) rescue(dropped *numbered) {
	t := c.trail
	if c.stillOwed(&dropped.Summary) {
		t.rescued = slices.DeleteFunc(t.rescued, func(s numbered) bool { return !c.stillOwed(&s.Summary) })
		if len(t.rescued) < rescuedPackets {
			t.rescued = append(t.rescued, *dropped)
		}
	}
}

func (c *Conn) stillOwed(s *Summary) bool {
	sender := s.From
	if s.Type == decode.Pubrec {
		sender = sender.Peer()
	} else if s.Content == 0 {
		return false
	}
	if c.book == nil || c.book.ledgers[sender] == nil {
		return false
	}
	m := c.book.ledgers[sender].flights.holder(s.PacketID)
	return m != nil && m.has(owed) && (m.content.lo == s.Content || s.Type == decode.Pubrec && m.has(hadPubrec))
}

// snapshot returns a copy of the trail in order, and where the packet with this number is in it, or -1.
func (t *trail) snapshot(number uint64) (all []Summary, index int) {
	all = append(make([]Summary, 0, len(t.past)+len(t.pinned)+len(t.rescued)+len(t.ring)), t.past...)
	index, previous := -1, uint64(0)
	for _, part := range [][]numbered{t.pinned, t.rescued, t.ring[t.oldest:], t.ring[:t.oldest]} {
		for _, s := range part {
			if s.number == number {
				index = len(all)
			}
			s.Skipped, previous = int(s.number-previous-1), s.number
			all = append(all, s.Summary)
		}
	}
	return all, index
}

// trailTo returns the trail of a finding, with its packets' roles.
func (c *Conn) trailTo(ev *event, ch *charge) []Summary {
	all, offender := c.trail.snapshot(ev.number)
	if ev.number == 0 && ev.content.known() { // judged later, from its message in flight
		offender = (&witness{from: ev.from, kind: ev.kind, id: ev.id, content: ev.content.lo}).find(all, 0)
	}
	before := all
	if offender >= 0 {
		all[offender].Role, before = Offender, all[:offender]
	}
	if ch.original != nil {
		ch.original.mark(before, len(c.trail.past))
	}
	return all
}

// mark gives the original and its lost ack their roles.
func (w *witness) mark(all []Summary, ownStart int) {
	first := w.find(all, ownStart)
	if first < 0 {
		return
	}
	all[first].Role = Original
	ack := slices.IndexFunc(all[first:], func(s Summary) bool {
		return s.Type == w.lostAck && s.From != w.from && s.PacketID == w.id
	})
	if w.lostAck != decode.Reserved && ack >= 0 {
		all[first+ack].Role = LostAck
	}
}

// find returns the connection's first CONNECT, or the latest copy of a message.
func (w *witness) find(all []Summary, ownStart int) int {
	if w.kind == decode.Connect {
		if ownStart < len(all) && all[ownStart].Type == decode.Connect {
			return ownStart
		}
		return -1
	}
	for i, s := range slices.Backward(all) {
		if s.From == w.from && s.Type == w.kind && s.PacketID == w.id && s.Content == w.content {
			return i
		}
	}
	return -1
}

func (c *Conn) awaitSequel(findingID string) {
	if c.engine.options.Sequel != nil && len(c.trail.sequels) < maxSequels {
		c.trail.sequels = append(c.trail.sequels, sequel{findingID: findingID})
	}
}

func (c *Conn) finishSequel() {
	s := c.trail.sequels[0]
	c.trail.sequels = slices.Delete(c.trail.sequels, 0, 1)
	if len(s.packets) > 0 {
		c.engine.options.Sequel(s.findingID, s.packets)
	}
}

func (c *Conn) finishSequels() {
	for c.trail != nil && len(c.trail.sequels) > 0 {
		c.finishSequel()
	}
}

// pastTrail is the trail that a session keeps for its next connection, until the engine takes it back.
type pastTrail struct{ packets atomic.Pointer[[]Summary] }

// pastTrails keeps memory in step with the open connections: the oldest trail goes as a new one comes.
type pastTrails struct {
	mu   sync.Mutex
	ring [maxPastTrails]*pastTrail
	next int
}

func (c *Conn) retireTrail() *pastTrail {
	if c.trail == nil {
		return nil
	}
	all, _ := c.trail.snapshot(0)
	for i, connections := len(all)-1, 1; i > 0; i-- {
		if all[i].ConnID != all[i-1].ConnID {
			if connections++; connections > pastConnections {
				all = slices.Clone(all[i:])
				break
			}
		}
	}
	past, kept := new(pastTrail), &c.engine.trails
	past.packets.Store(&all)
	kept.mu.Lock()
	defer kept.mu.Unlock()
	if oldest := kept.ring[kept.next]; oldest != nil {
		oldest.packets.Store(nil)
	}
	kept.ring[kept.next], kept.next = past, (kept.next+1)%maxPastTrails
	return past
}

func (c *Conn) inheritTrail(past *pastTrail) {
	if c.trail == nil || past == nil || c.is(renewed) {
		return
	}
	if packets := past.packets.Swap(nil); packets != nil {
		c.trail.past = *packets
	}
}
