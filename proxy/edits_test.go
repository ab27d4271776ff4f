package proxy

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// repairRig is a rig that repairs copies on the topic "meter", and builds packets of one version.
type repairRig struct {
	*rig
	version decode.Version
}

var allVersions = []decode.Version{decode.V31, decode.V311, decode.V5}

func onPathsAndVersions(t *testing.T, test func(*testing.T, repairRig)) {
	onRepairRigs(t, func(path) []decode.Version { return allVersions }, test)
}

// onPathsWithVersionsInTurn is for tests that fill a socket, which is slow and the same in every version. Each
// transport still sees them all.
func onPathsWithVersionsInTurn(t *testing.T, test func(*testing.T, repairRig)) {
	onRepairRigs(t, func(p path) []decode.Version { return allVersions[slices.Index(allPaths, p)%len(allVersions):][:1] }, test)
}

func onRepairRigs(t *testing.T, versionsOn func(path) []decode.Version, test func(*testing.T, repairRig)) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		for _, version := range versionsOn(p) {
			t.Run(version.String(), func(t *testing.T) {
				r := newRig(t, p, rules.RepairMode)
				r.options.Edits = true
				r.options.Policy.Rules = map[string]rules.Setting{"resend-new-id": {Action: rules.Repair, UniqueTopics: &[]string{"meter"}}}
				test(t, repairRig{r, version})
			})
		}
	})
}

func (r repairRig) hello(clean bool) []byte {
	return encode.Packet{
		Type: decode.Connect, Version: r.version, Connect: encode.Connect{ClientID: "dev", Clean: clean},
		Properties: []encode.Property{encode.Number(decode.SessionExpiry, 60)},
	}.Bytes()
}

func (r repairRig) session() (device, broker *peer) {
	return r.connect(r.hello(true), r.ack(decode.Connack, 0))
}

func (r repairRig) begin() (device, broker *peer) {
	r.start()
	return r.session()
}

func (r repairRig) message(qos uint8, id uint16, payload string) []byte {
	return encode.Packet{Type: decode.Publish, Version: r.version, QoS: qos, ID: id, Topic: "meter", Payload: []byte(payload)}.Bytes()
}

func (r repairRig) ack(kind decode.Type, id uint16) []byte {
	return encode.Packet{Type: kind, Version: r.version, ID: id}.Bytes()
}

func (r repairRig) complete(device, broker *peer, id uint16, payload string) {
	pass(device, broker, r.message(1, id, payload))
	pass(broker, device, r.ack(decode.Puback, id))
}

// queueBehindACopy leaves a copy of 7 waiting for the answer to that, and a new message waiting behind it.
func (r repairRig) queueBehindACopy(device, broker *peer) (queued []byte) {
	queued = r.message(1, 9, "b")
	pass(device, broker, r.message(1, 7, "a"))
	device.send(r.message(1, 8, "a"), queued, ping)
	broker.expect(ping)
	return queued
}

func expectOrderlyEnd(device, broker *peer) {
	device.finish()
	broker.expectEOF()
	broker.finish()
	device.expectEOF()
}

func TestCopyIsAnsweredAndItsNeighboursPass(t *testing.T) {
	onPathsAndVersions(t, func(t *testing.T, r repairRig) {
		device, broker := r.begin()
		for i, payload := range []string{"a", string(noise()[:200_000])} {
			id := uint16(10*i + 1)
			r.complete(device, broker, id, payload)
			before, after := bulk(r.version, 5000), bulk(r.version, 40_000)
			sent := device.sendAsync(before, r.message(1, id+1, payload), after)
			broker.expect(before, after)
			device.expect(r.ack(decode.Puback, id+1))
			require.NoError(t, sent())
		}
		written := r.stats().Bytes[rules.Broker]
		assert.EqualValues(t, len(r.ack(decode.Connack, 0))+4*len(puback7), written, "the proxy's own acks count")
		expectOrderlyEnd(device, broker)
	})
}

func TestUnreleasedOriginalGetsItsPubrel(t *testing.T) {
	onPathsAndVersions(t, func(_ *testing.T, r repairRig) {
		device, broker := r.begin()
		pass(device, broker, r.message(2, 7, "a"))
		pass(broker, device, r.ack(decode.Pubrec, 7))
		device.send(r.message(2, 8, "a"))
		broker.expect(r.ack(decode.Pubrel, 7))
		broker.send(r.ack(decode.Pubcomp, 7))
		device.expect(r.ack(decode.Pubrec, 8))
		device.send(r.ack(decode.Pubrel, 8))
		device.expect(r.ack(decode.Pubcomp, 8))
		expectOrderlyEnd(device, broker)
	})
}

// The copy comes behind CONNECT, so it also waits out the dial.
func TestCopyInAResumedSessionGetsItsFirstIdentifier(t *testing.T) {
	onPathsAndVersions(t, func(_ *testing.T, r repairRig) {
		device, broker := r.start().connect(r.hello(false), r.ack(decode.Connack, 0))
		pass(device, broker, r.message(1, 7, "a"))
		expectOrderlyEnd(device, broker)
		r.awaitOpen(0)

		device = r.dial()
		device.send(r.hello(false), r.message(1, 8, "a"))
		broker = r.accept()
		broker.expect(r.hello(false))
		if r.version == decode.V31 { // It cannot say that the session still exists.
			pass(broker, device, connack)
			broker.expect(r.message(1, 8, "a"))
			pass(broker, device, r.ack(decode.Puback, 8))
		} else {
			pass(broker, device, encode.Packet{Type: decode.Connack, Version: r.version, AckFlags: 1}.Bytes())
			restored := r.message(1, 7, "a")
			restored[0] |= 0x08
			broker.expect(restored)
			broker.send(r.ack(decode.Puback, 7))
			device.expect(r.ack(decode.Puback, 8))
		}
		expectOrderlyEnd(device, broker)
	})
}

func TestOwnAckWaitsForABlockedWriteAndTheEndOfItsPacket(t *testing.T) {
	onPathsWithVersionsInTurn(t, func(t *testing.T, r repairRig) {
		device, broker := r.begin()
		r.complete(device, broker, 7, "a")
		r.shrinkSendBuffers()
		large := bulk(r.version, 1_000_000)
		sent := broker.sendAsync(large)
		r.await("a blocked write", func() bool { return r.paused(rules.Broker) })
		device.send(r.message(1, 8, "a"), ping)
		broker.expect(ping)
		device.expect(large, r.ack(decode.Puback, 8))
		require.NoError(t, sent())
		expectOrderlyEnd(device, broker)
	})
}

func TestQueuedMessagesKeepTheirOrderBehindABlockedWrite(t *testing.T) {
	onPathsWithVersionsInTurn(t, func(_ *testing.T, r repairRig) {
		device, broker := r.begin()
		r.shrinkSendBuffers()
		queued, large, later := r.queueBehindACopy(device, broker), bulk(r.version, 900_000), bulk(r.version, 10)
		device.send(large, ping)
		broker.expect(ping)
		broker.send(r.ack(decode.Puback, 7))
		device.expect(r.ack(decode.Puback, 7), r.ack(decode.Puback, 8))
		r.await("a blocked write", func() bool { return r.paused(rules.Client) })
		device.send(later)
		broker.expect(queued, large, later)
		expectOrderlyEnd(device, broker)
	})
}

func TestQueuedMessageReachesTheBrokerHoweverTheConnectionEnds(t *testing.T) {
	onPathsAndVersions(t, func(t *testing.T, r repairRig) {
		r.options.Policy.Mode = rules.Enforce
		r.start()
		for _, ending := range []string{"half-close", "reset", "kill", "shutdown"} {
			device, broker := r.session()
			queued := r.queueBehindACopy(device, broker)
			switch ending {
			case "half-close":
				device.finish()
			case "reset":
				device.reset()
			case "kill":
				device.send(r.hello(true))
			default:
				go r.server.Close()
			}
			assert.Contains(t, [][]byte{queued, slices.Concat(r.message(1, 8, "a"), queued)}, broker.rest(), ending)
			_, _ = device.tcp.Close(), broker.tcp.Close()
			r.awaitOpen(0)
		}
	})
}

func TestOwnAckGoesAheadOfTheFarewell(t *testing.T) {
	onPathsAndVersions(t, func(t *testing.T, r repairRig) {
		r.options.Policy.Mode = rules.Enforce
		device, broker := r.begin()
		r.complete(device, broker, 7, "a")
		device.send(r.message(1, 8, "a"), r.hello(true))
		if device.expect(r.ack(decode.Puback, 8)); r.version == decode.V5 {
			device.expect([]byte{0xe0, 2, 0x82, 0})
		}
		device.expectEOF()
		broker.expectEOF()
		assert.EqualValues(t, 1, r.stats().Kills)
	})
}

func TestAckThatOutlivesItsDeviceCompletesTheMessage(t *testing.T) {
	onPathsAndVersions(t, func(_ *testing.T, r repairRig) {
		device, broker := r.begin()
		pass(device, broker, r.message(1, 7, "a"))
		device.reset()
		broker.expectEOF()
		broker.send(r.ack(decode.Puback, 7))
		broker.finish()
		r.awaitOpen(0)

		device, broker = r.session()
		device.send(r.message(1, 8, "a"))
		device.expect(r.ack(decode.Puback, 8))
		expectOrderlyEnd(device, broker)
	})
}

func TestEngineWithoutEditsOnlyMarksARepair(t *testing.T) {
	onPathsAndVersions(t, func(t *testing.T, r repairRig) {
		r.options.Edits = false
		device, broker := r.begin()
		r.complete(device, broker, 7, "a")
		r.complete(device, broker, 8, "a")
		expectOrderlyEnd(device, broker)
		r.awaitOpen(0)
		require.Len(t, r.found(), 1)
		assert.True(t, r.found()[0].WouldRepair)
	})
}
