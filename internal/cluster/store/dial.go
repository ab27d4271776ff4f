package store

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/mqttwarden/mqttwarden/internal/trust"
)

// watchedConn sets cut when the connection breaks other than by our own Close.
type watchedConn struct {
	net.Conn
	cut    *atomic.Bool
	closed atomic.Bool
}

// memberTLS returns the config for one member of a cluster, or nil for no TLS. Its certificate may be for
// its own host or, since a cluster often shares one, for a host in the URL.
func memberTLS(shared *tls.Config, address string, inURL []string) *tls.Config {
	if shared == nil {
		return nil
	}
	var hosts []string
	for _, address := range append([]string{address}, inURL...) {
		host, _, _ := net.SplitHostPort(address) // a bad address fails in the dial
		hosts = append(hosts, host)
	}
	config := shared.Clone()
	if net.ParseIP(hosts[0]) == nil {
		config.ServerName = hosts[0]
	}
	trust.Expect(config, hosts...)
	return config
}

func dialWatched(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config, cut *atomic.Bool) (net.Conn, error) {
	dial := dialer.DialContext
	if config != nil {
		dial = (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext
	}
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", address, err)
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
