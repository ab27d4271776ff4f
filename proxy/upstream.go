package proxy

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// retryDelay is how long a broker that has failed is tried last.
	retryDelay = 5 * time.Second
	// lookupMaxAge is how long the addresses of a host name are used before it is looked up again.
	lookupMaxAge = 5 * time.Second
)

// upstream is the running state of an Upstream.
type upstream struct {
	name string
	// brokers is empty where each connection goes to its intercepted destination.
	brokers     []*broker
	proxyHeader int
	// headers names those of a WebSocket request that the broker gets.
	headers []string
	// sources holds the IPv4 source addresses, then the IPv6 ones.
	sources [2][]netip.Addr
	turn    atomic.Uint32
}

func newUpstream(config Upstream) (*upstream, error) {
	u := &upstream{name: config.BrokerName, proxyHeader: config.ProxyHeader, headers: headersToPass(config.PassHeaders)}
	for _, url := range config.URLs {
		at, err := parseEndpoint(url)
		if err != nil {
			return nil, err
		}
		u.brokers = append(u.brokers, newBroker(at))
	}
	// The addresses of a list or a host name are one broker, and share its name. A lone IP address stays
	// unnamed, so that the engine follows a session that moves to another listener's address.
	if u.name == "" && len(u.brokers) > 0 {
		if _, literal := u.brokers[0].literal(); !literal || len(u.brokers) > 1 {
			u.name = u.brokers[0].hostPort()
		}
	}
	for _, source := range config.SourceAddrs {
		source = source.Unmap()
		probe, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(source, 0)))
		if err != nil {
			return nil, fmt.Errorf("cannot dial from the source address %s: %w", source, err)
		}
		_ = probe.Close()
		u.sources[familyOf(source)] = append(u.sources[familyOf(source)], source)
	}
	return u, nil
}

// nameOnlyAddress gives the unnamed upstreams a name if all have the same address. No session can move to
// another then, and the engine need not remember each client's address.
func nameOnlyAddress(listeners []*listener) {
	var unnamed []*upstream
	for _, l := range listeners {
		if u := l.upstream; u.name == "" {
			if unnamed = append(unnamed, u); len(u.brokers) == 0 || u.likelyAddr().AddrPort != unnamed[0].likelyAddr().AddrPort {
				return
			}
		}
	}
	for _, u := range unnamed {
		u.name = u.likelyAddr().String()
	}
}

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return 0
	}
	return 1
}

func (u *upstream) sourceCount() int { return len(u.sources[0]) + len(u.sources[1]) }

// likelyAddr is the broker that findings name until one has been dialled.
func (u *upstream) likelyAddr() *brokerAddr {
	best := max(slices.IndexFunc(u.brokers, (*broker).up), 0)
	if addrs := *u.brokers[best].addrs.Load(); len(addrs) > 0 {
		return addrs[0]
	}
	return new(brokerAddr)
}

// order returns the brokers as one connection should try them.
func (u *upstream) order(now instant) []*broker {
	if len(u.brokers) == 1 || !slices.ContainsFunc(u.brokers, func(b *broker) bool { return !b.up() }) {
		return u.brokers
	}
	// A silent broker is tried after a failed one. It accepts the connection, so none behind it would be
	// tried.
	var first, failed, silent []*broker
	for _, b := range u.brokers {
		switch {
		case b.silence.down.Load() && !b.silence.claimTry():
			silent = append(silent, b)
		case b.retryAt.Load() == 0 || claim(&b.retryAt, now, retryDelay):
			first = append(first, b)
		default:
			failed = append(failed, b)
		}
	}
	return slices.Concat(first, failed, silent)
}

// claim returns true to one caller once a time has come, and moves that time on by delay.
func claim(at *atomic.Int64, now instant, delay time.Duration) bool {
	old := at.Load()
	return instant(old) <= now && at.CompareAndSwap(old, int64(now+delay))
}
