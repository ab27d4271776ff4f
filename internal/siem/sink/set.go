// Package sink delivers findings and activity to files, syslog, Splunk, Elasticsearch or OpenSearch, and webhooks.
//
// Each sink has a backlog and a goroutine of its own, so a dead one stalls nothing else. Delivery is
// at least once. What has to be dropped is counted, logged, and announced to the receiver.
package sink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/siem/fold"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/siem/spool"
	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
	"github.com/mqttwarden/mqttwarden/rules"
)

// The defaults of Options.
const (
	defaultSpoolSize   scalar.Size = 1 << 30
	defaultDownTimeout             = 15 * time.Second
)

// Options configures a Set.
type Options struct {
	Sinks []Config
	Fold  fold.Config
	// SpoolDir keeps undelivered findings on disk. The sinks share SpoolSize equally.
	SpoolDir  string
	SpoolSize scalar.Size
	// DownTimeout is how long a receiver may fail before Send and Close stop waiting for it. The pause
	// between attempts grows to about a third of it.
	DownTimeout time.Duration
	// Version is the program's. Sensor names this node, and defaults to the host's name.
	Version, Sensor string
	// Log must not block in a proxy.
	Log zerolog.Logger
}

func (o Options) withDefaults() *Options {
	if o.Sensor == "" {
		o.Sensor, _ = os.Hostname()
	}
	o.SpoolSize = cmp.Or(o.SpoolSize, defaultSpoolSize)
	o.DownTimeout = cmp.Or(o.DownTimeout, defaultDownTimeout)
	o.Version = cmp.Or(o.Version, "dev")
	return &o
}

// Set is a group of sinks. It is safe for concurrent use.
type Set struct {
	options *Options
	// sinks is replaced whole, under mu.
	sinks atomic.Pointer[[]*sink]

	// changing is held through a Reload or a Close, and guards the fields below it.
	changing sync.Mutex
	spool    *spool.Dir
	// unclaimed holds the spool's queues that no sink serves.
	unclaimed []*spool.Queue

	// mu orders the findings. It is never held across I/O, except while Send waits for room.
	mu     sync.Mutex
	folder *fold.Folder
	// enqueue drops or waits, as the current caller wants. The folder's callback uses it for counts.
	enqueue enqueueFunc
	// rendered is reused, so that a record can be a copy with no spare capacity.
	rendered []byte
	// foldTimer ends the folder's intervals by the wall clock, from the first Offer on.
	foldTimer *time.Timer
	closed    bool
}

// Open starts the sinks. A receiver need not be up, but every file and secret must be readable.
func Open(options Options) (*Set, error) {
	s := &Set{options: options.withDefaults()}
	s.sinks.Store(new([]*sink))
	s.folder = fold.New(options.Fold, s.dispatchCount)
	if options.SpoolDir != "" {
		var err error
		if s.spool, err = spool.Open(options.SpoolDir); err != nil {
			return nil, err
		}
		if s.unclaimed, err = s.spool.Queues(); err != nil {
			return nil, errors.Join(err, s.spool.Close())
		}
	}
	if err := s.Reload(options.Sinks, options.Fold); err != nil {
		return nil, errors.Join(err, s.Close(context.Background()))
	}
	return s, nil
}

// Offer queues a live finding and never blocks. A sink with no room drops it.
func (s *Set) Offer(finding rules.Finding) {
	if len(*s.sinks.Load()) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.foldTimer == nil {
		s.foldTimer = time.AfterFunc(tickInterval, s.tick)
	}
	s.add(&finding, (*sink).offer)
}

// Send queues a finding from a capture, and waits for room unless ctx has ended or the receiver
// has been down for DownTimeout. Folding follows the findings' own time.
func (s *Set) Send(ctx context.Context, finding rules.Finding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(&finding, waitForRoom(ctx))
}

// enqueueFunc gives a record to a sink, and decides what happens if there is no room.
type enqueueFunc func(to *sink, r record)

func waitForRoom(ctx context.Context) enqueueFunc {
	return func(to *sink, r record) { to.send(ctx, r) }
}

func (s *Set) add(finding *rules.Finding, enqueue enqueueFunc) {
	if s.closed || len(*s.sinks.Load()) == 0 {
		return
	}
	s.enqueue = enqueue
	passes := s.folder.Add(finding)
	var r record
	for _, to := range *s.sinks.Load() {
		switch e := to.endpoint.Load(); {
		case !e.wants(finding):
		case !passes && enabled(e.Fold):
			to.folded.Add(uint64(finding.Faults()))
		default:
			if r.line == nil {
				r = s.render(format.NewEvent(finding))
			}
			enqueue(to, r)
		}
	}
}

func (s *Set) dispatchCount(count *format.Event) {
	r := s.render(count)
	for _, to := range *s.sinks.Load() {
		if e := to.endpoint.Load(); enabled(e.Fold) && e.wants(&count.Finding) {
			s.enqueue(to, r)
		}
	}
}

func (s *Set) render(event *format.Event) record {
	s.rendered = format.Encoder{}.Append(s.rendered[:0], event)
	return record{line: bytes.Clone(s.rendered), kill: event.Killed(), activity: event.Kind == format.Activity}
}

const tickInterval = 250 * time.Millisecond

func (s *Set) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.enqueue = (*sink).offer
		s.folder.Advance(time.Now())
		s.foldTimer.Reset(tickInterval)
	}
}

// Reopen makes each file sink open its path anew.
func (s *Set) Reopen() {
	for _, each := range *s.sinks.Load() {
		each.reopen.Store(true)
		each.toDeliver.notify()
	}
}

// Stats describes the sinks, in the order of their configs.
func (s *Set) Stats() (stats []Stats) {
	for _, each := range *s.sinks.Load() {
		stats = append(stats, each.stats())
	}
	return stats
}

// Close sends the last counts, and waits until each sink has delivered all or been down for
// DownTimeout, or ctx ends; stopping then takes 1.2s more at most. Its error names each sink
// that left events undelivered.
func (s *Set) Close(ctx context.Context) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil
	}
	s.closed = true
	if s.foldTimer != nil {
		s.foldTimer.Stop()
	}
	s.enqueue = waitForRoom(ctx)
	s.folder.Flush()
	s.mu.Unlock()

	err := closeAll(ctx, *s.sinks.Load())
	if s.spool != nil {
		if unlock := s.spool.Close(); unlock != nil {
			err = errors.Join(err, fmt.Errorf("unlocking the spool: %w", unlock))
		}
	}
	return err
}

func closeAll(ctx context.Context, sinks []*sink) error {
	errs := make([]error, len(sinks))
	var closing sync.WaitGroup
	for i, each := range sinks {
		closing.Go(func() { errs[i] = each.close(ctx) })
	}
	closing.Wait()
	return errors.Join(errs...)
}
