package ledger

import (
	"math/bits"
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// InFlight indexes messages by identifier and, while they are unacknowledged, by content. Go maps would cost
// several times as much for each message, and could not give the oldest of 65,535 equal ones at once.
type InFlight struct {
	buckets []bucket
	// withoutID holds the unacknowledged messages that have lost their identifier, oldest first.
	withoutID optional[[]*Message]
	free      *Message
	// count is the messages held, and room that plus the free ones.
	count, room int32
}

type bucket struct {
	byID *Message
	// byContent is the oldest of a circular list.
	byContent *Message
}

func (t *InFlight) bucket(hash uint64) *bucket { return &t.buckets[hash&uint64(len(t.buckets)-1)] }

// Len counts the messages.
func (t *InFlight) Len() int { return int(t.count) }

// Buckets is the size of the table, which WithID goes through.
func (t *InFlight) Buckets() int { return len(t.buckets) }

// TooWide reports whether the table is too large to go through at each gap or CONNECT.
func (t *InFlight) TooWide() bool { return len(t.buckets) > 1024 }

// ScanCost is about what WithID costs, in visits to a message.
func (t *InFlight) ScanCost() int { return max(int(t.count), len(t.buckets)/(4*sparseness)) }

// ByID returns the message that is in flight under an identifier.
func (t *InFlight) ByID(id uint16) *Message {
	if t.count == 0 {
		return nil
	}
	m := t.bucket(uint64(id)).byID
	for m != nil && m.ID != id {
		m = m.sameBucket
	}
	return m
}

// OldestUnacked returns the oldest unacknowledged message with this content.
// It gives up, and finds none, behind a long run of equal messages that share its bucket by chance.
func (t *InFlight) OldestUnacked(content packet.Digest) *Message {
	if t.count == 0 {
		return nil
	}
	oldest := t.bucket(content.Lo).byContent
	for m, steps := oldest, 0; m != nil && steps < Recent; steps++ {
		if m.Content == content {
			return m
		}
		if m = m.newer; m == oldest {
			break
		}
		work.Count(1)
	}
	return nil
}

// take returns a message to fill and add, or nil if the budget has no room.
func (t *InFlight) take(b *budget.Budget) *Message {
	if m := t.free; m != nil {
		t.free = m.sameBucket
		return m
	}
	if !b.Reserve(1, int(t.room), true) {
		return nil
	}
	t.room++
	return new(Message)
}

const sparseness = 4

// crowded keeps a busy table sparse, since each step along a chain is a cache miss.
func (t *InFlight) crowded() bool {
	count := int(t.count)
	return count >= len(t.buckets) || count >= budget.AssuredMessages && count*sparseness > len(t.buckets)
}

// HasRoom reports whether one more message takes no more memory.
func (t *InFlight) HasRoom() bool { return t.free != nil && !t.crowded() }

func (t *InFlight) add(m *Message) {
	if t.crowded() {
		t.rehash(max(1, 2*len(t.buckets)))
	}
	t.count++
	t.link(m)
	if m.Has(IDTaken) {
		t.listWithoutID(m)
	}
}

func (t *InFlight) link(m *Message) {
	if !m.Has(IDTaken) {
		b := t.bucket(uint64(m.ID))
		m.sameBucket, b.byID = b.byID, m
	}
	if !m.Has(Unacked) || !m.Content.Known() {
		m.older, m.newer = nil, nil
		return
	}
	b := t.bucket(m.Content.Lo)
	if oldest := b.byContent; oldest != nil {
		m.older, m.newer = oldest.older, oldest
		m.older.newer, oldest.older = m, m
	} else {
		b.byContent, m.older, m.newer = m, m, m
	}
}

func (t *InFlight) rehash(size int) { t.relink(t.unordered(), size) }

func (t *InFlight) relink(all []*Message, size int) {
	slices.SortFunc(all, OldestFirst)
	t.buckets = make([]bucket, size)
	for _, m := range all {
		t.link(m)
	}
}

// settle takes a message out of the unacknowledged ones. It keeps its identifier.
func (t *InFlight) settle(m *Message) {
	m.settle()
	if m.newer == nil {
		return
	}
	if b := t.bucket(m.Content.Lo); m.newer == m {
		b.byContent = nil
	} else {
		if b.byContent == m {
			b.byContent = m.newer
		}
		m.older.newer, m.newer.older = m.newer, m.older
	}
	m.older, m.newer = nil, nil
}

func (t *InFlight) unlinkID(m *Message) {
	link := &t.bucket(uint64(m.ID)).byID
	for *link != m {
		link = &(*link).sameBucket
	}
	*link = m.sameBucket
}

// Remove frees a message. Its fields stay readable until the next take.
func (t *InFlight) Remove(m *Message) {
	t.settle(m)
	if !m.Has(IDTaken) {
		t.unlinkID(m)
	} else {
		t.unlinkWithoutID(m)
	}
	t.count--
	m.sameBucket, t.free = t.free, m
}

func (t *InFlight) listWithoutID(m *Message) { *t.withoutID.need() = append(t.withoutID.get(), m) }

func (t *InFlight) unlinkWithoutID(m *Message) {
	list := t.withoutID.need()
	if i := slices.Index(*list, m); i == 0 {
		*list = (*list)[1:]
	} else {
		*list = slices.Delete(*list, i, i+1)
	}
}

// RestoreID gives a message back the identifier that it has lost, if it is still in flight and the
// identifier is free. The table reuses its messages, so was says what m held before the loss.
func (t *InFlight) RestoreID(m *Message, was *Entry) {
	if m.Serial != was.Serial || !m.Has(Unacked) || !m.Has(IDTaken) || t.ByID(m.ID) != nil {
		return
	}
	t.unlinkWithoutID(m)
	m.regainID(was)
	b := t.bucket(uint64(m.ID))
	m.sameBucket, b.byID = b.byID, m
}

// maxWithoutID bounds the messages with no identifier, which are searched in turn.
func maxWithoutID(b *budget.Budget) int { return min(b.Limits.History, Recent) }

// takeID frees a message's identifier. An unacknowledged PUBLISH stays, among at most limit others. It
// reports false if one had to be forgotten for that.
func (t *InFlight) takeID(m *Message, limit int) bool {
	if !m.Has(Unacked) || m.Kind != decode.Publish {
		t.Remove(m)
		return true
	}
	t.unlinkID(m)
	m.loseID()
	if t.listWithoutID(m); len(t.withoutID.get()) <= limit {
		return true
	}
	t.Remove(t.withoutID.get()[0])
	return false
}

// FindWithoutID returns the message with this content that has lost this identifier.
func (t *InFlight) FindWithoutID(id uint16, content packet.Digest) *Message {
	// The index by content spares most packets the search.
	if len(t.withoutID.get()) == 0 || t.OldestUnacked(content) == nil {
		return nil
	}
	work.Count(len(t.withoutID.get()))
	for _, m := range t.withoutID.get() {
		if m.ID == id && m.Content == content {
			return m
		}
	}
	return nil
}

// WithID yields the messages that have an identifier, in no order.
func (t *InFlight) WithID(yield func(*Message) bool) {
	work.Count(len(t.buckets)/sparseness + int(t.count))
	for i := range t.buckets {
		for m := t.buckets[i].byID; m != nil; m = m.sameBucket {
			if !yield(m) {
				return
			}
		}
	}
}

// All returns every message, oldest first.
func (t *InFlight) All() []*Message {
	all := t.unordered()
	slices.SortFunc(all, OldestFirst)
	return all
}

// unordered returns every message. It drops the buckets that a burst has left, so that the next call
// does not go through them again.
func (t *InFlight) unordered() []*Message {
	if t.count == 0 {
		return nil
	}
	all := slices.AppendSeq(append(make([]*Message, 0, t.count), t.withoutID.get()...), t.WithID)
	if len(t.buckets) > 4*sparseness*max(int(t.count), budget.AssuredMessages) {
		t.relink(all, 1<<bits.Len32(uint32(t.count*sparseness)))
	}
	return all
}

// shrink drops the free messages, and returns how many.
func (t *InFlight) shrink() int {
	freed := int(t.room - t.count)
	t.free, t.room = nil, t.count
	size := len(t.buckets)
	for size > 1 && size/2 >= int(t.count) {
		size /= 2
	}
	if t.count == 0 {
		t.buckets, t.withoutID.value = nil, nil
	} else if size < len(t.buckets) {
		t.rehash(size)
	}
	return freed
}
