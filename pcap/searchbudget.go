package pcap

const (
	// workPerByte is what each byte of a flow earns, and maxAllowance what it can save up. A unit is
	// about the work of looking at one byte.
	workPerByte     = 128
	maxSearchBudget = 32 << 20
)

// searchBudget is the work that a flow may still spend on searching its bytes. A search that it does not
// cover waits for more bytes or, if it cannot wait, finds nothing.
type searchBudget int

func (w *searchBudget) earn(e *event) {
	*w = min(*w+workPerByte*searchBudget(min(len(e.data)+pieceOverhead, maxSearchBudget/workPerByte)), maxSearchBudget)
}

// spend may leave a debt.
func (f *flow) spend(work int) {
	f.search -= searchBudget(work)
	f.a.searchWork += uint64(work)
}

// mayRetry reports whether a search that can wait leaves enough for the last one of a queue.
func (f *flow) mayRetry(q *queue) bool { return int(f.search) >= q.size*(workPerByte/4) }

// join is runOf for a queue's events from an index on. The result is yes, or else that of the search
// that the flow cannot afford.
func (f *flow) join(q *queue, first int, from direction, final bool) (byteRun, decision) {
	if f.search <= 0 || !final && !f.mayRetry(q) {
		return byteRun{}, f.abandonSearch(final)
	}
	f.spend(q.size / 32)
	return runOf(q.events[first:], from, final), yes
}

// seek runs a search at the flow's expense.
func (f *flow) seek(s *boundarySeeker, r *byteRun) (offset int, result decision, found evidence) {
	s.maxWork = int(f.search)
	offset, result, found = s.seek(r)
	if f.spend(s.work); s.exhausted {
		result = f.abandonSearch(true)
	}
	return offset, result, found
}

func (f *flow) abandonSearch(final bool) decision {
	if !final {
		return needMore
	}
	f.a.omit(costlySearches, 1)
	return no
}
