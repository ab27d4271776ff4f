package proxy

import (
	"errors"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// brokerAddr is one address of a broker. The connections to it share it.
type brokerAddr struct {
	netip.AddrPort
	// broker is nil for an intercepted destination, of which nothing is remembered.
	broker *broker
	// answers is made odd when a CONNECT is sent to this address, and is incremented by the next answer to
	// any device. So ordinary traffic only reads it.
	answers atomic.Uint32
}

func (a *brokerAddr) expectAnswer() uint32 { return a.answers.Or(1) | 1 }

func (a *brokerAddr) answeredSince(count uint32) bool { return a.answers.Load() != count }

// noteAnswer reports whether the answer was awaited.
func (a *brokerAddr) noteAnswer() bool {
	count := a.answers.Load()
	return count&1 == 1 && a.answers.CompareAndSwap(count, count+1) && a.broker != nil
}

// silence is the state of a broker that accepts connections and answers nothing.
//
// A connection that is sent to such a broker cannot move on, since its bytes are never sent twice. So
// the broker gets another only after a probe has found it running. A load balancer may answer the probe
// in its place, so one connection must also have skipped it since the last try. Otherwise a lone device
// would be sent to it every time.
type silence struct {
	down atomic.Bool

	mu                        sync.Mutex
	probing, running, skipped bool
}

// claimTry reports whether a new connection may try the broker. If not, it goes to another, and that is
// noted.
func (s *silence) claimTry() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	try := s.running && s.skipped
	s.running, s.skipped = s.running && !try, !try
	return try
}

// brokerSilent marks a broker as down, whose address has answered nobody for DialTimeout.
func (l *listener) brokerSilent(at *brokerAddr) {
	b := at.broker
	b.avoid(at)
	// An answer from any of its addresses ends the silence.
	defer func() {
		for _, other := range *b.addrs.Load() {
			other.expectAnswer()
		}
	}()
	s := &b.silence
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = false
	if s.down.Swap(true) {
		return
	}
	b.unanswered.Add(1)
	message := "the broker answers nobody"
	if len(l.upstream.brokers) > 1 {
		message += "; new connections go to the next"
		if !s.probing {
			s.probing = true
			l.server.tasks.Go(func() { l.probeWhileSilent(b) })
		}
	}
	l.log.warn(message, func(e logEvent) {
		e.Stringer("upstream", b.endpoint).Stringer("broker", at).Stringer("silent_for", l.server.limits.DialTimeout)
	})
}

func (l *listener) brokerAnswered(b *broker) {
	if b.silence.down.Load() && b.silence.down.Swap(false) {
		l.logRecovery(b)
	}
}

func (l *listener) logRecovery(b *broker) {
	if b.up() {
		l.log.Info().Stringer("upstream", b.endpoint).Msg("the broker answers again")
	}
}

func (l *listener) probeWhileSilent(b *broker) {
	for s, probing := &b.silence, true; probing; {
		select {
		case <-time.After(l.server.limits.DialTimeout):
		case <-l.server.ctx.Done():
			return
		}
		running := s.down.Load() && l.probe(b)
		s.mu.Lock()
		probing = s.down.Load()
		s.running, s.probing = running, probing
		s.mu.Unlock()
	}
}

// probe connects, sends nothing and half-closes, as a health check does. The system accepts for a broker
// that hangs, but only one that runs closes in turn.
func (l *listener) probe(b *broker) bool {
	addrs, stale := b.known(l.server.since(time.Now()))
	if stale {
		addrs, _ = b.lookUp(l.server)
	}
	if len(addrs) == 0 {
		return false
	}
	rt := route{addrs: addrs}
	if sources := l.upstream.sources[familyOf(rt.addr().Addr())]; len(sources) > 0 {
		rt.source = sources[0]
	}
	ctx, cancel := l.server.clock.withTimeout(l.server.ctx, l.server.limits.DialTimeout)
	defer cancel()
	conn, err := dialTCP(ctx, &rt)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	defer interruptAtEnd(ctx, conn)()
	_ = conn.CloseWrite() // a failure shows in reading
	_, err = conn.Read(make([]byte, 1))
	return !errors.Is(err, os.ErrDeadlineExceeded)
}
