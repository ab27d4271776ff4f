package proxy

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mqttwarden/mqttwarden/internal/wire/proxyheader"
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
	// chains are those that our own handshake has verified. A subject may also come from a PROXY header.
	chains [][]*x509.Certificate
}

// verifiedChains may be called on nil.
func (info *clientInfo) verifiedChains() [][]*x509.Certificate {
	if info == nil {
		return nil
	}
	return info.chains
}

// acceptedSocket asks an accepted socket where it was sent.
type acceptedSocket interface {
	localAddr() netip.AddrPort
	// originalDestination is not valid if the connection was not redirected.
	originalDestination() netip.AddrPort
}

// readAddresses finds where a new connection was sent, and reports whether the limit for its address
// admits it.
func (r *relay) readAddresses(socket acceptedSocket) bool {
	l := r.listener
	viaBalancer := l.trusts(r.client.Addr())
	if !viaBalancer && !l.secure && l.intercept == Direct && l.upstream.proxyHeader == 0 {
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

// takeHeader takes more bytes of a load balancer's PROXY header, and returns those behind it. It closes
// the connection if the header is bad.
func (r *relay) takeHeader(data []byte) []byte {
	info := r.info
	info.header = append(info.header, data...)
	header, size, err := proxyheader.Parse(info.header)
	if err != nil {
		r.failHandshake("a peer in a trusted proxy network sent no valid PROXY header", withError(err))
		return nil
	}
	if size == 0 {
		return nil
	}
	rest := info.header[size:]
	info.header, info.awaitingHeader = nil, false
	if header.Source.IsValid() && header.Destination.IsValid() {
		r.client, info.destination = header.Source, header.Destination
	}
	info.subject, info.commonName, info.tlsVersion = header.Subject(), header.CommonName, header.TLSVersion
	if !r.server().admitAddress(r) {
		r.close()
		return nil
	}
	return rest
}

// noteTLS keeps what findings and the broker are told of a client's TLS.
func (info *clientInfo) noteTLS(state tls.ConnectionState) {
	info.tlsVersion, info.serverName, info.chains = state.Version, state.ServerName, state.VerifiedChains
	if len(state.VerifiedChains) > 0 {
		info.subject, info.commonName = namesOf(state.PeerCertificates[0])
	}
}

var oidCommonName = asn1.ObjectIdentifier{2, 5, 4, 3}

// namesOf returns the first of several common names, as brokers do. pkix.Name keeps only the last.
func namesOf(cert *x509.Certificate) (subject, commonName string) {
	name := cert.Subject
	all := slices.DeleteFunc(slices.Clone(name.Names), func(a pkix.AttributeTypeAndValue) bool { return !a.Type.Equal(oidCommonName) })
	if len(all) < 2 {
		return name.String(), name.CommonName
	}
	return pkix.Name{ExtraNames: name.Names}.String(), fmt.Sprint(all[0].Value)
}

// outgoingHeader returns the PROXY header for the broker, if it is to get one.
func (r *relay) outgoingHeader() ([]byte, error) {
	version := r.listener.upstream.proxyHeader
	if version == 0 {
		return nil, nil
	}
	info := r.info
	header := proxyheader.Header{
		Source: r.client, Destination: info.destination,
		TLSVersion: info.tlsVersion, Verified: info.subject != "", CommonName: info.commonName,
	}
	return header.Format(version)
}
