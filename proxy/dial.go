package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"
)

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

// brokerHandshakes blocks, and reads only what no longer changes in the relay.
func (r *relay) brokerHandshakes(sock *socket, b *broker, header []byte, secure *brokerTLS, request *upgradeRequest) (duplex, error) {
	secure.asked = false
	var end duplex = sock
	if len(header) > 0 {
		if _, err := sock.Write(header); err != nil {
			return nil, fmt.Errorf("sending the PROXY header: %w", err)
		}
	}
	if b.secure {
		conn := newTLS(tls.Client, sock, secure.config(r.nameOf(b)))
		if err := conn.Handshake(); err != nil {
			return nil, secure.blame(fmt.Errorf("TLS handshake: %w", err))
		}
		end = conn
	}
	if !b.websocket {
		return end, nil
	}
	conn, err := requestUpgrade(end, b.endpoint, request, r.namesBroker(request, b, secure.shared))
	if err != nil {
		// TLS 1.3 refuses a client only after the handshake.
		return nil, secure.blame(fmt.Errorf("WebSocket handshake: %w", err))
	}
	return conn, nil
}

// namesBroker reports whether the device's WebSocket request was addressed to this broker.
func (r *relay) namesBroker(request *upgradeRequest, b *broker, config *tls.Config) bool {
	intercepted := len(r.listener.upstream.brokers) == 0
	return request != nil && (intercepted || request.names(b.host) || config != nil && request.names(config.ServerName))
}

// nameOf returns what a broker's certificate must match: the URL's host or, under interception, the name
// that the device asked for.
func (r *relay) nameOf(b *broker) string {
	if len(r.listener.upstream.brokers) == 0 && r.info.serverName != "" {
		return r.info.serverName
	}
	return b.host
}
