package proxy

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

// recorded is a connection whose input is given, and whose output is kept.
type recorded struct {
	io.Reader
	output bytes.Buffer
}

func (r *recorded) Write(p []byte) (int, error) { return r.output.Write(p) }
func (r *recorded) CloseWrite() error           { return nil }

func TestDeframingAtEverySplit(t *testing.T) {
	client, first, second := &framed{masks: true}, noise()[:130], noise()[130:150]
	wire := slices.Concat(
		client.frame(ws.OpBinary, false, first[:3]), client.frame(ws.OpPing, true, []byte("there?")),
		client.frame(ws.OpContinuation, true, first[3:]), client.frame(ws.OpBinary, true, nil),
		client.frame(ws.OpText, true, second), client.frame(ws.OpClose, true, nil), client.frame(ws.OpBinary, true, first))
	for split := range wire {
		for _, under := range []*recorded{
			{Reader: bytes.NewReader(wire[split:])}, {Reader: iotest.OneByteReader(bytes.NewReader(wire[split:]))},
		} {
			var got bytes.Buffer
			var textAt []int
			conn := &wsConn{under: under, unread: wire[:split], onText: func() { textAt = append(textAt, got.Len()) }}
			_, err := io.CopyBuffer(struct{ io.Writer }{&got}, conn, make([]byte, 1+split%64))
			require.NoError(t, err)
			require.Equal(t, noise()[:150], got.Bytes())
			require.Equal(t, []int{len(first)}, textAt)
			require.Equal(t, (&framed{}).frame(ws.OpPong, true, []byte("there?")), under.output.Bytes())
		}
	}
}

func TestLongRequestComesByteByByte(t *testing.T) {
	upgrade := func(padding int) (*recorded, error) {
		under := &recorded{Reader: iotest.OneByteReader(strings.NewReader(strings.Repeat("A: b\r\n", padding) +
			"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"))}
		_, _, err := acceptUpgrade(under, slices.Clone(upgradeStart), "")
		return under, err
	}
	under, err := upgrade(500)
	require.NoError(t, err)
	assert.Contains(t, under.output.String(), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=", "the example of RFC 6455")
	_, err = upgrade(11_000)
	assert.ErrorContains(t, err, "larger than 64 KiB")
}

func (p *peer) sendFrame(op ws.OpCode, payload []byte) {
	f := p.duplex.(*framed)
	_, err := f.under.Write(f.frame(op, true, payload))
	require.NoError(p.t, err)
}

func TestTextFrameIsAFinding(t *testing.T) {
	t.Parallel()
	r := newRig(t, wsPath, rules.Monitor).start()
	device, broker := r.session()
	device.sendFrame(ws.OpText, ping)
	broker.expect(ping)
	broker.sendFrame(ws.OpText, pong)
	device.expect(pong)
	found := r.found()
	require.Len(t, found, 2)
	assert.Equal(t, []rules.Side{rules.Client, rules.Broker}, []rules.Side{found[0].Sender, found[1].Sender})

	killer := newRig(t, wsPath, rules.Enforce)
	killer.options.Policy.Rules = map[string]rules.Setting{found[0].Rule: {Action: rules.Kill}}
	device, broker = killer.start().session()
	device.send(reading(1, false))
	device.sendFrame(ws.OpText, ping)
	assert.Equal(t, reading(1, false), broker.rest())
}

func TestWrongSubprotocolIsAFinding(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		offer  []string
		choice string
		want   []rules.Side
	}{
		{[]string{"chat", "mqtt"}, "mqtt", nil},
		{[]string{"chat"}, "mqtt", []rules.Side{rules.Client}},
		{nil, "mqtt", []rules.Side{rules.Client}},
		{[]string{"mqtt"}, "chat", []rules.Side{rules.Broker}},
	} {
		r := newRig(t, wsPath, rules.Monitor).start()
		device := r.dialTCP()
		require.NoError(t, device.upgrade("ws://device/", c.offer...))
		device.send(cleanConnect)
		broker := acceptTCP(t, r.broker)
		broker.grantUpgrade(c.choice)
		broker.expect(cleanConnect)
		pass(broker, device, connack)
		var senders []rules.Side
		for _, f := range r.found() {
			senders = append(senders, f.Sender)
		}
		assert.Equal(t, c.want, senders, c)
	}
}

func TestBrokerSeesTheClientsRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t, wsPath, rules.Monitor)
	r.listener.URL += "/mqtt"
	require.ErrorContains(t, r.start().dialTCP().upgrade("ws://device/other?token=secret", "mqtt"), "404")
	r.awaitLog("not for the listener's path")
	assert.NotContains(t, r.logged(), "secret")

	device := r.dialTCP()
	device.header.Set("Cookie", "a=b")
	device.header.Set("X-Forwarded-For", "192.0.2.1")
	require.NoError(t, device.upgrade("ws://device/mqtt?token=secret", "mqtt"))
	device.send(cleanConnect)
	broker := r.accept()
	assert.Equal(t, "/mqtt?token=secret", broker.target)
	assert.Equal(t, "a=b", broker.header.Get("Cookie"))
	assert.Empty(t, broker.header.Get("X-Forwarded-For"))
}

func TestPlainHTTPIsToldWhatThePortServes(t *testing.T) {
	t.Parallel()
	browser := newRig(t, wsPath, rules.Monitor).start().dialTCP()
	browser.send([]byte("GET / HTTP/1.1\r\nHost: a\r\n\r\n"))
	assert.Contains(t, string(browser.rest()), "426 Upgrade Required")
}

func TestBrokenFramingEndsTheConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, wsPath, rules.Monitor).start()
	device, broker := r.session()
	device.send(ping)
	device.sendFrame(0x3, ping)
	assert.Equal(t, ping, broker.rest())
	assert.Contains(t, r.logged(), "reserved opcode")
	broker.finish()
	device.expectCut()
}

func TestUnframedConnectIsNoProbe(t *testing.T) {
	t.Parallel()
	r := newRig(t, wsPath, rules.Monitor).start()
	device := r.dial()
	_, err := device.tcp.Write(cleanConnect)
	require.NoError(t, err)
	device.expectCut()
	assert.Contains(t, r.logged(), "reserved bit")
	assert.EqualValues(t, 1, r.stats().HandshakeFailures)
	assert.Zero(t, r.stats().Probes)
}
