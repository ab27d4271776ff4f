package proxy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
)

// endpoint is the parsed URL of a listener or a broker.
type endpoint struct {
	scheme
	host string
	port uint16
	// path is that of a WebSocket URL, with its query.
	path string
}

type scheme struct {
	name              string
	secure, websocket bool
	defaultPort       uint16
}

var schemes = map[string]scheme{
	"mqtt":  {name: "mqtt", defaultPort: 1883},
	"mqtts": {name: "mqtts", secure: true, defaultPort: 8883},
	"ws":    {name: "ws", websocket: true, defaultPort: 80},
	"wss":   {name: "wss", secure: true, websocket: true, defaultPort: 443},
}

func (s scheme) plain() bool { return !s.secure && !s.websocket }

// safeURLStart matches the start of a URL, however mistyped, that can hold no password or query: a scheme, a
// host, a port and a path of ordinary characters. An IPv6 address may lack its brackets.
var safeURLStart = regexp.MustCompile(`^(?:[[:xdigit:]:]*::[[:xdigit:]:.]*$|` +
	`(?:[\w+.-]*:/+|[\w+.-]*//)?(?:\[[\w:.%]*\]|[\w.-]*)(?::\d+$|(?::\d+)?/[\w./~-]*|:\d+[?#])?)`)

// withoutSecrets returns as much of what was given as a URL as an error may repeat.
func withoutSecrets(text string) string {
	if strings.Contains(text, "@") {
		return "…"
	}
	if start := safeURLStart.FindString(text); start != text {
		return start + "…"
	}
	return text
}

func parseEndpoint(text string) (endpoint, error) {
	// Checked first, so that no error repeats a password.
	if strings.Contains(text, "@") {
		return endpoint{}, errors.New("an address cannot hold a user name or password: devices send their own")
	}
	full, shown := text, withoutSecrets(text)
	if !strings.Contains(text, "://") {
		full = "mqtt://" + text
	}
	u, err := url.Parse(full)
	if err != nil || u.Host == "" || strings.Count(u.Host, ":") > 1 && u.Host[0] != '[' || strings.ContainsAny(u.Host, "&;=") {
		return endpoint{}, fmt.Errorf("%q is no address: write host:port, [IPv6]:port or a URL such as mqtts://host:8883", shown)
	}
	kind, known := schemes[u.Scheme]
	if !known {
		return endpoint{}, fmt.Errorf("%q has an unknown scheme: use mqtt, mqtts, ws or wss", shown)
	}
	if _, err := strconv.Atoi(u.Hostname()); err == nil {
		return endpoint{}, fmt.Errorf("%q has no host: for a port write 127.0.0.1:%s", shown, u.Hostname())
	}
	e := endpoint{scheme: kind, host: u.Hostname(), port: kind.defaultPort}
	if u.Port() != "" {
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil {
			return endpoint{}, fmt.Errorf("%q has a port above 65535", shown)
		}
		e.port = uint16(port)
	}
	switch {
	case u.Path == "" && u.RawQuery == "":
	case kind.websocket:
		e.path = u.RequestURI()
	case u.RequestURI() != "/":
		return endpoint{}, fmt.Errorf("%q has a path, which only ws and wss take", shown)
	}
	return e, nil
}

func (e endpoint) hostPort() string { return net.JoinHostPort(e.host, strconv.Itoa(int(e.port))) }

// hostHeader leaves out the scheme's default port, as clients do, and as a signed URL expects.
func (e endpoint) hostHeader() string {
	return strings.TrimSuffix(e.hostPort(), ":"+strconv.Itoa(int(e.defaultPort)))
}

// literal returns the address if the host needs no lookup.
func (e endpoint) literal() (netip.AddrPort, bool) {
	ip, err := netip.ParseAddr(e.host)
	return netip.AddrPortFrom(ip.Unmap(), e.port), err == nil
}

// String leaves out the query, which may hold a token.
func (e endpoint) String() string {
	return e.name + "://" + e.hostPort() + websocket.WithoutQuery(e.path)
}
