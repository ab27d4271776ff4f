package subs

import (
	"bytes"
	"slices"
	"time"
	"unsafe"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// Subscription is all that a session has ever been granted under one filter. A queued message may go
// out under options that have since been replaced or removed, so a later grant only adds to them.
type Subscription struct {
	// removed is the Unix time of its UNSUBACK.
	removed int64
	key     textRange
	// IDs holds its latest two Subscription Identifiers, and ManyIDs says that there were more.
	IDs    [2]uint32
	MaxQoS uint8

	Shared, Active, ManyIDs, LackedID bool
	NoLocal, KeepsRetain, Replays     bool
}

func (s *Subscription) grant(qos, options uint8, id uint32) {
	s.Active, s.MaxQoS = true, max(s.MaxQoS, qos)
	s.NoLocal = s.NoLocal || options&packet.OptionNoLocal != 0
	s.KeepsRetain = s.KeepsRetain || options&packet.OptionRetainAsPublished != 0
	s.Replays = s.Replays || options&packet.OptionRetainHandling != packet.OptionNoReplay
	switch {
	case id == 0:
		s.LackedID = true
	case id != s.IDs[0] && id != s.IDs[1]:
		s.ManyIDs = s.ManyIDs || s.IDs[1] != 0
		s.IDs = [2]uint32{id, s.IDs[0]}
	}
}

// filterTable holds the subscriptions of a session in a radix tree, so that adding or finding one
// costs its own length. It takes only legal filters.
//
// A key is the part of a filter that is matched, then patternEnd, then any share prefix. The slices
// hold no pointers: the garbage collector skips them, and their capacities are all that the table holds.
type filterTable struct {
	list []Subscription
	// nodes starts with the root, so the index 0 elsewhere means none.
	nodes []filterNode
	keys  []byte
	// sizeAtSweep is what the latest sweep left.
	sizeAtSweep int
}

// textRange is a part of filterTable.keys.
type textRange struct{ from, to uint32 }

type filterNode struct {
	label textRange
	// The children of a node form a binary tree that branches on the bits of their first bytes. So any
	// of them is at most nine steps away.
	child    uint32
	siblings [2]uint32
	// entry is 1 more than the place in list of the subscription whose key ends here.
	entry uint32
}

const (
	// patternEnd is in no legal filter.
	patternEnd = 0
	// filterOverhead is what a subscription counts towards Limits.SubscriptionBytes beside its key.
	filterOverhead = 55
	// maxFilterBytes keeps a textRange from overflowing under any limit.
	maxFilterBytes = 1 << 30
	// drainTime is how long messages are still expected for a removed subscription, at least.
	drainTime = 10 * time.Minute
	// A table below sweepSize keeps its removed subscriptions.
	sweepSize = 32
)

var queuePrefix = []byte("$queue/")

// PatternStart returns the length of a filter's share prefix. It also knows "$queue/", which some brokers
// had before MQTT 5.
func PatternStart(filter []byte) int {
	_, pattern, shared := packet.SplitShared(filter)
	if !shared {
		pattern = bytes.TrimPrefix(filter, queuePrefix)
	}
	return len(filter) - len(pattern)
}

func appendKey(key, filter []byte) []byte {
	start := PatternStart(filter)
	return append(append(append(key, filter[start:]...), patternEnd), filter[:start]...)
}

func (t *filterTable) text(r textRange) []byte { return t.keys[r.from:r.to] }

// size is what counts towards the limit.
func (t *filterTable) size() int { return len(t.list)*filterOverhead + len(t.keys) }

func (t *filterTable) memory() int {
	return sliceMemory(t.list) + sliceMemory(t.nodes) + sliceMemory(t.keys)
}

// sliceMemory is exact for a slice that append has made, since append takes all that the allocator gives.
func sliceMemory[T any](s []T) int {
	var element T
	return cap(s) * int(unsafe.Sizeof(element))
}

// childLink returns the field that names, or would name, the child whose label starts with first.
func (t *filterTable) childLink(parent uint32, first byte) *uint32 {
	link := &t.nodes[parent].child
	for bits := first; *link != 0 && t.keys[t.nodes[*link].label.from] != first; bits >>= 1 {
		link = &t.nodes[*link].siblings[bits&1]
	}
	return link
}

// find returns nil, or a pointer that lasts until the table changes.
func (t *filterTable) find(filter []byte) *Subscription {
	if len(t.list) == 0 {
		return nil
	}
	var room [128]byte
	var n uint32
	for rest := appendKey(room[:0], filter); len(rest) > 0; {
		work.Count(1)
		if n = *t.childLink(n, rest[0]); n == 0 {
			return nil
		}
		var ok bool
		if rest, ok = bytes.CutPrefix(rest, t.text(t.nodes[n].label)); !ok {
			return nil
		}
	}
	if entry := t.nodes[n].entry; entry != 0 {
		return &t.list[entry-1]
	}
	return nil
}

// add is like find, but makes the entry unless the table is full at limit bytes. After that it must
// not be called again, as each call would sweep.
func (t *filterTable) add(filter []byte, now time.Time, limit int) *Subscription {
	if s := t.find(filter); s != nil {
		return s
	}
	limit = min(limit, maxFilterBytes)
	room := limit - filterOverhead - len(filter) - 1
	// A sweep costs the whole table, so the table must grow by a share of itself between two.
	if full := t.size() > room; full || len(t.list) >= sweepSize && t.size() >= t.sizeAtSweep+t.sizeAtSweep/2 {
		t.sweep(now.Add(-drainTime).Unix())
		if full && t.size() > min(room, limit-limit/8) {
			return nil
		}
	}
	from := len(t.keys)
	t.keys = appendKey(slices.Grow(t.keys, len(filter)+1), filter)
	return t.insert(Subscription{Shared: PatternStart(filter) > 0}, from)
}

// insert adds a subscription whose key is new, and stands at the end of keys.
func (t *filterTable) insert(s Subscription, keyStart int) *Subscription {
	s.key = textRange{uint32(keyStart), uint32(len(t.keys))}
	t.list = append(t.list, s)
	if len(t.nodes) == 0 {
		t.nodes = append(slices.Grow(t.nodes, 2), filterNode{})
	}
	var n uint32
	for rest := s.key; rest.from < rest.to; {
		work.Count(1)
		link := t.childLink(n, t.keys[rest.from])
		if n = *link; n == 0 {
			n = uint32(len(t.nodes))
			*link = n
			t.nodes = append(t.nodes, filterNode{label: rest})
			break
		}
		common := commonPrefix(t.text(t.nodes[n].label), t.text(rest))
		t.split(n, common)
		rest.from += common
	}
	t.nodes[n].entry = uint32(len(t.list))
	return &t.list[len(t.list)-1]
}

func commonPrefix(a, b []byte) (n uint32) {
	for int(n) < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// split leaves a node the first size bytes of its label, and moves the rest to a new child.
func (t *filterTable) split(n, size uint32) {
	node := &t.nodes[n]
	if at := node.label.from + size; at < node.label.to {
		lower := filterNode{label: textRange{at, node.label.to}, child: node.child, entry: node.entry}
		node.label.to, node.child, node.entry = at, uint32(len(t.nodes)), 0
		t.nodes = append(t.nodes, lower)
	}
}

// sweep forgets the subscriptions that were removed before a time.
func (t *filterTable) sweep(before int64) {
	work.Count(len(t.list))
	stale := func(s Subscription) bool { return !s.Active && s.removed < before }
	if slices.ContainsFunc(t.list, stale) {
		old := *t
		*t = filterTable{}
		for _, s := range old.list {
			if from := len(t.keys); !stale(s) {
				t.keys = append(t.keys, old.text(s.key)...)
				t.insert(s, from)
			}
		}
		work.Count(len(t.keys) / 64)
	}
	t.sizeAtSweep = t.size()
}
