package delivery

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// A message's last ack (PUBACK, PUBCOMP or a refusing PUBREC) is lost if it passed us and the sender's
// program never had it in time. The transport tells how far the sender's TCP has acknowledged, and a timer
// asks it, to learn when. A lost ack makes a settled message count as the original of a copy with DUP clear.

const (
	// firstPoll is the least time from a message to the first question about its ack.
	firstPoll = 250 * time.Millisecond
	// A late ack that arrives about 200 ms ahead of a copy still counts as lost. Polls are 100 ms apart, so they
	// give 50 ms of that on average, and lateAckMargin the rest.
	lateAckMargin = 150 * time.Millisecond
)

// pollInterval grows with the wait, so that a dead link costs little.
func pollInterval(waited time.Duration) time.Duration {
	return min(max(waited/50, 100*time.Millisecond), time.Second)
}

// ackEnd is Settled.AckEnd for a packet that settles or completes a message.
func (t *Tracker) ackEnd(ev *packet.Event) uint64 {
	switch sender := &t.Streams[ev.From.Peer()]; {
	case ev.Kind == decode.Pubrel:
		return ledger.NoPubcompYet
	case ev.Kind == decode.Suback || ev.Kind == decode.Unsuback:
		return 0 // not watched
	case sender.Disconnected() || sender.Ended():
		return ledger.NeverRead
	default:
		return ev.End
	}
}

// settleAndWatch puts a message in the history, and sets the timer that asks about its ack.
func (t *Tracker) settleAndWatch(l *ledger.SenderLog, m *ledger.Message, ev *packet.Event) {
	// The sender's wait for the ack, on this connection's clock.
	w, waitStart := &l.Conn.Acks, max(m.Clock, t.ConnackAt)
	if m.Has(ledger.FromEarlierConn) {
		waitStart = t.Now.Clock
	}
	if w.Confirmed == l.History.End() || waitStart < w.Since {
		w.Since = waitStart
		t.Arm(waitStart + max(t.ResendWait(), firstPoll))
	}
	l.Settle(t.Budget(), m, waitStart, t.ackEnd(ev))
}

// watchPubcomp follows the last ack of a message that its PUBREL has settled.
func (t *Tracker) watchPubcomp(l *ledger.SenderLog, m *ledger.Message, ev *packet.Event) {
	if s := l.SettledHere(m); s != nil {
		s.AckEnd = t.ackEnd(ev)
	} else if m.Content.Known() && !l.History.NoteIfFull(t.Budget()) {
		t.settleAndWatch(l, m, ev) // its first entry is from an earlier connection
	}
}

// PollAcks is the timer that notes which acks have arrived, and which are stuck.
func (t *Tracker) PollAcks() {
	for sender, l := range t.Ledger.Logs {
		t.pollAcks(sender, l)
	}
}

func (t *Tracker) pollAcks(sender packet.Side, l *ledger.SenderLog) {
	w := &l.Conn.Acks
	due := func() time.Duration {
		first := w.Since + max(t.ResendWait(), firstPoll)
		if stuck := w.Stuck(); stuck.At >= first {
			return stuck.LateUntil - lateAckMargin
		}
		return first
	}
	if w.Confirmed == l.History.End() || !t.DueOrArm(due()) {
		return
	}
	read := t.confirmAcks(l, sender)
	if w.Confirmed == l.History.End() {
		return
	}
	if due() <= t.Now.Clock {
		lateUntil := t.Now.Clock + pollInterval(t.Now.Clock-w.Since) + lateAckMargin
		w.NoteStuck(ledger.StuckAck{Place: w.Confirmed, Read: read, At: t.Now.Clock, LateUntil: lateUntil})
	}
	t.Arm(due())
}

// confirmAcks passes over the acks that have arrived, or may have. It returns how far the sender can have read.
func (t *Tracker) confirmAcks(l *ledger.SenderLog, sender packet.Side) (read uint64) {
	h, w := &l.History, &l.Conn.Acks
	read = t.ReadUpTo(sender)
	first := max(w.Confirmed, h.Oldest())
	place := first
	for ; place < h.End(); place++ {
		s := h.At(place)
		if s.AckEnd > read {
			w.Since = s.Clock
			break
		}
		s.ClearAckLost()
	}
	w.Confirmed = place
	work.Count(int(place - first))
	return read
}

// ReadUpTo returns the most that a side can have read.
func (t *Tracker) ReadUpTo(side packet.Side) uint64 {
	if delivered, known := t.Delivered(side); known {
		return min(delivered, ledger.NeverRead-1)
	}
	return ledger.NeverRead - 1
}

// firstDoubtfulAck returns the first place of this connection whose ack may be lost by now.
func (t *Tracker) firstDoubtfulAck(l *ledger.SenderLog) uint64 {
	switch h, w := &l.History, &l.Conn.Acks; {
	case t.Now.Clock < w.Stuck().LateUntil:
		return max(w.Stuck().Place, h.Oldest())
	case t.Now.Clock-w.Since >= t.ResendWait():
		return max(w.Confirmed, h.Oldest())
	default:
		return h.End()
	}
}

// arrivedLate reports whether the ack at a place was overdue and still under way a moment ago.
func (t *Tracker) arrivedLate(l *ledger.SenderLog, place uint64) bool {
	stuck, s := l.Conn.Acks.Stuck(), l.History.At(place)
	return t.Now.Clock < stuck.LateUntil && place >= stuck.Place && s.AckEnd > stuck.Read && s.Clock+t.ResendWait() <= stuck.At
}

// findLostAck returns a settled message with the packet's content whose last ack was lost. It prefers one
// that had the packet's own identifier.
func (t *Tracker) findLostAck(l *ledger.SenderLog, ev *packet.Event) *ledger.Settled {
	h := &l.History
	if !l.MayHaveLost(ev.Content, t.firstDoubtfulAck(l)) {
		return nil
	}
	if place, s := h.WithContentAndID(ev.Content, ev.ID); s != nil && t.lacksAck(l, place, ev) {
		return s
	}
	// If the newest equal message had its ack, this content repeats, so older ones prove nothing.
	if place, s := h.WithContent(ev.Content); s != nil && s.ID != ev.ID && t.lacksAck(l, place, ev) {
		return s
	}
	return nil
}

// lacksAck reports whether the sender of ev was without the ack at a place, and marks the message if so.
func (t *Tracker) lacksAck(l *ledger.SenderLog, place uint64, ev *packet.Event) bool {
	s := l.History.At(place)
	if place < l.Conn.Start {
		return s.Has(ledger.AckLost)
	}
	overdue := place >= l.Conn.Acks.Confirmed && s.AckEnd != 0 && ev.At.Clock-s.Clock >= t.ResendWait()
	if t.arrivedLate(l, place) || overdue && s.AckEnd > t.confirmAcks(l, ev.From) {
		s.MarkAckLost()
		return true
	}
	return false
}

// MarkLostAcks notes the last acks that a sender was without when its connection ended or was taken over.
func (t *Tracker) MarkLostAcks() {
	for sender, l := range t.Ledger.Logs {
		h := &l.History
		l.PruneLost()
		first := min(t.firstDoubtfulAck(l), max(l.Conn.Acks.Confirmed, h.Oldest()))
		if first == h.End() {
			continue
		}
		read := t.confirmAcks(l, sender)
		work.Count(len(l.Lost()) + int(h.End()-first))
		for place := first; place < h.End(); place++ {
			if h.At(place).AckEnd > read || t.arrivedLate(l, place) {
				l.AddLost(place)
			}
		}
	}
}

// oldestMayComeBack reports whether the oldest settled message lacks its ack. It is then the first to be
// re-sent, and worth more to a full history than a newer one. The transport is asked once for a read.
func (t *Tracker) oldestMayComeBack(l *ledger.SenderLog, ev *packet.Event) bool {
	h, sender := &l.History, ev.From.Peer()
	if ev.Kind == decode.Pubrel {
		sender = ev.From
	}
	switch oldest := h.At(h.Oldest()); {
	case h.Oldest() < l.Conn.Start:
		return oldest.Has(ledger.AckLost) && !t.pastResends(ev)
	case oldest.AckEnd == 0 || l.Conn.Acks.Confirmed > h.Oldest():
		return false
	case t.needWaiting().fullAt == t.Now.Clock:
		return true
	}
	if t.confirmAcks(l, sender); l.Conn.Acks.Confirmed > h.Oldest() {
		return false
	}
	t.waiting.fullAt = t.Now.Clock
	return true
}
