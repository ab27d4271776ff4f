package rules

import (
	"math"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// A message's last ack is lost if it passed us and the sender's program never had it in time. The
// Link tells how far the sender's TCP has acknowledged, and a timer asks it, to learn when.

const (
	// recentMessages bounds the searches that go through the newest settled messages in turn.
	recentMessages = 128
	// neverRead is the ackEnd of an ack for a side that has left, and noPubcompYet that of a message
	// that has been released. Both are beyond what TCP can have delivered.
	neverRead    = math.MaxUint64 - 1
	noPubcompYet = math.MaxUint64
	// firstPoll is the least time from a message to the first question about its ack.
	firstPoll = 250 * time.Millisecond
	// lateAckMargin and half a poll make the 200 ms by which a late ack may precede a copy.
	lateAckMargin = 150 * time.Millisecond
)

// ackWatch follows the last acks of one sender's messages on one connection.
type ackWatch struct {
	// The acks before the place confirmed are known to have arrived.
	confirmed uint64
	// since is when the sender began its longest wait for one of the rest.
	since time.Duration
	// At stuckAt the ack at the place stuckFrom was overdue and had not arrived, with stuckRead bytes
	// delivered. The acks that were overdue with it count as lost until lateUntil, even if they arrive
	// meanwhile: a sender that had given up on them has its copy queued in TCP.
	stuckFrom, stuckRead uint64
	stuckAt, lateUntil   time.Duration
}

// pollInterval grows with the wait, so that a dead link costs little.
func pollInterval(waited time.Duration) time.Duration {
	return min(max(waited/50, 100*time.Millisecond), time.Second)
}

// ackEnd is settled.ackEnd for a packet that settles or completes a message.
func (c *Conn) ackEnd(ev *event) uint64 {
	switch sender := &c.streams[ev.from.Peer()]; {
	case ev.kind == decode.Pubrel:
		return noPubcompYet
	case ev.kind > decode.Pubcomp:
		return 0
	case sender.disconnected || sender.ended:
		return neverRead
	default:
		return ev.end
	}
}

// waitStart is when a message's sender began to wait for its ack, on this connection's clock.
func (c *Conn) waitStart(m *message) time.Duration {
	if m.has(carried) {
		return c.now.clock
	}
	return max(m.clock, c.answered)
}

// rememberAndWatch puts a message in the history, and sets the timer that asks about its ack.
func (c *Conn) rememberAndWatch(l *ledger, m *message, ev *event) {
	w, start := &l.visit.acks, c.waitStart(m)
	if w.confirmed == l.history.total || start < w.since {
		w.since = start
		c.arm(start + max(c.wait(resendNewID), firstPoll))
	}
	l.remember(c.engine, m, start, c.ackEnd(ev))
}

// watchPubcomp follows the last ack of a message that its PUBREL has settled.
func (c *Conn) watchPubcomp(l *ledger, m *message, ev *event) {
	if s := l.history.entryOf(m, l.visit.start); s != nil {
		s.ackEnd = c.ackEnd(ev)
	} else if m.content.known() && !l.history.crowded(c.engine) {
		c.rememberAndWatch(l, m, ev) // its first entry is from an earlier connection
	}
}

// pollAcks is the timer.
func (c *Conn) pollAcks(sender Side, l *ledger) {
	w := &l.visit.acks
	due := func() time.Duration {
		first := w.since + max(c.wait(resendNewID), firstPoll)
		if w.stuckAt < first {
			return first
		}
		return w.lateUntil - lateAckMargin
	}
	if w.confirmed == l.history.total || !c.reached(due()) {
		return
	}
	read := c.confirmAcks(l, sender)
	if w.confirmed == l.history.total {
		return
	}
	if due() <= c.now.clock {
		w.stuckFrom, w.stuckRead, w.stuckAt = w.confirmed, read, c.now.clock
		w.lateUntil = c.now.clock + pollInterval(c.now.clock-w.since) + lateAckMargin
	}
	c.arm(due())
}

// confirmAcks passes over the acks that have arrived, or may have. It returns how far the sender can have read.
func (c *Conn) confirmAcks(l *ledger, sender Side) (read uint64) {
	h, w := &l.history, &l.visit.acks
	read = c.readUpTo(sender)
	for w.confirmed = max(w.confirmed, h.oldest()); w.confirmed < h.total; w.confirmed++ {
		s := h.at(w.confirmed)
		if s.ackEnd > read {
			w.since = s.clock
			break
		}
		s.marks &^= ackLost
		countWork(1)
	}
	return read
}

// readUpTo returns the most that a side can have read.
func (c *Conn) readUpTo(side Side) uint64 {
	if delivered, known := c.delivered(side); known {
		return min(delivered, neverRead-1)
	}
	return neverRead - 1
}

func (c *Conn) delivered(to Side) (bytes uint64, known bool) {
	if c.info.Link == nil || c.streams[to].blind {
		return 0, false
	}
	return c.info.Link.Delivered(to)
}

// firstDoubtfulAck returns the first place of this connection whose ack may be lost by now.
func (c *Conn) firstDoubtfulAck(l *ledger) uint64 {
	switch h, w := &l.history, &l.visit.acks; {
	case c.now.clock < w.lateUntil:
		return max(w.stuckFrom, h.oldest())
	case c.now.clock-w.since >= c.wait(resendNewID):
		return max(w.confirmed, h.oldest())
	default:
		return h.total
	}
}

// arrivedLate reports whether the ack at a place was overdue and still under way a moment ago.
func (c *Conn) arrivedLate(l *ledger, place uint64) bool {
	w, s := &l.visit.acks, l.history.at(place)
	return c.now.clock < w.lateUntil && place >= w.stuckFrom && s.ackEnd > w.stuckRead && s.clock+c.wait(resendNewID) <= w.stuckAt
}

// lostAck returns a settled message with this content whose last ack was lost. It prefers one that had
// the packet's own identifier.
func (c *Conn) lostAck(l *ledger, ev *event) *settled {
	h := &l.history
	if !l.mayHaveLost(ev.content, c.firstDoubtfulAck(l)) {
		return nil
	}
	if place, s := h.withContentAndID(ev.content, ev.id); s != nil && c.lacksAck(l, place, ev) {
		return s
	}
	// An older one does not matter: with a newer that had its ack, the content repeats anyway.
	if place, s := h.withContent(ev.content); s != nil && s.id != ev.id && c.lacksAck(l, place, ev) {
		return s
	}
	return nil
}

// mayHaveLost spares the history a search while few acks are lost, or doubtful from a place on.
func (l *ledger) mayHaveLost(content digest, doubtful uint64) bool {
	h := &l.history
	for len(l.lost) > 0 && (l.lost[0] < h.oldest() || !h.at(l.lost[0]).has(ackLost)) {
		l.lost = l.lost[1:]
	}
	if uint64(len(l.lost))+h.total-doubtful > shortScan {
		return true
	}
	countWork(len(l.lost) + int(h.total-doubtful))
	for _, s := range h.latest(int(h.total - doubtful)) {
		if s.content == content {
			return true
		}
	}
	return slices.ContainsFunc(l.lost, func(place uint64) bool { return place >= h.oldest() && h.at(place).content == content })
}

// lacksAck reports whether the sender of ev was without the ack at a place, and marks the message if so.
func (c *Conn) lacksAck(l *ledger, place uint64, ev *event) bool {
	s := l.history.at(place)
	if place < l.visit.start {
		return s.has(ackLost)
	}
	overdue := place >= l.visit.acks.confirmed && s.ackEnd != 0 && ev.at.clock-s.clock >= c.wait(resendNewID)
	if c.arrivedLate(l, place) || overdue && s.ackEnd > c.confirmAcks(l, ev.from) {
		s.marks |= ackLost
		return true
	}
	return false
}

// markLostAcks notes the last acks that a sender was without when its connection ended or was taken over.
func (c *Conn) markLostAcks() {
	c.book.each(func(sender Side, l *ledger) {
		h, w := &l.history, &l.visit.acks
		l.lost = slices.DeleteFunc(l.lost, func(place uint64) bool { return place < h.oldest() || !h.at(place).has(ackLost) })
		first := min(c.firstDoubtfulAck(l), max(w.confirmed, h.oldest()))
		if first == h.total {
			return
		}
		read := c.confirmAcks(l, sender)
		countWork(len(l.lost) + int(h.total-first))
		for place := first; place < h.total; place++ {
			if s := h.at(place); s.ackEnd > read || c.arrivedLate(l, place) {
				s.trace = s.withoutAck()
				s.marks |= ackLost | carried
				l.lost = append(l.lost, place)
			}
		}
	})
}

// withoutAck returns the trace of a message whose sender lacks its last ack.
func (s *settled) withoutAck() trace {
	t := s.trace
	if s.ackEnd == noPubcompYet {
		t.marks |= presumed
	}
	return t
}

// stopAwaitingPubcomp is for a message that leaves the table with no PUBCOMP seen. ackEnd is where one
// may have been, or 0.
func (l *ledger) stopAwaitingPubcomp(m *message, ackEnd uint64) {
	if s := l.history.entryOf(m, l.visit.start); s != nil && m.wants == decode.Pubcomp {
		s.ackEnd = ackEnd
	}
}

// oldestMayComeBack reports whether the oldest settled message lacks its ack. It is then the first to be
// re-sent, and worth more to a crowded history than a newer one. The Link is asked once for a read.
func (c *Conn) oldestMayComeBack(l *ledger, ev *event) bool {
	h, sender := &l.history, ev.from.Peer()
	if ev.kind == decode.Pubrel {
		sender = ev.from
	}
	switch oldest := h.at(h.oldest()); {
	case h.oldest() < l.visit.start:
		return oldest.has(ackLost) && !c.pastResends(ev)
	case oldest.ackEnd == 0 || l.visit.acks.confirmed > h.oldest():
		return false
	case c.pending().crowdedAt == c.now.clock:
		return true
	}
	if c.confirmAcks(l, sender); l.visit.acks.confirmed > h.oldest() {
		return false
	}
	c.extra.crowdedAt = c.now.clock
	return true
}

// cameBack notes that a settled message has been sent or released again, so that its lost ack no longer matters.
func (s *settled) cameBack() { s.marks, s.ackEnd = s.marks&^ackLost, 0 }

// firstAck names the answer to a message's PUBLISH.
func (t *trace) firstAck() decode.Type {
	if t.has(exactlyOnce) {
		return decode.Pubrec
	}
	return decode.Puback
}

// lastAck names the packet that ends a settled message's exchange.
func (t *trace) lastAck() decode.Type {
	if t.has(exactlyOnce) && !t.has(rejected) {
		return decode.Pubcomp
	}
	return t.firstAck()
}

// missedAck says why the sender of a settled message has had no ack.
func (t *trace) missedAck() string {
	if t.has(presumed) {
		return "no ack that ends its exchange can have arrived"
	}
	return "its " + t.lastAck().String() + " passed here and did not arrive in time"
}

// ackSeenLost reports whether its ack was seen to pass, and did not arrive.
func (t *trace) ackSeenLost() bool { return t.marks&(ackLost|presumed) == ackLost }
