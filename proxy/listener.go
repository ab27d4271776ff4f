package proxy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

// acceptPause is how long a listener waits after an error that accepting again would only repeat.
const acceptPause = 100 * time.Millisecond

// listener is the running state of a Listener.
type listener struct {
	server *Server
	endpoint
	name      string
	trusted   []netip.Prefix
	intercept Interception
	keepAlive time.Duration
	tls       atomic.Pointer[tlsSettings]
	upstream  *upstream
	log       throttledLog
	socket    *net.TCPListener
	// inherited says that the socket came from another process, and inLoop that an event loop has taken it.
	inherited, inLoop bool

	counters []byteCounter
	open     atomic.Int64

	accepted, probes, handshakeFailures, refusedLoops, unreachable, kills atomic.Uint64
}

func (s *Server) newListener(config *Listener) (*listener, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	l := &listener{
		server: s, name: config.name(), trusted: slices.Clone(config.TrustedProxies),
		intercept: config.Intercept, keepAlive: config.KeepAlive, counters: make([]byteCounter, runtime.GOMAXPROCS(0)),
	}
	l.log.Logger = s.log.With().Str("listener", l.name).Logger()
	var err error
	if l.endpoint, err = parseEndpoint(config.URL); err != nil {
		return nil, err
	}
	if l.upstream, err = newUpstream(config.Upstream); err != nil {
		return nil, err
	}
	l.setTLS(config)
	return l, l.bind()
}

func (l *listener) bind() error {
	err := l.inherit()
	if err == nil && l.socket == nil {
		err = l.listen()
	}
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("another program or listener has the port: %w", err)
	case errors.Is(err, os.ErrPermission) && l.intercept == TProxy:
		return fmt.Errorf("tproxy needs CAP_NET_RAW or CAP_NET_ADMIN: %w", err)
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("a port below 1024 needs CAP_NET_BIND_SERVICE: %w", err)
	}
	return err
}

func (l *listener) listen() error {
	config := net.ListenConfig{KeepAlive: -1}
	// The socket options that we rely on are those of plain TCP.
	config.SetMultipathTCP(false)
	if l.intercept == TProxy {
		config.Control = func(network, _ string, raw syscall.RawConn) error {
			return control(raw, func(fd int) error { return setTransparent(fd, network == "tcp6") })
		}
	}
	network := "tcp"
	if addr, ok := l.literal(); ok && addr.Addr().Is4() {
		network = "tcp4"
	}
	socket, err := config.Listen(l.server.ctx, network, l.hostPort())
	l.socket, _ = socket.(*net.TCPListener)
	return err
}

func control(raw syscall.RawConn, use func(fd int) error) error {
	var inner error
	if err := raw.Control(func(fd uintptr) { inner = use(int(fd)) }); err != nil {
		return err
	}
	return inner
}

func (l *listener) trusts(peer netip.Addr) bool {
	return slices.ContainsFunc(l.trusted, func(network netip.Prefix) bool { return network.Contains(peer.WithZone("")) })
}

// acceptStreams serves the listener with goroutines, until its socket is closed or the server pauses.
func (l *listener) acceptStreams() {
	for shard := 0; ; shard = (shard + 1) % len(l.counters) {
		conn, err := l.socket.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed) || errors.Is(err, os.ErrDeadlineExceeded):
			return
		case err != nil:
			l.acceptFailed(err)
			time.Sleep(acceptPause)
		case l.admit(addrPortOf(conn.RemoteAddr())):
			if l.inherited {
				_ = conn.SetKeepAlive(false) // net.FileListener turns it on, and cannot be told otherwise
			}
			l.server.tasks.Go(func() { serveStream(l, shard, conn) })
		default:
			_ = conn.Close()
		}
	}
}

func (l *listener) acceptFailed(err error) {
	if outOfDescriptors(err) {
		l.limitReached(limitDescriptors, netip.AddrPort{})
		return
	}
	l.log.warn("cannot accept a connection", withError(err))
}

// logStart logs the bound address, and how many connections the source ports allow.
func (l *listener) logStart(bound netip.AddrPort) {
	event := l.log.Info().Str("address", l.scheme.name+"://"+bound.String())
	var urls []string
	for _, b := range l.upstream.brokers {
		urls = append(urls, b.String())
	}
	if len(urls) > 0 {
		event.Strs("upstream", urls)
	}
	if l.intercept != Direct {
		event.Stringer("intercept", l.intercept)
	}
	if sources := l.upstream.sourceCount(); sources > 0 || l.intercept != TProxy {
		event.Int("source_ports", max(sources, 1)*ephemeralPorts())
	}
	event.Msg("listening")
}
