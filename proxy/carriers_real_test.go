//go:build real && linux

package proxy

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// proxyAccess is a way for devices into a running proxy.
type proxyAccess struct {
	t      *testing.T
	warden *testbed.Proxy
	scheme string
	addr   string
	tls    *tls.Config
	// from is the devices' own address.
	from    string
	watcher *testbed.Client
}

func (e proxyAccess) dial() *peer {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(e.from)}}
	conn, err := dialer.Dial("tcp", e.addr)
	require.NoError(e.t, err)
	device := newPeer(e.t, conn)
	if schemes[e.scheme].secure {
		require.NoError(e.t, device.secure(tls.Client(conn, e.tls)))
	}
	if schemes[e.scheme].websocket {
		require.NoError(e.t, device.upgrade("ws://localhost/mqtt", "mqtt"))
	}
	return device
}

// checkDelivers has one device send another messages of every QoS, up to many frames and records long.
func (e proxyAccess) checkDelivers() {
	sender, receiver := e.connect("sender"), e.connect("receiver")
	send := func(from *testbed.Client, p encode.Packet) {
		p.Version = decode.V5
		from.Send(p.Bytes())
	}
	send(receiver, encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "data"}}})
	receiver.Expect(decode.Suback)
	for _, m := range []encode.Packet{{Payload: noise()[:1]}, {QoS: 1, ID: 1, Payload: noise()[:2000]}, {QoS: 2, ID: 2, Payload: noise()[:40_000]}} {
		m.Type, m.Topic = decode.Publish, "data"
		switch send(sender, m); m.QoS {
		case 1:
			sender.Expect(decode.Puback)
		case 2:
			sender.Expect(decode.Pubrec)
			send(sender, encode.Packet{Type: decode.Pubrel, ID: m.ID})
			sender.Expect(decode.Pubcomp)
		}
		require.Equal(e.t, m.Payload, receiver.Expect(decode.Publish).Payload)
	}
	for _, device := range []*testbed.Client{sender, receiver} {
		device.Send(disconnect)
		device.Close()
	}
}

// checkMosquittoPub has the C client publish in every version. It speaks no WebSocket.
func (e proxyAccess) checkMosquittoPub(flags ...string) {
	for _, version := range []string{"31", "311", "5"} {
		common := []string{"-h", "127.0.0.1", "-p", testbed.Port(e.addr), "-V", version, "-q", "2", "-t", "seen/" + version, "-m", "b"}
		testbed.Run(e.t, "mosquitto_pub", append(common, flags...)...)
		e.expectSeen(version)
	}
}

// watch subscribes, at the broker itself, to all that expectSeen expects.
func watch(t *testing.T, mosquitto *testbed.Mosquitto) *testbed.Client {
	watcher := testbed.Dial(t, mosquitto.Addr)
	watcher.Connect(connectAs("watcher"))
	watcher.Send(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "seen/#"}}}.Bytes())
	watcher.Expect(decode.Suback)
	return watcher
}

func (e proxyAccess) expectSeen(name string) {
	e.t.Helper()
	assert.Equal(e.t, "seen/"+name, string(e.watcher.Expect(decode.Publish).Topic))
}

func connectWithWill(id string) []byte {
	will := &encode.Will{Topic: "seen/" + id}
	return encode.Packet{Type: decode.Connect, Version: decode.V5, Connect: encode.Connect{ClientID: id, Clean: true, Will: will}}.Bytes()
}

func (e proxyAccess) connect(id string) *testbed.Client {
	device := e.dial()
	client := testbed.NewClient(e.t, peerConn{device.tcp, device})
	client.Connect(connectWithWill(id))
	return client
}

// peerConn is the MQTT stream of a peer as a net.Conn.
type peerConn struct {
	net.Conn
	stream io.ReadWriter
}

func (c peerConn) Read(p []byte) (int, error)  { return c.stream.Read(p) }
func (c peerConn) Write(p []byte) (int, error) { return c.stream.Write(p) }

// checkLeavesNoWill has a device close right behind its DISCONNECT, and another without one.
func (e proxyAccess) checkLeavesNoWill(mosquitto *testbed.Mosquitto) {
	for _, id := range []string{"orderly", "abrupt"} {
		device := e.connect(id)
		if id == "orderly" {
			device.Send(bulk(decode.V5, 10_000), disconnect)
		}
		device.Close()
		mosquitto.AwaitLog("Client " + id + " ")
	}
	e.expectSeen("abrupt")
}

// checkKills commits both headline faults, and returns their findings.
func (e proxyAccess) checkKills() []testbed.Finding {
	// Mosquitto sends no Will for a second CONNECT that reaches it.
	twice := e.checkKill(e.connect("second-connect"), "second-connect", connectWithWill("second-connect"))

	device := e.connect("resend-new-id")
	message := encode.Packet{Type: decode.Publish, Version: decode.V5, QoS: 1, ID: 7, Topic: "seen/valve"}
	device.Send(message.Bytes())
	device.Expect(decode.Puback)
	e.expectSeen("valve")
	message.ID, message.Dup = 8, true
	return []testbed.Finding{twice, e.checkKill(device, "resend-new-id", message.Bytes())}
}

// checkKill is for a device named after the rule. Its Will is all that subscribers may see.
func (e proxyAccess) checkKill(device *testbed.Client, rule string, offender []byte) testbed.Finding {
	device.Send(offender)
	last := device.ExpectClose()
	require.Len(e.t, last, 1)
	requireKillPacket(e.t, last[0].Raw)
	e.expectSeen(rule)
	finding := e.warden.AwaitFinding(rule, rule)
	assert.Equal(e.t, []string{"certain", "kill", device.Conn.LocalAddr().String()}, []string{finding.Confidence, finding.Action, finding.ClientAddr})
	return finding
}

func TestCarriersWithMosquitto(t *testing.T) {
	paths := onBothTransports(tlsPath, tlsToPlain, wsPath, wssPath, path{listen: "wss", upstream: "mqtt"})
	onPaths(t, paths, func(t *testing.T, p path) {
		ca, upstream, mutual := testbed.NewCA(t), testbed.FreeAddr(t), p.upstream == "mqtts"
		server, own, device := ca.Server(t), ca.Client(t, "proxy"), ca.Client(t, "meter-7")
		broker := "socket_domain ipv4\nlistener " + testbed.Port(upstream) + " 127.0.0.1\nsocket_domain ipv4\n"
		var args []string
		if schemes[p.listen].secure {
			args = append(args, "--tls-cert", server.CertFile, "--tls-key", server.KeyFile)
		}
		if schemes[p.upstream].websocket {
			broker += "protocol websockets\n"
		}
		if schemes[p.upstream].secure {
			broker += fmt.Sprintf("cafile %s\ncertfile %s\nkeyfile %s\n", ca.CertFile, server.CertFile, server.KeyFile)
			args = append(args, "--upstream-ca", ca.CertFile)
		}
		if mutual {
			broker += "require_certificate true\n"
			args = append(args, "--tls-client-ca", ca.CertFile, "--upstream-cert", own.CertFile, "--upstream-key", own.KeyFile)
		}
		mosquitto := testbed.StartMosquitto(t, testbed.MosquittoOptions{Config: broker})
		e := proxyAccess{t: t, scheme: p.listen, tls: ca.ClientConfig(device), from: "127.0.0.1", watcher: watch(t, mosquitto)}
		e.warden = testbed.StartProxy(t, testbed.ProxyOptions{
			Listen: p.listen + "://" + testbed.FreeAddr(t), Upstream: p.upstream + "://" + upstream, Mode: "enforce", Args: args,
			Config: fmt.Sprintf("portable: %t\n", p.portable),
		})
		e.addr = e.warden.Addr
		e.checkDelivers()
		e.checkLeavesNoWill(mosquitto)
		if p.listen == "mqtts" {
			e.checkMosquittoPub("--cafile", ca.CertFile, "--cert", device.CertFile, "--key", device.KeyFile, "--tls-alpn", "mqtt")
		}
		for _, finding := range e.checkKills() {
			assert.Equal(t, mutual, strings.Contains(finding.Line, "CN=meter-7"))
		}
		assert.Len(t, e.warden.Finish(), 2)
	})
}

func TestBetweenTwoHAProxies(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ scheme, in, out string }{
		{"mqtt", "send-proxy-v2", "v2"}, {"mqtt", "send-proxy", "v1"}, {"mqtts", "send-proxy-v2", "v2"},
	} {
		t.Run(c.scheme+"-"+c.out, func(t *testing.T) {
			t.Parallel()
			ca, behind := testbed.NewCA(t), testbed.FreeAddr(t)
			e := proxyAccess{t: t, scheme: c.scheme, addr: testbed.FreeAddr(t), tls: ca.ClientConfig(ca.Client(t, "meter-7")), from: "127.0.0.77"}
			args := []string{"--accept-proxy", "127.0.0.1/32", "--send-proxy", c.out}
			if server := ca.Server(t); c.scheme == "mqtts" {
				args = append(args, "--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--tls-client-ca", ca.CertFile)
			}
			mosquitto := testbed.StartMosquitto(t, testbed.MosquittoOptions{})
			e.watcher = watch(t, mosquitto)
			e.warden = testbed.StartProxy(t, testbed.ProxyOptions{
				Listen: c.scheme + "://" + testbed.FreeAddr(t), Upstream: behind, Mode: "enforce", Args: args,
			})
			haproxy := testbed.Start(t, "haproxy", "-db", "-f", testbed.WriteFile(t, "haproxy.cfg", fmt.Sprintf(`
global
  maxconn 100
defaults
  mode tcp
  timeout connect 30s
  timeout client 1m
  timeout server 1m
listen front
  bind %s
  server warden %s %s
listen behind
  bind %s accept-proxy
  log stdout format raw local0
  log-format "device %%ci:%%cp;"
  server mosquitto %s
`, e.addr, e.warden.Addr, c.in, behind, mosquitto.Addr)))
			haproxy.AwaitPort(testbed.Local, e.addr)
			haproxy.AwaitPort(testbed.Local, behind)
			e.checkDelivers()
			if c.scheme == "mqtt" {
				e.checkMosquittoPub()
			}
			for _, finding := range e.checkKills() {
				haproxy.AwaitLog("device " + finding.ClientAddr + ";")
			}
			assert.Len(t, e.warden.Finish(), 2)
		})
	}
}
