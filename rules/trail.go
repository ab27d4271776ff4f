package rules

import (
	"slices"
	"sync"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/session"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

const (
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
	// conn is set with the first packet.
	conn *Conn
	// past holds the summaries of the session's earlier connections.
	past []Summary
	trailRing
	// leftOut is the last packet of this read, if ThinTrail has left it out.
	leftOut *packet.Current
	sequels []sequel
}

type sequel struct {
	findingID string
	packets   []Summary
}

func (c *Conn) record(p *packet.Current, role Role) {
	t := c.trail
	if t.tooFast(p) && c.engine.options.ThinTrail && c.mqtt.Findings == 0 && role == Bystander && isOrdinary(p) {
		t.leftOut = p
		return
	}
	c.keep(p, role)
}

func isOrdinary(p *packet.Current) bool {
	return p.Kind >= decode.Publish && p.Kind <= decode.Pubcomp && !p.Flags.Dup()
}

func (c *Conn) keep(p *packet.Current, role Role) {
	t, m := c.trail, &c.mqtt.Conn
	t.conn, t.leftOut = c, nil
	s := t.next(m, c.mqtt.Ledger, c.engine.options.Trail)
	s.fill(m, p, role)
	t.noteID(p)
	for i := range t.sequels {
		t.sequels[i].packets = append(t.sequels[i].packets, c.summary(s, t.connID))
	}
	for len(t.sequels) > 0 && len(t.sequels[0].packets) == sequelPackets {
		c.finishSequel()
	}
}

// snapshot returns a copy of the trail in order, and where the packet with this number is in it, or -1.
func (t *trail) snapshot(number uint64) (all []Summary, index int) {
	own := t.inOrder()
	all = append(make([]Summary, 0, len(t.past)+len(own)), t.past...)
	index, previous := -1, uint64(0)
	for i := range own {
		if own[i].number == number {
			index = len(all)
		}
		s := t.conn.summary(&own[i], t.connID)
		s.Skipped, previous = int(own[i].number-previous-1), own[i].number
		all = append(all, s)
	}
	return all, index
}

// leadingTo returns the trail of a finding, with its packets' roles.
func (t *trail) leadingTo(ev *packet.Event, original catalog.PacketRef) []Summary {
	if p := t.leftOut; p != nil && p.Number == ev.Number {
		t.conn.keep(p, Bystander)
	}
	all, offender := t.snapshot(ev.Number)
	if ev.Number == 0 && ev.Content.Known() { // judged later, from its message in flight
		offender = findPacket(all, catalog.PacketRef{From: ev.From, Kind: ev.Kind, ID: ev.ID, Content: ev.Content.Lo}, 0)
	}
	before := all
	if offender >= 0 {
		all[offender].Role, before = Offender, all[:offender]
	}
	if original.Kind != decode.Reserved {
		markOriginal(before, original, len(t.past))
	}
	return all
}

// markOriginal gives the original and its lost ack their roles. This connection's packets begin at ownStart.
func markOriginal(all []Summary, original catalog.PacketRef, ownStart int) {
	first := findPacket(all, original, ownStart)
	if first < 0 {
		return
	}
	all[first].Role = Original
	ack := slices.IndexFunc(all[first:], func(s Summary) bool {
		return s.Type == original.LostAck && s.From != Side(original.From) && s.PacketID == original.ID
	})
	if original.LostAck != decode.Reserved && ack >= 0 {
		all[first+ack].Role = LostAck
	}
}

// findPacket returns the index of the connection's first CONNECT, or of the latest copy of a message, or -1.
func findPacket(all []Summary, ref catalog.PacketRef, ownStart int) int {
	if ref.Kind == decode.Connect {
		if ownStart < len(all) && all[ownStart].Type == decode.Connect {
			return ownStart
		}
		return -1
	}
	for i, s := range slices.Backward(all) {
		if s.From == Side(ref.From) && s.Type == ref.Kind && s.PacketID == ref.ID && s.Content == ref.Content {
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

// pastTrails keeps memory in step with the open connections: the oldest trail goes as a new one comes.
type pastTrails struct {
	mu   sync.Mutex
	ring [maxPastTrails]*session.Trail
	next int
}

func (c *Conn) retireTrail() *session.Trail {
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
	past, kept := new(session.Trail), &c.engine.trails
	past.Packets.Store(&all)
	kept.mu.Lock()
	defer kept.mu.Unlock()
	if oldest := kept.ring[kept.next]; oldest != nil {
		oldest.Packets.Store((*[]Summary)(nil))
	}
	kept.ring[kept.next], kept.next = past, (kept.next+1)%maxPastTrails
	return past
}

func (c *Conn) inheritTrail(past *session.Trail) {
	if c.trail == nil || past == nil || c.mqtt.Is(state.Restarted) {
		return
	}
	if packets, _ := past.Packets.Swap((*[]Summary)(nil)).(*[]Summary); packets != nil {
		c.trail.past = *packets
	}
}
