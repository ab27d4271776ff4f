package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
	"github.com/mqttwarden/mqttwarden/rules"
)

// keepAliveProbes is how many unanswered probes end a connection, where Listener.KeepAlive is set.
const keepAliveProbes = 3

// handshakeRead is how much to read at a time before the MQTT stream starts.
const handshakeRead = 1 << 10

// acceptHandshakes takes a client through its PROXY header, TLS and WebSocket, and reports whether it got through.
func (s *stream) acceptHandshakes(sock *socket) bool {
	var end duplex = sock
	for s.awaitingHeader() && !s.done {
		if data := s.firstBytes(sock); data != nil {
			sock.unread = s.takeHeader(data)
		}
	}
	if s.listener.secure && !s.done {
		end = s.acceptTLS(sock)
	}
	if s.listener.websocket && !s.done {
		end = s.acceptWebSocket(end)
	}
	s.ends[rules.Client] = end
	return !s.done
}

// firstBytes reads the start of a layer. If the client leaves instead it was a probe, and the result is nil.
func (s *stream) firstBytes(from duplex) []byte {
	data := make([]byte, handshakeRead)
	var n int
	var err error
	s.unlocked(func() {
		for n == 0 && err == nil {
			n, err = from.Read(data)
		}
	})
	if n == 0 {
		s.ended(rules.Client, err)
	}
	if s.done {
		return nil
	}
	return data[:n]
}

// firstBytesOf is firstBytes for a layer that only the wanted protocol can get through.
func (s *stream) firstBytesOf(from duplex, wanted, port string) []byte {
	first := s.firstBytes(from)
	if first != nil && s.warnOfMismatch(first, wanted, port) {
		s.listener.handshakeFailures.Add(1)
		s.close()
		return nil
	}
	return first
}

func (s *stream) acceptTLS(sock *socket) duplex {
	first := s.firstBytesOf(sock, speaksTLS, "TLS")
	if first == nil {
		return nil
	}
	sock.unread = append(first, sock.unread...)
	conn := tls.Server(sock, s.listener.tls.Load())
	var err error
	s.unlocked(func() { err = conn.Handshake() })
	if err != nil {
		s.failHandshake("a TLS handshake failed", err)
		return nil
	}
	s.info.noteTLS(conn.ConnectionState())
	return tlsConn{conn, sock}
}

func (s *stream) acceptWebSocket(under duplex) duplex {
	first := s.firstBytesOf(under, speaksHTTP, "WebSocket")
	if first == nil {
		return nil
	}
	var conn *wsConn
	var err error
	s.unlocked(func() { conn, s.request, err = acceptUpgrade(under, first, s.listener.path) })
	if err != nil {
		s.failHandshake("a WebSocket handshake failed", err)
		return nil
	}
	s.info.wrongSubprotocol = s.request.subprotocol != websocket.Subprotocol
	s.attach(conn, rules.Client)
	return conn
}

func (s *stream) attach(conn *wsConn, from rules.Side) {
	conn.spawn = s.server().tasks.Go
	conn.onText = func() { s.guarded(func() { s.carrierFault(from, rules.TextFrame) }) }
}

// tlsConn is TLS whose half-close also reaches a peer that watches only the socket.
type tlsConn struct {
	*tls.Conn
	sock *socket
}

// Read takes every record that has arrived, so that they are forwarded in one write.
func (c tlsConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	for c.sock.polled && err == nil && n < len(p) {
		var more int
		more, err = c.Conn.Read(p[n:])
		n += more
	}
	return n, err
}

func (c tlsConn) CloseWrite() error {
	// crypto/tls gives up on its alert after five seconds. The FIN behind our data then says the same.
	_ = c.Conn.CloseWrite()
	return c.sock.CloseWrite()
}

// dial reaches a broker and starts its reader. If none answers, it closes the connection.
func (s *stream) dial() bool {
	s.stalled(rules.Broker)
	header, err := s.outgoingHeader()
	if err != nil {
		s.failHandshake("cannot write the PROXY header", err)
		return false
	}
	server, rt := s.server(), s.newRoute()
	for {
		switch rt.next() {
		case stepGiveUp:
			return false
		case stepLookUp:
			s.unlocked(func() { rt.lookedUp(rt.broker().lookUp(server)) })
		case stepDial:
			end, err := s.connect(&rt, header)
			if server.ctx.Err() != nil {
				s.close()
			}
			if s.done {
				return false
			}
			if err != nil {
				rt.failed(err)
				continue
			}
			rt.succeeded()
			s.startBrokerReader(end)
			return !s.done
		}
	}
}

func (s *stream) startBrokerReader(end duplex) {
	s.ends[rules.Broker], s.request = end, nil
	s.spawn(func() { s.readLoop(rules.Broker) })
	if conn, ok := end.(*wsConn); ok {
		s.attach(conn, rules.Broker)
		if conn.wrongSubprotocol {
			s.carrierFault(rules.Broker, rules.WrongSubprotocol)
		}
	}
}

func (s *stream) connect(rt *route, header []byte) (end duplex, err error) {
	ctx, cancel := s.server().clock.withTimeout(s.server().ctx, s.server().limits.DialTimeout)
	defer cancel()
	var conn *net.TCPConn
	s.unlocked(func() { conn, err = dialTCP(ctx, rt) })
	if err != nil {
		return nil, err
	}
	sock := s.adopt(rules.Broker, conn)
	if err = net.ErrClosed; !s.done {
		if s.listener.intercept == Redirect {
			s.noteOutgoing(sock.localAddr(), rt.addr())
		}
		stop := interruptAtEnd(ctx, conn)
		s.unlocked(func() { end, err = s.brokerHandshakes(sock, rt.broker(), header) })
		if !stop() && err == nil {
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		s.forgetOutgoing()
		_ = conn.Close()
		return nil, err
	}
	return end, nil
}

// interruptAtEnd makes all calls on conn time out when ctx ends, unless stop comes first.
func interruptAtEnd(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
}

func dialTCP(ctx context.Context, rt *route) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	var source netip.AddrPort
	if rt.source.IsValid() {
		source = netip.AddrPortFrom(rt.source, 0)
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			return control(raw, func(fd int) error { return prepareSource(fd, rt.source.Is6(), rt.transparent) })
		}
	}
	conn, err := dialer.DialTCP(ctx, "tcp", source, rt.addr())
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("dial tcp %s: %w", rt.addr(), context.Cause(ctx))
	}
	return conn, err
}

// brokerHandshakes runs without the lock, and reads only what no longer changes.
func (s *stream) brokerHandshakes(sock *socket, b *broker, header []byte) (duplex, error) {
	var end duplex = sock
	if len(header) > 0 {
		if _, err := sock.Write(header); err != nil {
			return nil, fmt.Errorf("sending the PROXY header: %w", err)
		}
	}
	if b.secure {
		conn := tls.Client(sock, s.brokerTLS(b))
		if err := conn.Handshake(); err != nil {
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
		end = tlsConn{conn, sock}
	}
	if !b.websocket {
		return end, nil
	}
	conn, err := requestUpgrade(end, b.endpoint, s.request, len(s.listener.upstream.brokers) == 0)
	if err != nil {
		return nil, fmt.Errorf("WebSocket handshake: %w", err)
	}
	return conn, nil
}

// brokerTLS expects the URL's host, or of an intercepted destination the name that the device asked for.
func (s *stream) brokerTLS(b *broker) *tls.Config {
	up := s.listener.upstream
	config := up.tls.Load().Clone()
	if config == nil {
		config = &tls.Config{}
	}
	if config.ServerName == "" && len(up.brokers) == 0 {
		config.ServerName = s.info.serverName
	}
	if config.ServerName == "" {
		config.ServerName = b.host
	}
	return config
}
