package proxy

import (
	"net/netip"
	"sync"
)

// admit counts a connection that has just been accepted, unless the server is full. relay.close undoes
// that.
func (l *listener) admit(client netip.AddrPort) bool {
	s := l.server
	l.accepted.Add(1)
	if s.open.Add(1) > int64(s.capacity) {
		s.open.Add(-1)
		l.limitReached(limitConnections, client)
		return false
	}
	l.open.Add(1)
	return true
}

func (s *Server) admitAddress(r *relay) bool {
	if s.limits.ConnectionsPerAddress >= s.capacity {
		return true
	}
	if r.counted = s.addresses.take(r.client.Addr(), s.limits.ConnectionsPerAddress); !r.counted {
		r.limitReached(limitPerAddress)
	}
	return r.counted
}

// releaseAdmission takes a closed connection out of every count.
func (s *Server) releaseAdmission(r *relay) {
	if r.counted {
		s.addresses.release(r.client.Addr())
	}
	r.forgetOutgoing()
	r.listener.open.Add(-1)
	s.open.Add(-1)
}

// addressCounts has an entry for each address with an open connection.
type addressCounts struct {
	mu   sync.Mutex
	open map[netip.Addr]int
}

// addressGroup returns the key under which an address is counted. One IPv6 host can take any number of
// addresses in its /64.
func addressGroup(addr netip.Addr) netip.Addr {
	if addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().Addr()
	}
	return addr
}

func (a *addressCounts) take(addr netip.Addr, most int) bool {
	key := addressGroup(addr)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open[key] >= most {
		return false
	}
	if a.open == nil {
		a.open = map[netip.Addr]int{}
	}
	a.open[key]++
	return true
}

func (a *addressCounts) release(addr netip.Addr) {
	key := addressGroup(addr)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open[key]--; a.open[key] == 0 {
		delete(a.open, key)
	}
}

// capacityUnder returns how many connections fit in a number of descriptors, two for each, with
// some kept for listeners, sinks and the like.
func capacityUnder(descriptors int) int { return max((descriptors-min(256, descriptors/4))/2, 1) }
