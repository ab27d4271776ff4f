//go:build real && linux

package proxy

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/encode"
	"github.com/mqttwarden/mqttwarden/internal/testbed"
)

// entrance is a way for devices into a running proxy.
type entrance struct {
	t      *testing.T
	warden *testbed.Proxy
	scheme string
	addr   string
	tls    *tls.Config
	// from is the devices' own address.
	from string
}

func (e entrance) dial() *peer {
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

func (e entrance) await(token paho.Token) {
	require.True(e.t, token.WaitTimeout(testbed.Patience))
	require.NoError(e.t, token.Error())
}

// checkDelivers has Paho send itself messages of every QoS, up to many frames and records long.
func (e entrance) checkDelivers() {
	client := paho.NewClient(paho.NewClientOptions().AddBroker(e.scheme + "://" + e.addr + "/mqtt").SetTLSConfig(e.tls).SetClientID("paho"))
	e.await(client.Connect())
	defer client.Disconnect(1000)
	received := make(chan []byte, 1)
	e.await(client.Subscribe("echo", 2, func(_ paho.Client, m paho.Message) { received <- m.Payload() }))
	for qos, size := range []int{1, 2000, 40_000} {
		e.await(client.Publish("echo", byte(qos), false, noise()[:size]))
		testbed.Await(e.t, "the message", func() bool { return len(received) > 0 })
		require.Equal(e.t, noise()[:size], <-received)
	}
}

// checkLeavesNoWill has a device close right behind its DISCONNECT, and another without one.
func (e entrance) checkLeavesNoWill(mosquitto *testbed.Mosquitto) {
	watcher := testbed.Dial(e.t, mosquitto.Addr)
	watcher.Connect(connectAs("watcher"))
	watcher.Send(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "will/#"}}}.Bytes())
	watcher.Expect(decode.Suback)
	for _, id := range []string{"orderly", "abrupt"} {
		device := e.dial()
		device.send(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: id, Clean: true, Will: &encode.Will{Topic: "will/" + id}}}.Bytes())
		device.expect(connack)
		if id == "orderly" {
			device.send(bulk(0, 10_000), disconnect)
		}
		require.NoError(e.t, device.tcp.Close())
		mosquitto.AwaitLog("Client " + id + " ")
	}
	assert.Equal(e.t, "will/abrupt", string(watcher.Expect(decode.Publish).Topic))
}

// checkKills commits both headline faults, and returns their findings.
func (e entrance) checkKills() (findings []testbed.Finding) {
	for rule, packets := range map[string][][]byte{
		"second-connect": {connectAs("second-connect")},
		"resend-new-id":  {reading(7, false), reading(8, true)},
	} {
		device := e.dial()
		device.send(connectAs(rule))
		device.expect(connack)
		device.send(packets...)
		_, err := io.Copy(io.Discard, device)
		require.NoError(e.t, err)
		finding := e.warden.AwaitFinding(rule, rule)
		assert.Equal(e.t, "kill", finding.Action)
		assert.Equal(e.t, device.tcp.LocalAddr().String(), finding.ClientAddr)
		findings = append(findings, finding)
	}
	return findings
}

func TestCarriersWithMosquitto(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"mqtts", "mutual mqtts", "ws", "wss"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scheme, mutual := strings.CutPrefix(name, "mutual ")
			ca, upstream := testbed.NewCA(t), testbed.FreeAddr(t)
			server, own := ca.Server(t), ca.Client(t, "proxy")
			e := entrance{t: t, scheme: scheme, tls: ca.ClientConfig(ca.Client(t, "meter-7")), from: "127.0.0.1"}
			broker := "socket_domain ipv4\nlistener " + testbed.Port(upstream) + " 127.0.0.1\nsocket_domain ipv4\n"
			var args []string
			if schemes[scheme].websocket {
				broker += "protocol websockets\n"
			}
			if schemes[scheme].secure {
				broker += fmt.Sprintf("cafile %s\ncertfile %s\nkeyfile %s\n", ca.CertFile, server.CertFile, server.KeyFile)
				args = []string{"--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--upstream-ca", ca.CertFile}
			}
			if mutual {
				broker += "require_certificate true\n"
				args = append(args, "--tls-client-ca", ca.CertFile, "--upstream-cert", own.CertFile, "--upstream-key", own.KeyFile)
			}
			mosquitto := testbed.StartMosquitto(t, testbed.MosquittoOptions{Config: broker})
			e.warden = testbed.StartProxy(t, testbed.ProxyOptions{
				Listen: scheme + "://" + testbed.FreeAddr(t), Upstream: scheme + "://" + upstream, Mode: "enforce", Args: args,
			})
			e.addr = e.warden.Addr
			e.checkDelivers()
			e.checkLeavesNoWill(mosquitto)
			if scheme == "mqtts" {
				device := ca.Client(t, "meter-8")
				testbed.Run(t, "mosquitto_pub", "-h", "127.0.0.1", "-p", testbed.Port(e.addr), "-q", "2", "-t", "a", "-m", "b",
					"--cafile", ca.CertFile, "--cert", device.CertFile, "--key", device.KeyFile, "--tls-alpn", "mqtt")
			}
			for _, finding := range e.checkKills() {
				assert.Equal(t, mutual, strings.Contains(finding.Line, "CN=meter-7"))
			}
			assert.Len(t, e.warden.Finish(), 2)
		})
	}
}

func TestBetweenTwoHAProxies(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ scheme, in, out string }{
		{"mqtt", "send-proxy-v2", "v2"}, {"mqtt", "send-proxy", "v1"}, {"mqtts", "send-proxy-v2", "v2"},
	} {
		t.Run(c.scheme+"-"+c.out, func(t *testing.T) {
			t.Parallel()
			ca, behind := testbed.NewCA(t), testbed.FreeAddr(t)
			e := entrance{t: t, scheme: c.scheme, addr: testbed.FreeAddr(t), tls: ca.ClientConfig(ca.Client(t, "meter-7")), from: "127.0.0.77"}
			args := []string{"--accept-proxy", "127.0.0.1/32", "--send-proxy", c.out}
			if server := ca.Server(t); c.scheme == "mqtts" {
				args = append(args, "--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--tls-client-ca", ca.CertFile)
			}
			mosquitto := testbed.StartMosquitto(t, testbed.MosquittoOptions{})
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
			for _, finding := range e.checkKills() {
				haproxy.AwaitLog("device " + finding.ClientAddr + ";")
			}
			assert.Len(t, e.warden.Finish(), 2)
		})
	}
}
