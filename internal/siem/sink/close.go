package sink

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var errOutOfTime = errors.New("the receiver had not taken them when the time to stop ran out")

// stopTimeout bounds each wait for a goroutine, which a hung disk or an unread pipe may block for ever.
func (s *sink) stopTimeout() time.Duration {
	if s.unhurried.Load() {
		return 3 * time.Second
	}
	return 400 * time.Millisecond
}

// Unhurried makes Close wait several seconds for a slow disk, where no exit has to be on time.
func (s *Set) Unhurried() {
	for _, each := range *s.sinks.Load() {
		each.unhurried.Store(true)
	}
}

func (s *sink) awaitSender() {
	select {
	case <-s.senderDone:
	case <-time.After(s.stopTimeout()):
	}
}

// close delivers what it can until ctx ends or the receiver has been down too long, and spools the rest.
func (s *sink) close(ctx context.Context) error {
	close(s.draining)
	s.retryNow.notify()
	for waiting := true; waiting; {
		select {
		case <-s.senderDone:
			waiting = false
		case <-ctx.Done():
			waiting = false
		case <-time.After(s.options.DownTimeout / 20):
			waiting = !s.downTooLong()
		}
	}
	s.stop()
	if s.findings.backlog.disk == nil {
		s.awaitSender()
	} else {
		s.awaitSpool()
	}
	s.logLosses()
	return errors.Join(s.undelivered(&s.findings), s.undelivered(&s.activity))
}

func (s *sink) awaitSpool() {
	stored := make(chan struct{})
	go func() {
		defer close(stored)
		s.spooling.Wait()
		s.sync()
	}()
	select {
	case <-stored:
	case <-time.After(3 * s.stopTimeout()):
	}
}

// undelivered returns an *undeliveredError, or nil if all was delivered.
func (s *sink) undelivered(l *lane) error {
	inMemory, onDisk, _ := l.backlog.usage()
	if onDisk > 0 {
		onDisk -= l.doneInFlight.Load()
	} else {
		inMemory -= l.doneInFlight.Load()
	}
	e := &undeliveredError{Sink: s.endpoint.Load().displayName, Spooled: onDisk, Lost: inMemory + l.losses.total(), sort: l.sort}
	if e.Spooled+e.Lost == 0 {
		return nil
	}
	if outage := s.outage.Load(); outage != nil {
		e.Cause = outage.err
	} else if inMemory+onDisk > 0 {
		e.Cause = errOutOfTime
	} else {
		e.Cause = l.losses.lastCause()
	}
	return e
}

// undeliveredError says what a sink had not delivered when it was closed.
type undeliveredError struct {
	Sink string
	// Spooled events go out in the next run. Lost ones, which include those dropped earlier, never do.
	Spooled, Lost int64
	Cause         error
	sort          *eventSort
}

func (e *undeliveredError) Error() string {
	return fmt.Sprintf("sink %s: could not deliver %s (%d kept in the spool, %d lost): %v",
		e.Sink, e.sort.count(e.Spooled+e.Lost), e.Spooled, e.Lost, e.Cause)
}

func (e *undeliveredError) Unwrap() error { return e.Cause }
