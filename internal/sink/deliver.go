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

	"github.com/mqttwarden/mqttwarden/internal/format"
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
}

// deliver sends the backlog, oldest first, until it is drained or ctx ends.
func (s *sink) deliver(ctx context.Context) {
	c := &courier{sink: s, inUse: s.endpoint.Load(), pauses: backoff.NewExponentialBackOff()}
	c.pauses.InitialInterval, c.pauses.MaxInterval, c.pauses.Multiplier = s.options.Patience/150, s.options.Patience/3, 2
	defer close(s.delivering)
	defer func() { c.inUse.transport.close() }()
	for draining := s.draining; ctx.Err() == nil; {
		if c.step(ctx) {
			continue
		}
		if draining == nil && s.backlog.empty() && s.losses.pending() == 0 {
			return
		}
		select {
		case <-s.toDeliver:
		case <-draining:
			draining = nil
		case <-ctx.Done():
		}
	}
}

// step delivers one batch or notice, and reports whether there was any.
func (c *courier) step(ctx context.Context) bool {
	c.refresh()
	if count := c.losses.pending(); count > 0 && (c.backlog.empty() || time.Since(c.announced) >= reportInterval) {
		c.announce(ctx, count)
		return true
	}
	next, err := c.backlog.take(c.inUse.Batch)
	if err != nil {
		c.pause(ctx, attempt{err: fmt.Errorf("reading the spool: %w", err)})
		return true
	}
	if next.Len() == 0 {
		return false
	}
	events := parseRecords(next.Records)
	if !c.insist(ctx, events, c.count) {
		c.backlog.putBack(next)
		return true
	}
	c.lose(next.Len()-len(events), "their records in the spool were damaged")
	c.partial.Store(0)
	if err := c.backlog.finish(next); err != nil {
		c.log(zerolog.WarnLevel).Err(err).Msg("cannot update the spool; a restart may repeat findings")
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

func (c *courier) count(delivered, refused int) {
	c.delivered.Add(uint64(delivered))
	c.partial.Add(int64(delivered + refused))
}

func (c *courier) announce(ctx context.Context, count int64) {
	c.logLosses()
	if c.insist(ctx, []*format.Event{lossNotice(c.options.Sensor, count, c.losses.lastCause())}, func(int, int) {}) {
		c.losses.announced(count)
		c.toStore.raise()
	}
	c.announced = time.Now()
}

// insist sends events until each is delivered or refused for good. It returns false if ctx ends
// first, or if a refused notice would hold up findings that the receiver may well take.
func (c *courier) insist(ctx context.Context, events []*format.Event, count func(delivered, refused int)) bool {
	for len(events) > 0 {
		c.refresh()
		a := c.inUse.try(ctx, events)
		if len(a.refused) > 0 {
			if a.refused[0].Kind == format.Loss && !c.backlog.empty() {
				return false
			}
			a = c.settleRefusal(ctx, a)
		}
		settled := len(events) - len(a.again)
		count(settled-len(a.refused), len(a.refused))
		if events = a.again; settled > 0 {
			c.noteProgress(a.err == nil)
		}
		if ctx.Err() != nil && len(events) > 0 {
			return false
		}
		if a.err != nil {
			c.pause(ctx, a)
		}
	}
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

// pause records a failed attempt, and waits before the next.
func (c *courier) pause(ctx context.Context, a attempt) {
	c.retries.Add(1)
	since := time.Now()
	previous := c.outage.Load()
	if previous != nil {
		since = previous.since
	}
	c.outage.Store(&outage{since, a.err})
	if quiet := time.Since(c.warned); quiet >= time.Minute || (previous == nil && quiet >= reportInterval) {
		c.warned = time.Now()
		c.log(zerolog.WarnLevel).Err(a.err).Uint64("queued", c.stats().Queued).Msg("cannot deliver; will try again")
		c.logLosses()
	}
	retryNow := c.retryNow
	if a.pause > 0 {
		// The receiver named its time, and a shutdown or a reload does not change that.
		retryNow = nil
	}
	select {
	case <-time.After(max(c.pauses.NextBackOff(), a.pause)):
	case <-retryNow:
	case <-ctx.Done():
	}
}
