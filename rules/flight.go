package rules

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// message is a PUBLISH, SUBSCRIBE or UNSUBSCRIBE that is in flight.
type message struct {
	trace
	// turn is its place among this connection's packets that await the same ack. Once it has
	// settled, it is the low bits of its place in the history.
	turn  uint32
	items uint32
	kind  decode.Type
	// wants is the packet that must come next.
	wants decode.Type

	sameBucket   *message
	older, newer *message
}

// trace is what a message leaves in the history.
type trace struct {
	content digest
	// clock is the time of its last step, and frame holds its first copy.
	clock time.Duration
	frame uint64
	// serial numbers the ledger's messages in the order of their first copies, wrapping.
	serial uint32
	id     uint16
	marks  marks
}

// marks is a set of things known about a message. Session records store the values.
type marks uint16

const (
	// owed: not yet settled.
	owed marks = 1 << iota
	// inDoubt: its sender may have finished with it unseen.
	inDoubt
	// carried: last sent on an earlier connection.
	carried
	// firstDup: the first copy that we saw had DUP=1.
	firstDup
	resent
	hadPubrec
	// orderly: it cannot have overtaken an older re-send.
	orderly
	// displaced: other content has taken its identifier.
	displaced
	// renumbered: a twin has been taken for its copy.
	renumbered
	// overdue: its missing answer or re-send has been reported.
	overdue
	sentEarly
	exactlyOnce
	// rejected: its ack had an error code.
	rejected
	// ackLost: its last ack passed us and did not arrive.
	ackLost
	// presumed: settled because its ack may have gone unread. With ackLost, no ack can have arrived.
	presumed
	// beforeGap: packets have gone unread since it was sent.
	beforeGap
)

func (t *trace) has(m marks) bool { return t.marks&m != 0 }

// precedes compares two serials or turns that may have wrapped.
func precedes(a, b uint32) bool { return int32(a-b) < 0 }

// flightTable indexes messages by identifier and, while they are owed, by content. Go maps would cost
// several times as much for each message, and could not give the oldest of 65,535 equal ones at once.
type flightTable struct {
	buckets []bucket
	// displaced holds the owed messages that have lost their identifier, oldest first.
	displaced []*message
	free      *message
	// count is the messages held, and room that plus the free ones.
	count, room int32
}

type bucket struct {
	byID *message
	// byContent is the oldest of a circular list.
	byContent *message
}

func (t *flightTable) bucket(hash uint64) *bucket { return &t.buckets[hash&uint64(len(t.buckets)-1)] }

// holder returns the message that is in flight under an identifier.
func (t *flightTable) holder(id uint16) *message {
	if t.count == 0 {
		return nil
	}
	m := t.bucket(uint64(id)).byID
	for m != nil && m.id != id {
		m = m.sameBucket
	}
	return m
}

// oldestOwed gives up, and finds none, behind a long run of equal messages that share its bucket by chance.
func (t *flightTable) oldestOwed(content digest) *message {
	if t.count == 0 {
		return nil
	}
	oldest := t.bucket(content.lo).byContent
	for m, steps := oldest, 0; m != nil && steps < recentMessages; steps++ {
		if m.content == content {
			return m
		}
		if m = m.newer; m == oldest {
			break
		}
		countWork(1)
	}
	return nil
}

// take returns a message to fill and add, or nil if the budget has no room.
func (t *flightTable) take(budget *sessionTable) *message {
	if m := t.free; m != nil {
		t.free = m.sameBucket
		return m
	}
	if !budget.reserve(1, int(t.room), true) {
		return nil
	}
	t.room++
	return new(message)
}

const sparseness = 4

func (t *flightTable) add(m *message) {
	// A busy table is kept sparse, since each step along a chain is a cache miss.
	if count := int(t.count); count >= len(t.buckets) || count >= assuredRoom && count*sparseness > len(t.buckets) {
		t.rehash(max(1, 2*len(t.buckets)))
	}
	t.count++
	t.link(m)
	if m.has(displaced) {
		t.displaced = append(t.displaced, m)
	}
}

func (t *flightTable) link(m *message) {
	if !m.has(displaced) {
		b := t.bucket(uint64(m.id))
		m.sameBucket, b.byID = b.byID, m
	}
	if !m.has(owed) || !m.content.known() {
		m.older, m.newer = nil, nil
		return
	}
	b := t.bucket(m.content.lo)
	if oldest := b.byContent; oldest != nil {
		m.older, m.newer = oldest.older, oldest
		m.older.newer, oldest.older = m, m
	} else {
		b.byContent, m.older, m.newer = m, m, m
	}
}

func (t *flightTable) rehash(size int) { t.relink(t.unordered(), size) }

func (t *flightTable) relink(all []*message, size int) {
	slices.SortFunc(all, oldestFirst)
	t.buckets = make([]bucket, size)
	for _, m := range all {
		t.link(m)
	}
}

// settle takes a message out of the owed ones. It keeps its identifier.
func (t *flightTable) settle(m *message) {
	m.marks &^= owed
	if m.newer == nil {
		return
	}
	if b := t.bucket(m.content.lo); m.newer == m {
		b.byContent = nil
	} else {
		if b.byContent == m {
			b.byContent = m.newer
		}
		m.older.newer, m.newer.older = m.newer, m.older
	}
	m.older, m.newer = nil, nil
}

func (t *flightTable) unlinkID(m *message) {
	link := &t.bucket(uint64(m.id)).byID
	for *link != m {
		link = &(*link).sameBucket
	}
	*link = m.sameBucket
}

// remove frees a message. Its fields stay readable until the next take.
func (t *flightTable) remove(m *message) {
	t.settle(m)
	if !m.has(displaced) {
		t.unlinkID(m)
	} else {
		t.unlinkDisplaced(m)
	}
	t.count--
	m.sameBucket, t.free = t.free, m
}

func (t *flightTable) unlinkDisplaced(m *message) {
	if i := slices.Index(t.displaced, m); i == 0 {
		t.displaced = t.displaced[1:]
	} else {
		t.displaced = slices.Delete(t.displaced, i, i+1)
	}
}

// reinstate gives a displaced message its identifier back, which must be free.
func (t *flightTable) reinstate(m *message) {
	t.unlinkDisplaced(m)
	m.marks &^= displaced
	b := t.bucket(uint64(m.id))
	m.sameBucket, b.byID = b.byID, m
}

// maxDisplaced bounds the messages with no identifier, which are searched in turn.
func (e *Engine) maxDisplaced() int { return min(e.limits.History, recentMessages) }

// displace frees a message's identifier. An owed PUBLISH stays owed, among at most limit others. It
// reports false if one had to be forgotten for that.
func (t *flightTable) displace(m *message, limit int) bool {
	if !m.has(owed) || m.kind != decode.Publish {
		t.remove(m)
		return true
	}
	t.unlinkID(m)
	m.marks |= displaced | inDoubt
	if t.displaced = append(t.displaced, m); len(t.displaced) <= limit {
		return true
	}
	t.remove(t.displaced[0])
	return false
}

func (t *flightTable) findDisplaced(id uint16, content digest) *message {
	// The index by content spares most packets the search.
	if len(t.displaced) == 0 || t.oldestOwed(content) == nil {
		return nil
	}
	countWork(len(t.displaced))
	for _, m := range t.displaced {
		if m.id == id && m.content == content {
			return m
		}
	}
	return nil
}

// holders yields the messages that have an identifier, in no order.
func (t *flightTable) holders(yield func(*message) bool) {
	countWork(len(t.buckets)/sparseness + int(t.count))
	for i := range t.buckets {
		for m := t.buckets[i].byID; m != nil; m = m.sameBucket {
			if !yield(m) {
				return
			}
		}
	}
}

// all returns every message, oldest first.
func (t *flightTable) all() []*message {
	all := t.unordered()
	slices.SortFunc(all, oldestFirst)
	return all
}

// unordered returns every message. It drops the buckets that a burst has left, so that the next call
// does not go through them again.
func (t *flightTable) unordered() []*message {
	if t.count == 0 {
		return nil
	}
	all := slices.AppendSeq(append(make([]*message, 0, t.count), t.displaced...), t.holders)
	if len(t.buckets) > 4*sparseness*max(int(t.count), assuredRoom) {
		t.relink(all, 1<<bits.Len32(uint32(t.count*sparseness)))
	}
	return all
}

func oldestFirst(a, b *message) int { return cmp.Compare(int32(a.serial-b.serial), 0) }

// shrink drops the free messages, and returns how many.
func (t *flightTable) shrink() int {
	freed := int(t.room - t.count)
	t.free, t.room = nil, t.count
	size := len(t.buckets)
	for size > 1 && size/2 >= int(t.count) {
		size /= 2
	}
	if t.count == 0 {
		t.buckets, t.displaced = nil, nil
	} else if size < len(t.buckets) {
		t.rehash(size)
	}
	return freed
}
