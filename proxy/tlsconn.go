package proxy

import (
	"crypto/tls"
	"encoding/binary"
	"net"
	"runtime"
)

// tlsUnder is what TLS runs over: a socket, or an event loop's carrier.
type tlsUnder interface {
	net.Conn
	CloseWrite() error
	// polls reports whether Read returns errWouldBlock instead of waiting.
	polls() bool
}

// tlsConn is TLS whose half-close sends a FIN after the close_notify alert, for a peer that watches only
// the socket.
type tlsConn struct {
	*tls.Conn
	records *tlsRecords
}

// newTLS takes tls.Client or tls.Server.
func newTLS(role func(net.Conn, *tls.Config) *tls.Conn, sock *socket, config *tls.Config) *tlsConn {
	records := &tlsRecords{tlsUnder: sock}
	return &tlsConn{role(records, config), records}
}

// Read takes every record that has arrived, so that they are forwarded in one write.
func (c *tlsConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	for c.records.polls() && err == nil && n < len(p) {
		var more int
		more, err = c.Conn.Read(p[n:])
		n += more
	}
	return n, err
}

func (c *tlsConn) CloseWrite() error {
	// crypto/tls gives up on its alert after five seconds. The FIN behind our data then says the same.
	_ = c.Conn.CloseWrite()
	return c.records.CloseWrite()
}

const recordHeaderSize = 5

// tlsRecords gives crypto/tls one record at a time, once the handshake is over. Its input buffer never
// shrinks, and would double if it held the start of the next record too.
type tlsRecords struct {
	tlsUnder
	// left counts the bytes still to come of a record's body, and held those in header.
	left   uint16
	held   uint8
	header [recordHeaderSize]byte
}

func (r *tlsRecords) Read(p []byte) (int, error) {
	if r.polls() {
		next := int(r.left)
		if next == 0 {
			next = recordHeaderSize - int(r.held)
		}
		p = p[:min(len(p), next)]
	}
	n, err := r.tlsUnder.Read(p)
	if r.follow(p[:n]); n > 0 && !r.polls() {
		awaitHandshakeTurn()
	}
	return n, err
}

// handshakeTurns has a place for each handshake that waits for a core. The rest wait for a place.
var handshakeTurns = make(chan struct{}, 16)

// awaitHandshakeTurn keeps a storm of handshakes from starving the open connections. To the scheduler an event
// loop is one goroutine, which would have to wait for every handshake that is ready to run.
func awaitHandshakeTurn() {
	handshakeTurns <- struct{}{}
	runtime.Gosched()
	<-handshakeTurns
}

func (r *tlsRecords) follow(data []byte) {
	for len(data) > 0 {
		n := min(len(data), int(r.left))
		if r.left -= uint16(n); n == 0 {
			n = copy(r.header[r.held:], data)
			if r.held += uint8(n); r.held == recordHeaderSize {
				r.left, r.held = binary.BigEndian.Uint16(r.header[3:]), 0
			}
		}
		data = data[n:]
	}
}
