package proxy

import (
	"bytes"
	"fmt"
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
			conn := &wsConn{unread: wire[:split], onText: func() { textAt = append(textAt, got.Len()) }}
			conn.under, conn.spawn = under, func(f func()) { f() }
			_, err := io.CopyBuffer(struct{ io.Writer }{&got}, conn, make([]byte, 1+split%64))
			require.NoError(t, err)
			require.Equal(t, noise()[:150], got.Bytes())
			require.Equal(t, []int{len(first)}, textAt)
			require.Equal(t, (&framed{}).frame(ws.OpPong, true, []byte("there?")), under.output.Bytes())
		}
	}
}

// messagesOf writes a stream in two parts, closes it, and returns the sizes of the messages that it made.
func messagesOf(t *testing.T, stream []byte, split int) []int {
	under := &recorded{}
	w := wsWriter{under: under, towardsBroker: split%2 == 0}
	for _, part := range [][]byte{stream[:split], stream[split:]} {
		_, err := w.Write(part)
		require.NoError(t, err)
	}
	require.NoError(t, w.CloseWrite())
	reader := &framed{under: &recorded{Reader: &under.output}, masks: !w.towardsBroker}
	got, err := io.ReadAll(reader)
	require.NoError(t, err)
	require.Equal(t, stream, got)
	require.False(t, reader.open)
	return reader.messages
}

func TestEachPacketIsOneMessageAtEverySplit(t *testing.T) {
	long, padded, cutOff := bulk(0, 200), []byte{0xc0, 0x80, 0x80, 0x80, 0}, reading(1, false)[:5]
	stream := slices.Concat(connack, ping, long, padded, cutOff)
	for split := range stream {
		require.Equal(t, []int{len(connack), len(ping), len(long), len(padded), len(cutOff)}, messagesOf(t, stream, split))
	}
}

func TestEachWriteIsAMessageOnceTheFramingIsLost(t *testing.T) {
	for _, start := range [][]byte{{0x30, 0xff, 0xff, 0xff, 0xff}, {0, 0x7f, 1, 1, 1}} {
		stream := slices.Concat(ping, start, ping, bulk(0, 200)[:9])
		assert.Equal(t, []int{2, 7, 9}, messagesOf(t, stream, 9))
	}
}

func TestWebSocketPeersGetOnePacketInEachMessage(t *testing.T) {
	onPaths(t, onBothTransports(wsPath, wssPath), func(t *testing.T, p path) {
		device, broker := newRig(t, p, rules.Monitor).start().session()
		packets := append(slices.Repeat([][]byte{bulk(0, 20)}, 20), bulk(0, 200_000), bulk(0, 1))
		var want []int
		for _, packet := range packets {
			want = append(want, len(packet))
		}
		for from, to := range map[*peer]*peer{device: broker, broker: device} {
			sent := from.sendAsync(packets...)
			to.expect(packets...)
			require.NoError(t, sent())
			assert.Equal(t, want, to.duplex.(*framed).messages[1:])
		}
	})
}

func TestPingDoesNotStopTheReadingBehindABlockedWrite(t *testing.T) {
	onPaths(t, onBothTransports(wsPath), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		device, broker := r.session()
		packet := bulk(0, 50_000)
		stop := r.stall(rules.Broker, broker, packet)
		for n := range 10 * maxPongs {
			device.sendFrame(ws.OpPing, fmt.Append(nil, n))
		}
		pass(device, broker, ping)

		drain(device, broker, packet, stop)
		frames := device.duplex.(*framed)
		pass(broker, device, ping[1:])
		for !slices.Contains(frames.pongs, fmt.Sprint(10*maxPongs-1)) {
			pass(broker, device, pong)
		}
	})
}

// How many pongs a stalled socket still takes is up to the kernel, so the bound is tested with none.
func TestOnlyTheLatestPongsWait(t *testing.T) {
	under := &recorded{}
	w := wsWriter{under: under}
	var want []byte
	for n := range 10 * maxPongs {
		w.pong(fmt.Append(nil, n))
		if n >= 9*maxPongs {
			want = append(want, (&framed{}).frame(ws.OpPong, true, fmt.Append(nil, n))...)
		}
	}
	w.sendPongs()
	assert.Equal(t, want, under.output.Bytes())
}

func TestLongRequestComesByteByByte(t *testing.T) {
	upgrade := func(padding int) (*recorded, error) {
		under := &recorded{Reader: iotest.OneByteReader(strings.NewReader(strings.Repeat("A: b\r\n", padding) +
			"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"))}
		_, _, err := acceptUpgrade(under, slices.Clone(upgradeStart), "", nil)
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
	onPaths(t, onBothTransports(wsPath), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		device, broker := r.session()
		device.sendFrame(ws.OpText, ping)
		broker.expect(ping)
		broker.sendFrame(ws.OpText, pong)
		device.expect(pong)
		found := r.found()
		require.Len(t, found, 2)
		assert.Equal(t, []rules.Side{rules.Client, rules.Broker}, []rules.Side{found[0].Sender, found[1].Sender})

		killer := newRig(t, p, rules.Enforce)
		killer.options.Policy.Rules = map[string]rules.Setting{found[0].Rule: {Action: rules.Kill}}
		device, broker = killer.start().session()
		device.send(reading(1, false))
		device.sendFrame(ws.OpText, ping)
		assert.Equal(t, reading(1, false), broker.rest())
	})
}

func TestWrongSubprotocolIsAFinding(t *testing.T) {
	onPaths(t, onBothTransports(wsPath), func(t *testing.T, p path) {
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
			r := newRig(t, p, rules.Monitor).start()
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
	})
}

func TestBrokerSeesTheClientsRequest(t *testing.T) {
	onPaths(t, onBothTransports(wsPath), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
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
	})
}

func TestPlainHTTPIsToldWhatThePortServes(t *testing.T) {
	t.Parallel()
	browser := newRig(t, wsPath, rules.Monitor).start().dialTCP()
	browser.send([]byte("GET / HTTP/1.1\r\nHost: a\r\n\r\n"))
	assert.Contains(t, string(browser.rest()), "426 Upgrade Required")
}

func TestBrokenFramingEndsTheConnection(t *testing.T) {
	onPaths(t, onBothTransports(wsPath), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		device, broker := r.session()
		device.send(ping)
		device.sendFrame(0x3, ping)
		assert.Equal(t, ping, broker.rest())
		assert.Contains(t, r.logged(), "reserved opcode")
		broker.finish()
		device.expectCut()
	})
}

func TestUnframedConnectIsNoProbe(t *testing.T) {
	onPaths(t, onBothTransports(wsPath), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		device := r.dial()
		_, err := device.tcp.Write(cleanConnect)
		require.NoError(t, err)
		device.expectCut()
		assert.Contains(t, r.logged(), "reserved bit")
		assert.EqualValues(t, 1, r.stats().HandshakeFailures)
		assert.Zero(t, r.stats().Probes)
	})
}
