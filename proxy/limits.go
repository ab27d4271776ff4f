package proxy

import (
	"cmp"
	"errors"
	"net/netip"
	"time"
)

// limit is one of the bounds that the proxy can reach.
type limit uint8

const (
	limitConnections limit = iota
	limitPerAddress
	limitConnectTimeout
	limitCloseTimeout
	limitDescriptors
	limitSourcePorts
	limitCount
)

var limitTexts = [limitCount]struct{ name, message string }{
	limitConnections:    {"connections", "refused a connection: the limit on connections is reached"},
	limitPerAddress:     {"connections_per_address", "refused a connection: the limit for its address is reached"},
	limitConnectTimeout: {"connect_timeout", "closed a connection that did not finish its handshakes and CONNECT in time"},
	limitCloseTimeout:   {"close_timeout", "closed a half-closed connection on which nothing moved"},
	limitDescriptors:    {"descriptors", "out of file descriptors; raise the limit (ulimit -n, LimitNOFILE)"},
	limitSourcePorts:    {"source_ports", "no source port is free towards the broker; add source addresses"},
}

// limitReached counts and logs a limit. The client may be unknown.
func (l *listener) limitReached(which limit, client netip.AddrPort) {
	l.limitReachedAs(which, limitTexts[which].message, client)
}

func (l *listener) limitReachedAs(which limit, message string, client netip.AddrPort) {
	l.server.limitsReached[which].Add(1)
	l.log.warn(message, func(e logEvent) {
		if e.Str("limit", limitTexts[which].name); client.IsValid() {
			e.Stringer("client_addr", client)
		}
	})
}

func (r *relay) limitReached(which limit) { r.listener.limitReached(which, r.client) }

// Limits bounds what peers can hold. A zero field takes its value from DefaultLimits. No timeout counts
// the time in which the proxy itself stands still.
type Limits struct {
	// Connections bounds the open connections of all listeners. The descriptor limit may lower it.
	Connections int
	// ConnectionsPerAddress bounds those from one device address, or one IPv6 /64. It has no effect
	// unless it is below Connections.
	ConnectionsPerAddress int
	// ConnectTimeout bounds the time from accepting a connection to the end of its first MQTT packet,
	// with any PROXY header, TLS and WebSocket handshake.
	ConnectTimeout time.Duration
	// DialTimeout bounds each attempt to reach a broker, with its handshakes. A broker that leaves a
	// CONNECT unanswered for as long, and answers nobody else meanwhile, is down.
	DialTimeout time.Duration
	// CloseTimeout bounds the time in which nothing moves after one side has closed or been killed. A
	// device with a backlog is released once it has taken and sent nothing for this long and one and a
	// half times its Keep Alive.
	CloseTimeout time.Duration
}

// DefaultLimits returns the limits that apply where none is set. They suit a large fleet on slow
// links behind one NAT.
func DefaultLimits() Limits {
	return Limits{
		Connections:           1_000_000,
		ConnectionsPerAddress: 1_000_000,
		ConnectTimeout:        60 * time.Second,
		DialTimeout:           5 * time.Second,
		CloseTimeout:          10 * time.Second,
	}
}

func (l Limits) withDefaults() (Limits, error) {
	if min(l.Connections, l.ConnectionsPerAddress) < 0 || min(l.ConnectTimeout, l.DialTimeout, l.CloseTimeout) < 0 {
		return l, errors.New("a limit cannot be negative")
	}
	d := DefaultLimits()
	return Limits{
		Connections:           cmp.Or(l.Connections, d.Connections),
		ConnectionsPerAddress: cmp.Or(l.ConnectionsPerAddress, d.ConnectionsPerAddress),
		ConnectTimeout:        cmp.Or(l.ConnectTimeout, d.ConnectTimeout),
		DialTimeout:           cmp.Or(l.DialTimeout, d.DialTimeout),
		CloseTimeout:          cmp.Or(l.CloseTimeout, d.CloseTimeout),
	}, nil
}
