package proxy

import (
	"sync/atomic"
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
	// HandshakeFailures ended in their PROXY header, TLS or WebSocket, before any MQTT.
	HandshakeFailures uint64
	// Loops were refused because they would have led back to this proxy.
	Loops uint64
	// Unreachable were closed because no broker could be reached.
	Unreachable uint64
	// Kills were cut for a finding.
	Kills uint64
	// Bytes counts the MQTT bytes forwarded, and is indexed by the sending rules.Side.
	Bytes [2]uint64
	// Upstreams is in the order of Upstream.URLs.
	Upstreams []UpstreamStats
}

// UpstreamStats counts the attempts to reach one broker.
type UpstreamStats struct {
	// URL has its scheme and port, and no query, which may hold a token.
	URL             string
	Dials, Failures uint64
	// Unanswered counts the times that the broker was found down because it left a CONNECT unanswered
	// for Limits.DialTimeout, and answered nobody else meanwhile.
	Unanswered uint64
	// Denied counts what it refused for one device: a WebSocket upgrade, or an identity in the TLS handshake.
	// They are no failures.
	Denied uint64
	// Up is false from a failed attempt until one succeeds, and from being found down until it answers.
	Up bool
}

// byteCounter counts the bytes of a share of a listener's connections. It fills a cache line, so that cores
// do not contend for it.
type byteCounter struct {
	bytes [2]atomic.Uint64
	_     [48]byte
}

// Stats returns the counts so far.
func (s *Server) Stats() Stats {
	stats := Stats{Capacity: s.capacity, LimitsReached: map[string]uint64{}, Panics: s.panics.Load()}
	for which, text := range limitTexts {
		stats.LimitsReached[text.name] = s.limitsReached[which].Load()
	}
	for _, l := range s.listeners {
		stats.Listeners = append(stats.Listeners, l.stats())
	}
	return stats
}

func (l *listener) stats() ListenerStats {
	stats := ListenerStats{
		Name:              l.name,
		Open:              int(l.open.Load()),
		Accepted:          l.accepted.Load(),
		Probes:            l.probes.Load(),
		HandshakeFailures: l.handshakeFailures.Load(),
		Loops:             l.refusedLoops.Load(),
		Unreachable:       l.unreachable.Load(),
		Kills:             l.kills.Load(),
	}
	for i := range l.counters {
		for side := range stats.Bytes {
			stats.Bytes[side] += l.counters[i].bytes[side].Load()
		}
	}
	for _, b := range l.upstream.brokers {
		stats.Upstreams = append(stats.Upstreams, UpstreamStats{
			URL: b.String(), Dials: b.dials.Load(), Failures: b.failures.Load(),
			Unanswered: b.unanswered.Load(), Denied: b.denied.Load(), Up: b.up(),
		})
	}
	return stats
}
