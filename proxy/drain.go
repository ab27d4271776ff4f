package proxy

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
)

const drainPoll = 10 * time.Millisecond

// StopAccepting closes the listeners. Open connections go on, and so do those that are in a handshake. What
// waits in the queue of a socket that another process shares is left to that process.
func (s *Server) StopAccepting() { s.stopAccepting() }

// Drain stops accepting, and waits until the open connections have ended or ctx is done. It returns
// ctx's error if some remain. Call Close afterwards.
func (s *Server) Drain(ctx context.Context) error {
	s.stopAccepting()
	for s.open.Load() > 0 {
		select {
		case <-time.After(drainPoll):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// CloseGradually is like Drain, but ends the connections one by one, the oldest first, at even intervals over a
// time. So their Wills and their reconnects do not all come at once. Each ends as it would at Close. It returns
// when none is left, the time is over, or ctx is done. Call Close afterwards.
func (s *Server) CloseGradually(ctx context.Context, over time.Duration) {
	s.stopAccepting()
	var queue []*relay
	// told counts those that have had their turn, and whose loop has yet to act on it.
	var told atomic.Int64
	// The turns of those that are left share the time that is left, so one that ends a handshake gets a turn too.
	for last, end := time.Now(), time.Now().Add(over); s.open.Load() > 0 && last.Before(end); {
		if len(queue) == 0 {
			queue = slices.Collect(s.registry.all())
		}
		leaving := told.Load() // first, so that one which closes meanwhile does not count as waiting
		turn := end.Sub(last) / time.Duration(max(len(queue), int(s.open.Load()-leaving), 1))
		if wait := time.Until(last.Add(turn)); wait > 0 {
			select {
			case <-time.After(min(wait, drainPoll)):
				continue
			case <-ctx.Done():
				return
			}
		}
		if last = last.Add(max(turn, 1)); len(queue) > 0 {
			r := queue[0]
			told.Add(1)
			r.transport.visit(func() {
				defer told.Add(-1)
				r.shutDown()
			})
			queue[0], queue = nil, queue[1:]
		}
	}
}
