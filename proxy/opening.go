package proxy

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/pires/go-proxyproto"
	"github.com/pires/go-proxyproto/tlvparse"

	"github.com/mqttwarden/mqttwarden/internal/proxyheader"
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
	if header.CommonName != "" {
		a.subject, a.commonName = "CN="+header.CommonName, header.CommonName
	}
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
		r.broker.Store(&r.arrival.dialled)
	}
	info.BrokerAddr = *r.broker.Load()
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
	r.listener.loops.Add(1)
	r.warn("refused a loop: the connection would lead back to this proxy", func(e logEvent) {
		e.Str("hint", "devices must dial the broker's address, and no rule may divert the proxy's own connections")
	})
	r.close()
}

// The protocols that the first bytes of a stream give away.
const (
	speaksMQTT   = "plain MQTT"
	speaksTLS    = "TLS"
	speaksHTTP   = "HTTP"
	speaksHeader = "a PROXY header"
)

func protocolOf(first []byte) string {
	switch {
	case first[0] == 0x10:
		return speaksMQTT
	case first[0] == 0x16 && (len(first) == 1 || first[1] == 3):
		return speaksTLS
	case bytes.HasPrefix(first, []byte("GET ")):
		return speaksHTTP
	case bytes.HasPrefix(first, []byte("PROXY ")), bytes.HasPrefix(first, proxyproto.SIGV2):
		return speaksHeader
	}
	return ""
}

var mismatchHints = map[string]string{
	speaksMQTT:   "give the device this listener's scheme, or add an mqtt:// or mqtts:// listener for it",
	speaksTLS:    "listen on mqtts:// or wss:// with a certificate, or turn TLS off on the device",
	speaksHTTP:   "WebSocket clients need a ws:// or wss:// listener that matches their scheme",
	speaksHeader: "add the load balancer's network to the listener's trusted proxies",
}

// warnOfMismatch logs a client that speaks a protocol other than the wanted one, and reports it.
func (r *relay) warnOfMismatch(first []byte, wanted, port string) bool {
	got := protocolOf(first)
	if got == "" || got == wanted {
		return false
	}
	r.warn(fmt.Sprintf("%s was sent to a %s port", got, port), func(e logEvent) { e.Str("hint", mismatchHints[got]) })
	return true
}

// warnOfStranger names the cause behind the finding that the engine is about to make.
func (r *relay) warnOfStranger(first []byte) { r.warnOfMismatch(first, speaksMQTT, "plain MQTT") }

// explainEnd logs the ends that point to a wrong setting, and not to a link that failed.
func (r *relay) explainEnd(from rules.Side, err error) {
	switch {
	case r.closing != nil && (r.killed || r.flows[from.Peer()].eof):
	case errors.Is(err, errFraming):
		r.warn("closed a connection whose WebSocket framing is broken", func(e logEvent) { e.Stringer("sender", from).Err(err) })
	case from == rules.Broker && r.bytes[rules.Broker].Load() == 0:
		r.warn("the broker closed a connection without an answer", func(e logEvent) {
			if !errors.Is(err, io.EOF) {
				withError(err)(e)
			}
			e.Stringer("broker", r.broker.Load()).Str("hint", "if it always does, check the upstream's scheme, client certificate and PROXY header")
		})
	}
}

// outgoingHeader returns the PROXY header for the broker, if it is to get one.
func (r *relay) outgoingHeader() ([]byte, error) {
	version := r.listener.upstream.proxyHeader
	if version == 0 {
		return nil, nil
	}
	from, to := r.client.Addr().WithZone(""), r.arrival.destination.Addr().WithZone("")
	family, transport := "TCP4", proxyproto.TCPv4
	if !from.Is4() || !to.Is4() {
		from, to = netip.AddrFrom16(from.As16()), netip.AddrFrom16(to.As16())
		family, transport = "TCP6", proxyproto.TCPv6
	}
	fromPort, toPort := int(r.client.Port()), int(r.arrival.destination.Port())
	if version == 1 {
		return fmt.Appendf(nil, "PROXY %s %s %s %d %d\r\n", family, from, to, fromPort, toPort), nil
	}
	header := proxyproto.Header{
		Version: 2, Command: proxyproto.PROXY, TransportProtocol: transport,
		SourceAddr:      &net.TCPAddr{IP: from.AsSlice(), Port: fromPort},
		DestinationAddr: &net.TCPAddr{IP: to.AsSlice(), Port: toPort},
	}
	if err := r.arrival.describeTLS(&header); err != nil {
		return nil, err
	}
	return header.Format()
}

func (a *arrival) describeTLS(header *proxyproto.Header) error {
	if a.tlsVersion == 0 && a.commonName == "" {
		return nil
	}
	// Verify is 0 only for a certificate that was shown and verified.
	ssl := tlvparse.PP2SSL{Client: tlvparse.PP2_BITFIELD_CLIENT_SSL, Verify: 1}
	if a.tlsVersion != 0 {
		version := fmt.Appendf(nil, "TLSv1.%d", a.tlsVersion-tls.VersionTLS10)
		ssl.TLV = append(ssl.TLV, proxyproto.TLV{Type: proxyproto.PP2_SUBTYPE_SSL_VERSION, Value: version})
	}
	if a.subject != "" {
		ssl.Client |= tlvparse.PP2_BITFIELD_CLIENT_CERT_CONN | tlvparse.PP2_BITFIELD_CLIENT_CERT_SESS
		ssl.Verify = 0
	}
	if a.commonName != "" {
		ssl.TLV = append(ssl.TLV, proxyproto.TLV{Type: proxyproto.PP2_SUBTYPE_SSL_CN, Value: []byte(a.commonName)})
	}
	tlv, err := ssl.Marshal()
	if err != nil {
		return err
	}
	return header.SetTLVs([]proxyproto.TLV{tlv})
}
