package proxy

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

const signedQuery = "?X-Amz-Credential=S3CRET%2f2026%2Fiot&b=a+b;c&X-Amz-Signature=S3CRET"

func TestHostAndQueryTowardsABroker(t *testing.T) {
	for _, c := range []struct{ upstream, device, want string }{
		{"wss://iot.example/mqtt", "iot.example/mqtt" + signedQuery, "iot.example/mqtt" + signedQuery},
		{"wss://iot.example:443", "iot.example/mqtt" + signedQuery, "iot.example/mqtt" + signedQuery},
		{"wss://iot.example/mqtt", "iot.example:443/mqtt?a", "iot.example:443/mqtt?a"},
		{"wss://iot.example/mqtt", "IoT.example.:8443/other?a", "IoT.example.:8443/mqtt?a"},
		{"wss://iot.example/mqtt?own", "iot.example/mqtt?a", "iot.example/mqtt?a"},
		{"wss://iot.example/mqtt?own", "iot.example/mqtt", "iot.example/mqtt?own"},
		{"wss://iot.example/mqtt?own", "proxy.example/mqtt?a", "iot.example/mqtt?own"},
		{"wss://iot.example/mqtt", "proxy.example/?a", "iot.example/mqtt?a"},
		{"wss://iot.example:8443", "iot.example.org/a", "iot.example:8443/a"},
		{"ws://iot.example:443", "proxy.example/a", "iot.example:443/a"},
		{"ws://[::1]", "proxy.example/a", "[::1]/a"},
		{"ws://[::1]", "[::1]:80/a", "[::1]:80/a"},
	} {
		to, err := parseEndpoint(c.upstream)
		require.NoError(t, err)
		slash := strings.Index(c.device, "/")
		request := &upgradeRequest{host: c.device[:slash], target: c.device[slash:]}
		host, target := request.addressTo(to, request.names(to.host))
		assert.Equal(t, c.want, host+target)
	}
}

func TestASignedRequestReachesTheBrokerAndNoLog(t *testing.T) {
	onPaths(t, onBothTransports(path{listen: "ws", upstream: "wss"}), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.listener.Upstream.URLs[0] += "/mqtt"
		r.listener.Upstream.TLS.ServerName = "localhost"
		r.listener.Upstream.PassHeaders = []string{"x-amz-customauthorizer-name", "cookie", "X-Absent"}
		r.start()
		for host, want := range map[string]string{"localhost": "localhost", "127.0.0.1:443": "127.0.0.1:443", "proxy.example": r.broker.Addr().String()} {
			device := r.dialTCP()
			device.header = http.Header{"X-Amz-Customauthorizer-Name": {"S3CRET", "two"}, "Cookie": {"S3CRET"}, "X-Other": {"a"}}
			require.NoError(t, device.upgrade("ws://"+host+"/mqtt"+signedQuery, "mqtt"))
			device.send(cleanConnect)
			broker := acceptTCP(t, r.broker)
			require.NoError(t, broker.secure(tls.Server(broker.tcp, r.brokerTLS)))
			request, err := http.ReadRequest(bufio.NewReader(broker))
			require.NoError(t, err)
			assert.Equal(t, want+"/mqtt"+signedQuery, request.Host+request.RequestURI)
			assert.Equal(t, []string{"S3CRET", "two"}, request.Header["X-Amz-Customauthorizer-Name"])
			assert.Equal(t, []string{"S3CRET"}, request.Header["Cookie"])
			assert.NotContains(t, request.Header, "X-Other")
			assert.NotContains(t, request.Header, "X-Absent")

			broker.send([]byte("HTTP/1.1 404 S3CRET\r\n\r\n"))
			device.expectCut()
			assert.True(t, r.stats().Upstreams[0].Up, "one device's query is no outage")
		}
		assert.NotContains(t, fmt.Sprint(r.logged(), r.stats(), r.found()), "S3CRET")
	})
}

func TestHeadersOfOneConnectionCannotBePassed(t *testing.T) {
	for _, name := range []string{"Host", "connection", "Upgrade", "TE", "Content-Length", "Proxy-Authorization", "sec-websocket-extensions", "", "X-Token: S3CRET", "a\r\nS3CRET"} {
		err := (&Listener{URL: "ws://:1", Upstream: Upstream{URLs: []string{"ws://b"}, PassHeaders: []string{name}}}).Validate()
		require.ErrorContains(t, err, "header", name)
		assert.NotContains(t, err.Error(), "S3CRET")
	}
}
