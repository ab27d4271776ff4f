package pcap

import (
	"bytes"
	"slices"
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
	// borrowed says that the last event's data is still the caller's, and trimmed that the first one's
	// is the end of a larger array. grown says that events is too large to keep once it is empty.
	borrowed, trimmed, grown bool
}

// push adds an event. Call keep before returning to its sender.
func (q *queue) push(total *heldBytes, e event) {
	const few = 8
	q.events, q.borrowed = append(q.events, e), true
	q.grown = q.grown || len(q.events) > few
	q.account(total, len(e.data)+pieceOverhead)
}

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

// trimFirst removes some of the first event's bytes. Call keep before returning to its sender.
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

// byteRun is the bytes that a direction has sent without a break.
type byteRun struct {
	data []byte
	// ends lists where each event's data ends.
	ends []int
	// gapFollows says that a gap follows, and ended that the stream does not go on.
	gapFollows, ended bool
	// cut says that the last end is none that the sender chose.
	cut bool
	// final says that no more bytes can be waited for.
	final bool
}

// bytewiseFrom reports whether each byte from an offset on has a segment of its own, so that their
// edges say nothing. Some senders write only a fixed header that way, so it looks further than one.
func (r *byteRun) bytewiseFrom(start int) bool {
	const longestFixedHeader = 5
	for at := start; at <= start+longestFixedHeader && at < len(r.data); at++ {
		if !r.alone(at) {
			return false
		}
	}
	return true
}

// alone reports whether the byte at an offset has a segment of its own.
func (r *byteRun) alone(offset int) bool {
	at, last := slices.BinarySearch(r.ends, offset+1)
	return last && (offset == 0 || at > 0 && r.ends[at-1] == offset)
}

// endsSegment reports whether the sender ended a segment at an offset.
func (r *byteRun) endsSegment(offset int) bool {
	_, found := slices.BinarySearch(r.ends, offset)
	return found && (offset < len(r.data) || !r.cut)
}

// runOf joins the first data events of a direction.
func runOf(events []event, from direction, final bool) byteRun {
	r := byteRun{final: final}
	for i := range events {
		switch e := &events[i]; {
		case e.from != from:
		case e.kind == gapEvent, e.kind == endEvent:
			r.gapFollows, r.ended, r.final = e.kind == gapEvent, e.kind == endEvent, true
			return r
		case e.kind == dataEvent:
			if r.data == nil {
				r.data = slices.Clip(e.data)
			} else {
				r.data = append(r.data, e.data...)
			}
			r.ends, r.cut = append(r.ends, len(r.data)), e.cut
		}
	}
	return r
}
