package pcap

import (
	"bytes"
	"iter"

	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
)

// pathQueue lists the waiting segments of one path.
type pathQueue struct{ first, last *waitingSegment }

type waitingSegment struct {
	segment
	next, nextOnPath *waitingSegment
	// size is that of the data that was copied.
	size int
	// pulled says that it was given to its flow ahead of its turn, and done that its ACK number was too.
	pulled, done bool
}

func (w *reorderWindow) push(s *segment) {
	entry := &waitingSegment{segment: *s, size: len(s.Data)}
	entry.Data = bytes.Clone(s.Data)
	if w.head == nil {
		w.head = entry
	} else {
		w.tail.next = entry
	}
	w.tail, w.count, w.bytes = entry, w.count+1, w.bytes+len(s.Data)
	if c := w.byPath[s.Path]; c != nil {
		c.last.nextOnPath, c.last = entry, entry
	} else {
		w.byPath[s.Path] = &pathQueue{entry, entry}
	}
}

func (w *reorderWindow) pop() {
	entry := w.head
	w.head, w.count, w.bytes = entry.next, w.count-1, w.bytes-entry.size
	if w.head == nil {
		w.tail = nil
	}
	switch c := w.byPath[entry.Path]; entry {
	case c.last:
		delete(w.byPath, entry.Path)
	case c.first:
		c.first = entry.nextOnPath
	}
}

// first returns the earliest segment on a path that has not been pulled, or else the last.
func (w *reorderWindow) first(p dissect.Path) *waitingSegment {
	c := w.byPath[p]
	if c == nil {
		return nil
	}
	for c.first.pulled && c.first != c.last {
		c.first = c.first.nextOnPath
	}
	return c.first
}

// onPath yields the first waiting segments of a path.
func (w *reorderWindow) onPath(p dissect.Path) iter.Seq[*waitingSegment] {
	return func(yield func(*waitingSegment) bool) {
		entry := w.first(p)
		for n := 0; entry != nil && n < maxScan && yield(entry); n++ {
			entry = entry.nextOnPath
		}
	}
}

// earliest returns the lowest sequence number, at or shortly before seq, at which data waits on a path.
func (w *reorderWindow) earliest(p dissect.Path, seq uint32) uint32 {
	lowest := seq
	for entry := range w.onPath(p) {
		if back := seq - entry.Seq; !entry.SYN && entry.Size() > 0 && back <= nearSeq && back > seq-lowest {
			lowest = entry.Seq
		}
	}
	return lowest
}
