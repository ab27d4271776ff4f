// Package work counts the steps of the loops that the wire can drive, so that tests can bound the
// work for a packet without timing it.
package work

import "sync/atomic"

var (
	counting bool
	counted  atomic.Int64
)

// Count is called once for each such loop. A step is one table entry visited, or 64 bytes of
// remembered text scanned.
func Count(steps int) {
	if counting {
		counted.Add(int64(steps))
	}
}

// StepsOf returns the work that run counts. It is for tests, and no other engine may run meanwhile.
func StepsOf(run func()) int {
	counting = true
	defer func() { counting = false }()
	before := counted.Load()
	run()
	return int(counted.Load() - before)
}
