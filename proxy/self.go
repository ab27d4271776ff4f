package proxy

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// How long the list of this machine's addresses is trusted.
const interfacesMaxAge = time.Second

// connAddrs is the two ends of a TCP connection.
type connAddrs struct{ source, destination netip.AddrPort }

// ownAddresses knows the proxy's own addresses, so that it never dials itself.
type ownAddresses struct {
	// bound does not change once the server runs.
	bound []netip.AddrPort

	mu         sync.Mutex
	interfaces []netip.Addr
	listedAt   time.Time
	// outgoing holds the connections that a redirect rule could bring back.
	outgoing map[connAddrs]struct{}
}

// listensOn reports whether dialling addr would reach one of our listeners.
func (s *ownAddresses) listensOn(addr netip.AddrPort) bool {
	ip := addr.Addr().WithZone("")
	return slices.ContainsFunc(s.bound, func(bound netip.AddrPort) bool {
		own := bound.Addr().WithZone("")
		switch {
		case bound.Port() != addr.Port():
			return false
		case own.IsUnspecified():
			return (own.Is6() || ip.Is4()) && s.isLocal(ip)
		}
		return own == ip || ip.IsUnspecified() && own.IsLoopback()
	})
}

func (s *ownAddresses) isLocal(ip netip.Addr) bool {
	if ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.listedAt) > interfacesMaxAge {
		s.listInterfaces()
	}
	return slices.Contains(s.interfaces, ip)
}

// listInterfaces keeps the old list if it cannot get a new one, as when descriptors have run out.
func (s *ownAddresses) listInterfaces() {
	s.listedAt = time.Now()
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return
	}
	s.interfaces = s.interfaces[:0]
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			s.interfaces = append(s.interfaces, prefix.Addr())
		}
	}
}

func (s *ownAddresses) dialsFrom(source, destination netip.AddrPort) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ours := s.outgoing[connAddrs{source, destination}]
	return ours
}

// noteOutgoing must come before the first byte is sent to the broker, which is when a connection that
// has come back to us is looked up.
func (r *relay) noteOutgoing(source, broker netip.AddrPort) {
	r.forgetOutgoing()
	r.info.outgoing = connAddrs{source, broker}
	s := &r.server().own
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outgoing == nil {
		s.outgoing = map[connAddrs]struct{}{}
	}
	s.outgoing[r.info.outgoing] = struct{}{}
}

func (r *relay) forgetOutgoing() {
	if r.info == nil || r.info.outgoing == (connAddrs{}) {
		return
	}
	s := &r.server().own
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.outgoing, r.info.outgoing)
	r.info.outgoing = connAddrs{}
}

func addrPortOf(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	both := tcp.AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}
