package proxy

import (
	"crypto/tls"
	"net/netip"

	"github.com/mqttwarden/mqttwarden/internal/wire/proxyheader"
	"github.com/mqttwarden/mqttwarden/rules"
)

// arrival is what is known of a connection beyond the device's address.
type arrival struct {
	// dialled is the address that our peer dialled, before any interception, and destination the one
	// that the device did. They differ behind a load balancer.
	dialled, destination netip.AddrPort
	// outgoing is our connection to the broker, where a redirect rule might catch it.
	outgoing span
	// header is the start of a PROXY header, while awaitingHeader.
	header                   []byte
	balanced, awaitingHeader bool

	subject, commonName, serverName string
	tlsVersion                      uint16
	wrongSubprotocol                bool
}

// addresses asks an accepted socket where it was sent.
type addresses interface {
	localAddr() netip.AddrPort
	// originalDestination is not valid if the connection was not redirected.
	originalDestination() netip.AddrPort
}

// arrive learns where a new connection was going, and reports whether it may stay.
func (r *relay) arrive(socket addresses) bool {
	l := r.listener
	balanced := l.trusts(r.client.Addr())
	if !balanced && l.plain() && l.intercept == Direct && l.upstream.proxyHeader == 0 {
		return r.server().admitAddress(r)
	}
	dialled := socket.localAddr()
	if l.intercept == Redirect {
		if original := socket.originalDestination(); original.IsValid() {
			dialled = original
		}
	}
	r.arrival = &arrival{dialled: dialled, destination: dialled, balanced: balanced, awaitingHeader: balanced}
	return balanced || r.server().admitAddress(r)
}

func (r *relay) awaitingHeader() bool { return r.arrival != nil && r.arrival.awaitingHeader }

// takeHeader reads on in a load balancer's PROXY header, and returns the bytes behind it. It closes
// the connection if the header is bad.
func (r *relay) takeHeader(data []byte) []byte {
	a := r.arrival
	a.header = append(a.header, data...)
	header, size, err := proxyheader.Parse(a.header)
	if err != nil {
		r.refuse("a peer in a trusted proxy network sent no valid PROXY header", err)
		return nil
	}
	if size == 0 {
		return nil
	}
	rest := a.header[size:]
	a.header, a.awaitingHeader = nil, false
	if header.Source.IsValid() && header.Destination.IsValid() {
		r.client, a.destination = header.Source, header.Destination
	}
	a.subject, a.commonName, a.tlsVersion = header.Subject(), header.CommonName, header.TLSVersion
	if !r.server().admitAddress(r) {
		r.close()
		return nil
	}
	return rest
}

// noteTLS keeps what findings and the broker are told of a client's TLS.
func (a *arrival) noteTLS(state tls.ConnectionState) {
	a.tlsVersion, a.serverName = state.Version, state.ServerName
	if len(state.VerifiedChains) > 0 {
		subject := state.PeerCertificates[0].Subject
		a.subject, a.commonName = subject.String(), subject.CommonName
	}
}

// refuse ends a connection whose handshake has failed.
func (r *relay) refuse(message string, err error) {
	if r.done {
		return
	}
	r.listener.handshakeFailures.Add(1)
	r.warn(message, withError(err))
	r.close()
}

// open shows the connection to the engine, once the client has sent something. It reports whether
// the connection may stay.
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
		r.broker.Store(&brokerAddr{AddrPort: r.arrival.dialled})
	}
	info.BrokerAddr = r.broker.Load().AddrPort
	if r.arrival != nil {
		info.Subject = r.arrival.subject
	}
	r.inspector = s.engine.Open(r.moment(), info)
	s.registry.add(r)
	if r.arrival != nil && r.arrival.wrongSubprotocol {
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
	return len(l.upstream.brokers) == 0 && l.server.self.listensOn(r.arrival.dialled) ||
		l.intercept == Redirect && l.server.self.dialsFrom(r.client, r.arrival.dialled)
}

func (r *relay) refuseLoop() {
	r.listener.refusedLoops.Add(1)
	r.warn("refused a loop: the connection would lead back to this proxy", func(e logEvent) {
		e.Str("hint", "devices must dial the broker's address, and no rule may divert the proxy's own connections")
	})
	r.close()
}

// outgoingHeader returns the PROXY header for the broker, if it is to get one.
func (r *relay) outgoingHeader() ([]byte, error) {
	version := r.listener.upstream.proxyHeader
	if version == 0 {
		return nil, nil
	}
	a := r.arrival
	header := proxyheader.Header{
		Source: r.client, Destination: a.destination,
		TLSVersion: a.tlsVersion, Verified: a.subject != "", CommonName: a.commonName,
	}
	return header.Format(version)
}
