package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
	"github.com/mqttwarden/mqttwarden/rules"
)

// keepAliveProbes is how many unanswered probes end a connection, where Listener.KeepAlive is set.
const keepAliveProbes = 3

// handshakeRead is how much to read at a time before the MQTT stream starts.
const handshakeRead = 1 << 10

// acceptHandshakes reads a client's PROXY header and does its TLS and WebSocket handshakes. It returns
// false if the connection was closed.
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

// firstBytesOf is firstBytes for a TLS or WebSocket layer. It closes the connection if the client speaks
// another known protocol.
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
	conn := newTLS(tls.Server, sock, s.listener.tls.Load().devices)
	var attempt tlsAttempt
	var err error
	s.unlocked(func() { err = conn.HandshakeContext(context.WithValue(context.Background(), attemptKey{}, &attempt)) })
	s.listener.remindOfRenewal(time.Now())
	if err != nil {
		s.failHandshake("a TLS handshake failed", func(e logEvent) { attempt.explain(e, err) })
		return nil
	}
	s.info.noteTLS(conn.ConnectionState())
	return conn
}

func (s *stream) acceptWebSocket(under duplex) duplex {
	first := s.firstBytesOf(under, speaksHTTP, "WebSocket")
	if first == nil {
		return nil
	}
	var conn *wsConn
	var err error
	s.unlocked(func() {
		conn, s.request, err = acceptUpgrade(under, first, s.listener.path, s.listener.upstream.headers)
	})
	if err != nil {
		s.failHandshake("a WebSocket handshake failed", withError(err))
		return nil
	}
	if s.request.subprotocol != websocket.Subprotocol {
		s.info = cmp.Or(s.info, new(clientInfo))
		s.info.wrongSubprotocol = true
	}
	s.attach(conn, rules.Client)
	return conn
}

func (s *stream) attach(conn *wsConn, from rules.Side) {
	conn.spawn = s.server().tasks.Go
	conn.onText = func() { s.guarded(func() { s.carrierFault(from, rules.TextFrame) }) }
}
