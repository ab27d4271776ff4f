package rules

import (
	"iter"
	"math"
	"time"
)

// assumedHistory is the age, in messages, at which no sender is taken to still wait for an ack.
const assumedHistory = 4096

const pageSize = 128

// settled is a message that has had its ack.
type settled struct {
	trace
	// ackEnd is how far its sender must have read to have its last ack: PUBACK, PUBCOMP or a refusing
	// PUBREC. It is 0 if that does not matter.
	ackEnd uint64
}

// history is a ring of settled messages. Ordinary traffic only appends to it, so it gets an index only
// once it is searched often.
type history struct {
	// The ring has size slots: first, and then pages, each made at its first use. So a long history
	// is never copied, and takes no memory that it does not fill.
	first []settled
	pages *[]*[pageSize]settled
	size  int32
	// next is where the next one goes, and count how many the ring holds.
	next, count int32
	// cut says that a limit made us forget a message whose ack may still be awaited.
	cut bool
	// scans counts the searches with no index since the ring last came round.
	scans uint8
	index *historyIndex
	// total counts all that ever settled, and so gives each a lasting place.
	total uint64
}

func (h *history) oldest() uint64 { return h.total - uint64(h.count) }

// at returns the message at a place from oldest up to total.
func (h *history) at(place uint64) *settled {
	i := h.next - int32(h.total-place)
	if i < 0 {
		i += h.size
	}
	return h.slot(i)
}

func (h *history) slot(i int32) *settled {
	if i < pageSize {
		return &h.first[i]
	}
	return &(*h.pages)[i/pageSize-1][i%pageSize]
}

// extend makes the page that starts at next, on the first lap.
func (h *history) extend() {
	if h.pages == nil {
		h.pages = new([]*[pageSize]settled)
	}
	if len(*h.pages) < int(h.next/pageSize) {
		*h.pages = append(*h.pages, new([pageSize]settled))
	}
}

// latest yields up to n messages with their places, the newest first.
func (h *history) latest(n int) iter.Seq2[uint64, *settled] {
	return func(yield func(uint64, *settled) bool) {
		for age := range uint64(min(n, int(h.count))) {
			if place := h.total - 1 - age; !yield(place, h.at(place)) {
				return
			}
		}
	}
}

// crowded reports whether Limits.History leaves no room without forgetting a message whose ack may
// still be awaited, and counts that.
func (h *history) crowded(e *Engine) bool {
	if int(h.count) < e.limits.History || h.count >= assumedHistory {
		return false
	}
	if !h.cut {
		h.cut = true
		e.reached(limitHistory)
	}
	return true
}

// push returns the slot for one more message, or nil if there is no room at all.
func (h *history) push(e *Engine) *settled {
	if h.count == h.size {
		// Growth is tried once for each lap, so a spent budget costs little.
		if h.next == 0 && int(h.size) < e.limits.History {
			h.grow(e)
		}
		if h.count == h.size && h.count < assumedHistory && !h.crowded(e) {
			h.cut = true // by the budget, which has counted it
		}
	}
	if h.size == 0 {
		return nil
	}
	return h.append()
}

func (h *history) append() *settled {
	if h.next > 0 && h.next%pageSize == 0 {
		h.extend()
	}
	slot := h.slot(h.next)
	if h.next++; h.next == h.size {
		h.next = 0
		h.endLap()
	}
	h.count = min(h.count+1, h.size)
	h.total++
	return slot
}

func (h *history) grow(e *Engine) {
	held := int(h.size)
	size := min(max(1, 2*min(held, math.MaxInt32/2)), e.limits.History)
	if !e.budget.accepted.allows((size-held)*settledBytes, size*settledBytes) {
		if !h.cut {
			e.reached(limitMemory)
		}
		return
	}
	if e.sessions.reserve(size-held, held, false) {
		if n := min(size, pageSize); n > len(h.first) {
			h.first = append(make([]settled, 0, n), h.first...)[:n]
		}
		h.size, h.next = int32(size), h.count
	}
}

// keepNewest gives all but n messages back to the budget. Their places stay the same.
func (h *history) keepNewest(e *Engine, n int32) {
	kept := history{size: n, total: h.total - uint64(n), cut: h.total > 0, first: make([]settled, min(n, pageSize))}
	countWork(int(n))
	for kept.total < h.total {
		from := h.at(kept.total)
		*kept.append() = *from
	}
	e.sessions.refund(int(h.size - n))
	*h = kept
}

// remember settles a message, whose sender has waited for its ack from the time given.
func (l *ledger) remember(e *Engine, m *message, waitStart time.Duration, ackEnd uint64) {
	l.flights.settle(m)
	if !m.content.known() {
		l.history.cut = true
	}
	if slot := l.history.push(e); slot != nil {
		slot.trace, slot.ackEnd = m.trace, ackEnd
		slot.clock = waitStart
		m.turn = uint32(l.history.total - 1)
	}
}

// entryOf returns the settled entry of a message that awaits PUBCOMP, if it is at or after a place.
func (h *history) entryOf(m *message, from uint64) *settled {
	age := uint64(uint32(h.total) - m.turn)
	if age == 0 || age > h.total-max(from, h.oldest()) {
		return nil
	}
	if s := h.at(h.total - age); s.serial == m.serial {
		return s
	}
	return nil
}
