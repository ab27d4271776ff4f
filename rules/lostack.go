package rules

import (
	"math"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// longestUnconfirmed bounds the search for each new message. A connection with more unconfirmed PUBACKs
// than this asks its Link once the oldest is overdue, which then covers all but the latest.
const longestUnconfirmed = 128

// neverRead is the ackEnd of an ack for a side that has left. That needs no word from TCP.
const neverRead = math.MaxUint64

// ackEnd is settled.ackEnd for the packet that settles a message.
func (c *Conn) ackEnd(ev *event) uint64 {
	switch sender := &c.streams[ev.from.Peer()]; {
	case ev.kind != decode.Puback && ev.kind != decode.Pubrec:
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

// lostAck returns a settled message with this content whose PUBACK passed us and did not arrive. It
// prefers one that had the packet's own identifier.
func (c *Conn) lostAck(l *ledger, ev *event) *settled {
	var found *settled
	for len(l.lost) > 0 && l.lost[0] < l.history.oldest() {
		l.lost = l.lost[1:]
	}
	for _, place := range l.lost {
		if s := l.history.at(place); s.content == ev.content && s.has(ackLost) && (found == nil || found.id != ev.id) {
			found = s
		}
	}
	if ev.at.clock >= l.visit.quietUntil {
		if s := c.overdueAck(l, ev); s != nil && (found == nil || found.id != ev.id) {
			found = s
		}
	}
	return found
}

// overdueAck searches this connection's messages that have waited long enough for their PUBACK to count
// as lost. It asks the Link only about a match.
func (c *Conn) overdueAck(l *ledger, ev *event) (found *settled) {
	h, v := &l.history, &l.visit
	wait := c.wait(resendNewID)
	v.confirmed = max(v.confirmed, h.oldest())
	if v.confirmed == h.total {
		if l.flights.count == 0 {
			v.quietUntil = ev.at.clock + wait
		}
		return nil
	}
	v.quietUntil = h.at(v.confirmed).clock + wait
	asked := false
	for place := v.confirmed; place < h.total; place++ {
		s := h.at(place)
		if ev.at.clock-s.clock < wait {
			break
		}
		matches := s.content == ev.content && s.ackEnd != 0
		if !asked && (matches || h.total-v.confirmed > longestUnconfirmed) {
			asked = true
			if c.confirmAcks(l, ev.from); v.confirmed > place {
				place = v.confirmed - 1
				continue
			}
		}
		if matches && (found == nil || found.id != ev.id) {
			found = s
		}
	}
	if found != nil {
		found.marks |= ackLost
	}
	return found
}

// confirmAcks passes over the PUBACKs that have arrived, or may have.
func (c *Conn) confirmAcks(l *ledger, sender Side) {
	h, v := &l.history, &l.visit
	read := c.readUpTo(sender)
	for v.confirmed = max(v.confirmed, h.oldest()); v.confirmed < h.total; v.confirmed++ {
		s := h.at(v.confirmed)
		if s.ackEnd > read {
			return
		}
		s.marks &^= ackLost
	}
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

// markLostAcks notes the PUBACKs that had not arrived when a connection ended or was taken over.
func (c *Conn) markLostAcks() {
	c.book.each(func(sender Side, l *ledger) {
		h := &l.history
		l.lost = slices.DeleteFunc(l.lost, func(place uint64) bool { return place < h.oldest() || !h.at(place).has(ackLost) })
		if max(l.visit.confirmed, h.oldest()) == h.total {
			return
		}
		c.confirmAcks(l, sender)
		for place := l.visit.confirmed; place < h.total; place++ {
			if s := h.at(place); s.ackEnd != 0 {
				s.marks |= ackLost | carried
				l.lost = append(l.lost, place)
			}
		}
	})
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
	case oldest.ackEnd == 0 || l.visit.confirmed > h.oldest():
		return false
	case c.pending().crowdedAt == c.now.clock:
		return true
	}
	if c.confirmAcks(l, sender); l.visit.confirmed > h.oldest() {
		return false
	}
	c.extra.crowdedAt = c.now.clock
	return true
}

// cameBack notes that a settled message has been sent again, so that its lost PUBACK no longer matters.
func (s *settled) cameBack() { s.marks, s.ackEnd = s.marks&^ackLost, 0 }

// finalAck names the ack that can be lost: at QoS 2, only a refusing PUBREC settles a message.
func (t *trace) finalAck() decode.Type {
	if t.has(exactlyOnce) {
		return decode.Pubrec
	}
	return decode.Puback
}

// missedAck says why the sender of a settled message has had no ack.
func (t *trace) missedAck() string {
	if t.has(presumed) {
		return "no ack for it can have arrived"
	}
	return "its " + t.finalAck().String() + " passed here and did not arrive"
}

// ackSeenLost reports whether its ack was seen to pass, and did not arrive.
func (t *trace) ackSeenLost() bool { return t.marks&(ackLost|presumed) == ackLost }
