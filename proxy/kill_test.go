package proxy

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// requireStopped checks that got has all of before, and at most the start of the offender.
func requireStopped(t *testing.T, got, before, offender []byte) {
	t.Helper()
	leaked, whole := bytes.CutPrefix(got, before)
	require.True(t, whole, "got %d bytes, want the %d before the offender", len(got), len(before))
	require.True(t, bytes.HasPrefix(offender[:len(offender)-1], leaked), "leaked %d bytes: % .16x", len(leaked), leaked)
}

func requireKillPacket(t *testing.T, got []byte) {
	t.Helper()
	require.GreaterOrEqual(t, len(got), 3)
	assert.Equal(t, []byte{0xe0, byte(len(got) - 2), 0x82}, got[:3], "one DISCONNECT with Protocol Error")
}

// Both peers go on sending, so a plain close would reset and drop what the broker has yet to read.
func TestKillDeliversAllThatCameBefore(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce).start()
		device, broker := r.session()
		before := bulk(0, 300_000)
		sent := device.sendAsync(before, cleanConnect, bulk(0, 300_000))
		r.await("the kill", func() bool { return r.stats().Kills == 1 || r.paused(rules.Client) })
		broker.send(pong)
		requireStopped(t, broker.rest(), before, cleanConnect)
		require.NoError(t, sent())
		assert.LessOrEqual(t, len(device.rest()), len(pong), "MQTT 3.1.1 has no farewell")
		assert.Equal(t, []string{"second-connect"}, r.foundRules())
		broker.finish()
		device.finish()
		r.awaitOpen(0)
	})
}

func TestKillInTheFirstReadStillDeliversTheFirstConnect(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce).start()
		device := r.dial()
		device.send(cleanConnect, reading(1, false), cleanConnect)
		assert.Equal(t, slices.Concat(cleanConnect, reading(1, false)), r.accept().rest())
		device.expectEOF()
	})
}

func TestKilledFirstPacketDialsNobody(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce)
		r.config.Limits.CloseTimeout = 200 * time.Millisecond
		device := r.start().dial()
		device.send(ping)
		device.expectEOF()
		r.awaitOpen(0) // though the device never closes
		assert.Zero(t, r.stats().Upstreams[0].Dials)
		assert.EqualValues(t, 1, r.stats().Kills)
		require.Equal(t, []string{"connect-not-first"}, r.foundRules())
		assert.Equal(t, r.broker.Addr().String(), r.found()[0].BrokerAddr.String())
	})
}

func TestUnknownProtocolLevelGetsItsConnack(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		connect := bytes.Replace(cleanConnect, []byte("MQTT\x04"), []byte("MQTT\x06"), 1)
		for _, dialled := range []bool{false, true} {
			r := newRig(t, p, rules.Enforce).start()
			var device *peer
			if dialled {
				device, _ = r.ask(connect[:3])
				device.send(connect[3:])
			} else {
				device = r.dial()
				device.send(connect)
			}
			device.finish()
			assert.Equal(t, []byte{0x20, 2, 0, 1}, device.rest())
			assert.Equal(t, dialled, r.stats().Upstreams[0].Dials > 0)
		}
	})
}

func TestLargeOffenderNeverArrivesWhole(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce).start()
		device, broker := r.session()
		message := encode.Packet{Type: decode.Publish, QoS: 1, ID: 7, Topic: "a", Payload: noise()[:200_000]}
		original := message.Bytes()
		message.ID, message.Dup = 8, true
		sent := device.sendAsync(original, message.Bytes())
		requireStopped(t, broker.rest(), original, message.Bytes())
		require.NoError(t, sent())
		assert.Equal(t, []string{"resend-new-id"}, r.foundRules())
	})
}

func TestKillPacketComesBetweenPackets(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce).start()
		device, broker := r.connect(connect5, connack5)
		message := bulk(decode.V5, 1000)
		pass(broker, device, message[:500])
		device.send(connect5)
		r.await("the kill", func() bool { return r.stats().Kills == 1 })
		broker.send(message[500:], message)
		device.expect(message[500:])
		requireKillPacket(t, device.rest())
		broker.expectEOF()
	})
}

func TestKillDoesNotWaitForEverOnABrokersPacket(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce)
		r.config.Limits.CloseTimeout = 100 * time.Millisecond
		device, broker := r.start().connect(connect5, connack5)
		pass(broker, device, bulk(decode.V5, 1000)[:500])
		device.send(connect5)
		broker.expectEOF()
		device.expectCut()
		r.awaitOpen(0)
	})
}

func TestSuspicionKillsWhenItsWaitEnds(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Strict)
		r.setWait(50 * time.Millisecond)
		device, broker := r.start().session()
		device.send(reading(7, false), reading(8, false))
		assert.Equal(t, slices.Concat(reading(7, false), reading(8, false)), broker.rest())
		device.expectEOF()
		require.Equal(t, []string{"resend-new-id"}, r.foundRules())
		assert.Equal(t, rules.Suspected, r.found()[0].Confidence)
	})
}

func TestSuspicionIsReportedWhenAPeerCloses(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.setWait(time.Hour)
		device, broker := r.start().session()
		pass(device, broker, reading(7, false), reading(8, false))
		device.finish()
		broker.finish()
		r.awaitOpen(0)
		assert.Equal(t, []string{"resend-new-id"}, r.foundRules())
	})
}

// The acks wait in the proxy, behind a device that reads slowly, for longer than a suspicion needs.
func TestTimeThatWeHoldTrafficBackCountsForNoWait(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		// A full socket may yet take a little. The wait runs for that moment, and for any unnoticed pause in it.
		const wait = shortestPause + heartbeat
		r := newRig(t, p, rules.Strict)
		r.setWait(wait)
		device, broker := r.start().session()
		packet := bulk(0, 50_000)
		stop := r.stall(rules.Broker, broker, packet)
		pass(device, broker, reading(7, false), reading(8, false))
		time.Sleep(wait + heartbeat)
		require.Empty(t, r.found())
		go func() { <-stop() }()
		device.rest()
		assert.Equal(t, []string{"resend-new-id"}, r.foundRules(), "once the traffic flows, the wait runs")
	})
}

// leaveUnacked leaves message 7, and any more, unacknowledged in a lasting session.
func (r *rig) leaveUnacked(more ...[]byte) {
	device, broker := r.connect(lastingConnect, connack)
	pass(device, broker, append([][]byte{reading(7, false)}, more...)...)
	device.finish()
	broker.finish()
	r.awaitOpen(0)
}
