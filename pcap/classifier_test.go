package pcap

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestWhatAFlowOpensWithDecidesWhatItIs(t *testing.T) {
	const page, hello = "GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01\x00\x04\x01\x00\x00\x00"
	renamed := encode.Packet{Type: decode.Connect, Connect: encode.Connect{ProtocolName: new("mq"), Clean: true}}.Bytes()
	for name, c := range map[string]struct {
		port           int
		request, reply string
		// Exactly one of these is set.
		rule, other, omitted string
	}{
		"a page on the MQTT port":       {port: 1883, request: page, rule: "connect-not-first"},
		"a page elsewhere":              {port: 80, request: page, other: "HTTP connections"},
		"a refused upgrade on 1883":     {port: 1883, request: upgradeRequest, rule: "connect-not-first"},
		"a refused upgrade elsewhere":   {port: 80, request: upgradeRequest, reply: "HTTP/1.1 403 No\r\n\r\n", other: "HTTP connections"},
		"TLS on the MQTT port":          {port: 1883, request: hello, omitted: "encrypted_flows"},
		"one byte on the MQTT port":     {port: 1883, request: "P", rule: "connect-not-first"},
		"SSH":                           {port: 22, request: "SSH-2.0-x\r\n", other: "SSH connections"},
		"LDAP, which starts with 0x30":  {port: 389, request: "\x30\x0c\x02\x01\x01\x60\x07\x02\x01\x03\x04\x00\x80\x00", other: "TCP connections to port 389"},
		"a PUBLISH first elsewhere":     {port: 9000, request: string(publish(1, "a")), rule: "connect-not-first"},
		"a cut CONNECT elsewhere":       {port: 9000, request: "\x10\x07\x00\x04MQTT\x04", rule: "malformed-packet"},
		"a CONNECT of endless length":   {port: 9000, request: "\x10\xff\xff\xff\xff\x7f\x00\x04MQTT\x04", rule: "malformed-packet"},
		"a CONNECT by another name":     {port: 9000, request: string(renamed), rule: "unknown-protocol"},
		"a CONNECT known by its answer": {port: 9000, request: "\x10\x01\x00", reply: "\x20\x02\x00\x01", rule: "malformed-packet"},
		"0x10 with another answer":      {port: 9000, request: "\x10\x01\x00", reply: "\x11\x00", other: "TCP connections to port 9000"},
		"a chat over WebSocket": {
			port: 80, request: strings.ReplaceAll(upgradeRequest, "mqtt", "chat") + string(wsFrame(client, ws.OpText, true, []byte("{}"))),
			reply: strings.ReplaceAll(upgradeResponse, "mqtt", "chat"), other: "WebSocket connections",
		},
	} {
		o := analyze(t, func(capture *synth.Capture) {
			conn := capture.Dial(deviceAddr, withPort(brokerAddr, c.port))
			conn.Send(client, []byte(c.request))
			conn.Send(broker, []byte(c.reply))
			conn.Close(broker)
		})
		if c.rule != "" {
			if assert.Len(t, o.findings, 1, name) {
				assert.Contains(t, o.findings[0].Rule, c.rule, name)
			}
			continue
		}
		assert.Empty(t, o.findings, name)
		assert.Zero(t, o.Connections, name)
		assert.EqualValues(t, 1, o.Other[c.other]+o.omitted()[c.omitted], "%s: %v", name, o.Summary)
	}
}

func TestACaptureThatEndsInsideACarriersFirstBytesShowsNoFault(t *testing.T) {
	for _, start := range []string{upgradeRequest[:20], proxyV1[:10], proxyV2[:10]} {
		o := analyze(t, func(c *synth.Capture) { carrier{request: start}.dial(c, 40001, 1883) })
		assert.Empty(t, o.verdicts(), "%q", start)
		assert.Equal(t, map[string]uint64{"unrecognised_flows": 1}, o.omitted(), "%q", start)
	}
}

func TestAnEndpointIsKnownForMQTTOnceItHasAnswered(t *testing.T) {
	for answer, want := range map[string]int{string(connack): 1, "": 0} {
		o := analyze(t, func(c *synth.Capture) {
			conn := c.Dial(deviceAddr, withPort(brokerAddr, 9000))
			conn.Send(client, connect("dev1"))
			conn.Send(broker, []byte(answer))
			c.Dial(withPort(deviceAddr, 40002), withPort(brokerAddr, 9000)).Send(client, ping)
		})
		assert.Len(t, o.findings, want)
	}
}

func TestAWebSocketEndpointMayServePagesToo(t *testing.T) {
	k := carrierForms["websocket"]
	o := analyze(t, func(c *synth.Capture) {
		conn := k.dial(c, 40001, 80)
		k.send(conn, client, connect("dev1"))
		k.send(conn, broker, connack)
		carrier{request: "GET / HTTP/1.1\r\n\r\n"}.dial(c, 40002, 80)
	})
	assert.Empty(t, o.findings)
	assert.EqualValues(t, 1, o.Other["HTTP connections"])
}

func TestRandomBytesAreNotMQTT(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	o := analyze(t, func(c *synth.Capture) {
		for port := range race.Rounds(300, 100) * rounds {
			conn := []func(from, to netip.AddrPort) *synth.Conn{c.Dial, c.Join}[port%2](withPort(deviceAddr, 10000+port%50000), withPort(brokerAddr, 9000))
			for turn := range 4 {
				data := make([]byte, 1+random.Uint64()%[]uint64{4, 400}[turn/2])
				_, _ = random.Read(data)
				conn.Send(rules.Side(turn%2), data)
			}
		}
	})
	assert.Empty(t, o.findings)
	assert.Zero(t, o.Connections)
	assert.Zero(t, o.omitted()["unrecognised_flows"])
}

func TestOneMessageAndItsAckShowMQTTEvenInOneByteSegments(t *testing.T) {
	for _, carried := range []string{"", "websocket", "websocket-split"} {
		segments := record(t, func(c *synth.Capture) {
			conn := c.Join(deviceAddr, withPort(brokerAddr, 9000))
			carrierForms[carried].send(conn, client, encode.Packet{Type: decode.Publish, QoS: 1, ID: 8, Topic: "a/b"}.Bytes())
			carrierForms[carried].send(conn, broker, puback(8))
		})
		o := analyzeSegments(t, Options{}, tcpForms["bytewise"](segments))
		assert.Empty(t, o.findings, carried)
		assert.EqualValues(t, 1, o.PacketsByType["PUBLISH"], carried)
		assert.EqualValues(t, 1, o.omitted()["mid_stream_connections"], carried)
	}
}

func TestAFlowThatMayBeMQTTIsNeverPassedOverInSilence(t *testing.T) {
	unseen := func(k carrier, port int) func(*synth.Capture) {
		return func(c *synth.Capture) {
			conn := k.dial(c, 40001, port)
			conn.Skip(client, 100)
			conn.Close(client)
		}
	}
	for name, talk := range map[string]func(*synth.Capture){
		"all data lost":           unseen(carrier{}, 1883),
		"all WebSocket data lost": unseen(carrierForms["websocket"], 9000),
		"too little on another port": func(c *synth.Capture) {
			c.Join(deviceAddr, withPort(brokerAddr, 9000)).Send(client, encode.Packet{Type: decode.Publish, Topic: "a/b"}.Bytes())
		},
	} {
		o := analyze(t, talk)
		assert.Equal(t, map[string]uint64{"unrecognised_flows": 1}, o.omitted(), name)
		assert.Empty(t, o.Other, name)
	}
	assert.Empty(t, analyze(t, unseen(carrier{}, 9000)).NotInspected)
}

func TestAProxyHeaderNamesTheClient(t *testing.T) {
	for _, header := range []string{proxyV1, proxyV2} {
		o := analyze(t, func(c *synth.Capture) {
			carrier{request: header}.dial(c, 40001, 1883).Close(client) // a health check
			carrier{request: header + string(connect("a"))}.dial(c, 40002, 1883).Send(client, connect("a"))
		})
		require.Equal(t, secondConnect, o.verdicts())
		assert.Equal(t, "203.0.113.7:5555", o.findings[0].ClientAddr.String())
		assert.EqualValues(t, 1, o.Connections)
	}
}

func TestWebSocketFaultsReachTheEngine(t *testing.T) {
	without := func(head string) string { return strings.ReplaceAll(head, "Protocol: mqtt", "Protocol: other") }
	for want, c := range map[string]struct {
		request, response string
		op                ws.OpCode
	}{
		"websocket-text-frame client":  {upgradeRequest, upgradeResponse, ws.OpText},
		"websocket-subprotocol client": {without(upgradeRequest), without(upgradeResponse), ws.OpBinary},
		"websocket-subprotocol broker": {upgradeRequest, without(upgradeResponse), ws.OpBinary},
	} {
		o := analyze(t, func(capture *synth.Capture) {
			conn := carrier{request: c.request, response: c.response}.dial(capture, 40001, 8083)
			conn.Send(client, wsFrame(client, c.op, true, connect("dev1")))
		})
		require.Len(t, o.findings, 1, want)
		assert.Equal(t, want, o.findings[0].Rule+" "+o.findings[0].Sender.String())
	}
}

func TestCompressedWebSocketFramesAreCountedAndNotJudged(t *testing.T) {
	k := carrierForms["websocket"]
	o := analyze(t, func(c *synth.Capture) {
		conn := k.dial(c, 40001, 8083)
		k.send(conn, client, connect("dev1"))
		conn.Send(broker, []byte("\xc2\x06\x52\x60\x62\x60\x00\x00"))
	})
	assert.Empty(t, o.findings)
	assert.EqualValues(t, 1, o.omitted()["compressed_flows"])
}

func TestRefusedConnectionsToAnMQTTPortAreNamed(t *testing.T) {
	o := analyze(t, func(c *synth.Capture) {
		for i, port := range []int{1883, 1883, 8883, 22} {
			c.Knock(withPort(deviceAddr, 40000+i), withPort(brokerAddr, port)).Reset(broker)
		}
		c.Knock(withPort(deviceAddr, 40010), brokerAddr)
		c.Dial(withPort(deviceAddr, 40011), brokerAddr).Reset(broker)
	})
	assert.Equal(t, map[string]uint64{"192.0.2.1:1883": 2, "192.0.2.1:8883": 1}, o.Refused)
}
