package pcap

import "time"

// captureClock is the time as the capture's timestamps give it, in nanoseconds.
type captureClock struct {
	// frame is the time of the latest frame that was read. segment is that of the segment that TCP is
	// working on, which is earlier if it had to wait in the reorderWindow.
	frame, segment int64
	// Frames before maybeMissedUntil may be missing, as in a short pause between two files. Frames before
	// missedUntil are taken to be missing: the kernel dropped some, or the capture had stopped.
	maybeMissedUntil, missedUntil int64
}

// moment is a rules.Moment with its time in nanoseconds.
type moment struct {
	time  int64
	frame uint64
}

// timeouts holds the waits that differ between a file and a live interface, in nanoseconds.
type timeouts struct {
	// reorder is how long a segment waits for bytes that it acknowledges, and that have not shown up.
	reorder int64
	// silence is how long a silent connection waits for a packet boundary to show.
	silence int64
	// live says that the timers of a silent connection run then too. In a file they wait for its next
	// segment, which may show that the capture only missed the answer.
	live bool
	// sweep is the time between two looks at the silent connections.
	sweep int64
}

var fileTimeouts = timeouts{reorder: int64(5 * time.Second), silence: int64(2 * time.Minute), sweep: int64(10 * time.Second)}

// liveTimeouts are short, since the kernel says when it has dropped frames.
var liveTimeouts = timeouts{
	reorder: int64(250 * time.Millisecond), silence: int64(500 * time.Millisecond), sweep: int64(250 * time.Millisecond),
	live: true,
}
