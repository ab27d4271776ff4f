package rules

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
)

// This file says what is still known of the messages after packets have gone unread. All that it
// keeps is in doubt, so it can ground a suspicion and no more.

// widestBridged bounds the work at each gap: a table with more buckets is given up.
const widestBridged = 1024

func holed(from Side) facts { return clientHoled << from }

// blur notes that any number of packets from a side went unread. They may have been any message, or any answer.
func (c *Conn) blur(from Side) {
	// A twin that was nearly proved is still worth its suspicion.
	for sender := Client; sender <= Broker && c.is(awaitingOriginal); sender++ {
		c.reportWaitingTwins(sender, false)
	}
	c.noteUnread(blurred)
	c.dropEarly()
	c.dropSuspicions()
	if c.book != nil {
		c.book.blur(c.engine, from)
	}
}

// bridge notes that the last size bytes from a side went unread, and that the rest can be followed.
func (c *Conn) bridge(from Side, size uint64) {
	// Past CONNACK, the packets that wait for the session cannot be judged with a hole among them.
	waiting := c.phase != awaiting && c.extra != nil && len(c.extra.early) > 0
	if size == 0 || waiting || c.book.widerThan(widestBridged) {
		c.blur(from)
		return
	}
	c.noteUnread(holed(from))
	if c.book == nil {
		return
	}
	c.book.subscriptions = nil
	if l := c.book.ledgers[from]; l != nil {
		c.bridgeSends(l, from)
	}
	if l := c.book.ledgers[from.Peer()]; l != nil {
		c.bridgeAcks(l, c.streams[from].offset-size)
		// The re-sends may be in an earlier gap of the sender, and their answers in this one.
		if c.is(holed(from.Peer())) {
			l.presumeResent(c.engine)
		}
	}
	// With both directions missing at once, a re-send and its answer may both be in the gap.
	if c.streams[from.Peer()].blind {
		c.dropSuspicions()
		c.book.each(func(_ Side, l *ledger) { l.presumeResent(c.engine) })
	}
}

func (c *Conn) noteUnread(holes facts) {
	c.facts = c.facts&^(fresh|newSession) | holes
	if c.extra != nil {
		c.extra.pings = 0
		c.stopProving(Client)
		c.stopProving(Broker)
	}
}

// bridgeSends is for a gap in what the sender sent, which may hold first copies, re-sends and PUBRELs.
// The answers to all three will still be seen.
func (c *Conn) bridgeSends(l *ledger, sender Side) {
	h := &l.history
	l.markedBeforeGap = max(l.markedBeforeGap, h.oldest())
	countWork(int(h.total - l.markedBeforeGap))
	for ; l.markedBeforeGap < h.total; l.markedBeforeGap++ {
		h.at(l.markedBeforeGap).marks |= beforeGap
	}
	for _, m := range l.flights.all() {
		m.marks |= inDoubt | beforeGap
		if m.wants != decode.Pubrel {
			continue
		}
		var pubrecEnd uint64 // or a later offset
		if !m.has(carried) {
			pubrecEnd = c.streams[sender.Peer()].offset
		}
		l.presume(c.engine, m, pubrecEnd)
	}
	l.visit.unfinished = 0
}

// bridgeAcks is for a gap that starts at this offset of the receiver's stream, and may hold the ack of
// anything that has been sent on this connection. If its first byte never arrives, no such ack has.
func (c *Conn) bridgeAcks(l *ledger, start uint64) {
	for _, m := range l.flights.all() {
		if m.marks |= inDoubt; m.has(carried) || m.wants == decode.Pubrel {
			m.marks |= beforeGap
		} else {
			l.presume(c.engine, m, start+1)
		}
	}
	l.visit.unfinished, l.visit.acks.lateUntil = 0, 0
}

// presume takes a message for answered, by an ack that ends no earlier than ackEnd, or 0 if that is unknown.
func (l *ledger) presume(e *Engine, m *message, ackEnd uint64) {
	if s := l.suspicions[m.serial]; s != nil && !m.has(carried) {
		s.drop()
	}
	if m.has(owed) {
		m.marks |= presumed
		l.remember(e, m, m.clock, ackEnd)
	} else {
		l.stopAwaitingPubcomp(m, ackEnd)
	}
	l.flights.remove(m)
}

// presumeResent takes all that earlier connections left unfinished for re-sent and answered.
func (l *ledger) presumeResent(e *Engine) {
	for _, m := range l.flights.all() {
		if m.has(carried) {
			l.presume(e, m, 0)
		}
	}
	countWork(len(l.lost))
	for _, place := range l.lost {
		if place >= l.history.oldest() {
			l.history.at(place).cameBack()
		}
	}
	l.lost = nil
}

// blur forgets what a side has sent, since a first copy may be missing from it, and takes what its
// peer has sent for answered.
func (b *book) blur(e *Engine, from Side) {
	b.ledgers[from].release(e)
	b.ledgers[from], b.subscriptions = nil, nil
	if l := b.ledgers[from.Peer()]; l != nil {
		for _, m := range l.flights.all() {
			l.presume(e, m, 0)
		}
		l.presumeResent(e)
		l.visit.acks, l.visit.unfinished = ackWatch{confirmed: l.history.total}, 0
	}
}

func (b *book) widerThan(buckets int) bool {
	return b != nil && slices.ContainsFunc(b.ledgers[:], func(l *ledger) bool { return l != nil && len(l.flights.buckets) > buckets })
}

// bridgeResumed readies a session's book for a connection that has already had a gap.
func (c *Conn) bridgeResumed() {
	if c.facts&blurred == blurred {
		c.book.blur(c.engine, Broker)
		c.book.blur(c.engine, Client)
		return
	}
	c.book.subscriptions = nil
	c.book.each(func(sender Side, l *ledger) {
		if c.is(holed(sender)) {
			c.bridgeSends(l, sender)
		} else {
			c.bridgeAcks(l, 0)
		}
	})
}

// accountFor finds the settled message that an ack or PUBREL with no holder belongs to. One that was
// only presumed answered is put back in flight and returned, for its real ack to settle.
func (c *Conn) accountFor(l *ledger, ev *event) *message {
	h := &l.history
	finish := func(s *settled) {
		s.cameBack()
		c.acquit(l, s.serial)
	}
	countWork(min(len(l.lost), recentMessages) + min(int(h.count), recentMessages))
	for _, place := range l.lost[:min(len(l.lost), recentMessages)] {
		// It has been released, or this answers a re-send that went unread.
		if place >= h.oldest() && h.at(place).id == ev.id && (ev.kind == decode.Pubrel || c.is(holed(ev.from.Peer()))) {
			finish(h.at(place))
		}
	}
	for place, s := range h.latest(recentMessages) {
		switch {
		case place < l.visit.start:
		case s.id != ev.id || !s.has(presumed):
			continue
		case ev.kind == s.firstAck():
			return l.revive(c.engine, s)
		case s.has(exactlyOnce) && (ev.kind == decode.Pubrel || ev.kind == decode.Pubcomp):
			finish(s)
		}
		break
	}
	return nil
}

func (l *ledger) revive(e *Engine, s *settled) *message {
	m := l.flights.take(&e.sessions)
	if m != nil {
		*m = message{trace: s.trace, kind: decode.Publish, wants: s.firstAck()}
		m.marks = m.marks&^(presumed|ackLost|displaced) | owed | inDoubt
		l.flights.add(m)
		// Blank, it matches no packet.
		*s = settled{trace: trace{clock: s.clock, marks: s.marks & beforeGap}}
	}
	return m
}
