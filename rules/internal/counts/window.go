package counts

import "time"

// slices is how many parts a Window's time is divided into.
const slices = 8

// Window counts the events of the last stretch of time, and never too many. It is exact for a run of events that
// has lasted less than that time, and after that looks back over at least seven eighths of it.
type Window struct {
	// start is when the newest slice began, in Unix nanoseconds. It is counts[0].
	start  int64
	counts [slices]uint32
}

// Total returns the number of events within a time before now.
func (w *Window) Total(now int64, within time.Duration) (total int) {
	width := int64(within / slices)
	switch age := now - w.start; {
	case age >= int64(within) || age <= -int64(within): // a clock can be set back
		*w = Window{start: now}
	case age >= width:
		passed := min(age/width, slices)
		copy(w.counts[passed:], w.counts[:])
		clear(w.counts[:passed])
		w.start += passed * width
	}
	var sum uint64
	for _, count := range w.counts {
		sum += uint64(count)
	}
	if sum == 0 {
		w.start = now
	}
	return int(min(sum, 1<<30))
}

// Add counts events at the time that Total was last given.
func (w *Window) Add(events int) { w.counts[0] = uint32(min(int64(w.counts[0])+int64(events), 1<<30)) }
