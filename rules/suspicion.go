package rules

import (
	"fmt"
	"slices"
	"time"
)

// suspicion is a twin that becomes a finding unless its original is settled or re-sent in time.
type suspicion struct {
	conn     *Conn
	ledger   *ledger
	twin     event
	original trace
	// since is when the original was last sent on this connection.
	since time.Duration
	// fallback is a proved fault of the same packet, reported if the suspicion is dropped.
	fallback *charge
	// firm says that the original's ack explains nothing: the time for re-sends was over, or the
	// sender's payloads are unique.
	firm    bool
	dropped bool
	// proof is set while the twin can still become certain.
	proof *proof
}

// maxSuspicions bounds those that one connection has waiting.
const maxSuspicions = 4096

func (s *suspicion) due() time.Duration {
	if s.proof != nil {
		return s.conn.twinsDue(s.twin.from)
	}
	return max(s.since, s.conn.answered) + s.conn.wait(resendNewID)
}

// toldCertain reports whether another certain twin of an original would be no news.
func (c *Conn) toldCertain(l *ledger, o *original) bool {
	earlier, told := l.visit.reported[o.serial]
	return told && earlier == Certain && !c.kills(resendNewID, Certain)
}

// convict reports a twin that the wire proves to be a copy.
func (c *Conn) convict(l *ledger, o *original, twin *event) {
	if c.toldCertain(l, o) {
		return
	}
	if s := l.suspicions[o.serial]; s != nil && s.conn == c {
		s.drop()
	}
	if o.inFlight != nil {
		o.inFlight.marks |= renumbered
	}
	c.accuseTwin(l, twin, &o.trace, Certain)
}

func (c *Conn) suspect(l *ledger, o *original, holder *message, twin *event) {
	if _, told := l.visit.reported[o.serial]; told || c.phase == refused {
		return
	}
	if s := l.suspicions[o.serial]; s != nil && s.conn == c {
		return
	}
	s := c.newSuspicion(l, o, holder, twin)
	if c.phase != awaiting && s.due() <= c.now.clock {
		c.accuseTwin(l, twin, &o.trace, Suspected)
	} else if c.register(s) {
		c.queue(s)
	}
}

func (c *Conn) newSuspicion(l *ledger, o *original, holder *message, twin *event) *suspicion {
	if o.inFlight != nil {
		o.inFlight.marks |= renumbered
	}
	s := &suspicion{conn: c, ledger: l, twin: twin.keep(), original: o.trace}
	if !o.has(carried) {
		s.since = o.clock
		s.firm = twin.dup() && !o.has(firstDup) && !c.is(blurred) && c.pastResends(twin)
	}
	s.firm = s.firm || c.neverRepeats(twin)
	if holder != nil && c.holderConfidence(holder) == Certain && twin.id != 0 {
		s.fallback = new(c.inUseCharge(holder, twin))
	}
	return s
}

// register lets a suspicion be found by its original, and reports whether there was room.
func (c *Conn) register(s *suspicion) bool {
	l := s.ledger
	if len(l.suspicions) >= maxSuspicions {
		c.engine.reached(limitHistory)
		return false
	}
	if l.suspicions == nil {
		l.suspicions = map[uint32]*suspicion{}
	}
	l.suspicions[s.original.serial] = s
	return true
}

// queue keeps the suspicions in the order in which they ripen.
func (c *Conn) queue(s *suspicion) {
	p := c.pending()
	if len(p.suspicions) >= 2*maxSuspicions {
		p.suspicions = slices.DeleteFunc(p.suspicions, func(s *suspicion) bool { return s.dropped })
	}
	i := len(p.suspicions)
	// One that belongs far ahead waits a little too long.
	for i > max(0, len(p.suspicions)-recentMessages) && p.suspicions[i-1].since > s.since {
		i--
	}
	p.suspicions = slices.Insert(p.suspicions, i, s)
	c.arm(s.due())
}

func (s *suspicion) drop() {
	s.dropped = true
	if s.ledger.suspicions[s.original.serial] == s {
		if delete(s.ledger.suspicions, s.original.serial); len(s.ledger.suspicions) == 0 {
			s.ledger.suspicions = nil // a map never shrinks
		}
	}
}

// acquit drops the suspicion about an original that has settled, or come back under its own identifier.
func (c *Conn) acquit(l *ledger, serial uint32) {
	if len(l.suspicions) == 0 {
		return
	}
	s := l.suspicions[serial]
	if s == nil || s.firm {
		return
	}
	// In a capture an older connection's timers run only at its next frame, and this one may be ripe.
	if s.conn != c && time.Duration(c.now.wall-s.conn.now.wall) >= s.due()-s.conn.now.clock {
		return
	}
	s.drop()
	if s.fallback != nil && s.conn == c {
		c.accuse(&s.twin, *s.fallback)
	}
}

func (c *Conn) ripenDue() {
	c.judgeWaitingTwins()
	if c.phase != awaiting {
		c.ripen(func(s *suspicion) bool { return c.reached(s.due()) })
	}
}

// ripenAll is for a connection that a peer has ended.
func (c *Conn) ripenAll() {
	c.judgeWaitingTwins()
	c.ripen(func(*suspicion) bool { return true })
}

func (c *Conn) ripen(ripe func(*suspicion) bool) {
	for p := c.extra; p != nil && len(p.suspicions) > 0 && !c.stopped(); {
		s := p.suspicions[0]
		if !s.dropped && !ripe(s) {
			return
		}
		p.suspicions[0], p.suspicions = nil, p.suspicions[1:]
		if !s.dropped {
			s.drop()
			c.accuseTwin(s.ledger, &s.twin, &s.original, Suspected)
		}
	}
}

func (c *Conn) dropSuspicions() {
	if c.extra != nil {
		for _, s := range c.extra.suspicions {
			s.drop()
		}
		c.extra.suspicions = nil
		c.clearWaitingTwins(Client)
		c.clearWaitingTwins(Broker)
	}
}

func (c *Conn) accuseTwin(l *ledger, twin *event, first *trace, confidence Confidence) {
	// A connection that has lost the session leaves the ledger to its new owner.
	if c.book != nil {
		v := &l.visit
		if v.reported == nil || len(v.reported) >= assumedHistory {
			v.reported = map[uint32]Confidence{}
		}
		v.reported[first.serial] = confidence
	}
	ch := charge{
		rule: resendNewID, confidence: confidence, cites: citeSameID[twin.from], original: first.witness(twin.from, twin.kind),
		details: details{"original_packet_id": int64(first.id), "dup": twin.dup(), "after_reconnect": first.has(carried)},
	}
	verb := "was re-sent"
	if confidence == Suspected {
		verb = "seems to have been re-sent"
	}
	ch.message = fmt.Sprintf("%s %s as %d", twin.labelAs(first.id), verb, twin.id)
	if first.has(carried) {
		ch.cites = citeSameIDResumed[twin.from]
		ch.message += " after a reconnect"
	}
	if first.ackSeenLost() {
		ch.details["ack_lost"] = true
	}
	switch {
	case first.has(ackLost):
		ch.message += "; " + first.missedAck()
	case confidence == Certain:
	case c.neverRepeats(twin):
		ch.message += "; " + setUnique
	case first.has(owed):
		ch.message += "; the original is still unfinished"
	}
	c.addOriginalFrame(ch.details, first.frame, twin)
	c.accuse(twin, ch)
}
