package proxy

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
)

// broker is one of an upstream's URLs.
type broker struct {
	endpoint
	// addrs starts with the address that was last reached.
	addrs atomic.Pointer[[]*brokerAddr]
	// retryAt is 0 unless the last attempt has failed.
	retryAt, lookupAt atomic.Int64
	silence           silence

	dials, failures, unanswered, denied atomic.Uint64
}

func newBroker(at endpoint) *broker {
	b := &broker{endpoint: at}
	var addrs []*brokerAddr
	if addr, ok := at.literal(); ok {
		addrs = append(addrs, &brokerAddr{AddrPort: addr, broker: b})
		b.lookupAt.Store(int64(never))
	}
	b.addrs.Store(&addrs)
	return b
}

func (b *broker) up() bool { return b.retryAt.Load() == 0 && !b.silence.down.Load() }

// known returns the addresses, and whether the caller should look them up first. While one connection
// does, the others use the old ones.
func (b *broker) known(now instant) (addrs []*brokerAddr, stale bool) {
	addrs = *b.addrs.Load()
	return addrs, len(addrs) == 0 || claim(&b.lookupAt, now, lookupMaxAge)
}

// lookUp blocks. If the name cannot be resolved it returns the old addresses with the error.
func (b *broker) lookUp(s *Server) ([]*brokerAddr, error) {
	ctx, cancel := s.clock.withTimeout(s.ctx, s.limits.DialTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", b.host)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("lookup %s: %w", b.host, context.Cause(ctx))
	}
	if err != nil {
		return *b.addrs.Load(), err
	}
	return b.setAddrs(ips), nil
}

// setAddrs keeps what is known of the addresses that stay, and their order.
func (b *broker) setAddrs(ips []netip.Addr) []*brokerAddr {
	for i := range ips {
		ips[i] = ips[i].Unmap()
	}
	for {
		old := b.addrs.Load()
		addrs := slices.DeleteFunc(slices.Clone(*old), func(a *brokerAddr) bool { return !slices.Contains(ips, a.Addr()) })
		for _, ip := range ips {
			if !slices.ContainsFunc(addrs, func(a *brokerAddr) bool { return a.Addr() == ip }) {
				addrs = append(addrs, &brokerAddr{AddrPort: netip.AddrPortFrom(ip, b.port), broker: b})
			}
		}
		if b.addrs.CompareAndSwap(old, &addrs) {
			return addrs
		}
	}
}

func (b *broker) prefer(at *brokerAddr) { b.rotate(at, 0) }

func (b *broker) avoid(at *brokerAddr) {
	if addrs := *b.addrs.Load(); len(addrs) > 0 && addrs[0] == at {
		b.rotate(at, 1)
	}
}

// rotate reorders the addresses to start at the one that is places after at.
func (b *broker) rotate(at *brokerAddr, places int) {
	old := b.addrs.Load()
	if i := slices.Index(*old, at); i >= 0 && i+places > 0 {
		b.addrs.CompareAndSwap(old, new(slices.Concat((*old)[i+places:], (*old)[:i+places])))
	}
}
