package rules

import (
	"math"
	"time"
)

const never = time.Duration(math.MaxInt64)

// instant is when something happened on a connection.
type instant struct {
	// clock counts from the opening, and stands still while we hold traffic back. All waits use it.
	clock time.Duration
	// wall is in Unix nanoseconds.
	wall  int64
	frame uint64
}

func (c *Conn) advance(at Moment) {
	if elapsed := min(at.Time.Sub(c.opened.Time), never/2); elapsed > c.elapsed {
		if !c.paused() {
			c.now.clock += elapsed - c.elapsed
		}
		c.elapsed = elapsed
	}
	c.now.wall, c.now.frame = at.Time.UnixNano(), at.Frame
}

func (c *Conn) paused() bool { return c.streams[Client].paused || c.streams[Broker].paused }

// backdated returns the instant at which a wait ran out, for a finding about the packet in frame.
func (c *Conn) backdated(due time.Duration, frame uint64) instant {
	return instant{clock: due, wall: c.now.wall - int64(c.now.clock-due), frame: frame}
}

// arm asks for the timers to run no later than due.
func (c *Conn) arm(due time.Duration) { c.deadline = min(c.deadline, due) }

// reached reports whether due has come, and otherwise arms it.
func (c *Conn) reached(due time.Duration) bool {
	if due > c.now.clock {
		c.arm(due)
		return false
	}
	return true
}

// catchUp acts on the Store's answer and on the time that has passed.
func (c *Conn) catchUp() {
	c.awaitStore()
	if c.now.clock >= c.deadline {
		c.runTimers()
	}
	c.updateHold()
}

// runTimers runs every timer. Each arms itself again.
func (c *Conn) runTimers() {
	c.deadline = never
	c.awaitStore()
	c.awaitCutConnect()
	c.ripenDue()
	c.reportCounts(false)
	if c.book != nil {
		c.book.each(c.pollAcks)
	}
	if c.ended() {
		return
	}
	c.awaitClose()
	if c.phase == accepted && !c.streams[Client].disconnected && !c.streams[Broker].disconnected {
		c.awaitAnswers()
		c.awaitResends()
		c.awaitKeepAlive()
	}
}

// Deadline returns when Tick is next due, or the zero time. It can move with any call. It is cheap,
// and on a busy connection it mostly moves later, so a timer need only be reset when it moves earlier.
func (c *Conn) Deadline() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	due := never
	switch {
	case c.stopped() && !c.is(killTold|closed):
		due = c.elapsed
	case c.stopped() || c.is(closed):
	default:
		if c.deadline != never && !c.paused() {
			due = c.elapsed + c.deadline - c.now.clock
		}
		if c.is(holding) {
			due = min(due, c.holdEnds())
		}
	}
	if due == never {
		return time.Time{}
	}
	return c.opened.Time.Add(due)
}

// Tick tells the time, and reports whether to kill the connection. An early call does no harm.
func (c *Conn) Tick(at Moment) (kill bool) {
	defer c.leave()
	if c.enter(at) && !c.stopped() {
		c.catchUp()
	}
	return c.tellKill()
}

// Pause says that the caller has stopped reading from a side, because its peer is slow or is still
// being dialled. No wait runs until Resume.
func (c *Conn) Pause(from Side, at Moment) { c.setPaused(from, at, true) }

// Resume ends a Pause.
func (c *Conn) Resume(from Side, at Moment) { c.setPaused(from, at, false) }

func (c *Conn) setPaused(from Side, at Moment, paused bool) {
	defer c.leave()
	if c.enter(at) {
		c.streams[from].paused = paused
	}
}
