package rules

import (
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// catchUp acts on the Store's answer and on the time that has passed.
func (c *Conn) catchUp() {
	m := &c.mqtt
	m.CheckStore()
	if m.Now.Clock >= m.Deadline() {
		c.runTimers()
	}
	m.UpdateHold()
	c.advanceRepairs()
}

// runTimers runs every timer. Each arms itself again.
func (c *Conn) runTimers() {
	m := &c.mqtt
	m.Disarm()
	m.CheckStore()
	m.CheckPartialConnect()
	m.ReportDueSuspicions()
	c.reportCounts(false)
	m.PollAcks()
	if m.Ended() {
		return
	}
	m.CheckClose()
	c.engine.health.Tick(&m.Tracker)
	if m.Phase() == state.Accepted && !m.Disconnected() {
		m.CheckOverdue()
		m.CheckKeepAlive()
	}
}

// Deadline returns when Tick is next due, or the zero time. It can move with any call. It is cheap,
// and on a busy connection it mostly moves later, so a timer need only be reset when it moves earlier.
func (c *Conn) Deadline() time.Time {
	c.lock()
	defer c.unlock()
	m, due := &c.mqtt, state.Never
	switch {
	case m.Killed() && !m.Is(state.KillReturned|state.Closed):
		due = m.Elapsed
	case m.Killed() || m.Is(state.Closed):
	default:
		if m.Deadline() != state.Never && !m.Paused() {
			due = m.Elapsed + m.Deadline() - m.Now.Clock
		}
		if m.Is(state.Holding) {
			due = min(due, m.HoldEnds())
		}
		if r := c.repairer(); r != nil {
			due = min(due, r.Due())
		}
	}
	if due == state.Never {
		return time.Time{}
	}
	return m.OpenedAt.Add(due)
}

// Tick tells the time, and reports whether to kill the connection. An early call does no harm.
func (c *Conn) Tick(at Moment) (kill bool) {
	defer c.leave()
	switch {
	case !c.enter(at):
	case c.mqtt.Killed():
		c.advanceRepairs()
	default:
		c.catchUp()
	}
	return c.mqtt.ReturnKill()
}

// Pause says that the caller has stopped reading from a side, because its peer is slow or is still
// being dialled. No wait runs until Resume.
func (c *Conn) Pause(from Side, at Moment) { c.setPaused(from, at, true) }

// Resume ends a Pause.
func (c *Conn) Resume(from Side, at Moment) { c.setPaused(from, at, false) }

func (c *Conn) setPaused(from Side, at Moment, paused bool) {
	defer c.leave()
	if c.enter(at) {
		c.mqtt.Streams[from].SetPaused(paused)
	}
}
