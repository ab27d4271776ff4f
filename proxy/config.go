package proxy

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"time"

	"github.com/rs/zerolog"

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
	// roots.
	TLS *tls.Config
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

// Limits bounds what peers can hold. A zero field takes its value from DefaultLimits. No timeout counts
// the time in which the proxy itself stands still.
type Limits struct {
	// Connections bounds the open connections of all listeners. The descriptor limit may lower it.
	Connections int
	// ConnectionsPerAddress bounds those from one device address, or one IPv6 /64. It has no effect
	// unless it is below Connections.
	ConnectionsPerAddress int
	// ConnectTimeout bounds the time from accepting a connection to the end of its first MQTT packet,
	// with any PROXY header, TLS and WebSocket handshake.
	ConnectTimeout time.Duration
	// DialTimeout bounds each attempt to reach a broker, with its handshakes. A broker that leaves a
	// CONNECT unanswered for as long, and answers nobody else meanwhile, is down.
	DialTimeout time.Duration
	// CloseTimeout bounds the time in which nothing moves after one side has closed or been killed. A
	// device with a backlog is released once it has taken and sent nothing for this long and one and a
	// half times its Keep Alive.
	CloseTimeout time.Duration
}

// DefaultLimits returns the limits that apply where none is set. They suit a large fleet on slow
// links behind one NAT.
func DefaultLimits() Limits {
	return Limits{
		Connections:           1_000_000,
		ConnectionsPerAddress: 1_000_000,
		ConnectTimeout:        60 * time.Second,
		DialTimeout:           5 * time.Second,
		CloseTimeout:          10 * time.Second,
	}
}

func (l Limits) withDefaults() (Limits, error) {
	if min(l.Connections, l.ConnectionsPerAddress) < 0 || min(l.ConnectTimeout, l.DialTimeout, l.CloseTimeout) < 0 {
		return l, errors.New("a limit cannot be negative")
	}
	d := DefaultLimits()
	return Limits{
		Connections:           cmp.Or(l.Connections, d.Connections),
		ConnectionsPerAddress: cmp.Or(l.ConnectionsPerAddress, d.ConnectionsPerAddress),
		ConnectTimeout:        cmp.Or(l.ConnectTimeout, d.ConnectTimeout),
		DialTimeout:           cmp.Or(l.DialTimeout, d.DialTimeout),
		CloseTimeout:          cmp.Or(l.CloseTimeout, d.CloseTimeout),
	}, nil
}

func (l *Listener) name() string { return cmp.Or(l.Name, withoutQuery(l.URL)) }

// Validate reports the first setting that is wrong or contradicts another. It uses no network.
func (l *Listener) Validate() error {
	at, err := parseEndpoint(l.URL)
	switch {
	case err != nil:
		return err
	case at.secure && !hasCertificate(l.TLS):
		return fmt.Errorf("%s needs a TLS certificate and key", at)
	case !at.secure && l.TLS != nil:
		return fmt.Errorf("%s has TLS settings but does not use TLS: write mqtts:// or wss://", at)
	case l.Intercept > TProxy:
		return fmt.Errorf("unknown %v", l.Intercept)
	case l.Intercept != Direct && runtime.GOOS != "linux":
		return fmt.Errorf("interception by %v needs Linux", l.Intercept)
	case l.Intercept == Direct && len(l.Upstream.URLs) == 0:
		return fmt.Errorf("%s has no upstream broker", at)
	case l.KeepAlive < 0:
		return errors.New("the TCP keep-alive cannot be negative")
	}
	for _, network := range l.TrustedProxies {
		if !network.IsValid() {
			return errors.New("a trusted proxy network is not valid")
		}
	}
	return l.Upstream.validate(at)
}

func hasCertificate(c *tls.Config) bool {
	return c != nil && (len(c.Certificates) > 0 || c.GetCertificate != nil || c.GetConfigForClient != nil)
}

func (u *Upstream) validate(listener endpoint) error {
	secure := len(u.URLs) == 0 && listener.secure
	for _, url := range u.URLs {
		broker, err := parseEndpoint(url)
		if err != nil {
			return fmt.Errorf("upstream: %w", err)
		}
		if broker.host == "" || broker.port == 0 {
			return fmt.Errorf("upstream %q needs a host and a port other than 0", withoutSecrets(url))
		}
		secure = secure || broker.secure
	}
	if u.TLS != nil && !secure {
		return errors.New("the upstream has TLS settings but does not use TLS: write mqtts:// or wss://")
	}
	if u.ProxyHeader < 0 || u.ProxyHeader > 2 {
		return fmt.Errorf("the PROXY protocol has versions 1 and 2, not %d", u.ProxyHeader)
	}
	for _, source := range u.SourceAddrs {
		if !source.IsValid() {
			return errors.New("a source address is not valid")
		}
	}
	return nil
}
