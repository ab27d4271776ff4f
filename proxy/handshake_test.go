package proxy

import (
	"bufio"
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"
	"github.com/pires/go-proxyproto/tlvparse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/proxyheader"
	"github.com/mqttwarden/mqttwarden/rules"
)

var (
	loopback     = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
	tlsToPlain   = path{listen: "mqtts", upstream: "mqtt"}
	plainToTLS   = path{listen: "mqtt", upstream: "mqtts"}
	headerV1     = []byte("PROXY TCP4 192.0.2.10 192.0.2.1 40002 1883\r\n")
	clientHello  = []byte{0x16, 3, 1, 0, 200, 1}
	upgradeStart = []byte("GET /mqtt HTTP/1.1\r\n")
)

func (r *rig) dialTLS(config *tls.Config) (*peer, tls.ConnectionState, error) {
	device := r.dialTCP()
	conn := tls.Client(device.tcp, config)
	err := device.secure(conn)
	return device, conn.ConnectionState(), err
}

func TestClientCertificateReachesFindingsAndTheBroker(t *testing.T) {
	onPaths(t, onBothTransports(tlsToPlain), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.listener.TLS.ClientAuth, r.listener.TLS.ClientCAs = tls.RequireAndVerifyClientCert, r.ca.Pool
		r.listener.Upstream.ProxyHeader = 2
		r.start()

		stranger, _, _ := r.dialTLS(r.ca.ClientConfig())
		stranger.expectCut()
		r.awaitLog("didn't provide a certificate")
		assert.EqualValues(t, 1, r.stats().HandshakeFailures)

		device, _, err := r.dialTLS(r.ca.ClientConfig(r.ca.Client(t, "meter-7")))
		require.NoError(t, err)
		device.send(cleanConnect, cleanConnect)
		header, err := proxyproto.Read(bufio.NewReader(r.accept()))
		require.NoError(t, err)
		assert.Equal(t, device.tcp.LocalAddr().String(), header.SourceAddr.String())
		assert.Equal(t, device.tcp.RemoteAddr().String(), header.DestinationAddr.String())
		tlvs, err := header.TLVs()
		require.NoError(t, err)
		ssl, _ := tlvparse.FindSSL(tlvs)
		name, _ := ssl.ClientCN()
		version, _ := ssl.SSLVersion()
		assert.Equal(t, "meter-7", name)
		assert.Equal(t, "TLSv1.3", version)
		assert.True(t, ssl.Verified())
		require.Len(t, r.found(), 1)
		assert.Contains(t, r.found()[0].Subject, "CN=meter-7")
	})
}

func TestUnverifiedCertificateNamesNobody(t *testing.T) {
	onPaths(t, onBothTransports(tlsToPlain), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.listener.TLS.ClientAuth = tls.RequestClientCert
		device, _, err := r.start().dialTLS(r.ca.ClientConfig(testbed.NewCA(t).Client(t, "admin")))
		require.NoError(t, err)
		device.send(cleanConnect)
		r.accept().expect(cleanConnect)
		assert.Empty(t, r.server.Connections(0)[0].Subject)
	})
}

func TestALPNRefusesNobodyByDefault(t *testing.T) {
	t.Parallel()
	r := newRig(t, tlsToPlain, rules.Monitor).start()
	for offer, want := range map[string]string{"mqtt": "mqtt", "x-amzn-mqtt-ca": ""} {
		config := r.ca.ClientConfig()
		config.NextProtos = []string{offer}
		_, state, err := r.dialTLS(config)
		require.NoError(t, err)
		assert.Equal(t, want, state.NegotiatedProtocol)
	}
}

func TestSetTLSKeepsOpenConnections(t *testing.T) {
	onPaths(t, onBothTransports(tlsPath), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		device, broker := r.session()
		old := r.ca
		r.ca = testbed.NewCA(t)
		r.brokerTLS = &tls.Config{Certificates: []tls.Certificate{r.ca.Server(t).TLS}}
		renewed := Listener{Name: "main", TLS: r.brokerTLS, Upstream: Upstream{TLS: &tls.Config{RootCAs: r.ca.Pool}}}

		require.ErrorContains(t, r.server.SetTLS([]Listener{renewed, {Name: "other"}}), "not running")
		require.ErrorContains(t, r.server.SetTLS([]Listener{{Name: "main"}}), "needs a TLS certificate")
		_, _, err := r.dialTLS(old.ClientConfig())
		require.NoError(t, err, "a failed change changes nothing")

		require.NoError(t, r.server.SetTLS([]Listener{renewed}))
		r.session()
		pass(device, broker, ping)
	})
}

func TestBrokerIsVerifiedByDefault(t *testing.T) {
	// No root of the system's would do, and loading them all is slow.
	t.Setenv("SSL_CERT_FILE", testbed.NewCA(t).CertFile)
	t.Setenv("SSL_CERT_DIR", t.TempDir())
	r := newRig(t, plainToTLS, rules.Monitor)
	r.listener.Upstream.TLS = nil
	device := r.start().dial()
	device.send(cleanConnect)
	broker := acceptTCP(t, r.broker)
	require.Error(t, broker.secure(tls.Server(broker.tcp, r.brokerTLS)))
	device.expectCut()
	assert.Contains(t, r.logged(), "failed to verify certificate")
}

func TestBrokerThatWantsACertificateIsExplained(t *testing.T) {
	t.Parallel()
	r := newRig(t, plainToTLS, rules.Monitor)
	r.brokerTLS.ClientAuth = tls.RequireAnyClientCert
	r.start().dial().send(cleanConnect)
	broker := acceptTCP(t, r.broker)
	require.Error(t, broker.secure(tls.Server(broker.tcp, r.brokerTLS)))
	r.awaitLog("certificate required")
}

func TestWrongProtocolIsLoggedWithItsCause(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		path  path
		first []byte
		want  string
	}{
		{plainPaths[0], clientHello, "TLS was sent to a plain MQTT port"},
		{plainPaths[1], clientHello, "TLS was sent to a plain MQTT port"},
		{loopPath, upgradeStart, "HTTP was sent to a plain MQTT port"},
		{loopPath, headerV1, "a PROXY header was sent to a plain MQTT port"},
		{tlsPath, cleanConnect, "plain MQTT was sent to a TLS port"},
		{wsPath, cleanConnect, "plain MQTT was sent to a WebSocket port"},
		{wsPath, clientHello, "TLS was sent to a WebSocket port"},
	} {
		r := newRig(t, c.path, rules.Enforce).start()
		device := r.dialTCP()
		device.send(c.first)
		device.expectCut()
		r.awaitLog(c.want)
	}
}

func TestSilentCloseBlamesTheUpstreamOnlyIfTheDeviceHadNoFault(t *testing.T) {
	t.Parallel()
	for first, blamed := range map[string]bool{string(cleanConnect): true, string(upgradeStart): false} {
		r := newRig(t, loopPath, rules.Monitor).start()
		device := r.dialTCP()
		device.send([]byte(first))
		broker := r.accept()
		broker.expect([]byte(first))
		require.NoError(t, broker.tcp.Close())
		device.expectEOF()
		require.NoError(t, device.tcp.Close())
		r.awaitOpen(0)
		assert.Equal(t, blamed, strings.Contains(r.logged(), "without an answer"), "%q", first)
	}
}

func TestProxyHeaderInAndOut(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		headerV2, err := proxyproto.HeaderProxyFromAddrs(2,
			&net.TCPAddr{IP: net.ParseIP("2001:db8::10"), Port: 40002}, &net.TCPAddr{IP: net.ParseIP("2001:db8::1"), Port: 1883}).Format()
		require.NoError(t, err)
		named, err := (&proxyheader.Header{
			Source: netip.MustParseAddrPort("192.0.2.10:40002"), Destination: netip.MustParseAddrPort("192.0.2.1:8883"),
			TLSVersion: tls.VersionTLS12, Verified: true, CommonName: "meter-7",
		}).Format(2)
		require.NoError(t, err)
		for _, c := range []struct {
			in, out []byte
			version int
			device  string
		}{
			{headerV1, headerV1, 1, "192.0.2.10:40002"},
			{headerV1, nil, 0, "192.0.2.10:40002"},
			{named, named, 2, "192.0.2.10:40002"},
			{headerV2, headerV2, 2, "[2001:db8::10]:40002"},
			{headerV2, []byte("PROXY TCP6 2001:db8::10 2001:db8::1 40002 1883\r\n"), 1, "[2001:db8::10]:40002"},
		} {
			r := newRig(t, p, rules.Monitor)
			r.listener.TrustedProxies, r.listener.Upstream.ProxyHeader = loopback, c.version
			balancer := r.start().dial()
			for piece := range slices.Chunk(slices.Concat(c.in, cleanConnect, cleanConnect), 5) {
				balancer.send(piece)
			}
			r.accept().expect(c.out, cleanConnect, cleanConnect)
			require.Len(t, r.found(), 1)
			assert.Equal(t, c.device, r.found()[0].ClientAddr.String())
			_, known := (*link)(r.oldest()).Delivered(rules.Client)
			assert.False(t, known, "the balancer's acks say nothing of the device")
		}
	})
}

func TestProxyHeaderAheadOfTLSAndWebSocket(t *testing.T) {
	onPaths(t, onBothTransports(path{listen: "wss", upstream: "mqtt"}), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.listener.TrustedProxies = loopback
		device := r.start().dialTCP()
		device.send(headerV1)
		require.NoError(t, device.secure(tls.Client(device.tcp, r.ca.ClientConfig())))
		require.NoError(t, device.upgrade("wss://device/", "mqtt"))
		device.send(cleanConnect)
		r.accept().expect(cleanConnect)
		assert.Equal(t, "192.0.2.10:40002", r.server.Connections(0)[0].ClientAddr.String())
	})
}

func TestProxyHeaderIsBelievedOnlyFromListedNetworks(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce)
		r.listener.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
		r.start().session()
		liar := r.dial()
		liar.send(headerV1, cleanConnect)
		liar.expectEOF()
		require.Len(t, r.found(), 1)
		assert.Equal(t, liar.tcp.LocalAddr().String(), r.found()[0].ClientAddr.String())
	})
}

func TestTrustedPeerMustSendAHeader(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce)
		r.listener.TrustedProxies = loopback
		device := r.start().dial()
		device.send(cleanConnect)
		device.expectCut()
		assert.Contains(t, r.logged(), "no valid PROXY header")

		check := r.dial()
		check.send([]byte("PROXY UNKNOWN\r\n"))
		check.finish()
		check.expectEOF()
		assert.EqualValues(t, 1, r.stats().Probes)
		assert.Zero(t, r.stats().Upstreams[0].Dials)
	})
}

func TestBrokerWithOnlyACommonName(t *testing.T) {
	t.Parallel()
	r := newRig(t, plainToTLS, rules.Monitor)
	showing := func(cert testbed.Certificate) { r.brokerTLS = &tls.Config{Certificates: []tls.Certificate{cert.TLS}} }
	showing(r.ca.CommonNameOnly(t, "127.0.0.1"))
	r.start().session()

	showing(r.ca.CommonNameOnly(t, "127.0.0.2"))
	r.dial().send(cleanConnect)
	broker := acceptTCP(t, r.broker)
	require.Error(t, broker.secure(tls.Server(broker.tcp, r.brokerTLS)))
	r.awaitLog("valid for 127.0.0.2, not 127.0.0.1")
}
