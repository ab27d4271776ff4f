package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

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

// brokerTLS returns the config for a broker. Its certificate must match the URL's host or, under
// interception, the name that the device asked for.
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
