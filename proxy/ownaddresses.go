package proxy

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// interfacesMaxAge is how long the list of this machine's addresses is used.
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
func (o *ownAddresses) listensOn(addr netip.AddrPort) bool {
	ip := addr.Addr().WithZone("")
	return slices.ContainsFunc(o.bound, func(bound netip.AddrPort) bool {
		own := bound.Addr().WithZone("")
		switch {
		case bound.Port() != addr.Port():
			return false
		case own.IsUnspecified():
			return (own.Is6() || ip.Is4()) && o.isLocal(ip)
		}
		return own == ip || ip.IsUnspecified() && own.IsLoopback()
	})
}

func (o *ownAddresses) isLocal(ip netip.Addr) bool {
	if ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.listedAt) > interfacesMaxAge {
		o.listInterfaces()
	}
	return slices.Contains(o.interfaces, ip)
}

// listInterfaces keeps the old list if it cannot get a new one, as when descriptors have run out.
func (o *ownAddresses) listInterfaces() {
	o.listedAt = time.Now()
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return
	}
	o.interfaces = o.interfaces[:0]
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			o.interfaces = append(o.interfaces, prefix.Addr())
		}
	}
}

func (o *ownAddresses) dialsFrom(source, destination netip.AddrPort) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, ours := o.outgoing[connAddrs{source, destination}]
	return ours
}

// noteOutgoing records our connection to a broker, in case a redirect rule sends it back to our listener.
// It must come before the first byte is sent, since that byte makes the listener look it up.
func (r *relay) noteOutgoing(source, broker netip.AddrPort) {
	r.forgetOutgoing()
	r.info.outgoing = connAddrs{source, broker}
	o := &r.server().own
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.outgoing == nil {
		o.outgoing = map[connAddrs]struct{}{}
	}
	o.outgoing[r.info.outgoing] = struct{}{}
}

func (r *relay) forgetOutgoing() {
	if r.info == nil || r.info.outgoing == (connAddrs{}) {
		return
	}
	o := &r.server().own
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.outgoing, r.info.outgoing)
	r.info.outgoing = connAddrs{}
}

func addrPortOf(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	both := tcp.AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}
