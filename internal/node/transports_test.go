//go:build real

package node

import (
	"crypto/tls"
	"fmt"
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

// deviceIP tells a device from the load balancer, which connects from 127.0.0.1.
const deviceIP = "127.0.0.9"

// entrance is one way for devices to reach Mosquitto through the proxy.
type entrance struct {
	scheme, addr string
	tls          *tls.Config
	// mosquittoFlags are those of mosquitto_pub, which speaks no WebSocket. Nil leaves it out.
	mosquittoFlags []string
	// marks must stand in each finding.
	marks []string
}

func (e *entrance) url() string {
	if strings.HasPrefix(e.scheme, "ws") {
		return e.scheme + "://" + e.addr + "/mqtt"
	}
	return e.scheme + "://" + e.addr
}

func (e *entrance) dial(t *testing.T) *testbed.Client {
	var conn net.Conn
	var err error
	switch e.scheme {
	case "ws", "wss":
		conn, err = paho.NewWebsocket(e.url(), e.tls, testbed.Patience, nil, nil)
	case "mqtts":
		conn, err = tls.Dial("tcp", e.addr, e.tls)
	default:
		conn, err = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(deviceIP)}}).Dial("tcp", e.addr)
	}
	require.NoError(t, err)
	return testbed.NewClient(t, conn)
}

func TestEveryTransportCarriesRealClientsAndKillsBothFaults(t *testing.T) {
	ca := testbed.NewCA(t)
	server, device, ours := ca.Server(t), ca.Client(t, "meter-7"), ca.Client(t, "mqttwarden")
	secureBroker, websocketBroker := testbed.FreeAddr(t), testbed.FreeAddr(t)
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{Config: fmt.Sprintf(
		"listener %s 127.0.0.1\ncafile %s\ncertfile %s\nkeyfile %s\nrequire_certificate true\nlistener %s 127.0.0.1\nprotocol websockets\nsocket_domain ipv4",
		testbed.Port(secureBroker), ca.CertFile, server.CertFile, server.KeyFile, testbed.Port(websocketBroker))})
	certificate, trust := []string{"--tls-cert", server.CertFile, "--tls-key", server.KeyFile}, []string{"--cafile", ca.CertFile}

	for name, c := range map[string]struct {
		entrance
		upstream string
		flags    []string
	}{
		"TLS": {entrance{scheme: "mqtts", tls: ca.ClientConfig(), mosquittoFlags: trust}, broker.Addr, certificate},
		"mutual TLS": {
			entrance{
				scheme: "mqtts", tls: ca.ClientConfig(device), marks: []string{"CN=meter-7"},
				mosquittoFlags: append([]string{"--cert", device.CertFile, "--key", device.KeyFile}, trust...),
			},
			"mqtts://" + secureBroker,
			append([]string{"--tls-client-ca", ca.CertFile, "--upstream-ca", ca.CertFile, "--upstream-cert", ours.CertFile, "--upstream-key", ours.KeyFile}, certificate...),
		},
		"WebSocket":        {entrance{scheme: "ws"}, "ws://" + websocketBroker + "/mqtt", nil},
		"secure WebSocket": {entrance{scheme: "wss", tls: ca.ClientConfig()}, broker.Addr, certificate},
		"HAProxy": {
			entrance{scheme: "mqtt", mosquittoFlags: []string{}, marks: []string{`"client_addr":"` + deviceIP + ":"}},
			broker.Addr, []string{"--accept-proxy", "127.0.0.1"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.addr = testbed.FreeAddr(t)
			proxy := testbed.StartProxy(t, testbed.ProxyOptions{Listen: c.url(), Upstream: c.upstream, Mode: "enforce", Args: c.flags})
			if name == "HAProxy" {
				c.addr = startBalancer(t, proxy.Addr)
			}
			exercise(t, &c.entrance, proxy)
		})
	}
}

func startBalancer(t *testing.T, proxyAddr string) string {
	addr := testbed.FreeAddr(t)
	settings := fmt.Sprintf("global\n maxconn 100\nlisten mqtt\n mode tcp\n timeout connect 30s\n timeout client 1m\n timeout server 1m\n bind %s\n server warden %s send-proxy-v2\n", addr, proxyAddr)
	testbed.Start(t, "haproxy", "-db", "-f", testbed.WriteFile(t, "haproxy.cfg", settings)).AwaitPort(testbed.Local, addr)
	return addr
}

func exercise(t *testing.T, e *entrance, proxy *testbed.Proxy) {
	subscriber, inbox := subscribe(t, e)
	for qos := range byte(3) {
		// Larger than a TLS record.
		payload := strings.Repeat(fmt.Sprint(qos), 20_000)
		await(t, subscriber.Publish("plant/paho", qos, false, payload))
		assert.True(t, payload == receive(t, inbox), "QoS %d arrived changed", qos)
	}
	if e.mosquittoFlags != nil {
		for _, version := range []string{"31", "311", "5"} {
			testbed.Run(t, "mosquitto_pub", append([]string{"-h", "127.0.0.1", "-p", testbed.Port(e.addr), "-V", version, "-q", "2", "-t", "plant/c", "-m", version}, e.mosquittoFlags...)...)
			assert.Equal(t, version, receive(t, inbox))
		}
	}

	twice := e.dial(t)
	twice.Connect(connectWithWill("twice"))
	twice.Send(connectWithWill("twice"))
	assertDismissed(t, twice)
	assert.Equal(t, "twice is gone", receive(t, inbox), "Mosquitto sends no Will for a second CONNECT that reaches it")

	renumbers := e.dial(t)
	renumbers.Connect(connectWithWill("renumbers"))
	message := encode.Packet{Type: decode.Publish, Version: decode.V5, QoS: 1, ID: 7, Topic: "plant/valve", Payload: []byte("open")}
	renumbers.Send(message.Bytes())
	renumbers.Expect(decode.Puback)
	assert.Equal(t, "open", receive(t, inbox))
	message.ID, message.Dup = 8, true
	renumbers.Send(message.Bytes())
	assertDismissed(t, renumbers)
	assert.Equal(t, "renumbers is gone", receive(t, inbox), "the copy must not come first")

	subscriber.Disconnect(0)
	var verdicts []string
	for _, finding := range proxy.Finish() {
		verdicts = append(verdicts, strings.Join([]string{finding.ClientID, finding.Rule, finding.Confidence, finding.Action}, " "))
		for _, mark := range e.marks {
			assert.Contains(t, finding.Line, mark)
		}
	}
	assert.Equal(t, []string{"twice second-connect certain kill", "renumbers resend-new-id certain kill"}, verdicts)
}

func connectWithWill(clientID string) []byte {
	will := &encode.Will{Topic: "plant/will", Payload: []byte(clientID + " is gone")}
	return encode.Packet{Type: decode.Connect, Version: decode.V5, Connect: encode.Connect{ClientID: clientID, Clean: true, Will: will}}.Bytes()
}

func assertDismissed(t *testing.T, device *testbed.Client) {
	t.Helper()
	last := device.ExpectClose()
	require.Len(t, last, 1)
	assert.Equal(t, decode.Disconnect, last[0].Type)
}

func subscribe(t *testing.T, e *entrance) (paho.Client, <-chan string) {
	inbox := make(chan string, 16)
	client := paho.NewClient(paho.NewClientOptions().AddBroker(e.url()).SetTLSConfig(e.tls).SetClientID("paho").SetAutoReconnect(false))
	await(t, client.Connect())
	await(t, client.Subscribe("plant/#", 1, func(_ paho.Client, m paho.Message) { inbox <- string(m.Payload()) }))
	return client, inbox
}

func await(t *testing.T, token paho.Token) {
	t.Helper()
	require.True(t, token.WaitTimeout(testbed.Patience))
	require.NoError(t, token.Error())
}

func receive(t *testing.T, inbox <-chan string) string {
	t.Helper()
	testbed.Await(t, "a message", func() bool { return len(inbox) > 0 })
	return <-inbox
}
