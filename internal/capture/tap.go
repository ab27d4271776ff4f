package capture

import "time"

// PollInterval is the longest that a Tap waits for a frame.
const PollInterval = 100 * time.Millisecond

// Tap is a source of live frames.
type Tap interface {
	// Next waits for PollInterval at most, and reports whether a frame came.
	Next(f *Frame) (bool, error)
	// Drops returns how many frames were dropped since the last call.
	Drops() uint64
	Close()
}
