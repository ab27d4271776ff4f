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

// sender is the state of the goroutine that delivers a sink's backlog.
type sender struct {
	*sink
	// inUse is the endpoint whose transport may be open.
	inUse *endpoint
	// backoff gives the pause after each failed attempt.
	backoff     *backoff.ExponentialBackOff
	warnedAt    time.Time
	announcedAt map[*lane]time.Time

	// inFlight has more than one delivery only while a receiver's acknowledgements are awaited.
	inFlight []*delivery
	// nextPoll is zero while none is awaited.
	polledAt, nextPoll time.Time
	pollInterval       time.Duration
}

func newSender(s *sink) *sender {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval, pauses.Multiplier = s.options.DownTimeout/150, s.options.DownTimeout/3, 2
	return &sender{sink: s, inUse: s.endpoint.Load(), backoff: pauses, announcedAt: map[*lane]time.Time{}}
}

// run sends the backlog, oldest first, until it is drained or ctx ends.
func (s *sender) run(ctx context.Context) {
	defer close(s.senderDone)
	defer func() { s.inUse.transport.close() }()
	defer s.requeueInFlight()
	for draining := s.draining; ctx.Err() == nil; {
		if s.poll(ctx); s.sendNext(ctx) {
			continue
		}
		if draining == nil && s.findings.idle() && s.activity.idle() && len(s.inFlight) == 0 {
			return
		}
		select {
		case <-s.toDeliver:
		case <-s.pollTimer():
		case <-draining:
			if draining = nil; !s.nextPoll.IsZero() {
				s.pollSoon()
			}
		case <-ctx.Done():
		}
	}
}

// sendNext sends one batch or notice, and reports whether there was any.
func (s *sender) sendNext(ctx context.Context) bool {
	defer s.commitDone()
	s.applyReload()
	s.findingWaits.clear()
	return s.sendFrom(ctx, &s.findings) || !s.findingsUnsent() && s.sendFrom(ctx, &s.activity)
}

// findingsUnsent reports whether any have not had their first attempt, as while they are written to the spool.
func (s *sender) findingsUnsent() bool {
	inMemory, onDisk, _ := s.findings.backlog.usage()
	unsent := inMemory + onDisk
	held, _ := s.batchesInFlight(&s.findings)
	for _, b := range held {
		unsent -= int64(b.Len())
	}
	return unsent > 0
}

func (s *sender) sendFrom(ctx context.Context, l *lane) bool {
	if s.resumeSetAside(ctx, l) || s.resendOverdue(ctx, l) {
		return true
	}
	held, full := s.batchesInFlight(l)
	if full {
		return false
	}
	if count := l.losses.pending(); count > 0 && (l.backlog.empty() || time.Since(s.announcedAt[l]) >= reportInterval) {
		s.announceLosses(ctx, l, count)
		return true
	}
	next, err := l.backlog.take(s.inUse.Batch, held)
	if err != nil {
		s.waitToRetry(ctx, l, attempt{err: fmt.Errorf("reading the spool: %w", err)})
		return true
	}
	if next.Len() == 0 {
		return false
	}
	if events := parseRecords(next.Records); s.sendUntilDone(ctx, s.begin(&delivery{lane: l, batch: next}), events, 0) {
		s.countDropped(l, next.Len()-len(events), "their records in the spool were damaged")
	}
	return true
}

// resumeSetAside goes on with a delivery that let findings go first, and reports whether there was any.
func (s *sender) resumeSetAside(ctx context.Context, l *lane) bool {
	for _, d := range s.inFlight {
		if events := d.setAside; d.lane == l && events != nil {
			if d.setAside = nil; !s.sendUntilDone(ctx, d, events, d.tries) {
				l.losses.markAnnounced(-d.lossCount)
			}
			return true
		}
	}
	return false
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

// applyReload closes the transport if a reload has replaced the endpoint, or its file is to be reopened.
func (s *sender) applyReload() {
	reopen := s.reopen.Swap(false) && s.inUse.scheme.protocol == fileProtocol
	if current := s.endpoint.Load(); current != s.inUse || reopen {
		s.inUse.transport.close()
		s.inUse = current
	}
}

func (s *sender) announceLosses(ctx context.Context, l *lane, count int64) {
	s.logLossesOf(l)
	notice := l.sort.lossNotice(s.options.Sensor, count, l.losses.lastCause())
	if s.sendUntilDone(ctx, s.begin(&delivery{lane: l, lossCount: count}), []*format.Event{notice}, 0) {
		l.losses.markAnnounced(count)
		s.toSpool.notify()
	}
	s.announcedAt[l] = time.Now()
}

// sendUntilDone sends events until each is accepted or permanently refused, or sets activity aside for a
// finding. It returns false if ctx ends first, or if the receiver refuses a loss notice while events wait
// behind it. tries counts the earlier times that the receiver accepted these events and did not acknowledge them.
func (s *sender) sendUntilDone(ctx context.Context, d *delivery, events []*format.Event, tries int) bool {
	for d.sending = true; len(events) > 0; {
		if d.lane == &s.activity {
			if s.findingWaits.clear(); s.findingsUnsent() {
				d.setAside, d.tries = events, tries
				return true
			}
		}
		s.applyReload()
		a := s.inUse.try(ctx, events)
		if len(a.refused) > 0 {
			if a.refused[0].Kind == format.Loss && !d.lane.backlog.empty() {
				d.sending = false
				return false
			}
			a = s.handleRefusal(ctx, d.lane, a)
		}
		taken := len(events) - len(a.retry)
		delivered := taken - len(a.refused)
		if a.receipt != nil {
			delivered -= len(a.receipt.events)
			s.expectAck(d, a.receipt, tries)
		}
		s.countDone(d, delivered, len(a.refused))
		// A re-send that is accepted does not end an outage: only its acknowledgement does.
		if events = a.retry; taken > 0 && (tries == 0 || a.receipt == nil) {
			s.noteProgress(a.err == nil)
		}
		if ctx.Err() != nil && len(events) > 0 {
			return false
		}
		if a.err != nil {
			s.waitToRetry(ctx, d.lane, a)
		}
	}
	d.sending = false
	return true
}

// handleRefusal drops refused events only if the receiver accepts a loss notice for them. A receiver
// that refuses the notice too is misconfigured, so the events are kept and retried.
func (s *sender) handleRefusal(ctx context.Context, l *lane, a attempt) attempt {
	count := int64(len(a.refused))
	if a.refused[0].Kind != format.Loss {
		noticeAttempt := s.inUse.try(ctx, []*format.Event{l.sort.lossNotice(s.options.Sensor, count, errRefusedByReceiver)})
		if len(noticeAttempt.retry)+len(noticeAttempt.refused) == 0 {
			s.countDropped(l, len(a.refused), fmt.Sprintf("%v, first %s: %v", errRefusedByReceiver, a.refused[0].ID, a.refusal))
			l.losses.markAnnounced(count)
			if noticeAttempt.receipt != nil {
				s.expectAck(s.begin(&delivery{lane: l, lossCount: count}), noticeAttempt.receipt, 0)
			}
			return a
		}
	}
	return attempt{retry: slices.Concat(a.refused, a.retry), err: cmp.Or(a.err, a.refusal), retryAfter: a.retryAfter}
}

// noteProgress ends an outage. It logs the recovery only if the receiver took the whole attempt.
func (s *sender) noteProgress(fully bool) {
	s.backoff.Reset()
	if outage := s.outage.Swap(nil); outage != nil && fully {
		s.log(zerolog.InfoLevel).Stringer("after", time.Since(outage.since).Round(time.Millisecond)).Msg("the sink takes findings again")
	}
}

func (s *sender) noteFailure(err error) {
	s.retries.Add(1)
	since := time.Now()
	previous := s.outage.Load()
	if previous != nil {
		since = previous.since
	}
	s.outage.Store(&outage{since, err})
	if quiet := time.Since(s.warnedAt); quiet >= time.Minute || (previous == nil && quiet >= reportInterval) {
		s.warnedAt = time.Now()
		s.log(zerolog.WarnLevel).Err(err).Uint64("queued", s.stats().Queued).Msg("cannot deliver; will try again")
		s.logLosses()
	}
}

// waitToRetry records a failed attempt, and waits before the next. It polls meanwhile, since a
// receiver whose ack channel is full takes nothing until acknowledgements are fetched.
func (s *sender) waitToRetry(ctx context.Context, l *lane, a attempt) {
	s.noteFailure(a.err)
	retryNow, findingWaits := s.retryNow, s.findingWaits
	if a.retryAfter > 0 {
		// Retry-After is honoured even through a shutdown or a reload.
		retryNow = nil
	}
	if a.retryAfter > 0 || l == &s.findings {
		findingWaits = nil
	}
	for over := time.After(max(s.backoff.NextBackOff(), a.retryAfter)); ; {
		select {
		case <-s.pollTimer():
			if !s.poll(ctx) || a.retryAfter > 0 {
				continue
			}
		case <-over:
			// If their acks never come the channel stays full, so the retry needs a new one.
			s.abandonOverdueChannels()
		case <-retryNow:
		case <-findingWaits:
		case <-ctx.Done():
		}
		return
	}
}
