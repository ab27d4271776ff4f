package state

import (
	"math"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Never is the deadline of a connection that waits for nothing.
const Never = time.Duration(math.MaxInt64)

// Advance tells the time.
func (c *Conn) Advance(at time.Time, frame uint64) {
	c.Now.Wall, c.Now.Frame = at.UnixNano(), frame
	if elapsed := min(c.sinceOpening(at), Never/2); elapsed > c.Elapsed {
		if !c.Paused() {
			c.Now.Clock += elapsed - c.Elapsed
		}
		c.Elapsed = elapsed
	}
}

// sinceOpening spares a capture's times, which have no monotonic reading, the costly check for an overflow.
func (c *Conn) sinceOpening(at time.Time) time.Duration {
	const safeSeconds = 1 << 33
	if c.Env.Capture && uint64(at.Unix()|c.OpenedAt.Unix()) < safeSeconds {
		return time.Duration(c.Now.Wall - c.OpenedAt.UnixNano())
	}
	return at.Sub(c.OpenedAt)
}

// Paused reports whether the clock stands still, because the caller does not read from a side.
func (c *Conn) Paused() bool {
	return (c.Streams[packet.Client].flags|c.Streams[packet.Broker].flags)&paused != 0
}

// Backdated returns the instant at which a wait ran out, for a finding about the packet in frame.
func (c *Conn) Backdated(due time.Duration, frame uint64) packet.Instant {
	return packet.Instant{Clock: due, Wall: c.Now.Wall - int64(c.Now.Clock-due), Frame: frame}
}

// LastHeard is when the client last sent bytes, in Unix nanoseconds.
func (c *Conn) LastHeard() int64 { return c.Now.Wall - int64(c.Now.Clock-c.HeardAt) }

// Deadline is when the timers must next run, on Now.Clock.
func (c *Conn) Deadline() time.Duration { return c.deadline }

// Disarm clears the deadline.
func (c *Conn) Disarm() { c.deadline = Never }

// Arm asks for the timers to run no later than due.
func (c *Conn) Arm(due time.Duration) { c.deadline = min(c.deadline, due) }

// DueOrArm reports whether due has come, and otherwise arms it.
func (c *Conn) DueOrArm(due time.Duration) bool {
	if due > c.Now.Clock {
		c.Arm(due)
		return false
	}
	return true
}
