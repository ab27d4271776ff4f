package rules

import "bytes"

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
		if c.book == nil {
			c.bridge(ev.from, 1) // all that matters of its size is where it ends
		} else {
			c.blur(ev.from) // which, unlike a gap, goes through the book only once
		}
		return
	}
	kept := *ev
	if n := len(p.early); n > 0 && bytes.Equal(p.early[n-1].topic, ev.keptTopic()) {
		kept.topic = p.early[n-1].topic
	} else {
		kept = ev.keep()
		p.earlyTopicBytes += cap(kept.topic)
	}
	kept.early = kept.early || c.renewing()
	p.early = append(p.early, kept)
}

func (c *Conn) dropEarly() {
	if p := c.extra; p != nil {
		p.early, p.earlyTopicBytes = nil, 0
	}
}

// replayEarly judges the packets that waited. One that is stopped never joins the session.
func (c *Conn) replayEarly() {
	c.facts &^= deferring
	if c.extra == nil {
		return
	}
	early := c.extra.early
	c.dropEarly()
	for i := 0; i < len(early) && !c.stopped(); i++ {
		c.track(&early[i])
	}
	c.judgeWaitingTwins()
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
