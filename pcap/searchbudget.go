package pcap

const (
	// workPerByte is what each byte of a flow adds to its budget, up to maxSearchBudget. A unit is about
	// the work of looking at one byte.
	workPerByte     = 128
	maxSearchBudget = 32 << 20
)

// searchBudget is the work that a flow may still spend on searching for packet or frame boundaries. It
// keeps the time linear in the size of the capture. A search over budget waits for more bytes or, if it
// cannot wait, finds nothing.
type searchBudget struct {
	left  int
	tally *tally
}

func (b *searchBudget) earn(e *event) {
	b.left = min(b.left+workPerByte*min(len(e.data)+pieceOverhead, maxSearchBudget/workPerByte), maxSearchBudget)
}

// spend may take the budget below zero.
func (b *searchBudget) spend(work int) {
	b.left -= work
	b.tally.searchWork += uint64(work)
}

// mayRetry reports whether the budget covers one more search now, and still the final one of the queue.
func (b *searchBudget) mayRetry(q *queue) bool { return b.left >= q.size*(workPerByte/4) }

// join is runOf for a queue's events from an index on. The decision is yes, unless the budget does not
// cover a search.
func (b *searchBudget) join(q *queue, first int, from direction, final bool) (byteRun, decision) {
	if b.left <= 0 || !final && !b.mayRetry(q) {
		return byteRun{}, b.abandonSearch(final)
	}
	b.spend(q.size / 32)
	return runOf(q.events[first:], from, final), yes
}

// seek runs a search, and takes its work from the budget.
func (b *searchBudget) seek(s *boundarySeeker, r *byteRun) (offset int, result decision, found evidence) {
	s.maxWork = b.left
	offset, result, found = s.seek(r)
	if b.spend(s.work); s.exhausted {
		result = b.abandonSearch(true)
	}
	return offset, result, found
}

func (b *searchBudget) abandonSearch(final bool) decision {
	if !final {
		return needMore
	}
	b.tally.omit(costlySearches, 1)
	return no
}
