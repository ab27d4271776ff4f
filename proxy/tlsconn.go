package proxy

import (
	"crypto/tls"
)

// tlsConn is TLS whose half-close sends a FIN after the close_notify alert, for a peer that watches only
// the socket.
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
