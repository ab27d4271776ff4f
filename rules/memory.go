package rules

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file tells the budget what a connection holds, and frees that part by part. Whatever is
// forgotten counts as not seen, so it can lower the confidence of a finding, and never causes one.

// countBytes is what a running count of repeated faults holds.
const countBytes = 4 << 10

func (c *Conn) measure(u *budget.Usage) {
	c.mqtt.Measure(u)
	u[budget.ExchangesPart] += c.mqtt.RecordBytes()
	if c.extra != nil {
		u[budget.CountsPart] = c.extra.repeats.running * countBytes
		c.extra.observed.measure(u)
		if r := c.extra.repairer; r != nil {
			r.Measure(u)
		}
	}
}

func (c *Conn) hasAccount() bool { return c.extra != nil && c.extra.account != nil }

// updateAccount tells the budget what the connection holds now.
func (c *Conn) updateAccount() {
	var u budget.Usage
	c.measure(&u)
	bytes, pool := u.Total(), &c.mqtt.Budget().Accepted
	if bytes <= budget.FreeAllowance && !c.hasAccount() {
		return
	}
	if phase := c.mqtt.Phase(); phase != state.Accepted && phase != state.MidStream {
		bytes, pool = c.keepToShare(&u), &c.mqtt.Budget().Unaccepted
	}
	if !c.hasAccount() {
		c.extras().account = &budget.Account{User: (*host)(c)}
	}
	c.extra.account.Set(pool, max(0, bytes-budget.FreeAllowance))
}

// keepToShare cuts down a connection that is not accepted, and returns what it then holds.
func (c *Conn) keepToShare(u *budget.Usage) int {
	for range budget.Parts {
		rest := *u
		rest[budget.PacketPart], rest[budget.NamesPart] = 0, 0
		if rest.Total() <= budget.UnacceptedShare {
			break
		}
		c.mqtt.Budget().Reached(budget.Memory)
		c.free(rest.Largest())
		*u = budget.Usage{}
		c.measure(u)
	}
	return u.Total()
}

// shrink frees the connection's largest part, when the budget asks.
func (c *Conn) shrink() {
	c.lock()
	defer c.unlock()
	if !c.hasAccount() {
		return
	}
	m := &c.mqtt
	wasHolding := m.Is(state.Holding)
	var u budget.Usage
	if c.measure(&u); u.Total() > budget.FreeAllowance {
		c.free(u.Largest())
	}
	m.UpdateHold()
	c.updateAccount()
	if (wasHolding || m.Killed()) && c.link != nil && !m.Is(state.Closed) {
		c.link.Wake()
	}
}

func (c *Conn) free(part budget.Part) {
	switch m := &c.mqtt; part {
	case budget.HistoryPart:
		m.Ledger.HalveHistory(m.Budget())
	case budget.ExchangesPart:
		m.ShrinkExchanges()
	case budget.SubscriptionsPart:
		m.ForgetSubscriptions()
		c.tellWaitingRequests()
	case budget.AliasesPart:
		m.ForgetAliases()
	case budget.PacketPart:
		c.skipPacket(packet.Client)
		c.skipPacket(packet.Broker)
	case budget.HeldPart:
		m.EndHolding()
		c.shrinkRepairs(part)
	case budget.OriginalsPart:
		c.shrinkRepairs(part)
	case budget.CountsPart:
		c.reportCounts(true)
	default:
		m.CutNames()
	}
}

// skipPacket lets the packet that a side is sending pass unread, as one over Limits.HeaderBytes does.
func (c *Conn) skipPacket(from packet.Side) {
	m, r := &c.mqtt, c.startReading()
	defer r.finish(from)
	if s := &m.Streams[from]; s.Decoder.Shrink(&r.Decoded) {
		if s.DropPayload(); from == packet.Client && r.Decoded.Type == decode.Connect {
			m.LoseName()
		}
		if r.packetStart = s.Offset; !m.Killed() && !m.Is(state.Closed) {
			r.judge(from, false)
		}
		c.skipRepairs(from)
	}
}
