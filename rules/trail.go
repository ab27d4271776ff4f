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
	summaryBytes  = 256
	sequelPackets = 4
	maxSequels    = 64
	// pastConnections is how many reconnects a trail reaches back across.
	pastConnections = 2
	// maxPastTrails bounds the trails that the engine keeps of closed connections.
	maxPastTrails = 2048
)

// trail holds summaries of a connection's handshake and of its latest packets.
type trail struct {
	connID string
	// past holds the summaries of the session's earlier connections.
	past         []Summary
	pinned, ring []Summary
	// count numbers the packets, as event.number does.
	count   uint64
	sequels []sequel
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
	ackLost bool
}

func (t *trace) witness(from Side, kind decode.Type) *witness {
	return &witness{from: from, kind: kind, id: t.id, content: t.content.lo, ackLost: t.has(ackLost)}
}

func (c *Conn) record(x *inspection) {
	t, s := c.trail, x.summary()
	t.count++
	switch size := c.engine.options.Trail; {
	case len(t.ring) == 0 && len(t.pinned) < pinnedPackets && (c.phase == opening || c.phase == awaiting):
		t.pinned = append(t.pinned, s)
	case len(t.ring) < size:
		t.ring = append(t.ring, s)
	default:
		t.ring[(t.count-1-uint64(len(t.pinned)))%uint64(size)] = s
	}
	for i := range t.sequels {
		t.sequels[i].packets = append(t.sequels[i].packets, s)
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
	}
	return s
}

// snapshot returns a copy of the trail in order, and where the packet with this number is in it.
func (t *trail) snapshot(number uint64) (all []Summary, index int) {
	all = slices.Concat(t.past, t.pinned, t.ring)
	ring := all[len(t.past)+len(t.pinned):]
	skipped := t.count - uint64(len(t.pinned)+len(ring))
	if skipped > 0 {
		oldest := skipped % uint64(len(ring))
		copy(ring[copy(ring, t.ring[oldest:]):], t.ring[:oldest])
		ring[0].Skipped = int(skipped)
	}
	switch pinned := uint64(len(t.pinned)); {
	case number == 0 || number > t.count || number > pinned && number <= pinned+skipped:
		return all, -1
	case number > pinned:
		number -= skipped
	}
	return all, len(t.past) + int(number) - 1
}

// trailTo returns the trail of a finding, with its packets' roles.
func (c *Conn) trailTo(ev *event, ch *charge) []Summary {
	all, offender := c.trail.snapshot(ev.number)
	before := all
	if offender >= 0 {
		all[offender].Role, before = Offender, all[:offender]
	}
	w := ch.original
	if w == nil {
		return all
	}
	first := w.find(before, len(c.trail.past))
	if first < 0 {
		return all
	}
	all[first].Role = Original
	ack := slices.IndexFunc(before[first:], func(s Summary) bool {
		return s.Type == decode.Puback && s.From != w.from && s.PacketID == w.id
	})
	if w.ackLost && ack >= 0 {
		all[first+ack].Role = LostAck
	}
	return all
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
