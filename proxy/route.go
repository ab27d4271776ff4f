package proxy

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"
)

var errLoop = errors.New("the address is this proxy's own, which would make a loop")

// step is what a route asks of its transport next.
type step uint8

const (
	// stepDial asks to connect from route.source to route.addr, then to call failed or succeeded.
	stepDial step = iota
	// stepLookUp asks to call broker.lookUp where it may block, then lookedUp.
	stepLookUp
	// stepGiveUp says that the connection has been closed.
	stepGiveUp
)

// route is one connection's progress through the brokers, their addresses and the source addresses, until
// a dial succeeds.
type route struct {
	relay *relay
	// brokers and addrs start with the one being tried.
	brokers       []*broker
	addrs         []*brokerAddr
	brokerCounted bool
	// source is not valid if the system may choose. transparent says that it is the device's.
	source      netip.Addr
	transparent bool
	turn, tried uint32
	err         error
}

func (r *relay) newRoute() route {
	up := r.listener.upstream
	rt := route{relay: r}
	if up.sourceCount() > 0 {
		rt.turn = up.turn.Add(1)
	}
	if len(up.brokers) > 0 {
		rt.brokers = up.order(rt.now())
		return rt
	}
	to := r.broker.Load()
	destination := newBroker(endpoint{scheme: r.listener.scheme, host: to.Addr().String(), port: to.Port()})
	destination.addrs.Store(&[]*brokerAddr{to})
	rt.brokers = []*broker{destination}
	return rt
}

func (rt *route) now() instant { return rt.relay.instant() }

func (rt *route) broker() *broker { return rt.brokers[0] }

func (rt *route) addr() netip.AddrPort { return rt.addrs[0].AddrPort }

func (rt *route) next() step {
	for len(rt.brokers) > 0 && !rt.relay.done {
		if !rt.brokerCounted {
			rt.brokerCounted = true
			rt.broker().dials.Add(1)
			var stale bool
			if rt.addrs, stale = rt.broker().known(rt.now()); stale {
				return stepLookUp
			}
		}
		for ; len(rt.addrs) > 0; rt.addrs = rt.addrs[1:] {
			if rt.usable() {
				return stepDial
			}
		}
		rt.leaveBroker()
	}
	rt.giveUp()
	return stepGiveUp
}

func (rt *route) lookedUp(addrs []*brokerAddr, err error) { rt.addrs, rt.err = addrs, err }

// usable picks the source for the current address, or notes why it cannot be dialled.
func (rt *route) usable() bool {
	l, device := rt.relay.listener, rt.relay.client.Addr()
	sources := l.upstream.sources[familyOf(rt.addr().Addr())]
	rt.source, rt.transparent = netip.Addr{}, false
	switch {
	case l.server.own.listensOn(rt.addr()):
		rt.err = errLoop
		return false
	case len(sources) > 0:
		rt.source = sources[(rt.turn+rt.tried)%uint32(len(sources))]
	case l.upstream.sourceCount() > 0:
		rt.err = fmt.Errorf("no source address is of the same IP version as %s", rt.addr().Addr())
		return false
	case l.intercept == TProxy && !device.IsLoopback() && familyOf(device) == familyOf(rt.addr().Addr()):
		rt.source, rt.transparent = device, true
	}
	return true
}

func (rt *route) failed(err error) {
	rt.err = err
	if denial, denied := errors.AsType[*upgradeDenied](err); denied {
		rt.denied("the broker refused a device's WebSocket upgrade", func(e logEvent) { e.Int("status", denial.status) })
		// The next broker may serve the device's path, but would refuse its credentials too.
		if denial.unauthorized() || len(rt.brokers) == 0 {
			rt.relay.abort("the broker refused the WebSocket upgrade")
		}
		return
	}
	if errors.As(err, new(identityRefused)) {
		rt.denied("the broker refused a device's identity", func(e logEvent) {
			if withError(err)(e); len(rt.relay.info.verifiedChains()) > 0 {
				e.Str("subject", printable(rt.relay.info.subject)).Str("hint", "if it refuses every device, it does not trust the issuer")
			}
		})
		if len(rt.brokers) == 0 {
			rt.relay.abort("the broker refused the device's identity")
		}
		return
	}
	if outOfDescriptors(err) {
		// The broker is not at fault, and dialling the next would fail too.
		rt.relay.limitReached(limitDescriptors)
		rt.relay.abort("the proxy was out of file descriptors")
		return
	}
	if errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EADDRINUSE) {
		if rt.tried++; int(rt.tried) < len(rt.relay.listener.upstream.sources[familyOf(rt.addr().Addr())]) {
			return
		}
		rt.relay.limitReached(limitSourcePorts)
	}
	rt.addrs, rt.tried = rt.addrs[1:], 0
}

// denied moves on from a broker that has refused this device, and is not down.
func (rt *route) denied(message string, fields func(logEvent)) {
	b := rt.broker()
	b.denied.Add(1)
	rt.markReachable()
	rt.relay.warn(message, func(e logEvent) { fields(e.Stringer("upstream", b.endpoint)) })
	rt.brokers, rt.brokerCounted = rt.brokers[1:], false
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func (rt *route) leaveBroker() {
	b, err := rt.broker(), rt.err
	b.failures.Add(1)
	b.retryAt.Store(int64(rt.now() + retryDelay))
	rt.brokers, rt.brokerCounted = rt.brokers[1:], false
	message := "cannot reach the broker; closing the device's connection"
	if len(rt.brokers) > 0 {
		message = "cannot reach the broker; trying the next"
	}
	rt.relay.warn(message, func(e logEvent) { withError(err)(e.Stringer("upstream", b.endpoint)) })
}

func (rt *route) giveUp() {
	switch r := rt.relay; {
	case r.done:
	case errors.Is(rt.err, errLoop):
		r.refuseLoop()
	default:
		r.listener.unreachable.Add(1)
		r.abort("no broker could be reached")
	}
}

func (rt *route) markReachable() {
	b := rt.broker()
	b.prefer(rt.addrs[0])
	if b.retryAt.Load() != 0 && b.retryAt.Swap(0) != 0 {
		rt.relay.listener.logRecovery(b)
	}
}

func (rt *route) succeeded(local netip.AddrPort) {
	rt.markReachable()
	r, at := rt.relay, rt.addrs[0]
	if r.broker.Swap(at).AddrPort != at.AddrPort {
		r.inspector.SetBrokerAddr(at.AddrPort)
	}
	r.inspector.SetLocalAddr(local)
	r.dialled()
}
