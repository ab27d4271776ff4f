package rules

import (
	"encoding/binary"
	"sync"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/checks"
	"github.com/mqttwarden/mqttwarden/rules/internal/health"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/repair"
	"github.com/mqttwarden/mqttwarden/rules/internal/view"
)

// reader takes the packets of one call through the pipeline. It is pooled.
type reader struct {
	checks.Inspection
	conn *Conn
	// packetStart is the stream offset of the packet's first byte in this call.
	packetStart uint64
	counts      packetCounts
	// repairer is the connection's, or nil. role is what the packet has in the trail.
	repairer *repair.Repairer
	role     Role
	custom   *customRules
	view     View
	// mayHaveGrown says that a packet of this call may have changed what the connection holds.
	mayHaveGrown bool
}

var readers = sync.Pool{New: func() any { return new(reader) }}

// Inspect reads the next bytes that a side sent, split anywhere. Call it before forwarding them. It
// keeps what it needs of an unfinished packet, so each byte is given once, and the start of a packet
// is cleared before its verdict: only the call that completes a packet can let it arrive whole.
//
// After a Kill it clears nothing from the client, and from the broker only the rest of the packet
// that was under way.
func (c *Conn) Inspect(from Side, at Moment, data []byte) Verdict {
	m, unchanged := &c.mqtt, false
	defer func() { c.leaveAs(unchanged) }()
	if !c.enter(at) || len(data) == 0 {
		return Verdict{Cleared: len(data), Kill: m.ReturnKill()}
	}
	findings, idle := m.Findings, c.idle(packet.Side(from))
	if !m.Killed() {
		if !idle {
			c.catchUp()
		}
		if from == Client {
			m.Hear(data[0])
		}
	}
	r := c.startReading()
	if r.repairer = c.repairer(); r.repairer != nil {
		r.repairer.Begin(packet.Side(from), 0)
	}
	cleared := len(data)
	switch {
	case !m.Killed():
		cleared = r.read(packet.Side(from), data)
	case from == Broker:
		cleared = r.finishPacket(data)
	default:
		m.Streams[Client].Offset += uint64(len(data))
	}
	repairer := r.repairer
	unchanged = idle && !r.mayHaveGrown && m.Findings == findings && !m.Killed()
	r.finish(packet.Side(from))
	if repairer != nil {
		if cleared = repairer.Cleared(packet.Side(from)); !unchanged {
			repairer.Advance()
			c.finishRepairs(repairer)
		}
		return Verdict{Cleared: cleared, Kill: m.ReturnKill(), Edited: repairer.HasOutput() || cleared < len(data) && !m.Killed()}
	}
	if m.UpdateHold(); from == Client {
		cleared = len(data) - int(min(m.Held(), uint64(len(data))))
	}
	return Verdict{Cleared: cleared, Kill: m.ReturnKill(), Hold: cleared < len(data) && !m.Killed()}
}

// PacketBytes returns how many leading bytes of a side's next data belong to one packet, or 0 if it cannot
// tell. A caller that cuts a long read into slices gains nothing by cutting there.
func (c *Conn) PacketBytes(from Side, data []byte) int {
	c.lock()
	defer c.unlock()
	decoder := &c.mqtt.Streams[from].Decoder
	if !decoder.AtBoundary() || len(data) == 0 {
		return min(decoder.Left(), len(data))
	}
	// The Remaining Length is a varint of at most four bytes.
	remaining, width := binary.Uvarint(data[1:min(len(data), 5)])
	if width <= 0 {
		return 0
	}
	return min(1+width+int(remaining), len(data))
}

func (c *Conn) startReading() *reader {
	r := c.engine.spareReader
	if r != nil {
		c.engine.spareReader = nil
	} else {
		r, _ = readers.Get().(*reader)
	}
	r.conn, r.custom, r.mayHaveGrown = c, c.customRules(), false
	r.Bind(view.Of(&c.mqtt.Tracker))
	return r
}

func (r *reader) finish(from packet.Side) {
	e := r.conn.engine
	if r.conn.observeRead(); e.env.OneCaller {
		r.counts.flushAlone(&e.counters.packetsAlone[from])
		r.repairer, e.spareReader = nil, r
		return
	}
	r.counts.flush(&e.counters.packets[r.conn.mqtt.Serial%counterShards][from])
	r.conn, r.repairer, r.custom = nil, nil, nil
	r.view = View{}
	r.Bind(view.Of(nil))
	readers.Put(r)
}

// read judges each packet in data, up to a kill. It returns how many of a broker's bytes may pass.
func (r *reader) read(from packet.Side, data []byte) int {
	m := &r.conn.mqtt
	s, next := &m.Streams[from], 0
	r.packetStart = s.Offset
	for next < len(data) && !s.FramingLost() {
		s.EndGap()
		if next += r.readPlain(from, data[next:]); m.Killed() {
			return r.stopAtKill(from, data, next)
		} else if next == len(data) {
			return next
		}
		if r.mayHaveGrown = true; s.Decoder.AtBoundary() {
			r.packetStart = s.Offset
		}
		n, result := s.Next(data[next:], &r.Decoded)
		bytes := data[next : next+n]
		next += n
		switch result {
		case decode.NeedMore:
			r.part(from, bytes, nil)
			continue
		case decode.Piece:
			s.AddPayload(&r.Decoded, m.Seed)
			r.part(from, bytes, &r.Decoded)
			continue
		default:
		}
		if r.repairer != nil {
			r.judgeAndRepair(from, bytes, result == decode.Lost)
		} else {
			r.judge(from, result == decode.Lost)
			r.observe()
			r.holdOrStartRepairs(from, next)
		}
		if m.Killed() {
			return r.stopAtKill(from, data, next)
		}
	}
	if unread := uint64(len(data) - next); unread > 0 {
		if s.Offset += unread; from == packet.Client && r.custom.watched[from] != 0 {
			if r.runCustomOnUnread(int(unread)); m.Killed() {
				return next
			}
		}
		if r.repairer != nil {
			r.repairer.Unread(from, data[next:])
		}
		r.conn.engine.counters.uninspected.Add(unread)
	}
	// This frees the buffer of a packet that straddled calls, so an idle connection holds none.
	s.Decoder.Next(nil, &r.Decoded)
	if !s.Decoder.AtBoundary() && !s.FramingLost() {
		if health.NoteUnfinished(&m.Tracker, from); from == packet.Client {
			m.WatchPartialConnect()
		}
	}
	return len(data)
}

// stopAtKill ends a read whose packet up to next has been killed for.
func (r *reader) stopAtKill(from packet.Side, data []byte, next int) (cleared int) {
	if from == packet.Broker {
		return next + r.finishPacket(data[next:])
	}
	r.conn.mqtt.Streams[from].Offset += uint64(len(data) - next)
	return next
}

func (r *reader) part(from packet.Side, bytes []byte, header *decode.Packet) {
	if r.repairer != nil {
		r.repairer.Part(from, bytes, header)
	}
}

func (r *reader) observe() {
	if r.conn.engine.options.Observer != nil {
		r.conn.observePacket(&r.Current)
	}
}

// holdOrStartRepairs follows a packet that ends this many bytes into the call. CONNECT gives the policy its names.
func (r *reader) holdOrStartRepairs(from packet.Side, read int) {
	if from != packet.Client {
		return
	}
	m := &r.conn.mqtt
	if r.Kind == decode.Connect {
		if r.repairer = r.conn.startRepairs(); r.repairer != nil {
			r.repairer.Begin(from, read)
			return
		}
	}
	if m.MayHold() {
		m.HoldIfNeeded(&r.Event)
	}
}

// judgeAndRepair is judge for a connection with a repairer, which decides what becomes of the packet's bytes.
func (r *reader) judgeAndRepair(from packet.Side, bytes []byte, framingLost bool) {
	if from == packet.Broker && r.repairer.Keeps(&r.Decoded) {
		r.conn.mqtt.Streams[from].Offset -= uint64(r.Decoded.Size)
		if r.repairer.HasAcks() {
			r.judgeOwnAcks(r.repairer)
		}
		return
	}
	r.judge(from, framingLost)
	r.observe()
	r.repair(from, bytes)
}

// repair gives the repairer a packet that has been judged.
func (r *reader) repair(from packet.Side, bytes []byte) {
	if from == packet.Client {
		if plain := r.repairer.FromClient(&r.Current, bytes); !plain {
			r.mayHaveGrown = true
		}
	} else if plain := r.repairer.FromBroker(&r.Current, bytes); !plain {
		r.mayHaveGrown = true
		if r.repairer.HasAcks() {
			r.judgeOwnAcks(r.repairer)
		}
	}
}

// judge is the pipeline for one packet: describe it, place it in the conversation, check it, and apply it
// to the state.
func (r *reader) judge(from packet.Side, framingLost bool) {
	c, p := r.conn, &r.Current
	m := &c.mqtt
	m.Describe(p, from, r.packetStart)
	if r.repairer != nil && from == packet.Client {
		r.repairer.StartPacket(p)
	}
	if c.trail != nil {
		c.record(p, r.role)
	}
	if p.Decoded.Oversize {
		m.Budget().Reached(budget.HeaderBytes)
		c.engine.counters.uninspected.Add(uint64(p.Decoded.Size))
	}
	inTurn := m.InTurn(p)
	if inTurn || p.Faulty() && m.OpeningIsMalformed(p) {
		r.Run(c.engine.routes)
	}
	if r.custom.watched[from]&(1<<p.Kind) != 0 && p.HasKind {
		r.runCustom()
	}
	if p.Faulty() {
		m.ApplyUnreadable(p, framingLost)
		return
	}
	r.counts.add(p.Kind)
	if inTurn {
		if health.Wants(&m.Tracker, p) {
			c.engine.health.Packet(&m.Tracker, p)
		}
		if m.Apply(p); p.Kind == decode.Connack && from == packet.Broker {
			c.adoptEarlyCounts(p.Code == 0)
		}
	}
	m.Streams[from].GoodPacket()
}

// finishPacket returns how many bytes may still pass after a kill: those that end the broker's
// packet, so that a DISCONNECT can follow it.
func (r *reader) finishPacket(data []byte) int {
	s, next := &r.conn.mqtt.Streams[Broker], 0
	for next < len(data) && !s.FramingLost() && !s.Decoder.AtBoundary() {
		n, result := s.Next(data[next:], &r.Decoded)
		if next += n; result == decode.Lost {
			s.LoseFramingAfterKill()
		}
	}
	if r.repairer != nil {
		r.repairer.Unread(packet.Broker, data[:next])
	}
	return next
}
