package proxy

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestEveryPairingPassesBytesUnchanged(t *testing.T) {
	var pairings []path
	for listen := range schemes {
		for upstream := range schemes {
			pairings = append(pairings, onBothTransports(path{listen: listen, upstream: upstream})...)
		}
	}
	onPaths(t, pairings, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Strict).start()
		device, broker := r.session()
		up, down := slices.Concat(bulk(0, 150_000), ping, bulk(0, 3)), slices.Concat(pong, bulk(0, 70_000))
		sent := broker.sendAsync(down)
		device.expect(down)
		require.NoError(t, sent())
		random := rand.New(rand.NewPCG(1, 2))
		for rest := up; len(rest) > 0; {
			n := min(len(rest), 1+random.IntN(1<<random.IntN(17)))
			pass(device, broker, rest[:n])
			rest = rest[n:]
		}
		device.finish()
		broker.expectEOF()
		broker.finish()
		device.expectEOF()
		r.awaitOpen(0)
		assert.Equal(t, [2]uint64{uint64(len(cleanConnect) + len(up)), uint64(len(connack) + len(down))}, r.stats().Bytes)
		assert.Empty(t, r.found())
	})
}

func TestMonitorPassesWhatIsNotMQTT(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		garbage := append([]byte{0xff, 0xff, 0xff, 0xff, 0xff}, noise()[:5000]...)
		device := r.dial()
		device.send(garbage)
		broker := r.accept()
		broker.expect(garbage)
		pass(broker, device, garbage)
		assert.Contains(t, r.foundRules(), "connect-not-first")
		assert.Zero(t, r.stats().Kills)
	})
}

func TestPacketCutOffByCloseStillPasses(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		device, broker := newRig(t, p, rules.Monitor).start().session()
		device.send(reading(1, false)[:5])
		device.finish()
		assert.Equal(t, reading(1, false)[:5], broker.rest())
	})
}

func TestProbeIsOnlyCounted(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce).start()
		require.NoError(t, r.dialTCP().tcp.Close())
		r.dialTCP().reset()
		r.dial().finish()
		r.await("three probes", func() bool { return r.stats().Probes == 3 })
		r.awaitOpen(0)
		assert.Zero(t, r.stats().Upstreams[0].Dials)
		assert.Zero(t, r.config.Engine.Stats().Connections)
		assert.NotContains(t, r.logged(), `"warn"`)
	})
}

// fromEitherEnd has first the device and then the broker begin the end of a connection.
func fromEitherEnd(t *testing.T, begin func(first, second *peer)) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce).start()
		begin(r.session())
		r.awaitOpen(0)
		device, broker := r.session()
		begin(broker, device)
		r.awaitOpen(0)
	})
}

func TestHalfCloseLetsTheOtherDirectionDrain(t *testing.T) {
	fromEitherEnd(t, func(first, second *peer) {
		first.finish()
		second.expectEOF()
		pass(second, first, bulk(0, 20_000))
		second.finish()
		first.expectEOF()
	})
}

func TestResetEndsTheOtherSide(t *testing.T) {
	fromEitherEnd(t, func(first, second *peer) {
		first.reset()
		second.expectEOF()
		second.finish()
	})
}

// stall sends from a peer whose counterpart is not reading, until the proxy stops taking more. It
// returns a function that stops the sender and says how many copies of the packet it sent.
func (r *rig) stall(from rules.Side, sender *peer, packet []byte) (stop func() <-chan int) {
	r.t.Helper()
	require.NoError(r.t, sender.tcp.SetWriteBuffer(32<<10))
	r.shrinkSendBuffers()
	var stopped atomic.Bool
	copies := make(chan int, 1)
	go func() {
		n := 0
		for ; !stopped.Load(); n++ {
			if _, err := sender.Write(packet); err != nil {
				break
			}
		}
		copies <- n
	}()
	r.await("the proxy to stop reading", func() bool { return r.paused(from) })
	return func() <-chan int { stopped.Store(true); return copies }
}

// drain reads whole copies of a packet, for as long as the sender that stop belongs to sent them.
func drain(receiver, sender *peer, packet []byte, stop func() <-chan int) {
	receiver.t.Helper()
	copies := stop()
	total := make(chan int, 1)
	go func() {
		total <- <-copies
		_, _ = sender.Write(ping[:1])
	}()
	for n := 0; ; n++ {
		var first [1]byte
		_, err := io.ReadFull(receiver, first[:])
		require.NoError(receiver.t, err)
		if first[0] == ping[0] {
			require.Equal(receiver.t, <-total, n)
			return
		}
		receiver.expect(packet[1:])
	}
}

func TestSlowReaderSlowsItsSenderAndLosesNothing(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		device, broker := r.session()
		packet := bulk(0, 50_000)
		stop := r.stall(rules.Client, device, packet)
		pass(broker, device, packet)
		drain(broker, device, packet, stop)
		drain(device, broker, packet, r.stall(rules.Broker, broker, packet))
	})
}

// The device's close resets our write to it, while its DISCONNECT waits behind a slow broker.
func TestLastDisconnectSurvivesAFailedWrite(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce).start()
		device, broker := r.session()
		r.shrinkSendBuffers()
		packet, copies := bulk(0, 4000), 0
		for ; !r.paused(rules.Client); copies++ {
			before := r.stats().Bytes[rules.Client]
			device.send(packet)
			r.await("the packet", func() bool {
				return r.stats().Bytes[rules.Client] >= before+uint64(len(packet)) || r.paused(rules.Client)
			})
		}
		device.send(disconnect)
		require.NoError(t, device.tcp.Close())
		r.await("a write to the device to fail", func() bool {
			broker.send(bulk(0, 1))
			return r.inspect(func(c *relay) bool { return c.directions[rules.Broker].broken() })
		})
		broker.expect(bytes.Repeat(packet, copies), disconnect)
		broker.expectEOF()
	})
}

func TestHalfClosedConnectionHasADeadline(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.config.Limits.CloseTimeout = 20 * time.Millisecond
		device, _ := r.start().session()
		device.finish()
		device.expectCut()
		r.awaitOpen(0)
		assert.EqualValues(t, 1, r.server.Stats().LimitsReached["close_timeout"])
	})
}

func TestPanicEndsOneConnection(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.options.Report = func(rules.Finding) { panic("a bug") }
		device, broker := r.start().session()
		doomed := r.dial()
		doomed.send(ping)
		doomed.expectCut()
		r.awaitOpen(1)
		pass(device, broker, ping)
		assert.EqualValues(t, 1, r.server.Stats().Panics)
		assert.Contains(t, r.logged(), "a bug")
	})
}

func TestDrainWaitsForOpenConnections(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		device, broker := r.session()
		require.True(t, r.server.Ready())
		expired, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, r.server.Drain(expired), context.Canceled)
		assert.False(t, r.server.Ready())
		pass(device, broker, ping)
		device.finish()
		broker.finish()
		require.NoError(t, r.server.Drain(t.Context()))
		assert.Zero(t, r.stats().Open)
	})
}

func TestCloseEndsEveryStageAndRunsNoTimer(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.setWait(time.Hour)
		device, broker := r.start().session()
		pass(device, broker, reading(7, false), reading(8, false))
		stop := r.stall(rules.Broker, broker, bulk(0, 50_000))
		silent, dialling := r.dialTCP(), r.dial()
		dialling.send(lastingConnect)
		acceptTCP(t, r.broker)
		r.awaitOpen(3)
		r.server.Close()
		assert.Zero(t, r.stats().Open)
		silent.expectCut()
		dialling.expectCut()
		<-stop()
		assert.Empty(t, r.found())
	})
}

func TestConnectionsAreListedOldestFirst(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		before := time.Now()
		device, _ := r.connect(connect5, connack5)
		r.session()
		require.Len(t, r.server.Connections(0), 2)
		list := r.server.Connections(1)
		require.Len(t, list, 1)
		assert.Equal(t, "dev", list[0].ClientID)
		assert.Equal(t, decode.V5, list[0].Protocol)
		assert.Equal(t, "main", list[0].Listener)
		assert.Equal(t, device.tcp.LocalAddr().String(), list[0].ClientAddr.String())
		assert.Equal(t, r.broker.Addr().String(), list[0].BrokerAddr.String())
		assert.Equal(t, [2]uint64{uint64(len(connect5)), uint64(len(connack5))}, list[0].Bytes)
		assert.WithinRange(t, list[0].Opened, before, time.Now())

		r.connect(briskConnect, connack)
		assert.Len(t, r.server.ConnectionsOf("dev", 0), 2)
		assert.Equal(t, list[0].ID, r.server.ConnectionsOf("dev", 1)[0].ID)
		assert.Len(t, r.server.ConnectionsOf("brisk", 1), 1)
		assert.Empty(t, r.server.ConnectionsOf("nobody", 0))
	})
}

func TestConnectionsCanCloseWhileTheyAreListed(t *testing.T) {
	var g registry
	open := make([]*relay, 3*registryBatch)
	for i := range open {
		open[i] = &relay{inspector: new(rules.Conn)}
		g.add(open[i])
	}
	seen := 0
	for r := range g.all() {
		require.Same(t, open[seen], r)
		g.remove(r)
		if seen++; seen%100 == 0 {
			require.Len(t, slices.Collect(g.all()), len(open)-seen)
		}
	}
	assert.Equal(t, len(open), seen)
	assert.Nil(t, g.first)
	assert.Nil(t, g.last)
}
