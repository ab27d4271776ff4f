package rules

import "time"

// assumedHistory is the age, in messages, at which no sender is taken to still wait for an ack.
const assumedHistory = 4096

// settled is a message that has had its ack.
type settled struct {
	trace
	// ackEnd is the stream offset after its PUBACK or refusing PUBREC, or 0 if something else settled it.
	ackEnd uint64
}

// history is a ring of settled messages. It has no index: ordinary traffic only ever appends, and a
// packet that needs a search is rare, or finds its match among the newest.
type history struct {
	ring []settled
	// next is where the next one goes, and count how many the ring holds.
	next, count int
	// total counts all that ever settled, and so gives each a lasting place.
	total uint64
	// cut says that a limit made us forget a message whose ack may still be awaited.
	cut bool
}

func (h *history) oldest() uint64 { return h.total - uint64(h.count) }

// at returns the message at a place from oldest up to total.
func (h *history) at(place uint64) *settled {
	i := h.next - int(h.total-place)
	if i < 0 {
		i += len(h.ring)
	}
	return &h.ring[i]
}

func anyMessage(*settled) bool { return true }

// newest returns the latest settled message with this content that also fits.
func (h *history) newest(content digest, fits func(*settled) bool) *settled {
	_, found := h.search(content, fits)
	return found
}

func (h *history) search(content digest, fits func(*settled) bool) (place uint64, found *settled) {
	for place = h.total; place > h.oldest(); {
		place--
		if s := h.at(place); s.content == content && fits(s) {
			return place, s
		}
	}
	return 0, nil
}

// push returns the slot for one more message, or nil if there is no room at all.
func (h *history) push(e *Engine) *settled {
	if h.count == len(h.ring) {
		// Growth is tried once for each lap, so a spent budget costs little.
		if h.next == 0 && len(h.ring) < e.limits.History {
			h.grow(e)
		}
		if h.count == len(h.ring) && h.count < assumedHistory {
			if !h.cut && h.count >= e.limits.History {
				e.reached(limitHistory)
			}
			h.cut = true
		}
	}
	if len(h.ring) == 0 {
		return nil
	}
	slot := &h.ring[h.next]
	if h.next++; h.next == len(h.ring) {
		h.next = 0
	}
	h.count = min(h.count+1, len(h.ring))
	h.total++
	return slot
}

func (h *history) grow(e *Engine) {
	size := min(max(1, 2*len(h.ring)), e.limits.History)
	if e.sessions.reserve(size-len(h.ring), len(h.ring), false) {
		h.ring, h.next = append(make([]settled, 0, size), h.ring...)[:size], h.count
	}
}

// remember settles a message.
func (l *ledger) remember(e *Engine, m *message, now time.Duration, ackEnd uint64) {
	l.flights.settle(m)
	if !m.content.known() {
		l.history.cut = true
	}
	if slot := l.history.push(e); slot != nil {
		slot.trace, slot.ackEnd = m.trace, ackEnd
		slot.clock = now
	}
}
