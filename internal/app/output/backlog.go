package output

// backlog holds items in order, within a bound in bytes. A kill gets its room from the newest of the
// other items. It is not safe for concurrent use.
type backlog[T any] struct {
	maxBytes int
	// drop is given each item that is refused or pushed out.
	drop func(T)

	// Kills wait apart, so that making room for one needs no search.
	kills, others []waiting[T]
	bytes         int
	added         uint64
}

type waiting[T any] struct {
	item  T
	bytes int
	order uint64
}

// add queues an item or drops it. An empty backlog takes one of any size.
func (b *backlog[T]) add(item T, bytes int, kill bool) {
	for b.bytes > 0 && b.bytes+bytes > b.maxBytes {
		if !kill || len(b.others) == 0 {
			b.drop(item)
			return
		}
		last := len(b.others) - 1
		newest := b.others[last]
		clear(b.others[last:])
		b.others, b.bytes = b.others[:last], b.bytes-newest.bytes
		b.drop(newest.item)
	}
	list := &b.others
	if kill {
		list = &b.kills
	}
	*list = append(*list, waiting[T]{item, bytes, b.added})
	b.bytes += bytes
	b.added++
}

func (b *backlog[T]) len() int { return len(b.kills) + len(b.others) }

// take removes the oldest items: one, and as many more as fit within maxBytes. Their bytes stay in
// use until release.
func (b *backlog[T]) take(items []T, maxBytes int) (taken []T, bytes int) {
	for b.len() > 0 {
		list := &b.others
		if len(b.others) == 0 || len(b.kills) > 0 && b.kills[0].order < b.others[0].order {
			list = &b.kills
		}
		oldest := (*list)[0]
		if bytes > 0 && bytes+oldest.bytes > maxBytes {
			break
		}
		items, bytes = append(items, oldest.item), bytes+oldest.bytes
		clear((*list)[:1])
		*list = (*list)[1:]
	}
	return items, bytes
}

func (b *backlog[T]) release(bytes int) { b.bytes -= bytes }
