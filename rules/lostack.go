package rules

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
)

// longestUnconfirmed bounds the search for each new message. A connection with more unconfirmed PUBACKs
// than this asks its Link once the oldest is overdue, which then covers all but the latest.
const longestUnconfirmed = 128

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

// overdueAck searches this connection's PUBACKs that are old enough to count as lost. It asks the
// Link only about a match.
func (c *Conn) overdueAck(l *ledger, ev *event) (found *settled) {
	h, v := &l.history, &l.visit
	wait := c.wait(resendNewID)
	v.confirmed = max(v.confirmed, h.oldest())
	if v.confirmed == h.total {
		v.quietUntil = ev.at.clock + wait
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

// confirmAcks passes over the PUBACKs that have arrived, and over all of them if that cannot be told.
func (c *Conn) confirmAcks(l *ledger, sender Side) {
	h, v := &l.history, &l.visit
	delivered, known := c.delivered(sender)
	if !known {
		v.confirmed = h.total
	}
	for v.confirmed = max(v.confirmed, h.oldest()); v.confirmed < h.total; v.confirmed++ {
		s := h.at(v.confirmed)
		if s.ackEnd > delivered {
			return
		}
		s.marks &^= ackLost
	}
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

// cameBack notes that a settled message has been sent again, so that its lost PUBACK no longer matters.
func (s *settled) cameBack() { s.marks, s.ackEnd = s.marks&^ackLost, 0 }

// finalAck names the ack that can be lost: at QoS 2, only a refusing PUBREC settles a message.
func (t *trace) finalAck() decode.Type {
	if t.has(exactlyOnce) {
		return decode.Pubrec
	}
	return decode.Puback
}
