package rules

import (
	"math"
	"time"
)

// Some libraries re-send in any order. So a twin after a reconnect may be another message, whose own
// first copy was lost, with the original still to come. It is certain only once the sender has finished
// its re-sends without the original.

// longestResending bounds how long further re-sends can put the verdict off.
const longestResending = 10 * time.Second

// waitingTwins are one sender's twins that wait for the end of its re-sends.
type waitingTwins struct {
	// list is in the order of arrival, and keeps those that were dropped until all are judged.
	list      []*suspicion
	displaced []displacement
	// first is when the first of them passed, and lastResend when any re-send last did.
	first, lastResend time.Duration
}

// proof is what a waiting twin needs beside its suspicion.
type proof struct {
	// original is in a table that reuses its messages, so it counts only while its serial is the same.
	original *message
	// serial is that of the last message ahead of the twin.
	serial uint32
}

// displacement is a message that lost its identifier while twins waited, to the packet that ends at end.
type displacement struct {
	message *message
	was     trace
	end     uint64
}

func (c *Conn) twinsDue(sender Side) time.Duration {
	return max(c.extra.twins[sender].lastResend, c.answered) + c.wait(resendNewID)
}

// noteResend takes a PUBLISH with DUP set, or a PUBREL that may be left from an earlier connection.
func (c *Conn) noteResend(l *ledger, ev *event) {
	if l.visit.countOpening(); c.is(awaitingOriginal) {
		c.extra.twins[ev.from].lastResend = ev.at.clock
		c.noteFullQuota(l, ev.from)
	}
}

func (v *visit) countOpening() { v.opening = min(v.opening+1, math.MaxUint16) }

// noteFullQuota ends the proof for a sender that Receive Maximum has stopped. Even where the acks have
// passed us, it may be slow to read them.
func (c *Conn) noteFullQuota(l *ledger, sender Side) {
	if quota := int32(c.streams[sender].quota); quota > 0 && max(l.visit.unfinished, l.visit.opening) >= quota {
		c.stopProving(sender)
	}
}

// awaitOriginal starts the wait for a twin that is proved unless its original comes back.
func (c *Conn) awaitOriginal(l *ledger, o *original, holder *message, twin *event) {
	if c.wait(resendNewID) == 0 {
		c.convict(l, o, twin)
		return
	}
	if old := l.suspicions[o.serial]; old != nil && old.conn == c {
		if old.proof != nil {
			return
		}
		old.drop()
	}
	w := &c.pending().twins[twin.from]
	if c.toldCertain(l, o) || len(w.list) >= maxSuspicions {
		return
	}
	s := c.newSuspicion(l, o, holder, twin)
	s.proof, s.firm = &proof{original: o.inFlight, serial: l.serial}, false
	if !c.register(s) {
		return
	}
	if len(w.list) == 0 {
		w.first = twin.at.clock
	}
	w.list, w.lastResend = append(w.list, s), twin.at.clock
	c.facts |= awaitingOriginal
	c.arm(c.twinsDue(twin.from))
}

// judgeWaitingTwins gives the verdicts that are due.
func (c *Conn) judgeWaitingTwins() {
	for sender := Client; sender <= Broker && c.is(awaitingOriginal) && !c.stopped(); sender++ {
		if len(c.extra.twins[sender].list) == 0 {
			continue
		}
		if over, finished := c.resendsOver(sender); over {
			c.reportWaitingTwins(sender, finished)
		}
	}
}

// resendsOver reports whether the wait is over, and if so whether the sender had every chance to finish.
func (c *Conn) resendsOver(sender Side) (over, finished bool) {
	s, w := &c.streams[sender], &c.extra.twins[sender]
	switch {
	case c.book == nil:
		return true, false
	case s.disconnected:
		return true, true
	case c.ended() || c.streams[sender.Peer()].disconnected || c.is(closed):
		return true, false
	case !c.reached(c.twinsDue(sender)):
		return c.reached(max(w.first, c.answered) + c.wait(resendNewID) + longestResending), false
	}
	// The original may be the packet that is under way, or stuck on a link that has failed.
	return true, s.decoder.AtBoundary() && !c.unreachable(sender)
}

func (c *Conn) reportWaitingTwins(sender Side, finished bool) {
	for _, s := range c.extra.twins[sender].list {
		if s.dropped {
			continue
		}
		// A kill withdraws the twins that are held, so this one is dropped only afterwards.
		c.accuseTwin(s.ledger, &s.twin, &s.original, sureIf(finished && c.stillProved(s)))
		if s.drop(); c.stopped() {
			break
		}
	}
	c.clearWaitingTwins(sender)
}

// stillProved reports whether nothing since the twin can have spared its sender the original's re-send.
func (c *Conn) stillProved(s *suspicion) bool {
	now := s.proof.original.trace
	if now.has(displaced) {
		now.marks &^= inDoubt // a sender that renumbers may well give the identifier to its next copy
	}
	return now.serial == s.original.serial && c.mustBeResent(&now) && !s.ledger.history.cut
}

// stopProving makes plain suspicions of a sender's waiting twins, since it cannot send the original
// now, or we might not see it.
func (c *Conn) stopProving(sender Side) {
	if !c.is(awaitingOriginal) {
		return
	}
	for _, s := range c.extra.twins[sender].list {
		if !s.dropped {
			s.proof, s.since = nil, c.now.clock
			c.queue(s)
		}
	}
	c.extra.twins[sender].list = nil
	c.clearWaitingTwins(sender)
}

func (c *Conn) clearWaitingTwins(sender Side) {
	twins := &c.extra.twins
	for _, s := range twins[sender].list {
		s.drop()
	}
	if twins[sender] = (waitingTwins{}); sender == Client {
		c.extra.hold.next = 0
	}
	if len(twins[sender.Peer()].list) == 0 {
		c.facts &^= awaitingOriginal
	}
}

// noteDisplaced keeps what withdraw needs to give a message its identifier back.
func (c *Conn) noteDisplaced(holder *message, ev *event) {
	if w := &c.extra.twins[ev.from]; len(w.list) > 0 && len(w.displaced) < recentMessages {
		w.displaced = append(w.displaced, displacement{holder, holder.trace, ev.end})
	}
}

// withdraw takes a twin that never reaches the broker out of the session, with the messages behind it,
// so that their replay is judged alike.
func (c *Conn) withdraw(twin *suspicion) {
	flights := &twin.ledger.flights
	for _, m := range flights.unordered() {
		if precedes(twin.proof.serial, m.serial) {
			flights.remove(m)
		}
	}
	for _, d := range c.extra.twins[Client].displaced {
		m := d.message
		if d.end >= twin.twin.end && m.serial == d.was.serial && m.has(owed) && m.has(displaced) && flights.holder(m.id) == nil {
			flights.reinstate(m)
			m.marks = d.was.marks
		}
	}
	if s := c.session; s != nil && c.streams[Client].disconnected {
		s.expiry = c.hello.expiry
	}
}
