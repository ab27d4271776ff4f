package rules

import (
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/repair"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// Remedy says what was done about a copy. It is the value of "repair" in a finding's details.
type Remedy string

// The remedies.
const (
	// Answered: the broker had completed the original, so the copy was acknowledged and not forwarded.
	Answered Remedy = "answered"
	// Released: the same, after the original had been given the PUBREL that it lacked.
	Released Remedy = "released"
	// Restored: the copy went on under the identifier of the original, with DUP set.
	Restored Remedy = "restored"
	// Withheld: the connection ended while the copy waited for the answer to the original. It had no ack.
	Withheld Remedy = "withheld"
)

// RepairStats counts the copies on connections whose policy repairs. Each map has an entry for every key.
type RepairStats struct {
	// Repaired counts what was done, and WouldRepair what was only marked.
	Repaired, WouldRepair map[Remedy]uint64
	// Resends counts those among both that were legal re-sends under their own identifier, and had no finding.
	Resends uint64
	// NotRepaired counts the copies that passed, by the value of "not_repaired" in a finding's details.
	NotRepaired map[string]uint64
}

func repairStats(counts *repair.Stats) RepairStats {
	stats := RepairStats{
		Repaired: map[Remedy]uint64{}, WouldRepair: map[Remedy]uint64{}, Resends: counts.Resends.Load(), NotRepaired: map[string]uint64{},
	}
	for i, remedy := range repair.Remedies {
		stats.Repaired[Remedy(remedy)], stats.WouldRepair[Remedy(remedy)] = counts.Repaired[i].Load(), counts.WouldRepair[i].Load()
	}
	for i, cause := range repair.Causes {
		stats.NotRepaired[string(cause)] = counts.NotRepaired[i].Load()
	}
	return stats
}

// Output hands over the bytes that repairs have left to write to a side, or nil. The caller owns them. Ask for
// both sides after a Verdict with Edited, and after every Tick, End and Flush. They follow all bytes that were
// cleared so far. A caller that is still writing to that side may ask later: until then nothing more is cleared
// for it. They also go ahead of the Farewell of a kill, and of a close.
//
// Once the client is gone, go on giving Inspect what the broker sends until that ends too: its last acks say
// which messages are complete.
func (c *Conn) Output(to Side) []byte {
	c.lock()
	defer c.unlock()
	if r := c.repairer(); r != nil {
		return r.Output(packet.Side(to))
	}
	return nil
}

// Flush ends every wait of a repair, ahead of a shutdown. Output then has the packets that waited.
func (c *Conn) Flush(at Moment) {
	defer c.leave()
	if open, r := c.enter(at), c.repairer(); open && r != nil {
		r.Drain()
		c.finishRepairs(r)
	}
}

// Repairs reports whether the connection's policy repairs copies, or marks them as if it did.
func (c *Conn) Repairs() bool {
	c.lock()
	defer c.unlock()
	return c.mqtt.Policy.Copies() != policy.Ignored
}

// repairer is nil unless the connection's policy repairs copies, or has.
func (c *Conn) repairer() *repair.Repairer {
	if c.extra == nil {
		return nil
	}
	return c.extra.repairer
}

// startRepairs returns a new repairer if one is due.
func (c *Conn) startRepairs() *repair.Repairer {
	m := &c.mqtt
	connected := m.Phase() == state.AwaitingConnack || m.Phase() == state.Accepted || m.Phase() == state.MidStream
	if m.Policy.Copies() == policy.Ignored || !connected || m.Is(state.Holding) || m.Killed() || m.Ended() {
		return nil
	}
	c.extras().repairer = repair.New(&m.Member, &c.engine.counters.repairs, c.engine.options.Edits && !c.engine.options.DryRun)
	return c.extra.repairer
}

// advanceRepairs follows all but a packet: time, a store's answer, a reload or a kill.
func (c *Conn) advanceRepairs() {
	r := c.repairer()
	if r == nil {
		if c.mqtt.Policy.Copies() != policy.Ignored {
			c.startRepairs()
		}
		return
	}
	r.Advance()
	if m := &c.mqtt; r.HasAcks() {
		// An ack that is late can make a timer due.
		if c.finishRepairs(r); m.Now.Clock >= m.Deadline() && !m.Killed() {
			c.runTimers()
			r.Advance()
		}
	}
	if c.finishRepairs(r); r.Unneeded() {
		r.Leave()
		c.extra.repairer = nil
	}
}

// finishRepairs ends a call: our acks go to the client, and then the findings can show them.
func (c *Conn) finishRepairs(r *repair.Repairer) {
	if r.HasAcks() {
		reading := c.startReading()
		reading.judgeOwnAcks(r)
		reading.finish(packet.Broker)
	}
	if r.HasFindings() {
		if r.ReportFinished(); c.mqtt.Killed() {
			r.Advance()
		}
	}
}

// judgeOwnAcks reads them as the broker's, so that the rest of the engine sees what the client gets.
func (r *reader) judgeOwnAcks(repairer *repair.Repairer) {
	s := &r.conn.mqtt.Streams[Broker]
	for ack := repairer.NextAck(); ack != nil; ack = repairer.NextAck() {
		r.packetStart, r.role = s.Offset, ProxyAck
		if s.Next(ack, &r.Decoded); !r.conn.mqtt.Killed() {
			r.judge(packet.Broker, false)
		}
		r.role = Bystander
	}
}

func (c *Conn) shrinkRepairs(part budget.Part) {
	if r := c.repairer(); r != nil {
		r.Shrink(part)
		c.wakeForRepairs()
	}
}

// skipRepairs is for a packet that the budget has made us give up.
func (c *Conn) skipRepairs(from packet.Side) {
	if r := c.repairer(); r != nil {
		r.Gap()
		r.Unread(from, nil)
		c.wakeForRepairs()
	}
}

func (c *Conn) wakeForRepairs() {
	if r := c.repairer(); (r.HasOutput() || r.HasAcks() || r.HasFindings()) && !c.mqtt.Is(state.Closed) {
		c.mqtt.Wake()
	}
}
