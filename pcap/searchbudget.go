package pcap

const (
	// workPerByte is what each byte of a flow earns, and maxAllowance what it can save up. A unit is
	// about the work of looking at one byte.
	workPerByte     = 128
	maxSearchBudget = 32 << 20
)

// searchBudget is the work that a flow may still spend on searching its bytes. A search that it does not
// cover waits for more bytes or, if it cannot wait, finds nothing.
type searchBudget struct {
	left  int
	tally *tally
}

func (b *searchBudget) earn(e *event) {
	b.left = min(b.left+workPerByte*min(len(e.data)+pieceOverhead, maxSearchBudget/workPerByte), maxSearchBudget)
}

// spend may leave a debt.
func (b *searchBudget) spend(work int) {
	b.left -= work
	b.tally.searchWork += uint64(work)
}

// mayRetry reports whether a search that can wait leaves enough for the last one of a queue.
func (b *searchBudget) mayRetry(q *queue) bool { return b.left >= q.size*(workPerByte/4) }

// join is runOf for a queue's events from an index on. The result is yes, or else that of the search
// that the flow cannot afford.
func (b *searchBudget) join(q *queue, first int, from direction, final bool) (byteRun, decision) {
	if b.left <= 0 || !final && !b.mayRetry(q) {
		return byteRun{}, b.abandonSearch(final)
	}
	b.spend(q.size / 32)
	return runOf(q.events[first:], from, final), yes
}

// seek runs a search at the flow's expense.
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
