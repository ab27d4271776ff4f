package store

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"
)

// watchedConn sets cut when the connection breaks other than by our own Close.
type watchedConn struct {
	net.Conn
	cut    *atomic.Bool
	closed atomic.Bool
}

func dialWatched(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config, cut *atomic.Bool) (net.Conn, error) {
	dial := dialer.DialContext
	if config != nil {
		dial = (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext
	}
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &watchedConn{Conn: conn, cut: cut}, nil
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && !c.closed.Load() {
		c.cut.Store(true)
	}
	return n, err
}

func (c *watchedConn) Close() error {
	c.closed.Store(true)
	return c.Conn.Close()
}
