package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// How long a broker that has failed goes last.
	demotion = 5 * time.Second
	// How long the addresses of a host name are used before it is looked up again.
	lookupMaxAge = 5 * time.Second
)

// upstream is an Upstream at work.
type upstream struct {
	name string
	// brokers is empty where each connection goes to its intercepted destination.
	brokers     []*broker
	tls         atomic.Pointer[tls.Config]
	proxyHeader int
	// sources holds the IPv4 source addresses, then the IPv6 ones.
	sources [2][]netip.Addr
	turn    atomic.Uint32
}

func newUpstream(config Upstream) (*upstream, error) {
	u := &upstream{name: config.BrokerName, proxyHeader: config.ProxyHeader}
	u.tls.Store(config.TLS)
	for _, url := range config.URLs {
		at, err := parseEndpoint(url)
		if err != nil {
			return nil, err
		}
		u.brokers = append(u.brokers, newBroker(at))
	}
	if u.name == "" && len(u.brokers) > 0 {
		u.name = u.brokers[0].hostPort()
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

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return 0
	}
	return 1
}

func (u *upstream) sourceCount() int { return len(u.sources[0]) + len(u.sources[1]) }

func (u *upstream) plain() bool {
	return !slices.ContainsFunc(u.brokers, func(b *broker) bool { return !b.plain() })
}

// likelyAddr is the broker that findings name until one has been dialled.
func (u *upstream) likelyAddr() *netip.AddrPort {
	best := max(slices.IndexFunc(u.brokers, (*broker).up), 0)
	if addrs := *u.brokers[best].addrs.Load(); len(addrs) > 0 {
		return &addrs[0]
	}
	return new(netip.AddrPort)
}

// order returns the brokers as one connection should try them.
func (u *upstream) order(now instant) []*broker {
	if len(u.brokers) == 1 || !slices.ContainsFunc(u.brokers, func(b *broker) bool { return !b.up() }) {
		return u.brokers
	}
	var first, last []*broker
	for _, b := range u.brokers {
		if b.up() || claim(&b.retryAt, now, demotion) {
			first = append(first, b)
		} else {
			last = append(last, b)
		}
	}
	return append(first, last...)
}

// claim lets one caller through once a time has come, and puts the time off for the others.
func claim(at *atomic.Int64, now instant, delay time.Duration) bool {
	old := at.Load()
	return instant(old) <= now && at.CompareAndSwap(old, int64(now+delay))
}

// broker is one of an upstream's URLs.
type broker struct {
	endpoint
	// addrs starts with the address that last answered.
	addrs atomic.Pointer[[]netip.AddrPort]
	// retryAt is 0 while the broker is up.
	retryAt, lookupAt atomic.Int64
	dials, failures   atomic.Uint64
}

func newBroker(at endpoint) *broker {
	b := &broker{endpoint: at}
	var addrs []netip.AddrPort
	if addr, ok := at.literal(); ok {
		addrs = append(addrs, addr)
		b.lookupAt.Store(int64(never))
	}
	b.addrs.Store(&addrs)
	return b
}

func (b *broker) up() bool { return b.retryAt.Load() == 0 }

// known returns the addresses, and whether the caller should look them up first. While one connection
// does, the others use the old ones.
func (b *broker) known(now instant) (addrs []netip.AddrPort, stale bool) {
	addrs = *b.addrs.Load()
	return addrs, len(addrs) == 0 || claim(&b.lookupAt, now, lookupMaxAge)
}

// lookUp blocks. If the name cannot be resolved it returns the old addresses with the error.
func (b *broker) lookUp(ctx context.Context, timeout time.Duration) ([]netip.AddrPort, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", b.host)
	old := *b.addrs.Load()
	if err != nil {
		return old, err
	}
	addrs := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		addrs[i] = netip.AddrPortFrom(ip.Unmap(), b.port)
	}
	if len(old) > 0 {
		addrs = startingWith(addrs, old[0])
	}
	b.addrs.Store(&addrs)
	return addrs, nil
}

func (b *broker) prefer(addr netip.AddrPort) {
	if addrs := *b.addrs.Load(); len(addrs) > 0 && addrs[0] != addr {
		reordered := startingWith(addrs, addr)
		b.addrs.Store(&reordered)
	}
}

func startingWith(addrs []netip.AddrPort, first netip.AddrPort) []netip.AddrPort {
	i := max(slices.Index(addrs, first), 0)
	return slices.Concat(addrs[i:], addrs[:i])
}
