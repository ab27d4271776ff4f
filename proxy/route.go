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

// route walks one connection through brokers, their addresses and the source addresses.
type route struct {
	relay *relay
	// brokers and addrs start with the one being tried.
	brokers []*broker
	addrs   []*brokerAddr
	entered bool
	// source is not valid if the system may choose. transparent says that it is the device's.
	source      netip.Addr
	transparent bool
	turn, tried uint32
	err         error
}

func (r *relay) newRoute() route {
	up := r.listener.upstream
	way := route{relay: r}
	if up.sourceCount() > 0 {
		way.turn = up.turn.Add(1)
	}
	if len(up.brokers) > 0 {
		way.brokers = up.order(way.now())
		return way
	}
	to := r.broker.Load()
	destination := newBroker(endpoint{scheme: r.listener.scheme, host: to.Addr().String(), port: to.Port()})
	destination.addrs.Store(&[]*brokerAddr{to})
	way.brokers = []*broker{destination}
	return way
}

func (w *route) now() instant { return w.relay.instant() }

func (w *route) broker() *broker { return w.brokers[0] }

func (w *route) addr() netip.AddrPort { return w.addrs[0].AddrPort }

func (w *route) next() step {
	for len(w.brokers) > 0 && !w.relay.done {
		if !w.entered {
			w.entered = true
			w.broker().dials.Add(1)
			var stale bool
			if w.addrs, stale = w.broker().known(w.now()); stale {
				return stepLookUp
			}
		}
		for ; len(w.addrs) > 0; w.addrs = w.addrs[1:] {
			if w.usable() {
				return stepDial
			}
		}
		w.leaveBroker()
	}
	w.giveUp()
	return stepGiveUp
}

func (w *route) lookedUp(addrs []*brokerAddr, err error) { w.addrs, w.err = addrs, err }

// usable picks the source for the current address, or notes why it cannot be dialled.
func (w *route) usable() bool {
	l, device := w.relay.listener, w.relay.client.Addr()
	sources := l.upstream.sources[familyOf(w.addr().Addr())]
	w.source, w.transparent = netip.Addr{}, false
	switch {
	case l.server.self.listensOn(w.addr()):
		w.err = errLoop
		return false
	case len(sources) > 0:
		w.source = sources[(w.turn+w.tried)%uint32(len(sources))]
	case l.upstream.sourceCount() > 0:
		w.err = fmt.Errorf("no source address is of the same IP version as %s", w.addr().Addr())
		return false
	case l.intercept == TProxy && !device.IsLoopback() && familyOf(device) == familyOf(w.addr().Addr()):
		w.source, w.transparent = device, true
	}
	return true
}

func (w *route) failed(err error) {
	w.err = err
	if denial, denied := errors.AsType[*upgradeDenied](err); denied {
		w.denied(denial)
		return
	}
	if outOfDescriptors(err) {
		// That is no fault of the broker's, and the next one would fare no better.
		w.relay.reached(limitDescriptors)
		w.relay.close()
		return
	}
	if errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EADDRINUSE) {
		if w.tried++; int(w.tried) < len(w.relay.listener.upstream.sources[familyOf(w.addr().Addr())]) {
			return
		}
		w.relay.reached(limitSourcePorts)
	}
	w.addrs, w.tried = w.addrs[1:], 0
}

// denied leaves a broker that is well, and has turned this one device away. Another may serve the
// device's path, but none is asked for a second opinion on its credentials.
func (w *route) denied(denial *upgradeDenied) {
	b := w.broker()
	b.denied.Add(1)
	w.reached()
	w.relay.warn("the broker refused a device's WebSocket upgrade", func(e logEvent) {
		e.Stringer("upstream", b.endpoint).Int("status", denial.status)
	})
	if w.brokers, w.entered = w.brokers[1:], false; denial.unauthorized() || len(w.brokers) == 0 {
		w.relay.close()
	}
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func (w *route) leaveBroker() {
	b, err := w.broker(), w.err
	b.failures.Add(1)
	b.retryAt.Store(int64(w.now() + demotion))
	w.brokers, w.entered = w.brokers[1:], false
	message := "cannot reach the broker; closing the device's connection"
	if len(w.brokers) > 0 {
		message = "cannot reach the broker; trying the next"
	}
	w.relay.warn(message, func(e logEvent) { withError(err)(e.Stringer("upstream", b.endpoint)) })
}

func (w *route) giveUp() {
	switch r := w.relay; {
	case r.done:
	case errors.Is(w.err, errLoop):
		r.refuseLoop()
	default:
		r.listener.unreachable.Add(1)
		r.close()
	}
}

func (w *route) reached() {
	b := w.broker()
	b.prefer(w.addrs[0])
	if b.retryAt.Load() != 0 && b.retryAt.Swap(0) != 0 {
		w.relay.listener.logRecovery(b)
	}
}

func (w *route) succeeded() {
	w.reached()
	r, at := w.relay, w.addrs[0]
	if r.broker.Swap(at).AddrPort != at.AddrPort {
		r.inspector.SetBrokerAddr(at.AddrPort)
	}
	r.dialled()
}
