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

// signal wakes a goroutine. Raising it never blocks.
type signal chan struct{}

func (s signal) raise() {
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
	// partial counts what has been delivered of the batches under way.
	partial atomic.Int64

	// toDeliver and toStore tell of new events, and retryNow ends a pause.
	toDeliver, toStore, retryNow signal
	// draining is closed to say that no more events will come.
	draining chan struct{}
	stop     context.CancelFunc
	// delivering ends with the goroutine that delivers, and storing with those that serve the spool.
	delivering chan struct{}
	storing    sync.WaitGroup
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
		toDeliver: make(signal, 1), toStore: make(signal, 1), retryNow: make(signal, 1),
		draining: make(chan struct{}), delivering: make(chan struct{}),
	}
	s.endpoint.Store(e)
	if disk != nil {
		s.losses.unannounced = disk.Lost()
		if disk.Len() > 0 {
			s.log(zerolog.InfoLevel).Int64("events", disk.Len()).Msg("delivering what the spool holds")
		}
		s.storing.Go(func() { s.store(ctx) })
		s.storing.Go(func() { s.syncEverySecond(ctx) })
	}
	go s.deliver(ctx)
	return s
}

func (s *sink) log(level zerolog.Level) *zerolog.Event {
	return s.options.Log.WithLevel(level).Str("sink", s.endpoint.Load().title)
}

// push adds an event, or says what is full.
func (s *sink) push(r record) (full string) {
	if full = s.backlog.push(r); full == "" {
		s.toStore.raise()
		s.toDeliver.raise()
	}
	return full
}

// offer adds an event, or drops it.
func (s *sink) offer(r record) {
	if full := s.push(r); full != "" {
		s.lose(1, full)
	}
}

// send waits for room, for as long as there is hope of any.
func (s *sink) send(ctx context.Context, r record) {
	for {
		changed := s.backlog.changed()
		full := s.push(r)
		if full == "" {
			return
		}
		if ctx.Err() != nil || s.hopeless() {
			s.lose(1, full)
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-time.After(s.options.Patience / 20):
		}
	}
}

// hopeless reports whether the receiver has failed for longer than anyone should wait for it.
func (s *sink) hopeless() bool {
	outage := s.outage.Load()
	return outage != nil && time.Since(outage.since) >= s.options.Patience
}

func (s *sink) stats() Stats {
	inMemory, onDisk, bytes := s.backlog.usage()
	return Stats{
		Name: s.endpoint.Load().title, Up: s.outage.Load() == nil,
		Queued: uint64(max(inMemory+onDisk-s.partial.Load(), 0)), QueuedBytes: uint64(bytes),
		Delivered: s.delivered.Load(), Folded: s.folded.Load(), Retries: s.retries.Load(), Dropped: uint64(s.losses.total()),
	}
}
