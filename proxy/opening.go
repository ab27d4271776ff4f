package proxy

import (
	"github.com/mqttwarden/mqttwarden/rules"
)

// failHandshake ends a connection whose handshake has failed.
func (r *relay) failHandshake(message string, fields func(logEvent)) {
	if r.done {
		return
	}
	r.listener.handshakeFailures.Add(1)
	r.warn(message, fields)
	r.abort(message)
}

// open tells the engine of the connection, once the client has sent something. It returns false if the
// connection was closed.
func (r *relay) open() bool {
	s, up := r.server(), r.listener.upstream
	if r.loopsBack() {
		r.refuseLoop()
		return false
	}
	info := rules.ConnInfo{ClientAddr: r.client, BrokerName: up.name, Listener: r.listener.name, Link: (*link)(r)}
	if len(up.brokers) > 0 {
		r.broker.Store(up.likelyAddr())
	} else {
		r.broker.Store(&brokerAddr{AddrPort: r.info.dialled})
	}
	info.BrokerAddr = r.broker.Load().AddrPort
	if r.info != nil {
		info.Subject, info.TLS = r.info.subject, r.info.tlsVersion != 0
	}
	r.inspector = s.engine.Open(r.moment(), info)
	s.registry.add(r)
	if r.info != nil && r.info.wrongSubprotocol {
		r.carrierFault(rules.Client, rules.WrongSubprotocol)
	}
	return !r.done
}

// loopsBack reports whether an intercepted connection was sent to the proxy itself, or is its own.
func (r *relay) loopsBack() bool {
	l := r.listener
	if l.intercept == Direct {
		return false
	}
	return len(l.upstream.brokers) == 0 && l.server.own.listensOn(r.info.dialled) ||
		l.intercept == Redirect && l.server.own.dialsFrom(r.client, r.info.dialled)
}

func (r *relay) refuseLoop() {
	r.listener.refusedLoops.Add(1)
	r.warn("refused a loop: the connection would lead back to this proxy", func(e logEvent) {
		e.Str("hint", "devices must dial the broker's address, and no rule may divert the proxy's own connections")
	})
	r.abort("the connection would lead back to the proxy")
}
