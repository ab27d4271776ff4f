package rules

import "sync/atomic"

// Tests assert that the work for a packet follows its size, by counting steps and not time.
var (
	// countingWork is set only by tests, while no engine runs.
	countingWork bool
	workCounted  atomic.Int64
)

// countWork is called once for each loop that the wire can drive. A step is one table entry visited,
// or 64 bytes of remembered text scanned.
func countWork(steps int) {
	if countingWork {
		workCounted.Add(int64(steps))
	}
}
