package config

import (
	"crypto/tls"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

func flag(key string, values ...string) Assignment {
	return Assignment{Key: key, Values: values, Source: "--flag"}
}

func TestAnAssignmentReplacesOnlyItsKey(t *testing.T) {
	c := parse(t, "mode: strict\nspool: {dir: a, size: 1MiB}\nsinks: [file:a, file:b]",
		flag("mode", "Enforce"), flag("spool.dir", "b"), flag("sinks", "file:c"))
	assert.Equal(t, rules.Enforce, c.Mode)
	assert.Equal(t, Folder{Dir: "b", Size: 1 << 20}, c.Spool)
	require.Len(t, c.Sinks, 1)
	assert.Equal(t, "file:c", c.Sinks[0].URL)

	_, err := Parse("", nil, flag("drain", "5"))
	assert.EqualError(t, err, `--flag: the time "5" has no unit`)
}

func TestLimits(t *testing.T) {
	c := parse(t, "limits: {memory: 1GiB, sessions: 1_000, header_bytes: 1MiB, connections_per_address: 7.0, connect_timeout: 1m30s}\nstore: {url: 'redis://db', ttl: 7d}")
	assert.Equal(t, rules.Limits{Memory: 1 << 30, Sessions: 1000, HeaderBytes: 1 << 20}, c.Limits.EngineLimits)
	assert.Equal(t, proxy.Limits{ConnectionsPerAddress: 7, ConnectTimeout: 90 * time.Second}, c.Limits.ProxyLimits)
	assert.Equal(t, 7*24*time.Hour, c.Store.TTL)

	_, err := Parse("w.yaml", []byte("limits: {memory: 512}"))
	assert.Contains(t, shown(t, err), "w.yaml:1: limits.memory: 512 bytes is too little")
}

func TestPathsInAFileStartAtItsFolder(t *testing.T) {
	c, err := Parse(filepath.Join("etc", "w.yaml"), []byte("spool: spool\nsinks: [{url: 'https://siem', token_file: t, headers: {key: v}}]"), flag("evidence.dir", "here"))
	require.NoError(t, err)
	assert.Equal(t, filepath.Join("etc", "spool"), c.Spool.Dir)
	assert.Equal(t, filepath.Join("etc", "t"), c.Sinks[0].TokenFile)
	assert.Equal(t, map[string]string{"key": "v"}, c.Sinks[0].Headers)
	assert.Equal(t, "here", c.Evidence.Dir)
}

func TestLoadNamesAFileThatItCannotRead(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing.yaml")
	_, err := Load(missing)
	assert.ErrorIs(t, err, os.ErrNotExist)
	assert.ErrorContains(t, err, missing)
}

const twoListeners = `
accept_proxy: 10.0.0.0/8
upstream: {url: [a:1883, b:1883], name: cluster, send_proxy: v2}
listeners:
  - {name: inherits, listen: ":1883", tcp_keep_alive: 1m}
  - {listen: "ws://:8080", accept_proxy: [], upstream: {url: c:1883, send_proxy: none, source: 127.0.0.2}}
`

func listenersOf(t *testing.T, text string, assignments ...Assignment) []proxy.Listener {
	t.Helper()
	listeners, err := parse(t, text, assignments...).ProxyListeners()
	require.NoError(t, err)
	return listeners
}

func TestListenersInheritWhatTheyLack(t *testing.T) {
	assert.Equal(t, []proxy.Listener{{
		Name: "inherits", URL: ":1883", KeepAlive: time.Minute, TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
		Upstream: proxy.Upstream{URLs: []string{"a:1883", "b:1883"}, BrokerName: "cluster", ProxyHeader: 2},
	}, {
		Name: "ws://:8080", URL: "ws://:8080", TrustedProxies: []netip.Prefix{},
		Upstream: proxy.Upstream{URLs: []string{"c:1883"}, BrokerName: "cluster", SourceAddrs: []netip.Addr{netip.MustParseAddr("127.0.0.2")}},
	}}, listenersOf(t, twoListeners))
}

func TestAFlagBeatsEveryListener(t *testing.T) {
	for _, l := range listenersOf(t, twoListeners, flag("upstream.url", "z:1")) {
		assert.Equal(t, []string{"z:1"}, l.Upstream.URLs)
	}
	replaced := listenersOf(t, twoListeners, flag("listen", ":7"))
	require.Len(t, replaced, 1)
	assert.Equal(t, ":7", replaced[0].URL)

	moved := listenersOf(t, "listeners: [{name: only, listen: ':1', upstream: 'a:1'}]", flag("listen", ":7"))
	assert.Equal(t, []proxy.Listener{{Name: "only", URL: ":7", Upstream: proxy.Upstream{URLs: []string{"a:1"}}}}, moved)
}

func TestTLSFilesAreLoadedWhereTLSIsUsed(t *testing.T) {
	ca := testbed.NewCA(t)
	server, client := ca.Server(t), ca.Client(t, "proxy")
	c := parse(t, fmt.Sprintf(`
tls: {cert: '%s', key: '%s', client_ca: '%s'}
upstream: {url: "mqtts://broker", tls: {ca: '%[3]s', server_name: name, cert: '%s', key: '%s'}}
listeners:
  - {listen: ":1883", upstream: "broker:1883"}
  - mqtts://:8883
  - {listen: "wss://:443", tls: {client_auth: optional, alpn: http/1.1, min_version: 1.3}, upstream: {tls: {insecure_skip_verify: yes}}}
`, server.CertFile, server.KeyFile, ca.CertFile, client.CertFile, client.KeyFile))
	listeners, err := c.ProxyListeners()
	require.NoError(t, err)
	plain, strict, lenient := listeners[0], listeners[1], listeners[2]
	assert.Nil(t, plain.TLS)
	assert.Nil(t, plain.Upstream.TLS)
	assert.Equal(t, server.TLS.Certificate, strict.TLS.Certificates[0].Certificate)
	assert.Equal(t, tls.RequireAndVerifyClientCert, strict.TLS.ClientAuth)
	assert.True(t, strict.TLS.ClientCAs.Equal(ca.Pool))
	assert.True(t, strict.Upstream.TLS.RootCAs.Equal(ca.Pool))
	assert.Equal(t, "name", strict.Upstream.TLS.ServerName)
	assert.Equal(t, client.TLS.Certificate, strict.Upstream.TLS.Certificates[0].Certificate)
	assert.False(t, strict.Upstream.TLS.InsecureSkipVerify)
	assert.Equal(t, tls.VerifyClientCertIfGiven, lenient.TLS.ClientAuth)
	assert.Equal(t, []string{"http/1.1"}, lenient.TLS.NextProtos)
	assert.EqualValues(t, tls.VersionTLS13, lenient.TLS.MinVersion)

	warnings := Warnings(listeners, time.Now())
	require.Len(t, warnings, 3)
	assert.Contains(t, warnings[0], "mqtts://:8883 verifies each device's certificate, and shows the broker one")
	assert.Contains(t, warnings[1], "wss://:443 does not verify")
	assert.Contains(t, Warnings(listeners, time.Now().AddDate(1, 0, 0))[0], "the certificate of mqtts://:8883 expired")
}

func TestWhatOnlyAProxyNeedsIsOnlyAskedOfAProxy(t *testing.T) {
	ca := testbed.NewCA(t)
	one, other := ca.Server(t), ca.Server(t)
	secure := func(cert, key, more string) string {
		return fmt.Sprintf("upstream: b:1\nlisten: mqtts://:1\ntls: {cert: '%s', key: '%s', %s}", cert, key, more)
	}
	locked := testbed.WriteFile(t, "key", "-----BEGIN ENCRYPTED PRIVATE KEY-----")
	for text, want := range map[string]string{
		"":                                          "no upstream broker",
		"upstream: b:1\nlisten: wss://:1":           "w.yaml:2: listen: a TLS listener needs a certificate",
		"upstream: b:1\ntls: {cert: a, key: b}":     "w.yaml:2: tls: no listener uses TLS",
		"upstream: {url: 'b:1', tls: {ca: a}}":      "w.yaml:1: upstream.tls: no upstream uses TLS",
		"upstream: {url: 'wss://b', tls: {key: a}}": "needs both its cert and its key",
		"upstream: b:1\nlisteners: [{listen: ':1', tls: {cert: a}}]": "listeners[0].tls: this listener does not use TLS",
		secure("missing.pem", one.KeyFile, ""):                       "w.yaml:3: tls.cert: cannot read missing.pem",
		secure(one.CertFile, other.KeyFile, ""):                      "private key does not match",
		secure(one.CertFile, locked, ""):                             "locked with a passphrase",
		secure(one.CertFile, one.KeyFile, "client_auth: require"):    "no authority",
		secure(one.CertFile, one.KeyFile, "client_ca: "+one.KeyFile): "holds no PEM certificate",
	} {
		_, err := parse(t, text).ProxyListeners()
		assert.ErrorContains(t, err, want)
	}
}

func TestSecrets(t *testing.T) {
	file := "admin: {token_file: '" + testbed.WriteFile(t, "token", "\ufefffrom-file\r\n") + "'}"
	token, err := parse(t, file).AdminToken()
	require.NoError(t, err)
	assert.Equal(t, "from-file", token)

	token, err = parse(t, file, flag("admin.token", "from-variable")).AdminToken()
	require.NoError(t, err)
	assert.Equal(t, "from-variable", token)

	_, err = parse(t, "store: {url: 'redis://db', password_file: '"+testbed.WriteFile(t, "empty", "\n")+"'}").CheckFiles(time.Now())
	assert.ErrorContains(t, err, "is empty")

	_, err = parse(t, "\nsinks: [{url: 'https://siem', token_file: absent}]").CheckFiles(time.Now())
	assert.ErrorContains(t, err, "w.yaml:2: sinks:")
}

func TestNeedRestart(t *testing.T) {
	const base = "listen: mqtts://:1\n"
	running := parse(t, base+"upstream: a:1")
	for text, want := range map[string][]string{
		base + "upstream: a:1\nmode: strict\nrules: {second-connect: off}\nsinks: file:x\ntls: {cert: a}\nadmin: {token: t}": nil,
		base + "upstream: b:1\nlimits: {sessions: 5}\nformat: cef":                                                           {"format", "upstream.url", "limits.sessions"},
		"listen: [':1', ':2']\nupstream: a:1\nspool: d":                                                                      {"spool.dir", "listeners"},
	} {
		assert.Equal(t, want, running.NeedRestart(parse(t, text)), text)
	}
}

func TestChoices(t *testing.T) {
	assert.Equal(t, []string{"monitor", "enforce", "strict", "repair"}, Choices("mode"))
	assert.Equal(t, []string{"none", "redirect", "tproxy"}, Choices("intercept"))
	assert.Equal(t, []string{"require", "optional"}, Choices("tls.client_auth"))
	assert.Nil(t, Choices("upstream.url"))
}
