// Package proxy stands between MQTT devices and their broker. It shows every byte to a rules.Engine,
// forwards it, and cuts a connection when the engine says so. It changes a byte only for a repair, which
// needs an engine with rules.Options.Edits.
//
// Listeners and brokers speak TCP, TLS, WebSocket or secure WebSocket, in any pairing. On Linux
// connections are served by an event loop for each core, and hold no goroutine after their handshakes.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Server is a running proxy. It is safe for concurrent use.
type Server struct {
	engine    *rules.Engine
	log       zerolog.Logger
	limits    Limits
	capacity  int
	clock     processClock
	listeners []*listener
	loops     loops
	own       ownAddresses
	registry  registry
	addresses addressCounts
	// inherited holds the sockets that no listener has taken yet.
	inherited []Socket

	// ctx ends at Close, which then waits for the tasks.
	ctx              context.Context
	cancel           context.CancelFunc
	tasks, acceptors sync.WaitGroup
	stopAccepting    func()
	stopClock        func()

	ready         atomic.Bool
	open          atomic.Int64
	panics        atomic.Uint64
	limitsReached [limitCount]atomic.Uint64
}

// Start binds every listener and serves them until Close. On an error nothing stays bound.
func Start(config Config) (*Server, error) {
	s, err := Bind(config, nil)
	if err == nil {
		s.Serve()
	}
	return s, err
}

// Bind is the part of Start that can fail. Connections wait in the system's queue until Serve. A listener
// whose address is that of an inherited Socket shares it. The caller still owns the files.
func Bind(config Config, inherited []Socket) (*Server, error) {
	if config.Engine == nil || len(config.Listeners) == 0 {
		return nil, errors.New("a proxy needs an engine and a listener")
	}
	limits, err := config.Limits.withDefaults()
	if err != nil {
		return nil, err
	}
	s := &Server{engine: config.Engine, log: config.Log, limits: limits, capacity: limits.Connections}
	s.stopClock = s.clock.start()
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.stopAccepting = sync.OnceFunc(s.closeListeners)
	descriptors, bounded := descriptorLimit()
	if bounded {
		s.capacity = min(s.capacity, capacityUnder(descriptors))
	}
	s.inherited = slices.Clone(inherited)
	if err = s.bind(config.Listeners); err == nil {
		err = s.prepare(config.Portable)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Serve starts to accept connections. Call it once after Bind, and once after each Pause.
func (s *Server) Serve() {
	if !s.ready.Swap(true) {
		descriptors, _ := descriptorLimit()
		s.logStart(descriptors)
	}
	s.loops.startAccepting()
	for _, l := range s.listeners {
		if !l.inLoop {
			_ = l.socket.SetDeadline(time.Time{}) // fails only if it is closed
			s.acceptors.Go(l.acceptStreams)
		}
	}
}

// Pause leaves new connections in the system's queue, for a later Serve or for another process. Neither
// of the two may overlap or follow a call that stops accepting for good.
func (s *Server) Pause() {
	s.loops.pauseAccepting()
	for _, l := range s.listeners {
		if !l.inLoop {
			_ = l.socket.SetDeadline(time.Now()) // fails only if it is closed
		}
	}
	s.acceptors.Wait()
}

func (s *Server) since(now time.Time) instant { return now.Sub(s.clock.epoch) }

func (s *Server) bind(configs []Listener) error {
	for i := range configs {
		config := &configs[i]
		if config.Name != "" && s.named(config.Name) != nil {
			return fmt.Errorf("two listeners are named %q", config.Name)
		}
		l, err := s.newListener(config)
		if err != nil {
			return listenerError(config, err)
		}
		s.listeners = append(s.listeners, l)
		s.own.bound = append(s.own.bound, addrPortOf(l.socket.Addr()))
	}
	nameOnlyAddress(s.listeners)
	for i, l := range s.listeners {
		for _, b := range l.upstream.brokers {
			addr, known := b.literal()
			if strings.EqualFold(b.host, "localhost") {
				addr, known = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), b.port), true
			}
			if known && s.own.listensOn(addr) {
				return listenerError(&configs[i], fmt.Errorf("upstream %s: %w", b.endpoint, errLoop))
			}
		}
	}
	return nil
}

// listenerError names the listener, without any secret that a mistyped URL may hold.
func listenerError(config *Listener, err error) error {
	return fmt.Errorf("listener %q: %w", cmp.Or(config.Name, withoutSecrets(config.URL)), err)
}

func (s *Server) named(name string) *listener {
	if i := slices.IndexFunc(s.listeners, func(l *listener) bool { return l.name == name }); i >= 0 {
		return s.listeners[i]
	}
	return nil
}

func (s *Server) prepare(portable bool) error {
	looping := hasLoops && !portable
	if looping {
		if err := s.loops.start(s); err != nil {
			return err
		}
	}
	for _, l := range s.listeners {
		// A loop takes over the connections of other listeners after their handshakes.
		if l.inLoop = looping && l.plain(); l.inLoop {
			if err := s.loops.serve(l); err != nil {
				return fmt.Errorf("listener %q: %w", l.name, err)
			}
		}
		for _, b := range l.upstream.brokers {
			if _, literal := b.literal(); !literal {
				s.tasks.Go(func() { s.lookUpEarly(l, b) })
			}
		}
	}
	return nil
}

// lookUpEarly shows a mistyped name at start, and gives the first findings their broker address.
func (s *Server) lookUpEarly(l *listener, b *broker) {
	if _, err := b.lookUp(s); err != nil && s.ctx.Err() == nil {
		l.log.warn("cannot resolve the broker's name yet", withError(err))
	}
}

func (s *Server) logStart(descriptors int) {
	for i, l := range s.listeners {
		l.logStart(s.own.bound[i])
	}
	event := s.log.Info().Int("connections", s.capacity)
	if s.capacity < s.limits.Connections {
		event.Int("descriptor_limit", descriptors)
	}
	event.Int("ports_per_source_address", ephemeralPorts()).Msg("capacity")
}

// Addrs returns the bound addresses, in the order of Config.Listeners.
func (s *Server) Addrs() []netip.AddrPort { return slices.Clone(s.own.bound) }

// SessionScopes returns, for each listener, a text that stays the same for as long as its clients' sessions are
// kept under the same broker.
func (s *Server) SessionScopes() (scopes []string) {
	for _, l := range s.listeners {
		scope := l.upstream.name
		if scope == "" && len(l.upstream.brokers) > 0 {
			scope = l.upstream.brokers[0].hostPort()
		}
		scopes = append(scopes, scope)
	}
	return scopes
}

// SetTLS takes TLS, CRL, Upstream.TLS and Upstream.Issuer from each of the listeners, matched by name, for
// the handshakes from now on. Open connections go on, unless the CRL revokes them. On an error nothing changes.
func (s *Server) SetTLS(listeners []Listener) error {
	for i := range listeners {
		config := &listeners[i]
		switch l := s.named(config.name()); {
		case l == nil:
			return listenerError(config, errors.New("it is not running, and adding a listener needs a restart"))
		case l.secure && !hasCertificate(config.TLS):
			return listenerError(config, errors.New("it needs a TLS certificate and key"))
		case !l.secure && config.TLS != nil:
			return listenerError(config, errors.New("it runs without TLS, and changing that needs a restart"))
		}
		if err := config.validateIdentity(); err != nil {
			return listenerError(config, err)
		}
	}
	for i := range listeners {
		s.named(listeners[i].name()).setTLS(&listeners[i])
	}
	s.closeRevoked()
	return nil
}

// Ready reports whether the server accepts connections, which it does until Drain or Close.
func (s *Server) Ready() bool { return s.ready.Load() }

func (s *Server) closeListeners() {
	s.ready.Store(false)
	s.loops.stopAccepting()
	for _, l := range s.listeners {
		_ = l.socket.Close()
	}
	s.acceptors.Wait()
}

// Close ends every connection and releases all that the server holds. When it returns, the Engine has
// reported its last finding, but for those that wait for a rules.Store. Bytes that were held for a
// verdict or a repair are passed on, for which it gives a broker a second or two. It waits for no other
// peer, and may be called again.
func (s *Server) Close() {
	s.stopAccepting()
	s.cancel()
	s.loops.stop()
	s.tasks.Wait()
	s.stopClock()
}
