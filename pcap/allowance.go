package pcap

const (
	// workPerByte is what each byte of a flow earns, and maxAllowance what it can save up. A unit is
	// about the work of looking at one byte.
	workPerByte  = 128
	maxAllowance = 32 << 20
)

// allowance is the work that a flow may still spend on searching its bytes. A search that it does not
// cover waits for more bytes or, if it cannot wait, finds nothing.
type allowance int

func (w *allowance) earn(e *event) {
	*w = min(*w+workPerByte*allowance(min(len(e.data)+pieceOverhead, maxAllowance/workPerByte)), maxAllowance)
}

// spend may leave a debt.
func (f *flow) spend(work int) {
	f.work -= allowance(work)
	f.a.searchWork += uint64(work)
}

// mayRetry reports whether a search that can wait leaves enough for the last one of a queue.
func (f *flow) mayRetry(q *queue) bool { return int(f.work) >= q.size*(workPerByte/4) }

// join is runOf for a queue's events from an index on. The result is yes, or else that of the search
// that the flow cannot afford.
func (f *flow) join(q *queue, first int, from direction, final bool) (run, guess) {
	if f.work <= 0 || !final && !f.mayRetry(q) {
		return run{}, f.abandonSearch(final)
	}
	f.spend(q.size / 32)
	return runOf(q.events[first:], from, final), yes
}

// seek runs a search at the flow's expense.
func (f *flow) seek(s *seeker, r *run) (offset int, result guess, found evidence) {
	s.maxWork = int(f.work)
	offset, result, found = s.seek(r)
	if f.spend(s.work); s.exhausted {
		result = f.abandonSearch(true)
	}
	return offset, result, found
}

func (f *flow) abandonSearch(final bool) guess {
	if !final {
		return tooSoon
	}
	f.a.omit(costlySearches, 1)
	return no
}
