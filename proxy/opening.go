package proxy

import (
	"crypto/tls"
	"net/netip"

	"github.com/mqttwarden/mqttwarden/internal/wire/proxyheader"
	"github.com/mqttwarden/mqttwarden/rules"
)

// clientInfo is what is known of a connection beyond the device's address.
type clientInfo struct {
	// dialled is the address that our peer dialled, before any interception, and destination the one
	// that the device did. They differ behind a load balancer.
	dialled, destination netip.AddrPort
	// outgoing is our connection to the broker, where a redirect rule might catch it.
	outgoing connAddrs
	// header is the start of a PROXY header, while awaitingHeader.
	header                      []byte
	viaBalancer, awaitingHeader bool

	subject, commonName, serverName string
	tlsVersion                      uint16
	wrongSubprotocol                bool
}

// acceptedSocket asks an accepted socket where it was sent.
type acceptedSocket interface {
	localAddr() netip.AddrPort
	// originalDestination is not valid if the connection was not redirected.
	originalDestination() netip.AddrPort
}

// readAddresses learns where a new connection was going, and reports whether it may stay.
func (r *relay) readAddresses(socket acceptedSocket) bool {
	l := r.listener
	viaBalancer := l.trusts(r.client.Addr())
	if !viaBalancer && l.plain() && l.intercept == Direct && l.upstream.proxyHeader == 0 {
		return r.server().admitAddress(r)
	}
	dialled := socket.localAddr()
	if l.intercept == Redirect {
		if original := socket.originalDestination(); original.IsValid() {
			dialled = original
		}
	}
	r.info = &clientInfo{dialled: dialled, destination: dialled, viaBalancer: viaBalancer, awaitingHeader: viaBalancer}
	return viaBalancer || r.server().admitAddress(r)
}

func (r *relay) awaitingHeader() bool { return r.info != nil && r.info.awaitingHeader }

// takeHeader reads on in a load balancer's PROXY header, and returns the bytes behind it. It closes
// the connection if the header is bad.
func (r *relay) takeHeader(data []byte) []byte {
	a := r.info
	a.header = append(a.header, data...)
	header, size, err := proxyheader.Parse(a.header)
	if err != nil {
		r.failHandshake("a peer in a trusted proxy network sent no valid PROXY header", err)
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
func (a *clientInfo) noteTLS(state tls.ConnectionState) {
	a.tlsVersion, a.serverName = state.Version, state.ServerName
	if len(state.VerifiedChains) > 0 {
		subject := state.PeerCertificates[0].Subject
		a.subject, a.commonName = subject.String(), subject.CommonName
	}
}

// failHandshake ends a connection whose handshake has failed.
func (r *relay) failHandshake(message string, err error) {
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
		r.broker.Store(&brokerAddr{AddrPort: r.info.dialled})
	}
	info.BrokerAddr = r.broker.Load().AddrPort
	if r.info != nil {
		info.Subject = r.info.subject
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
	r.close()
}

// outgoingHeader returns the PROXY header for the broker, if it is to get one.
func (r *relay) outgoingHeader() ([]byte, error) {
	version := r.listener.upstream.proxyHeader
	if version == 0 {
		return nil, nil
	}
	a := r.info
	header := proxyheader.Header{
		Source: r.client, Destination: a.destination,
		TLSVersion: a.tlsVersion, Verified: a.subject != "", CommonName: a.commonName,
	}
	return header.Format(version)
}
