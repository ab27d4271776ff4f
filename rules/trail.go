package rules

import (
	"slices"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/session"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

const (
	// pinnedPackets bounds the handshake that stays in a trail for good.
	pinnedPackets = 4
	// rescuedPackets bounds those that outlast the ring because their message is still unacknowledged.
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

// numbered is a Summary with its Event.Number.
type numbered struct {
	Summary
	number uint64
}

type sequel struct {
	findingID string
	packets   []Summary
}

func (c *Conn) record(p *packet.Current) {
	t, s := c.trail, numbered{c.summary(p), p.Number}
	inHandshake := c.mqtt.Phase() == state.Opening || c.mqtt.Phase() == state.AwaitingConnack
	switch size := c.engine.options.Trail; {
	case len(t.ring) == 0 && len(t.pinned) < pinnedPackets && inHandshake:
		t.pinned = append(t.pinned, s)
	case len(t.ring) < size:
		t.ring = append(t.ring, s)
	default:
		t.rescue(&t.ring[t.oldest], c.mqtt.Ledger)
		t.ring[t.oldest], t.oldest = s, (t.oldest+1)%size
	}
	for i := range t.sequels {
		t.sequels[i].packets = append(t.sequels[i].packets, s.Summary)
	}
	for len(t.sequels) > 0 && len(t.sequels[0].packets) == sequelPackets {
		c.finishSequel()
	}
}

func (c *Conn) summary(p *packet.Current) Summary {
	d := &p.Decoded
	s := Summary{
		Time: time.Unix(0, p.At.Wall).UTC(), ConnID: c.trail.connID, ClientAddr: state.PlainAddr(c.mqtt.ClientAddr),
		From: Side(p.From), Type: d.Type, Flags: d.Flags, Version: d.Version, Size: d.Size, Unreadable: !d.Readable(),
		PacketID: d.ID, ReasonCode: d.ReasonCode, SessionPresent: d.SessionPresent(),
		Topic: string(p.Topic[:min(len(p.Topic), summaryBytes)]), PayloadSize: d.PayloadSize, Content: p.Content.Lo,
	}
	s.File, s.Frame = c.engine.locate(p.At.Frame)
	if len(d.Codes) > 0 {
		s.ReasonCode = d.Codes[0]
	}
	if d.Type == decode.Connect && d.Readable() {
		info, f := c.mqtt.ReadConnect(p), &d.Connect
		s.Connect = &ConnectSummary{
			ClientID: string(f.ClientID[:min(len(f.ClientID), summaryBytes)]),
			Username: string(f.Username[:min(len(f.Username), summaryBytes)]),
			Flags:    f.Flags, KeepAlive: f.KeepAlive, SessionExpiry: d.Properties.Number(decode.SessionExpiry, 0),
			Will: info.Will, Credentials: info.Credentials, Options: info.Options,
		}
		if f.Flags.Password() {
			s.Connect.Password = c.engine.env.KeyedHash(0, f.Password)
		}
	}
	return s
}

// rescue keeps a packet that the ring drops while its message is unacknowledged, since it may be an original.
func (t *trail) rescue(dropped *numbered, messages *ledger.Ledger) {
	if stillUnacked(&dropped.Summary, messages) {
		t.rescued = slices.DeleteFunc(t.rescued, func(s numbered) bool { return !stillUnacked(&s.Summary, messages) })
		if len(t.rescued) < rescuedPackets {
			t.rescued = append(t.rescued, *dropped)
		}
	}
}

func stillUnacked(s *Summary, messages *ledger.Ledger) bool {
	sender := packet.Side(s.From)
	if s.Type == decode.Pubrec {
		sender = sender.Peer()
	} else if s.Content == 0 {
		return false
	}
	l := messages.Find(sender)
	if l == nil {
		return false
	}
	m := l.InFlight.ByID(s.PacketID)
	return m != nil && m.Has(ledger.Unacked) && (m.Content.Lo == s.Content || s.Type == decode.Pubrec && m.Has(ledger.HadPubrec))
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

// leadingTo returns the trail of a finding, with its packets' roles.
func (t *trail) leadingTo(ev *packet.Event, original catalog.PacketRef) []Summary {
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
