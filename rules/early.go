package rules

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// holdPatience bounds a hold, for a broker that is slow to answer.
const holdPatience = 2 * time.Second

// submit judges a packet's identifier, or keeps it until its session is known.
func (c *Conn) submit(ev *event) {
	if ev.id == 0 {
		if c.judgeZero(ev); c.stopped() {
			return
		}
	}
	// Ahead of the answer to an allowed second CONNECT, the broker is still in the old conversation.
	if !c.is(deferring) || ev.from == Broker && c.book != nil {
		c.track(ev)
		return
	}
	p := c.pending()
	if len(p.early) >= c.engine.limits.EarlyPackets {
		c.engine.reached(limitEarlyPackets)
		c.bridge(ev.from, 1) // all that matters of its size is where it ends
		return
	}
	kept := ev.keep()
	kept.early = kept.early || c.renewing()
	p.early = append(p.early, kept)
	if c.phase == awaiting && !c.is(holding) && c.wouldBeKilled(ev) {
		c.facts |= holding
		p.holdUntil = c.now.clock + holdPatience
		c.arm(p.holdUntil)
	}
}

// wouldBeKilled reports whether a packet ahead of CONNACK is a certain re-send if the session resumes.
func (c *Conn) wouldBeKilled(ev *event) bool {
	s := c.session
	if ev.from != Client || ev.kind != decode.Publish || !ev.flags.Dup() || c.dryRun() || c.claim != nil {
		return false
	}
	if s == nil || s.book == nil || s.book.ledgers[Client] == nil || c.ruling(resendNewID, Certain) != killed {
		return false
	}
	l := s.book.ledgers[Client]
	if holder := l.flights.holder(ev.id); holder != nil && holder.content == ev.content {
		return false
	}
	original := l.flights.oldestOwed(ev.content)
	return original != nil && original.has(orderly) && !original.has(inDoubt|hadPubrec|resent) &&
		l.history.newest(ev.content, anyMessage) == nil
}

// replayEarly judges the packets that waited. One that is stopped never joins the session.
func (c *Conn) replayEarly() {
	c.facts &^= deferring | holding
	if c.extra == nil {
		return
	}
	early := c.extra.early
	c.extra.early = nil
	for i := 0; i < len(early) && !c.stopped(); i++ {
		c.track(&early[i])
	}
}

// stopDeferring judges the packets that still wait, when no answer will come.
func (c *Conn) stopDeferring() {
	switch {
	case !c.is(deferring):
	case c.phase == accepted && c.is(unanswered):
		c.join()
	default:
		if c.book == nil {
			c.book = new(book)
		}
		c.replayEarly()
	}
}

func (c *Conn) expireHold() {
	if c.is(holding) && c.reached(c.extra.holdUntil) {
		c.facts &^= holding
	}
}

// Held returns how many of the latest bytes from the client must still wait. The caller forwards the
// rest of what it has kept. After a Kill it counts those that must never pass.
func (c *Conn) Held() int {
	c.lock()
	defer c.unlock()
	if !c.is(holding) && !c.stopped() {
		return 0
	}
	return int(c.streams[Client].offset)
}

// Holding reports whether the bytes of a Verdict with Hold must still wait. After a Kill they wait for ever.
func (c *Conn) Holding() bool {
	c.lock()
	defer c.unlock()
	return c.is(holding) || c.stopped()
}
