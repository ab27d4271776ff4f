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
}

// signal wakes a goroutine. Notifying never blocks.
type signal chan struct{}

func (s signal) notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// sink is a backlog with the goroutines that store and deliver it. It outlives reloads, which only
// change its endpoint.
type sink struct {
	options  *Options
	endpoint atomic.Pointer[endpoint]
	backlog  backlog
	losses   losses

	delivered, folded, retries atomic.Uint64
	// outage is nil while the receiver takes what it is sent.
	outage atomic.Pointer[outage]
	reopen atomic.Bool
	// doneInFlight counts the events that are delivered or refused, but whose batch is still in the backlog.
	doneInFlight atomic.Int64

	// toDeliver and toSpool signal new events, and retryNow cuts short the wait before a retry.
	toDeliver, toSpool, retryNow signal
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
		options: options, backlog: backlog{disk: disk}, stop: stop,
		toDeliver: make(signal, 1), toSpool: make(signal, 1), retryNow: make(signal, 1),
		draining: make(chan struct{}), senderDone: make(chan struct{}),
	}
	s.endpoint.Store(e)
	if disk != nil {
		s.losses.unannounced = disk.Lost()
		if disk.Len() > 0 {
			s.log(zerolog.InfoLevel).Int64("events", disk.Len()).Msg("delivering what the spool holds")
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
	if full = s.backlog.push(r); full == "" {
		s.toSpool.notify()
		s.toDeliver.notify()
	}
	return full
}

// offer adds an event, or drops it.
func (s *sink) offer(r record) {
	if full := s.push(r); full != "" {
		s.countDropped(1, full)
	}
}

// send waits for room. It drops the event if ctx ends or the receiver has been down too long.
func (s *sink) send(ctx context.Context, r record) {
	for {
		changed := s.backlog.changed()
		full := s.push(r)
		if full == "" {
			return
		}
		if ctx.Err() != nil || s.downTooLong() {
			s.countDropped(1, full)
			return
		}
		select {
		case <-changed:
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
	inMemory, onDisk, bytes := s.backlog.usage()
	return Stats{
		Name: s.endpoint.Load().displayName, Up: s.outage.Load() == nil,
		Queued: uint64(max(inMemory+onDisk-s.doneInFlight.Load(), 0)), QueuedBytes: uint64(bytes),
		Delivered: s.delivered.Load(), Folded: s.folded.Load(), Retries: s.retries.Load(), Dropped: uint64(s.losses.total()),
	}
}
