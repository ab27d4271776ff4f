// Package store shares sessions between proxies through Redis or Valkey. Package handover holds the
// protocol; this one drives it with a clock and a server.
//
// Wire it up in this order: New, rules.New with the Store in its Options, Start with the engine's
// SetSeed, serve, close every connection, AwaitAnswers, Close.
package store

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/cluster/handover"
)

const (
	exchangeTimeout = 2 * time.Second
	// reminder is the time between two log lines about one outage.
	reminder = time.Minute
)

// Stats counts what a Store has done. All but Up, Nodes and Queued only grow.
type Stats = handover.Counts

// Store is a rules.Store. It is safe for concurrent use.
type Store struct {
	log    zerolog.Logger
	server *redis
	wake   chan struct{}
	// unanswered counts the claims whose answer has yet to be delivered.
	unanswered sync.WaitGroup

	// These are set by Start.
	abort context.CancelFunc
	done  chan struct{}

	mu      sync.Mutex
	node    *handover.Node
	closing bool

	// These belong to the goroutine of run.
	setSeed   func([16]byte)
	seed      [16]byte
	warned    time.Time
	lastError error
}

// New checks the options and reads the certificate files. It does not connect.
func New(options Options) (*Store, error) {
	options = options.withDefaults()
	option, err := options.client()
	if err != nil {
		return nil, err
	}
	s := &Store{
		log:  options.Log.With().Str("store", option.InitAddress[0]).Logger(),
		wake: make(chan struct{}, 1),
		node: handover.NewNode(rand.Text(), options.Lease, options.Queue),
	}
	s.server = &redis{option: option, prefix: options.Prefix, ttl: milliseconds(options.TTL), asked: s.asked}
	_, _ = rand.Read(s.server.seed[:]) // It never fails.
	return s, nil
}

// Start joins the other nodes and keeps in touch with the server until Close. It waits up to 2s for
// the first contact; a server that is down is logged and tried again. setSeed gets the shared seed
// once it is known, and again if it changes.
func (s *Store) Start(setSeed func(seed [16]byte)) {
	var ctx context.Context
	ctx, s.abort = context.WithCancel(context.Background())
	s.setSeed, s.done = setSeed, make(chan struct{})
	// The first round reads the server's clock. Only the second can publish a mark, which other nodes wait for.
	if s.exchange(ctx); s.lastError == nil {
		s.exchange(ctx)
	}
	go s.run(ctx)
}

// Claim implements rules.Store.
func (s *Store) Claim(key string, loaded func(record []byte, current bool)) (release func(record []byte)) {
	s.unanswered.Add(1)
	var ticket *handover.Ticket
	s.update(func() (answers []handover.Answer) {
		ticket, answers = s.node.Claim(time.Now(), key, loaded)
		return answers
	})
	return func(record []byte) { s.tell(func() { s.node.Release(ticket, record) }) }
}

func (s *Store) asked(mark handover.Stamp) { s.tell(func() { s.node.Ask(mark) }) }

// update changes the node under the lock, and delivers its answers outside it.
func (s *Store) update(change func() []handover.Answer) {
	s.mu.Lock()
	answers := change()
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
	for _, answer := range answers {
		s.deliver(answer)
	}
}

// deliver runs the engine, whose panic must cost one connection and not the process.
func (s *Store) deliver(answer handover.Answer) {
	defer s.unanswered.Done()
	defer func() {
		if cause := recover(); cause != nil {
			s.log.Error().Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).Msg("a connection's last verdicts were lost")
		}
	}()
	answer.Deliver()
}

func (s *Store) tell(change func()) {
	s.update(func() []handover.Answer {
		change()
		return nil
	})
}

// Stats returns the counts so far.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.node.Counts()
}

// AwaitAnswers returns once every claim has its answer, and so the engine has reported the verdicts
// that waited for one. If ctx ends first, the server is given up for good and those claims fail.
// Call it after the last connection has closed.
func (s *Store) AwaitAnswers(ctx context.Context) {
	defer context.AfterFunc(ctx, s.abort)()
	s.unanswered.Wait()
}

// Close writes what is queued and signs this node off, or gives up when ctx ends. Call it after the
// last connection has closed. An error says what was not written; it is no reason to exit non-zero.
func (s *Store) Close(ctx context.Context) error {
	if s.done == nil {
		return nil
	}
	dropped := s.Stats().Dropped
	s.tell(func() {
		s.closing = true
		s.node.Leave()
	})
	defer s.abort()
	defer context.AfterFunc(ctx, s.abort)()
	<-s.done
	if s.lastError == nil {
		return nil
	}
	stats := s.Stats()
	return fmt.Errorf("leaving the store, with %d records unwritten: %w", uint64(stats.Queued)+stats.Dropped-dropped, s.lastError)
}

func (s *Store) run(ctx context.Context) {
	defer close(s.done)
	defer s.server.disconnect()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		s.mu.Lock()
		wait, closing := time.Until(s.node.Due()), s.closing
		s.mu.Unlock()
		if wait > 0 {
			timer.Reset(wait)
			select {
			case <-timer.C:
			case <-s.wake:
			}
			continue
		}
		if left := s.exchange(ctx); left || s.lastError != nil && (closing || ctx.Err() != nil) {
			return
		}
	}
}

// exchange makes one round with the server, and reports whether it signed the node off.
func (s *Store) exchange(ctx context.Context) (left bool) {
	s.mu.Lock()
	request, before := s.node.Begin(time.Now()), s.node.Counts()
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	reply, err := s.server.exchange(ctx, request)
	if s.lastError = err; err != nil {
		s.update(s.node.Fail)
		s.warn(err)
		// Leaving a silent server takes a second, which the answers need not wait for.
		s.server.disconnect()
		return false
	}
	if s.seed != s.server.seed {
		s.seed = s.server.seed
		s.setSeed(s.seed)
	}
	s.update(func() []handover.Answer { return s.node.Finish(time.Now(), reply) })
	if !before.Up {
		s.log.Info().Int("nodes", s.Stats().Nodes).Msg("sharing sessions through the store")
	}
	if evicted := len(request.Beat.Evict); evicted > 0 {
		s.log.Warn().Int("nodes", evicted).Msg("gave up on nodes that stopped without signing off")
	}
	return request.Beat.Leave
}

func (s *Store) warn(err error) {
	if time.Since(s.warned) >= reminder {
		s.warned = time.Now()
		s.log.Warn().Err(err).Msg("the store failed: traffic passes, and a re-send after a reconnect is suspected at most")
	}
}
