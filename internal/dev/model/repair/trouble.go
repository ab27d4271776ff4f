package repair

import (
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/rules"
)

// mishap is a failure of a hop. It comes just behind a packet, since most of the hard cases lie inside an exchange.
type mishap struct {
	// packet counts those of both peers, from 1.
	packet int
	delay  time.Duration
	side   rules.Side
	kind   string
	// length is that of a stall. For a failure that lasts, it is how long the peer takes to notice, and proxyNotices the proxy.
	length, proxyNotices time.Duration
}

// The kinds of mishap.
const (
	cut       = "is cut"
	deaf      = "goes silent towards the peer"
	mute      = "goes silent towards the proxy"
	stallBoth = "stalls"
	stallOut  = "stalls towards the peer"
	stallIn   = "stalls towards the proxy"
	slow      = "is not read by its peer"
)

func (c *conn) planMishaps(dice world.Dice) {
	plan := func(percent int, side rules.Side, kinds ...string) {
		if !dice.Chance(percent) {
			return
		}
		m := mishap{
			packet: 1 + dice.IntN(world.Pick(dice, 8, 16)), side: side, kind: world.Pick(dice, kinds...),
			delay:  time.Duration(dice.Float64() * 2 * float64(c.latency[side]+c.latency[rules.Broker])),
			length: dice.Millis(100, float64(longestTrouble.Milliseconds())), proxyNotices: dice.Millis(0, world.Pick(dice, 1., 500, 6000)),
		}
		if m.kind == cut {
			m.length = dice.Millis(0, world.Pick(dice, 1., 500, 3000))
		}
		if m.kind == deaf || m.kind == mute {
			m.proxyNotices += m.length
		}
		c.mishaps = append(c.mishaps, m)
	}
	plan(75, rules.Client, cut, cut, cut, deaf, deaf, mute)
	plan(35, rules.Client, stallBoth, stallOut, stallOut, stallIn, slow)
	plan(20, rules.Broker, slow, slow, stallBoth, stallOut, stallIn)
	if !c.Plain {
		plan(8, rules.Broker, cut, cut, deaf, mute)
	}
}

func (c *conn) countPacket() {
	c.sent++
	for _, m := range c.mishaps {
		if m.packet == c.sent && c.agenda.Now+m.delay < busy {
			c.agenda.After(m.delay, func() { c.hops[m.side].suffer(m) })
		}
	}
}

func (h *hop) suffer(m mishap) {
	c := h.conn
	c.note(c, "the %s's link %s, for %s", sideNames[m.side], m.kind, m.length.Round(time.Millisecond))
	until := c.agenda.Now + m.length
	if m.kind == cut || m.kind == deaf || m.kind == mute {
		c.agenda.At(until, h.lose)
		c.agenda.After(m.proxyNotices, func() { c.end(h.side, true) })
		until = world.Never
	}
	h.troubledUntil = max(h.troubledUntil, until)
	stall := func(l *lane) { l.stalledUntil = max(l.stalledUntil, until) }
	switch m.kind {
	case slow:
		stall(&h.reading)
	case deaf, stallOut:
		stall(&h.outward)
	case mute, stallIn:
		stall(&h.inward)
	default:
		stall(&h.inward)
		stall(&h.outward)
	}
}
