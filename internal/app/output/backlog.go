package output

import "github.com/mqttwarden/mqttwarden/rules"

// rank says what gives way in a full backlog.
type rank uint8

const (
	activityRank rank = iota
	findingRank
	killRank
	ranks
)

// maxActivityAhead is how many activity events may wait before findings overtake them. Below it, all stays in order.
const maxActivityAhead = 64

// backlog holds items in order, within a bound in bytes. An item gets its room from the newest of a lower
// rank. It is not safe for concurrent use.
type backlog[T any] struct {
	maxBytes int
	// drop is given each item that is refused or pushed out.
	drop func(T)

	// Each rank waits apart, so that making room needs no search.
	lists [ranks][]waiting[T]
	bytes int
	// activityTaken is the part of bytes that is activity under way, which cannot give way.
	activityTaken int
	added         uint64
}

type waiting[T any] struct {
	item  T
	bytes int
	order uint64
}

// add queues an item or drops it. An empty backlog takes one of any size.
func (b *backlog[T]) add(item T, bytes int, r rank) {
	exempt := 0
	if r > activityRank {
		exempt = b.activityTaken
	}
	for lower := activityRank; b.bytes > exempt && b.bytes-exempt+bytes > b.maxBytes; {
		if lower == r {
			b.drop(item)
			return
		}
		list := b.lists[lower]
		last := len(list) - 1
		if last < 0 {
			lower++
			continue
		}
		newest := list[last]
		clear(list[last:])
		b.lists[lower], b.bytes = list[:last], b.bytes-newest.bytes
		b.drop(newest.item)
	}
	b.lists[r] = append(b.lists[r], waiting[T]{item, bytes, b.added})
	b.bytes += bytes
	b.added++
}

func (b *backlog[T]) len() int { return len(b.lists[activityRank]) + b.findings() }

func (b *backlog[T]) findings() int { return len(b.lists[findingRank]) + len(b.lists[killRank]) }

// next returns the rank whose first item is due. The backlog is not empty.
func (b *backlog[T]) next() (due rank) {
	if len(b.lists[activityRank]) > maxActivityAhead && b.findings() > 0 {
		due = findingRank
	}
	for r := due + 1; r < ranks; r++ {
		if len(b.lists[due]) == 0 || len(b.lists[r]) > 0 && b.lists[r][0].order < b.lists[due][0].order {
			due = r
		}
	}
	return due
}

// take removes the items that are due: one, and as many more as fit within maxBytes. Their bytes stay in
// use until release, which must come before the next take.
func (b *backlog[T]) take(items []T, maxBytes int) (taken []T, bytes int) {
	for b.len() > 0 {
		r := b.next()
		oldest := b.lists[r][0]
		if bytes > 0 && bytes+oldest.bytes > maxBytes {
			break
		}
		if items, bytes = append(items, oldest.item), bytes+oldest.bytes; r == activityRank {
			b.activityTaken += oldest.bytes
		}
		clear(b.lists[r][:1])
		b.lists[r] = b.lists[r][1:]
	}
	return items, bytes
}

func (b *backlog[T]) release(bytes int) { b.bytes, b.activityTaken = b.bytes-bytes, 0 }

func rankOf(f *rules.Finding) rank {
	if f.Killed() {
		return killRank
	}
	return findingRank
}
