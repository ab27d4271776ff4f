package proxy

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/netip"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Config describes a Server.
type Config struct {
	// Engine judges the traffic and reports the findings. It is required.
	Engine *rules.Engine
	// Log receives what is no finding: the capacity at start, unreachable brokers, failed handshakes
	// and limits reached. A message that repeats is rate-limited. Its writer must not block. The zero
	// value logs nothing.
	Log zerolog.Logger
	// Listeners must not be empty.
	Listeners []Listener
	Limits    Limits
	// Portable serves plain TCP with two goroutines for each connection, as TLS, WebSocket and other
	// systems are served, instead of with Linux's event loops.
	Portable bool
}

// Listener is an address that devices connect to, and the broker behind it.
type Listener struct {
	// Name identifies the listener in findings, overrides and Stats. It defaults to the URL, without
	// its query.
	Name string
	// URL is host:port, with an optional scheme: mqtt (the default), mqtts, ws or wss. An empty host
	// means every address, and port 0 any free port. A WebSocket listener with a path serves only that
	// path.
	URL string
	// TLS is required for mqtts and wss. With no NextProtos, ALPN selects "mqtt" or "http/1.1" if the
	// client offers it, and never refuses a client.
	TLS *tls.Config
	// CRL refuses revoked client certificates, also in a resumed session. It needs TLS that verifies them.
	CRL *CRL
	// TrustedProxies lists the networks of load balancers. A peer in one of them must open with a PROXY
	// protocol header, version 1 or 2. No other peer's header is believed.
	TrustedProxies []netip.Prefix
	// Intercept serves connections that nftables diverted to this listener. Linux only.
	Intercept Interception
	// KeepAlive is the idle time before TCP probes a device. 0 sends no probes, which lets radios sleep.
	KeepAlive time.Duration
	Upstream  Upstream
}

// Upstream says how to reach a broker.
type Upstream struct {
	// URLs are written like a Listener's, and tried in order until one answers. One that has failed
	// goes last for a few seconds, and one that answers nobody until it runs again. Under interception
	// they may be left out: each connection then goes where the device sent it, by the listener's scheme.
	URLs []string
	// BrokerName scopes client identifiers: listeners with the same name share sessions. It defaults to
	// the host and port of the first URL, or to an intercepted connection's destination. Where that is
	// a lone IP address, the engine follows a resumed session to other such addresses of the Server.
	BrokerName string
	// TLS is for mqtts and wss. By default the certificate must match the URL's host and the system's
	// roots. Under RootCAs, one with no alternative names is matched by its common name, unless the config
	// has a verification of its own.
	TLS *tls.Config
	// Issuer gives each device with a verified certificate its own identity at an mqtts or wss broker. Any
	// other device shows no certificate, so TLS must have none. TLS sessions are then never resumed.
	Issuer *Issuer
	// PassHeaders names headers of a device's WebSocket request that a WebSocket broker gets, beside
	// Authorization, Cookie, Origin and User-Agent.
	PassHeaders []string
	// ProxyHeader is the version of the PROXY protocol header that tells the broker the device's
	// address: 1, 2, or 0 for none. Version 2 also carries the common name of a client certificate.
	ProxyHeader int
	// SourceAddrs are local addresses to dial from, in turn. Each adds a range of ports.
	SourceAddrs []netip.Addr
}

// Interception is how connections meant for a broker reach a Listener.
type Interception uint8

// The kinds of interception.
const (
	// Direct is no interception: devices dial the listener.
	Direct Interception = iota
	// Redirect follows an nftables redirect rule. The broker sees the proxy's address.
	Redirect
	// TProxy follows an nftables tproxy rule, and dials from the device's address unless
	// Upstream.SourceAddrs is set. It needs CAP_NET_RAW or CAP_NET_ADMIN.
	TProxy
)

var interceptionNames = [...]string{"none", "redirect", "tproxy"}

// String returns "none", "redirect" or "tproxy".
func (i Interception) String() string {
	if int(i) < len(interceptionNames) {
		return interceptionNames[i]
	}
	return fmt.Sprintf("Interception(%d)", uint8(i))
}

// UnmarshalText reads what String writes.
func (i *Interception) UnmarshalText(text []byte) error {
	for value, name := range interceptionNames {
		if name == string(text) {
			*i = Interception(value)
			return nil
		}
	}
	return fmt.Errorf("unknown interception %q: use none, redirect or tproxy", text)
}

func (l *Listener) name() string { return cmp.Or(l.Name, websocket.WithoutQuery(l.URL)) }
