package config

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
	"github.com/mqttwarden/mqttwarden/proxy"
)

// DefaultListen is where the proxy listens unless told otherwise.
const DefaultListen = "127.0.0.1:1884"

// Route says where devices connect and where they are taken.
type Route struct {
	Listen       []string
	TLS          ServerTLS
	AcceptProxy  []netip.Prefix
	Intercept    proxy.Interception
	TCPKeepAlive time.Duration `yaml:"tcp_keep_alive"`
	Upstream     Upstream
}

// Listener is a Route with a name. After Load it has one address, and holds all that it inherits.
type Listener struct {
	Name  string
	Route `yaml:",inline"`

	// key is its path in the file, for errors.
	key string
}

// Upstream is a proxy.Upstream.
type Upstream struct {
	URL         []string
	Name        string
	TLS         ClientTLS
	SendProxy   string `choices:"none,v1,v2"`
	Source      []netip.Addr
	PassHeaders []string
}

func usesTLS(url string) bool {
	url = strings.ToLower(url)
	return strings.HasPrefix(url, "mqtts://") || strings.HasPrefix(url, "wss://")
}

func (l *Listener) secure() bool { return usesTLS(l.Listen[0]) }

func (l *Listener) secureUpstream() bool {
	return slices.ContainsFunc(l.Upstream.URL, usesTLS) || len(l.Upstream.URL) == 0 && l.secure()
}

// resolveListeners turns Route and Listeners into the list of listeners to start, and checks it.
func (c *Config) resolveListeners() error {
	declared, err := c.declaredListeners()
	if err != nil {
		return err
	}
	c.Listeners = nil
	for _, l := range declared {
		if len(l.Listen) == 0 {
			return hint.With(c.errorf(l.key, "this listener has no address"), `give it one, as in "listen: mqtt://0.0.0.0:1883"`)
		}
		for _, address := range l.Listen {
			single := l
			single.Listen = []string{address}
			single.Name = cmp.Or(l.Name, websocket.WithoutQuery(address))
			if slices.ContainsFunc(c.Listeners, func(other Listener) bool { return other.Name == single.Name }) {
				return hint.With(c.errorf(subkey(l.key, "listen"), "two listeners are called %q", single.Name), "each needs its own name and address")
			}
			if err := c.checkListener(&single); err != nil {
				return err
			}
			c.Listeners = append(c.Listeners, single)
		}
	}
	return c.checkOverrideListeners(declared[0].key != "" && !c.origins.has("listen"))
}

// declaredListeners returns the listeners as they were written, with what they inherit.
func (c *Config) declaredListeners() ([]Listener, error) {
	listen, hasListen := c.origins["listen"]
	switch {
	case len(c.Listeners) > 0 && listen.inFile:
		return nil, hint.With(c.errorf("listen", `cannot stand beside "listeners"`), `make it one more item of "listeners"`)
	case len(c.Listeners) == 0, hasListen && len(c.Listeners) > 1:
		only := Listener{Route: c.Route}
		if len(only.Listen) == 0 {
			only.Listen = []string{DefaultListen}
		}
		return []Listener{only}, nil
	}
	for i := range c.Listeners {
		l := &c.Listeners[i]
		l.key = itemKey("listeners", i)
		c.inherit(reflect.ValueOf(&l.Route).Elem(), reflect.ValueOf(&c.Route).Elem(), l.key, "")
	}
	return c.Listeners, nil
}

// inherit gives a listener each top-level value that it lacks, or that a flag or variable set.
func (c *Config) inherit(own, shared reflect.Value, listener, section string) {
	ownFields := fieldsOf(own)
	for i, f := range fieldsOf(shared) {
		key := subkey(section, f.key)
		from, set := c.origins[key]
		switch {
		case f.value.Kind() == reflect.Struct:
			c.inherit(ownFields[i].value, f.value, listener, key)
		case set && (!from.inFile || !c.origins.has(subkey(listener, key))):
			ownFields[i].value.Set(f.value)
			c.origins[subkey(listener, key)] = from
		}
	}
}

// checkListener validates the addresses. What is merely missing is left to ProxyListeners: a flag of
// the proxy may bring it, and the other commands must still be able to read the file.
func (c *Config) checkListener(l *Listener) error {
	const anyBroker = "broker:1883"
	whole := l.forProxy()
	whole.Intercept = proxy.Direct // a file for Linux is valid on any system
	if l.secure() {
		whole.TLS = &tls.Config{Certificates: []tls.Certificate{{}}}
	}
	withoutUpstream := whole
	withoutUpstream.Upstream = proxy.Upstream{URLs: []string{anyBroker}}
	if err := withoutUpstream.Validate(); err != nil {
		return c.errorf(subkey(l.key, "listen"), "%w", err)
	}
	withoutUpstream.Upstream.PassHeaders = l.Upstream.PassHeaders
	if err := withoutUpstream.Validate(); err != nil {
		return c.errorf(subkey(l.key, "upstream.pass_headers"), "%w", err)
	}
	if len(l.Upstream.URL) > 0 {
		if err := whole.Validate(); err != nil {
			return c.errorf(subkey(l.key, "upstream.url"), "%s", strings.TrimPrefix(err.Error(), "upstream: "))
		}
	}
	return nil
}

// checkOverrideListeners catches a mistyped name, if the file's own listeners are the ones in use.
func (c *Config) checkOverrideListeners(fromFile bool) error {
	var names []string
	for _, l := range c.Listeners {
		names = append(names, l.Name)
	}
	for i, o := range c.Overrides {
		for _, name := range o.Listener {
			if fromFile && !slices.Contains(names, name) {
				return hint.With(c.errorf(itemKey("overrides", i)+".listener", "no listener is called %q", name),
					hint.Closest(name, names), "the listeners are "+strings.Join(names, ", "))
			}
		}
	}
	return nil
}

func (l *Listener) forProxy() proxy.Listener {
	return proxy.Listener{
		Name: l.Name, URL: l.Listen[0], TrustedProxies: l.AcceptProxy, Intercept: l.Intercept, KeepAlive: l.TCPKeepAlive,
		Upstream: proxy.Upstream{
			URLs: l.Upstream.URL, BrokerName: l.Upstream.Name, SourceAddrs: l.Upstream.Source, PassHeaders: l.Upstream.PassHeaders,
			ProxyHeader: map[string]int{"v1": 1, "v2": 2}[l.Upstream.SendProxy],
		},
	}
}

// ProxyListeners reads the certificates and returns the listeners in the proxy's terms.
func (c *Config) ProxyListeners() ([]proxy.Listener, error) {
	for _, l := range c.Listeners {
		if len(l.Upstream.URL) == 0 && l.Intercept == proxy.Direct {
			return nil, hint.With(fmt.Errorf("no upstream broker is set for %s", l.Name), `give --upstream HOST:PORT, or "upstream" in the config`)
		}
	}
	return c.loadListeners()
}

func (c *Config) loadListeners() (listeners []proxy.Listener, err error) {
	if err := c.CheckTLS(); err != nil {
		return nil, err
	}
	listeners = make([]proxy.Listener, len(c.Listeners))
	for i := range c.Listeners {
		l := &c.Listeners[i]
		listeners[i] = l.forProxy()
		if err := c.loadTLS(l, &listeners[i]); err != nil {
			return nil, err
		}
	}
	return listeners, nil
}
