package proxy

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"weak"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/rules"
)

func TestKeyUpdatesOfAPeerThatTakesNothingAreBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t, tlsToPlain, rules.Monitor).start()
	device, broker, s := r.sealedSession()
	stop := r.stall(rules.Broker, broker, bulk(0, 50_000))
	for !strings.Contains(r.logged(), "keeps asking for new TLS keys") {
		if _, err := device.tcp.Write(slices.Concat(s.keyUpdate(), s.record(dataRecord, ping))); err != nil {
			break
		}
	}
	r.awaitLog("keeps asking for new TLS keys")
	r.awaitOpen(0)
	<-stop()
}

func TestDataWaitsBehindPongsThatFillTheSocket(t *testing.T) {
	onPaths(t, []path{wsPath, wssPath}, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		device, broker := r.session()
		r.shrinkSendBuffers()
		require.NoError(t, device.tcp.SetReadBuffer(32<<10))
		frames := device.duplex.(*framed)
		pings := slices.Repeat(frames.frame(ws.OpPing, true, noise()[:ws.MaxControlFramePayloadSize]), maxPongs)
		for !r.inspect(func(c *relay) bool { return c.transport.(*loopConn).ends[rules.Client].backlog != nil }) {
			_, err := frames.under.Write(pings)
			require.NoError(t, err)
			pass(device, broker, ping)
		}
		device.sendFrame(ws.OpPing, []byte("last"))
		pass(device, broker, ping)
		pass(broker, device, bulk(0, 20_000))
		for !slices.Contains(frames.pongs, "last") {
			pass(broker, device, bulk(0, 1))
		}
		assert.True(t, r.inspect(func(c *relay) bool { return c.transport.(*loopConn).loop.backlogged == 0 }))
	})
}

func TestHandshakeThatEndsWhileTheServerClosesLeavesNothing(t *testing.T) {
	onPaths(t, []path{tlsPath, wsPath}, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		resume := blockLoops(r.server)
		device, closed := r.dial(), make(chan struct{})
		go func() {
			r.server.Close()
			close(closed)
		}()
		resume()
		<-closed
		device.expectCut()
	})
}

func TestEndedSessionKeepsNoCarrier(t *testing.T) {
	t.Parallel()
	r := newRig(t, wssPath, rules.Monitor).start()
	device, broker := r.connect(lastingConnect, connack)
	pass(device, broker, reading(7, false))
	var carriers [2]weak.Pointer[carrier]
	r.inspect(func(c *relay) bool {
		for side, k := range c.transport.(*loopConn).carriers.of {
			carriers[side] = weak.Make(k)
		}
		return true
	})
	device.finish()
	broker.finish()
	r.await("both carriers to be collected", func() bool {
		runtime.GC()
		return carriers[rules.Client].Value() == nil && carriers[rules.Broker].Value() == nil
	})
}

// The system reports a reset once, and here the answer to the key update is likely to get it.
func TestAResetBehindAKeyUpdateIsAResetAndLosesNothing(t *testing.T) {
	onPaths(t, onBothTransports(tlsToPlain), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		next := r.observe()
		r.start()
		for range 8 {
			device, broker, s := r.sealedSession()
			device.sendRaw(s.keyUpdate(), s.record(dataRecord, ping))
			device.reset()
			require.Equal(t, ping, broker.rest())
			_ = broker.tcp.Close()
			require.Equal(t, "reset by client", ending(next(rules.Close)))
		}
	})
}
