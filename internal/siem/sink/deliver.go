package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

var errRefusedByReceiver = errors.New("the receiver refused them")

// courier is the state of the goroutine that delivers a sink's backlog.
type courier struct {
	*sink
	// inUse is the endpoint whose transport may be open.
	inUse *endpoint
	// pauses grow from one failed attempt to the next.
	pauses            *backoff.ExponentialBackOff
	announced, warned time.Time

	// underWay has more than one delivery only while a receiver's acknowledgements are awaited.
	underWay []*delivery
	// nextPoll is zero while none is awaited.
	polled, nextPoll time.Time
	pollPause        time.Duration
}

// deliver sends the backlog, oldest first, until it is drained or ctx ends.
func (s *sink) deliver(ctx context.Context) {
	c := &courier{sink: s, inUse: s.endpoint.Load(), pauses: backoff.NewExponentialBackOff()}
	c.pauses.InitialInterval, c.pauses.MaxInterval, c.pauses.Multiplier = s.options.Patience/150, s.options.Patience/3, 2
	defer close(s.delivering)
	defer func() { c.inUse.transport.close() }()
	defer c.giveBack()
	for draining := s.draining; ctx.Err() == nil; {
		if c.poll(ctx); c.step(ctx) {
			continue
		}
		if draining == nil && s.backlog.empty() && s.losses.pending() == 0 && len(c.underWay) == 0 {
			return
		}
		select {
		case <-s.toDeliver:
		case <-c.pollTimer():
		case <-draining:
			if draining = nil; !c.nextPoll.IsZero() {
				c.pollSoon()
			}
		case <-ctx.Done():
		}
	}
}

// step sends one batch or notice, and reports whether there was any.
func (c *courier) step(ctx context.Context) bool {
	defer c.finishSettled()
	if c.refresh(); c.resendOverdue(ctx) {
		return true
	}
	held, full := c.batchesUnderWay()
	if full {
		return false
	}
	if count := c.losses.pending(); count > 0 && (c.backlog.empty() || time.Since(c.announced) >= reportInterval) {
		c.announce(ctx, count)
		return true
	}
	next, err := c.backlog.take(c.inUse.Batch, held)
	if err != nil {
		c.pause(ctx, attempt{err: fmt.Errorf("reading the spool: %w", err)})
		return true
	}
	if next.Len() == 0 {
		return false
	}
	if events := parseRecords(next.Records); c.insist(ctx, c.begin(&delivery{batch: next}), events, 0) {
		c.lose(next.Len()-len(events), "their records in the spool were damaged")
	}
	return true
}

func parseRecords(records [][]byte) []*format.Event {
	events := make([]*format.Event, 0, len(records))
	for _, record := range records {
		if event, err := format.ParseJSON(record); err == nil {
			events = append(events, event)
		}
	}
	return events
}

// refresh takes up a reload, and a request to reopen.
func (c *courier) refresh() {
	reopen := c.reopen.Swap(false) && c.inUse.is("file")
	if current := c.endpoint.Load(); current != c.inUse || reopen {
		c.inUse.transport.close()
		c.inUse = current
	}
}

func (c *courier) announce(ctx context.Context, count int64) {
	c.logLosses()
	notice := lossNotice(c.options.Sensor, count, c.losses.lastCause())
	if c.insist(ctx, c.begin(&delivery{announces: count}), []*format.Event{notice}, 0) {
		c.losses.announced(count)
		c.toStore.raise()
	}
	c.announced = time.Now()
}

// insist sends events until each is accepted or refused for good. It returns false if ctx ends
// first, or if a refused notice would hold up findings that the receiver may well take. tries counts
// the times that they were accepted before, and never acknowledged.
func (c *courier) insist(ctx context.Context, d *delivery, events []*format.Event, tries int) bool {
	for d.sending = true; len(events) > 0; {
		c.refresh()
		a := c.inUse.try(ctx, events)
		if len(a.refused) > 0 {
			if a.refused[0].Kind == format.Loss && !c.backlog.empty() {
				d.sending = false
				return false
			}
			a = c.settleRefusal(ctx, a)
		}
		taken := len(events) - len(a.again)
		delivered := taken - len(a.refused)
		if a.receipt != nil {
			delivered -= len(a.receipt.events)
			c.awaitAck(d, a.receipt, tries)
		}
		c.settle(d, delivered, len(a.refused))
		// A receiver that goes on accepting the same events, and stores none, is not back.
		if events = a.again; taken > 0 && (tries == 0 || a.receipt == nil) {
			c.noteProgress(a.err == nil)
		}
		if ctx.Err() != nil && len(events) > 0 {
			return false
		}
		if a.err != nil {
			c.pause(ctx, a)
		}
	}
	d.sending = false
	return true
}

// settleRefusal gives refused events up only if the receiver takes the notice that says so. One
// that refuses that too is set up wrongly, and the events wait until it is mended.
func (c *courier) settleRefusal(ctx context.Context, a attempt) attempt {
	count := int64(len(a.refused))
	if a.refused[0].Kind != format.Loss {
		told := c.inUse.try(ctx, []*format.Event{lossNotice(c.options.Sensor, count, errRefusedByReceiver)})
		if len(told.again)+len(told.refused) == 0 {
			c.lose(len(a.refused), fmt.Sprintf("%v, first %s: %v", errRefusedByReceiver, a.refused[0].ID, a.refusal))
			c.losses.announced(count)
			if told.receipt != nil {
				c.awaitAck(c.begin(&delivery{announces: count}), told.receipt, 0)
			}
			return a
		}
	}
	return attempt{again: slices.Concat(a.refused, a.again), err: cmp.Or(a.err, a.refusal), pause: a.pause}
}

// noteProgress notes that the receiver took something, and whether it took all.
func (c *courier) noteProgress(fully bool) {
	c.pauses.Reset()
	if outage := c.outage.Swap(nil); outage != nil && fully {
		c.log(zerolog.InfoLevel).Stringer("after", time.Since(outage.since).Round(time.Millisecond)).Msg("the sink takes findings again")
	}
}

func (c *courier) noteFailure(err error) {
	c.retries.Add(1)
	since := time.Now()
	previous := c.outage.Load()
	if previous != nil {
		since = previous.since
	}
	c.outage.Store(&outage{since, err})
	if quiet := time.Since(c.warned); quiet >= time.Minute || (previous == nil && quiet >= reportInterval) {
		c.warned = time.Now()
		c.log(zerolog.WarnLevel).Err(err).Uint64("queued", c.stats().Queued).Msg("cannot deliver; will try again")
		c.logLosses()
	}
}

// pause records a failed attempt, and waits before the next. It polls meanwhile, since a receiver whose
// channel is full takes nothing until acknowledgements are fetched.
func (c *courier) pause(ctx context.Context, a attempt) {
	c.noteFailure(a.err)
	retryNow := c.retryNow
	if a.pause > 0 {
		// The receiver named its time, and a shutdown or a reload does not change that.
		retryNow = nil
	}
	for over := time.After(max(c.pauses.NextBackOff(), a.pause)); ; {
		select {
		case <-c.pollTimer():
			if !c.poll(ctx) || a.pause > 0 {
				continue
			}
		case <-over:
			// A channel that is full of overdue requests may stay so for ever.
			c.retireOverdue()
		case <-retryNow:
		case <-ctx.Done():
		}
		return
	}
}
