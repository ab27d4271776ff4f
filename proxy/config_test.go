package proxy

import (
	"crypto/tls"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestParseEndpoint(t *testing.T) {
	for text, want := range map[string]string{
		"broker:1884":            "mqtt://broker:1884",
		"broker":                 "mqtt://broker:1883",
		":1884":                  "mqtt://:1884",
		"[::1]:1884":             "mqtt://[::1]:1884",
		"MQTTS://broker/":        "mqtts://broker:8883",
		"ws://broker":            "ws://broker:80",
		"wss://broker/a?token=x": "wss://broker:443/a",
	} {
		got, err := parseEndpoint(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got.String())
	}
	for text, want := range map[string]string{
		"":                        "is no address",
		"::1:1884":                "[IPv6]:port",
		"1883":                    "for a port write 127.0.0.1:1883",
		"broker:port":             "is no address",
		"broker:70000":            "above 65535",
		"http://broker":           "unknown scheme",
		"mqtt://broker/a":         "only ws and wss",
		"mqtt://me:secret@broker": "user name or password",
	} {
		_, err := parseEndpoint(text)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestNothingShowsTheSecretOfAURL(t *testing.T) {
	engine, err := rules.New(rules.Options{})
	require.NoError(t, err)
	for text, shown := range map[string]string{
		"https://127.0.0.1:1/mqtt?token=S3CRET": "https://127.0.0.1:1/mqtt…",
		"mqtts://127.0.0.1:1/mqtt?token=S3CRET": "mqtts://127.0.0.1:1/mqtt…",
		"mqtt://127.0.0.1:1?S3CRET":             "mqtt://127.0.0.1:1?…",
		"wss:/127.0.0.1/mqtt?token=S3CRET":      "wss:/127.0.0.1/mqtt…",
		"wss//127.0.0.1/mqtt&token=S3CRET":      "wss//127.0.0.1/mqtt…",
		"ws://127.0.0.1&token=S3CRET":           "ws://127.0.0.1…",
		"ws://127.0.0.1:70000/?S3CRET":          "ws://127.0.0.1:70000/…",
		"ws://127.0.0.1/%zz?S3CRET":             "ws://127.0.0.1/…",
		"mqtt://me:S3CRET":                      "mqtt://me…",
		"mqtt://me:12S3CRET%40127.0.0.1":        "mqtt://me…",
		"mqtt://S3CRET/a@127.0.0.1":             "…",
		"me:S3CRET":                             "me…",
	} {
		assert.Equal(t, shown, withoutSecrets(text))
		for _, l := range []Listener{
			{URL: text, Upstream: Upstream{URLs: []string{"127.0.0.1:1"}}}, {URL: "127.0.0.1:0", Upstream: Upstream{URLs: []string{text}}},
		} {
			_, err := Start(Config{Engine: engine, Listeners: []Listener{l}})
			require.Error(t, err, text)
			assert.NotContains(t, err.Error(), "S3CRET")
		}
	}
	for _, text := range []string{"", "::1:1884", "http://[::1]:80/a", "broker:70000"} {
		assert.Equal(t, text, withoutSecrets(text))
	}
	for _, query := range []string{"?token=S3CRET", "&token=S3CRET", "%3FS3CRET", "#S3CRET"} {
		r := newRig(t, wsPath, rules.Monitor)
		r.listener.Name, r.listener.URL = "", r.listener.URL+"/mqtt"+query
		r.listener.Upstream.URLs[0] += "/mqtt" + query
		assert.NotContains(t, fmt.Sprint(r.start().stats(), r.logged()), "S3CRET")
	}
}

func TestStartNamesWhatIsWrong(t *testing.T) {
	engine, err := rules.New(rules.Options{})
	require.NoError(t, err)
	taken, free := listenTCP(t, "127.0.0.1:0").Addr().String(), testbed.FreeAddr(t)
	to := func(urls ...string) Upstream { return Upstream{URLs: urls} }
	for _, c := range []struct {
		want     string
		listener Listener
	}{
		{"has the port", Listener{URL: taken, Upstream: to(taken)}},
		{"needs a TLS certificate", Listener{URL: "mqtts://127.0.0.1:0", Upstream: to(taken)}},
		{"does not use TLS", Listener{URL: "127.0.0.1:0", TLS: &tls.Config{}, Upstream: to(taken)}},
		{"does not use TLS", Listener{URL: "127.0.0.1:0", Upstream: Upstream{URLs: []string{taken}, TLS: &tls.Config{}}}},
		{"no upstream", Listener{URL: "127.0.0.1:0"}},
		{"needs a host", Listener{URL: "127.0.0.1:0", Upstream: to(":1883")}},
		{"versions 1 and 2", Listener{URL: "127.0.0.1:0", Upstream: Upstream{URLs: []string{taken}, ProxyHeader: 3}}},
		{"source address", Listener{URL: "127.0.0.1:0", Upstream: Upstream{URLs: []string{taken}, SourceAddrs: []netip.Addr{netip.MustParseAddr("192.0.2.77")}}}},
		{"loop", Listener{URL: "127.0.0.1:0", Upstream: to(free)}},
		{"loop", Listener{URL: "127.0.0.1:0", Upstream: to("localhost:" + testbed.Port(free))}},
		{"two listeners", Listener{Name: "first", URL: "127.0.0.1:0", Upstream: to(taken)}},
		{"user name or password", Listener{URL: "me:secret@127.0.0.1:0", Upstream: to(taken)}},
	} {
		// The first listener binds the same port each time, so a failed start must have released it.
		_, err := Start(Config{Engine: engine, Listeners: []Listener{{Name: "first", URL: free, Upstream: to(taken)}, c.listener}})
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestOwnAddresses(t *testing.T) {
	own := ownAddresses{bound: []netip.AddrPort{
		netip.MustParseAddrPort("0.0.0.0:1"), netip.MustParseAddrPort("[::]:2"), netip.MustParseAddrPort("127.0.0.1:3"),
	}}
	for addr, want := range map[string]bool{
		"127.0.0.9:1": true, "[::1]:1": false, "192.0.2.77:1": false,
		"127.0.0.1:2": true, "[::1]:2": true,
		"127.0.0.1:3": true, "0.0.0.0:3": true, "127.0.0.2:3": false, "127.0.0.1:4": false,
	} {
		assert.Equal(t, want, own.listensOn(netip.MustParseAddrPort(addr)), addr)
	}
}

func TestStartLogsItsCapacity(t *testing.T) {
	r := newRig(t, loopPath, rules.Monitor)
	r.config.Limits.Connections = 7
	r.start()
	assert.Contains(t, r.logged(), `"connections":7`)
	assert.Contains(t, r.logged(), `"source_ports":`)
	assert.Contains(t, r.logged(), r.server.Addrs()[0].String())
	assert.Equal(t, 384, capacityUnder(1024))
	assert.Equal(t, 524160, capacityUnder(1<<20))
}
