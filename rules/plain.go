package rules

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
)

// Nearly all traffic is whole messages and acks on a steady connection. For those, most steps of judge have nothing
// to do, so they take a shorter way to the same result. They still meet every check. A packet that comes in
// pieces never takes it, which is how tests compare the two.

// idle reports whether catchUp has nothing to do ahead of a side's bytes.
func (c *Conn) idle(from packet.Side) bool {
	m := &c.mqtt
	if !m.Steady(from) || m.Now.Clock >= m.Deadline() {
		return false
	}
	if r := c.repairer(); r != nil {
		return r.Idle()
	}
	return m.Policy.Copies() == policy.Ignored
}

// readPlain judges such packets for as long as data starts with one, and returns their bytes.
func (r *reader) readPlain(from packet.Side, data []byte) (read int) {
	const plainTypes = 1<<decode.Publish | 1<<decode.Puback | 1<<decode.Pubrec | 1<<decode.Pubrel | 1<<decode.Pubcomp
	c, p, repairer := r.conn, &r.Current, r.repairer
	m := &c.mqtt
	s, custom := &m.Streams[from], r.custom.watched[from]&plainTypes
	for read < len(data) && m.Steady(from) && m.Ledger != nil && !m.Killed() && (repairer == nil || repairer.Plain()) {
		size := s.Decoder.Plain(data[read:], &p.Decoded)
		if size == 0 || p.Decoded.Type == decode.Publish && len(p.Decoded.Topic) == 0 {
			break
		}
		r.packetStart = s.Offset
		s.Offset += uint64(size)
		m.Describe(p, from, r.packetStart)
		if repairer != nil && from == packet.Client {
			repairer.StartPacket(p)
		}
		if c.trail != nil {
			c.record(p, r.role)
		}
		if r.Run(c.engine.routes); custom&(1<<p.Kind) != 0 {
			r.runCustom()
		}
		r.counts.add(p.Kind)
		if p.HasID && !m.Killed() && (p.Kind > decode.Puback || !m.TrackPlain(&p.Event)) {
			r.mayHaveGrown = true
			m.Submit(&p.Event)
		}
		r.observe()
		if read += size; repairer != nil {
			r.repair(from, data[read-size:read])
		} else if from == packet.Client && m.MayHold() {
			m.HoldIfNeeded(&p.Event)
		}
	}
	return read
}
