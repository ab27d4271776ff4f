package pcap

import (
	"bytes"
)

// These bound what one layer of one flow holds while it is undecided.
const (
	maxQueuedEvents = 2048
	maxQueuedBytes  = 256 << 10
)

// queue holds the events of both directions in order, until a layer can decide about them.
type queue struct {
	events []event
	size   int
	// borrowed says that the last event's data is still the caller's, and trimmed that the first one's is
	// the end of a larger array. grown says that events is too large to reuse once it is empty.
	borrowed, trimmed, grown bool
}

// push adds an event, and borrows its data. Call copyBorrowed before the event's sender goes on.
func (q *queue) push(total *heldBytes, e event) {
	const few = 8
	q.events, q.borrowed = append(q.events, e), true
	q.grown = q.grown || len(q.events) > few
	q.account(total, len(e.data)+pieceOverhead)
}

// copyBorrowed copies the data that would expire, or would keep a larger array alive.
func (q *queue) copyBorrowed() {
	if last := len(q.events) - 1; last >= 0 && q.borrowed {
		q.events[last].data = bytes.Clone(q.events[last].data)
	}
	if len(q.events) > 0 && q.trimmed {
		q.events[0].data = bytes.Clone(q.events[0].data)
	}
	q.borrowed, q.trimmed = false, false
}

func (q *queue) pop(total *heldBytes) event {
	e := q.events[0]
	q.events[0] = event{}
	switch q.trimmed = false; {
	case len(q.events) > 1:
		q.events = q.events[1:]
	case q.grown:
		q.events, q.grown = nil, false
	default:
		q.events = q.events[:0]
	}
	q.account(total, -len(e.data)-pieceOverhead)
	return e
}

func (q *queue) account(total *heldBytes, size int) {
	q.size += size
	total.used += size
}

func (q *queue) full(total *heldBytes) bool {
	return len(q.events) >= maxQueuedEvents || q.size >= maxQueuedBytes || total.exceeded()
}

// trimFirst removes the first n bytes of the first event. Call copyBorrowed before returning.
func (q *queue) trimFirst(total *heldBytes, n int) {
	q.events[0].data, q.trimmed = q.events[0].data[n:], true
	q.account(total, -n)
}

// consume removes the first n bytes of a direction.
func (q *queue) consume(total *heldBytes, from direction, n int) {
	q.copyBorrowed()
	kept := q.events[:0]
	for _, e := range q.events {
		if e.kind == dataEvent && e.from == from && n > 0 {
			taken := min(n, len(e.data))
			q.account(total, -taken)
			if e.data, n = bytes.Clone(e.data[taken:]), n-taken; len(e.data) == 0 {
				q.account(total, -pieceOverhead)
				continue
			}
		}
		kept = append(kept, e)
	}
	q.events = kept
}

// replay empties the queue into the next layer, which may be nil, and returns what that became.
func (q *queue) replay(total *heldBytes, next stream) stream {
	for len(q.events) > 0 {
		if e := q.pop(total); next != nil {
			next = next.handle(e)
		}
	}
	return next
}
