package proxy

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// The process can be paused: stopped by a signal, frozen with its machine, or given no CPU. That time must
// not count against a peer's Keep Alive or any timeout. So the clock is read at least once in each
// heartbeat, and a much longer gap between two readings is a pause. One that goes unnoticed is shorter
// than the half second of grace that a Keep Alive of 1 gives.
const (
	heartbeat     = 200 * time.Millisecond
	shortestPause = 2 * heartbeat
)

// pauseIn returns how much of a gap between two readings was a pause.
func pauseIn(gap time.Duration) time.Duration {
	if gap < shortestPause {
		return 0
	}
	return gap - heartbeat
}

// skipPause keeps a pause that has just ended out of every wait.
func (r *relay) skipPause(now time.Time, pause time.Duration) {
	if r.timers != nil {
		r.timers.postpone(pause)
	}
	if r.inspector != nil && !r.directions[rules.Client].paused {
		r.inspector.Pause(rules.Client, rules.Moment{Time: now.Add(-pause)})
		r.inspector.Resume(rules.Client, rules.Moment{Time: now})
	}
}

// processClock notices the pauses of the whole process. Each event loop notices its own.
type processClock struct {
	epoch time.Time
	mu    sync.Mutex
	// beatAt is an instant, and paused the sum of the pauses before it.
	beatAt, paused atomic.Int64
}

func (c *processClock) start() (stop func()) {
	c.epoch = time.Now()
	done := make(chan struct{})
	go func() {
		ticker := time.NewTicker(heartbeat)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				c.beat()
			case <-done:
				return
			}
		}
	}()
	return sync.OnceFunc(func() { done <- struct{}{} })
}

func (c *processClock) beat() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Since(c.epoch)
	c.paused.Add(int64(pauseIn(now - instant(c.beatAt.Load()))))
	c.beatAt.Store(int64(now))
}

// read returns the time and the sum of the pauses before it, whichever goroutine wakes first after one.
func (c *processClock) read() (time.Time, time.Duration) {
	for {
		paused, now := c.paused.Load(), time.Now()
		if now.Sub(c.epoch)-instant(c.beatAt.Load()) >= shortestPause {
			c.beat()
		} else if c.paused.Load() == paused {
			return now, time.Duration(paused)
		}
	}
}

// withTimeout is context.WithTimeout without the pauses. The cause of its end is os.ErrDeadlineExceeded.
func (c *processClock) withTimeout(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	start, before := c.read()
	go func() {
		for left := timeout; left > 0; {
			select {
			case <-time.After(left):
			case <-ctx.Done():
				return
			}
			now, paused := c.read()
			left = timeout - (now.Sub(start) - (paused - before))
		}
		cancel(os.ErrDeadlineExceeded)
	}()
	return ctx, func() { cancel(nil) }
}
