package sink

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/siem/spool"
)

// Stats describes one sink.
type Stats struct {
	// Name is unique in a Set, and holds no secret.
	Name string
	// Up is false from a failed attempt until one succeeds.
	Up bool
	// Queued and QueuedBytes are what waits now, in memory and in the spool.
	Queued, QueuedBytes uint64
	// Delivered and Dropped count events, Folded the findings that became part of a count, and
	// Retries the attempts that failed.
	Delivered, Folded, Retries, Dropped uint64
	// Activity counts those events, which none of the counts above includes.
	Activity LaneStats
}

// signal wakes a goroutine. Notifying never blocks.
type signal chan struct{}

func (s signal) notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// clear forgets a notification that nobody has taken.
func (s signal) clear() {
	select {
	case <-s:
	default:
	}
}

// sink is two lanes with the goroutines that store and deliver them. It outlives reloads, which only
// change its endpoint.
type sink struct {
	options            *Options
	endpoint           atomic.Pointer[endpoint]
	findings, activity lane

	folded, retries atomic.Uint64
	// outage is nil while the receiver takes what it is sent.
	outage atomic.Pointer[outage]
	reopen atomic.Bool
	// unhurried gives close more patience.
	unhurried atomic.Bool

	// toDeliver and toSpool signal new events, and retryNow cuts short the wait before a retry.
	toDeliver, toSpool, retryNow signal
	// findingWaits cuts that wait short only for activity.
	findingWaits signal
	// draining is closed to say that no more events will come.
	draining chan struct{}
	stop     context.CancelFunc
	// senderDone is closed when the sender returns. spooling waits for the goroutines that write the spool.
	senderDone chan struct{}
	spooling   sync.WaitGroup
}

// outage is a run of failed attempts.
type outage struct {
	since time.Time
	err   error
}

func startSink(e *endpoint, disk *spool.Queue, options *Options) *sink {
	ctx, stop := context.WithCancel(context.Background())
	s := &sink{
		options: options, stop: stop, findingWaits: make(signal, 1),
		toDeliver: make(signal, 1), toSpool: make(signal, 1), retryNow: make(signal, 1),
		draining: make(chan struct{}), senderDone: make(chan struct{}),
	}
	s.endpoint.Store(e)
	s.findings.sort, s.activity.sort = findingSort, activitySort
	s.activity.backlog.yieldsTo = &s.findings.backlog
	if disk != nil {
		s.findings.backlog.disk, s.activity.backlog.disk = disk, disk.Activity()
		s.findings.losses.unannounced, s.activity.losses.unannounced = disk.Lost(), disk.Activity().Lost()
		if waiting := disk.Len() + disk.Activity().Len(); waiting > 0 {
			s.log(zerolog.InfoLevel).Int64("events", waiting).Msg("delivering what the spool holds")
		}
		s.spooling.Go(func() { s.writeSpool(ctx) })
		s.spooling.Go(func() { s.syncEverySecond(ctx) })
	}
	go newSender(s).run(ctx)
	return s
}

func (s *sink) log(level zerolog.Level) *zerolog.Event {
	return s.options.Log.WithLevel(level).Str("sink", s.endpoint.Load().displayName)
}

// push adds an event, or returns why there is no room.
func (s *sink) push(r record) (full string) {
	if full = s.laneOf(r).backlog.push(r); full != "" {
		return full
	}
	if !r.activity {
		s.countDropped(&s.activity, s.activity.backlog.yieldMemory(), pushedOut)
		s.findingWaits.notify()
	}
	s.toSpool.notify()
	s.toDeliver.notify()
	return ""
}

// offer adds an event, or drops it.
func (s *sink) offer(r record) {
	if full := s.push(r); full != "" {
		s.countDropped(s.laneOf(r), 1, full)
	}
}

// send waits for room. It drops the event if ctx ends or the receiver has been down too long.
func (s *sink) send(ctx context.Context, r record) {
	for {
		findingsLeft, activityLeft := s.findings.backlog.changed(), s.activity.backlog.changed()
		giveUp := ctx.Err() != nil || s.downTooLong()
		// While it can wait, a finding pushes no activity out.
		full := "activity has the room"
		if giveUp || r.activity || !s.activity.backlog.mustYieldFor(r) {
			full = s.push(r)
		}
		if full == "" {
			return
		}
		if giveUp {
			s.countDropped(s.laneOf(r), 1, full)
			return
		}
		select {
		case <-findingsLeft:
		case <-activityLeft:
		case <-ctx.Done():
		case <-time.After(s.options.DownTimeout / 20):
		}
	}
}

// downTooLong reports whether every attempt has failed for Options.DownTimeout.
func (s *sink) downTooLong() bool {
	outage := s.outage.Load()
	return outage != nil && time.Since(outage.since) >= s.options.DownTimeout
}

func (s *sink) stats() Stats {
	f := s.findings.stats()
	return Stats{
		Name: s.endpoint.Load().displayName, Up: s.outage.Load() == nil, Activity: s.activity.stats(),
		Queued: f.Queued, QueuedBytes: f.QueuedBytes, Delivered: f.Delivered, Dropped: f.Dropped,
		Folded: s.folded.Load(), Retries: s.retries.Load(),
	}
}
