package originals

import (
	"math/bits"
	"slices"
	"time"
	"unsafe"

	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// This file bounds a table. Messages are dropped in batches, since each asks the Link which acks have arrived.

const (
	// Life is how long a message, or a table that no connection uses, is kept.
	Life = 24 * time.Hour
	// shortLife is for a finished message that is no plain original, and still bears on the next equal one.
	shortLife = 10 * time.Minute
	// The first openingMessages of a connection, and any with DUP, are kept for replayLife.
	openingMessages, replayLife = 16, 10 * time.Second
	// A batch has at least slowBatch messages or, if they come within a second, fastBatch.
	slowBatch, fastBatch = 2, 32
)

func (t *Table) needed(m *Message, wall int64) bool {
	age := time.Duration(wall - m.At)
	switch {
	case m.users > 0:
		return true
	case m.holdsID():
		return age < Life && (m.session == t.session || m.Conn.Answering)
	case !m.indexed:
		return false
	case m.Flaw > Forgotten:
		return age < shortLife
	case m.Ambiguous && age < shortLife:
		return true
	default:
		return !t.movedOn(m, wall) || m.Own && age < shortLife || m.opening && m.Conn.Answering && age < replayLife
	}
}

// prune drops what is not needed, and then the oldest until a quarter of the limit is free.
func (t *Table) prune(wall int64, limit int) {
	if t.newContentConn != nil {
		t.newContentConn.refresh()
	}
	t.dropUnneeded(wall)
	if excess := len(t.all) - (limit - (limit+3)/4); excess > 0 {
		t.dropOldest(excess)
	}
	batch := max(fastBatch, 3*len(t.all))
	if time.Duration(wall-t.prunedAt) >= time.Second {
		batch = max(slowBatch, len(t.all))
	}
	if len(t.free) > 2*batch {
		t.free = slices.Clone(t.free[:batch])
	}
	t.pruneAt, t.prunedAt = max(min(len(t.all)+batch, limit), len(t.all)+(len(t.all)+3)/4), wall
	t.reindex()
}

func (t *Table) dropUnneeded(wall int64) {
	work.Count(len(t.all))
	kept, free, c := t.all[:0], t.free, t.newContentConn
	for _, m := range t.all {
		// These tests only spare most messages the call.
		movedOn := m.Conn == c && m.Stage == Finished && m.ackEnd <= c.read && m.newContents != t.newContents
		if movedOn && m.users == 0 && m.acksDue == 0 && m.Flaw == NoFlaw && !m.Own && !m.opening && !m.Ambiguous || !t.needed(m, wall) {
			free = append(free, m)
		} else {
			kept = append(kept, m)
		}
	}
	clear(t.all[len(kept):])
	t.all, t.free = kept, free
}

func (t *Table) dropOldest(n int) {
	work.Count(len(t.all))
	t.all = slices.DeleteFunc(t.all, func(m *Message) bool {
		if m.users > 0 || n == 0 {
			return false
		}
		n, t.knowsIDs, t.free = n-1, t.knowsIDs && !m.holdsID(), append(t.free, m)
		return true
	})
}

func (t *Table) reindex() {
	if size := 1 << bits.Len(uint(max(t.pruneAt, len(t.all)))); size > len(t.buckets) || 4*size <= len(t.buckets) {
		t.buckets = make([]bucket, size)
	} else {
		clear(t.buckets)
	}
	t.mayHaveOwn = false
	for _, m := range t.all {
		if m.holdsID() {
			b := t.bucket(uint64(m.ID))
			m.nextByID, b.byID = b.byID, m
			t.mayHaveOwn = t.mayHaveOwn || m.Own
		}
		if m.indexed {
			t.linkContent(m)
		}
	}
}

// DropFinished is for a client none of whose later connections could be shown to send a copy of those.
func (t *Table) DropFinished() {
	work.Count(len(t.all))
	for _, m := range t.all {
		m.indexed = m.indexed && m.Stage != Finished
	}
	t.reindex()
}

// Trim frees all that is not needed, for a table that may stay idle. It reports whether anything is left.
func (t *Table) Trim(wall int64, sessionLasts bool) (left bool) {
	t.dropUnneeded(wall)
	t.compact()
	return len(t.all)+len(t.repeating)+len(t.kills) > 0 || sessionLasts && t.knowsIDs
}

// Halve frees the older half of the messages.
func (t *Table) Halve() {
	t.dropOldest((len(t.all) + 1) / 2)
	t.compact()
}

func (t *Table) compact() {
	t.all, t.free, t.buckets, t.pruneAt = slices.Clone(t.all), nil, nil, len(t.all)
	t.reindex()
}

// Memory is what the table holds, in bytes. t may be nil.
func (t *Table) Memory() int {
	if t == nil {
		return 0
	}
	const messageBytes = int(unsafe.Sizeof(Message{})) + 8
	return int(unsafe.Sizeof(Table{})+unsafe.Sizeof(Conn{})) + (len(t.all)+len(t.free))*messageBytes +
		8*(cap(t.all)+cap(t.free)+cap(t.repeating)) + 16*len(t.buckets) + cap(t.kills)*int(unsafe.Sizeof(killCount{}))
}
