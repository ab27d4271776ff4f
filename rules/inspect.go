package rules

import (
	"encoding/binary"
	"sync"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/checks"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/view"
)

// reader takes the packets of one call through the pipeline. It is pooled.
type reader struct {
	checks.Inspection
	conn *Conn
	// packetStart is the stream offset of the packet's first byte in this call.
	packetStart uint64
	counts      packetCounts
}

var readers = sync.Pool{New: func() any { return new(reader) }}

// Inspect reads the next bytes that a side sent, split anywhere. Call it before forwarding them. It
// keeps what it needs of an unfinished packet, so each byte is given once, and the start of a packet
// is cleared before its verdict: only the call that completes a packet can let it arrive whole.
//
// After a Kill it clears nothing from the client, and from the broker only the rest of the packet
// that was under way.
func (c *Conn) Inspect(from Side, at Moment, data []byte) Verdict {
	defer c.leave()
	m := &c.mqtt
	if !c.enter(at) || len(data) == 0 {
		return Verdict{Cleared: len(data), Kill: m.ReturnKill()}
	}
	if !m.Killed() {
		c.catchUp()
		if from == Client {
			m.Hear(data[0])
		}
	}
	r := c.startReading()
	cleared := len(data)
	switch {
	case !m.Killed():
		cleared = r.read(packet.Side(from), data)
	case from == Broker:
		cleared = r.finishPacket(data)
	default:
		m.Streams[Client].Offset += uint64(len(data))
	}
	r.finish(packet.Side(from))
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
	r, _ := readers.Get().(*reader)
	r.conn = c
	r.Bind(view.Of(&c.mqtt.Tracker))
	return r
}

func (r *reader) finish(from packet.Side) {
	r.counts.flush(&r.conn.engine.counters.packets[r.conn.mqtt.Serial%counterShards][from])
	r.conn = nil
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
		if s.Decoder.AtBoundary() {
			r.packetStart = s.Offset
		}
		n, result := s.Next(data[next:], &r.Decoded)
		next += n
		switch result {
		case decode.NeedMore:
			continue
		case decode.Piece:
			s.AddPayload(&r.Decoded, m.Seed)
			continue
		default:
			r.judge(from, result == decode.Lost)
		}
		if from == packet.Client && m.MayHold() {
			m.HoldIfNeeded(&r.Event)
		}
		if m.Killed() {
			if from == packet.Broker {
				return next + r.finishPacket(data[next:])
			}
			s.Offset += uint64(len(data) - next)
			return next
		}
	}
	if unread := uint64(len(data) - next); unread > 0 {
		s.Offset += unread
		r.conn.engine.counters.uninspected.Add(unread)
	}
	// This frees the buffer of a packet that straddled calls, so an idle connection holds none.
	s.Decoder.Next(nil, &r.Decoded)
	if from == packet.Client && !s.Decoder.AtBoundary() {
		m.WatchPartialConnect()
	}
	return len(data)
}

// judge is the pipeline for one packet: describe it, place it in the conversation, check it, and apply it
// to the state.
func (r *reader) judge(from packet.Side, framingLost bool) {
	c, p := r.conn, &r.Current
	m := &c.mqtt
	m.Describe(p, from, r.packetStart)
	if c.trail != nil {
		c.record(p)
	}
	if p.Decoded.Oversize {
		m.Budget().Reached(budget.HeaderBytes)
		c.engine.counters.uninspected.Add(uint64(p.Decoded.Size))
	}
	inTurn := m.InTurn(p)
	if p.Faulty() {
		if inTurn || m.OpeningIsMalformed(p) {
			r.Run(c.engine.routes)
		}
		m.ApplyUnreadable(p, framingLost)
		return
	}
	r.counts.add(p.Kind)
	if inTurn {
		r.Run(c.engine.routes)
		m.Apply(p)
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
	return next
}
