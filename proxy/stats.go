package proxy

import (
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Stats counts what a Server has done. The Engine counts packets and findings.
type Stats struct {
	// Listeners is in the order of Config.Listeners.
	Listeners []ListenerStats
	// Capacity is how many connections Limits.Connections and the descriptor limit allow.
	Capacity int
	// LimitsReached always has these keys: "connections", "connections_per_address",
	// "connect_timeout", "close_timeout", "descriptors" and "source_ports".
	LimitsReached map[string]uint64
	// Panics counts the connections that a bug ended.
	Panics uint64
}

// ListenerStats counts the connections of one Listener.
type ListenerStats struct {
	Name string
	// Open is the number now. All else only grows.
	Open     int
	Accepted uint64
	// Probes closed without sending anything, as health checks do.
	Probes uint64
	// HandshakeFailures ended in their PROXY header, TLS or WebSocket handshake.
	HandshakeFailures uint64
	// Loops were refused because they would have led back to this proxy.
	Loops uint64
	// Unreachable were closed because no broker answered.
	Unreachable uint64
	Kills       uint64
	// Bytes counts the MQTT bytes forwarded, and is indexed by the sending rules.Side.
	Bytes [2]uint64
	// Upstreams is in the order of Upstream.URLs.
	Upstreams []UpstreamStats
}

// UpstreamStats counts the attempts to reach one broker.
type UpstreamStats struct {
	URL             string
	Dials, Failures uint64
	// Up is false from a failed attempt until one succeeds.
	Up bool
}

// Connection is a snapshot of an open connection whose client has sent MQTT bytes.
type Connection struct {
	rules.ConnState
	Listener string
	// ClientAddr is the device's address, also behind a trusted load balancer.
	ClientAddr, BrokerAddr netip.AddrPort
	// Subject is that of the client's TLS certificate.
	Subject string
	Opened  time.Time
	// Bytes is indexed by the sending rules.Side.
	Bytes [2]uint64
}
