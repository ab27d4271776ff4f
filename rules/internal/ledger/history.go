package ledger

import (
	"iter"
	"math"

	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// MaxAckAge is the age, in messages, at which no sender is taken to still wait for an ack.
const MaxAckAge = 4096

// Recent bounds the searches that go through the newest messages in turn.
const Recent = 128

const pageSize = 128

// History is a ring of settled messages. Ordinary traffic only appends to it, so it gets an index only
// once it is searched often.
type History struct {
	// The ring has size slots: first, and then pages, each made at its first use. So a long history
	// is never copied, and takes no memory that it does not fill.
	first []Settled
	long  optional[longHistory]
	size  int32
	// next is where the next one goes, and count how many the ring holds.
	next, count int32
	// cut says that a limit made us forget a message whose ack may still be awaited.
	cut bool
	// scans counts the searches with no index since the ring last came round.
	scans uint8
	// total counts all that ever settled, and so gives each a lasting place.
	total uint64
}

// longHistory is what a history of a few messages does without.
type longHistory struct {
	// pages are slices, since the check of an array's pointer would read new memory, and the write behind it
	// would then fault a second time.
	pages [][]Settled
	index *historyIndex
	// recent is made by the first MayHoldRecently that needs it.
	recent *recentFilter
}

// Oldest is the place of the oldest message held.
func (h *History) Oldest() uint64 { return h.total - uint64(h.count) }

// End is the place that the next message gets.
func (h *History) End() uint64 { return h.total }

// Len counts the messages held.
func (h *History) Len() int { return int(h.count) }

// Cut reports whether a message has been forgotten whose ack may still be awaited.
func (h *History) Cut() bool { return h.cut }

// At returns the message at a place from Oldest up to End.
func (h *History) At(place uint64) *Settled {
	i := h.next - int32(h.total-place)
	if i < 0 {
		i += h.size
	}
	return h.slot(i)
}

func (h *History) slot(i int32) *Settled {
	if i < pageSize {
		return &h.first[i]
	}
	return &h.long.value.pages[i/pageSize-1][i%pageSize]
}

// extend makes the page that starts at next, on the first lap.
func (h *History) extend() {
	if long := h.long.need(); len(long.pages) < int(h.next/pageSize) {
		long.pages = append(long.pages, make([]Settled, pageSize))
	}
}

// Latest yields up to n messages with their places, the newest first.
func (h *History) Latest(n int) iter.Seq2[uint64, *Settled] {
	return func(yield func(uint64, *Settled) bool) {
		for age := range uint64(min(n, int(h.count))) {
			if place := h.total - 1 - age; !yield(place, h.At(place)) {
				return
			}
		}
	}
}

// NoteIfFull reports whether Limits.History leaves no room without forgetting a message whose ack may
// still be awaited. If so it marks the history as cut, and counts the limit.
func (h *History) NoteIfFull(b *budget.Budget) bool {
	if int(h.count) < b.Limits.History || h.count >= MaxAckAge {
		return false
	}
	if !h.cut {
		h.cut = true
		b.Reached(budget.History)
	}
	return true
}

// HasRoom reports whether one more message takes no more memory.
func (h *History) HasRoom() bool { return h.next%pageSize != 0 }

// push returns the slot for one more message, or nil if there is no room at all.
func (h *History) push(b *budget.Budget) *Settled {
	if h.count == h.size {
		// Growth is tried once for each lap, so a spent budget costs little.
		if h.next == 0 && int(h.size) < b.Limits.History {
			h.grow(b)
		}
		if h.count == h.size && h.count < MaxAckAge && !h.NoteIfFull(b) {
			h.cut = true // by the budget, which has counted it
		}
	}
	if h.size == 0 {
		return nil
	}
	return h.append()
}

func (h *History) append() *Settled {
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

func (h *History) grow(b *budget.Budget) {
	held := int(h.size)
	size := min(max(1, 2*min(held, math.MaxInt32/2)), b.Limits.History)
	if !b.Accepted.Allows((size-held)*settledBytes, size*settledBytes) {
		if !h.cut {
			b.Reached(budget.Memory)
		}
		return
	}
	if b.Reserve(size-held, held, false) {
		if n := min(size, pageSize); n > len(h.first) {
			h.first = append(make([]Settled, 0, n), h.first...)[:n]
		}
		h.size, h.next = int32(size), h.count
	}
}

// keepNewest gives all but n messages back to the budget. Their places stay the same.
func (h *History) keepNewest(b *budget.Budget, n int32) {
	kept := History{size: n, total: h.total - uint64(n), cut: h.total > 0, first: make([]Settled, min(n, pageSize))}
	work.Count(int(n))
	for kept.total < h.total {
		from := h.At(kept.total)
		*kept.append() = *from
	}
	b.Refund(int(h.size - n))
	*h = kept
}

// entryOf returns the settled entry of a message that awaits PUBCOMP, if it is at or after a place.
func (h *History) entryOf(m *Message, from uint64) *Settled {
	age := uint64(uint32(h.total) - m.Turn)
	if age == 0 || age > h.total-max(from, h.Oldest()) {
		return nil
	}
	if s := h.At(h.total - age); s.Serial == m.Serial {
		return s
	}
	return nil
}

func (h *History) memory() int {
	long := h.long.get()
	size := cap(h.first)*settledBytes + h.long.memory() + len(long.pages)*(pageSize*settledBytes+48)
	if long.recent != nil {
		size += 16 * len(long.recent)
	}
	if long.index != nil {
		size += 4 * len(long.index.slots)
	}
	return size
}
