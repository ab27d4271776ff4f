package proxy

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// awaitHeld waits until the oldest connection keeps just these packets.
func (r *rig) awaitHeld(packets ...[]byte) {
	r.t.Helper()
	want := slices.Concat(packets...)
	r.await("the bytes to be held", func() bool {
		return r.inspect(func(c *relay) bool { return c.held != nil && slices.Equal(c.held.data, want) })
	})
}

// holdAheadOfConnack sends a renumbered copy behind CONNECT, and a PINGREQ once that is held.
func (r *rig) holdAheadOfConnack() (device, broker *peer) {
	r.leaveUnacked()
	device = r.dial()
	device.send(lastingConnect, reading(8, true))
	broker = r.accept()
	broker.expect(lastingConnect)
	r.awaitHeld(reading(8, true))
	device.send(ping)
	r.awaitHeld(reading(8, true), ping)
	return device, broker
}

func TestPacketAheadOfConnackWaitsForItsVerdict(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		for _, resumed := range []bool{true, false} {
			r := newRig(t, p, rules.Enforce)
			r.setWait(300 * time.Millisecond) // it starts at CONNACK, and must outlast the delayed TCP ack of that
			device, broker := r.start().holdAheadOfConnack()
			if resumed {
				broker.send(resumedConnack)
				assert.Empty(t, broker.rest())
				assert.Equal(t, []string{"resend-new-id"}, r.foundRules())
			} else {
				pass(broker, device, connack)
				device.finish()
				assert.Equal(t, slices.Concat(reading(8, true), ping), broker.rest())
				assert.Zero(t, r.stats().Kills)
			}
		}
	})
}

// holdTwin resumes a session with a renumbered copy of its unacknowledged message 7, and sends a PINGREQ
// once that is held.
func (r *rig) holdTwin() (device, broker *peer) {
	r.leaveUnacked()
	device, broker = r.connect(lastingConnect, resumedConnack)
	device.send(bulk(0, 1), reading(8, true))
	broker.expect(bulk(0, 1))
	r.awaitHeld(reading(8, true))
	device.send(ping)
	r.awaitHeld(reading(8, true), ping)
	return device, broker
}

func TestOriginalBehindAHeldTwinLetsAllPassInOrder(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce)
		r.setWait(time.Hour)
		device, broker := r.start().holdTwin()
		pass(broker, device, bulk(0, 2))
		behind := slices.Concat(bulk(0, 500_000), reading(7, true), bulk(0, 300_000))
		sent := device.sendAsync(behind)
		broker.expect(reading(8, true), ping, behind)
		require.NoError(t, sent())
		device.finish()
		broker.expectEOF()
		assert.Empty(t, r.found())
	})
}

func TestTwinWhoseOriginalStaysAwayNeverReachesTheBroker(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		expectKill := func(r *rig, device, broker *peer) {
			assert.Empty(t, broker.rest())
			device.expectEOF()
			assert.EqualValues(t, 1, r.stats().Kills)
		}
		for _, last := range [][]byte{disconnect, cleanConnect} {
			r := newRig(t, p, rules.Enforce)
			r.setWait(time.Hour)
			device, broker := r.start().holdTwin()
			device.send(last, bulk(0, 5000))
			expectKill(r, device, broker)
		}

		// The wait may end between any two of these steps, so none of them looks at the hold.
		r := newRig(t, p, rules.Enforce)
		r.setWait(200 * time.Millisecond)
		r.start().leaveUnacked()
		device, broker := r.connect(lastingConnect, resumedConnack)
		device.send(bulk(0, 1), reading(8, true))
		broker.expect(bulk(0, 1))
		device.send(ping, bulk(0, 100_000))
		expectKill(r, device, broker)
	})
}

func TestHoldEndsInPart(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		other := func(id uint16, dup bool) []byte {
			return encode.Packet{Type: decode.Publish, QoS: 1, ID: id, Dup: dup, Topic: "meter", Payload: []byte("42")}.Bytes()
		}
		for _, atOnce := range []bool{false, true} {
			r := newRig(t, p, rules.Enforce)
			r.setWait(time.Hour)
			r.start().leaveUnacked(other(8, false))
			device, broker := r.connect(lastingConnect, resumedConnack)
			device.send(reading(9, true), ping, other(10, true))
			r.awaitHeld(reading(9, true), ping, other(10, true))
			if atOnce {
				device.send(reading(7, true), disconnect)
				broker.expect(reading(9, true), ping)
			} else {
				device.send(reading(7, true))
				broker.expect(reading(9, true), ping)
				r.awaitHeld(other(10, true), reading(7, true))
				device.send(disconnect)
			}
			assert.Empty(t, broker.rest())
			assert.Equal(t, []string{"resend-new-id"}, r.foundRules())
		}
	})
}

func TestHeldBytesOutliveAHalfCloseAndAShutdown(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		for _, ending := range []string{"device", "broker", "server"} {
			r := newRig(t, p, rules.Enforce)
			r.setWait(time.Hour)
			device, broker := r.start().holdTwin()
			switch ending {
			case "device":
				device.finish()
			case "broker":
				broker.finish()
			default:
				go r.server.Close()
			}
			broker.expect(reading(8, true), ping)
			assert.Zero(t, r.stats().Kills, ending)
			require.NoError(t, broker.tcp.Close())
		}
	})
}

func TestShutdownDoesNotWaitForEverForABrokerToTakeHeldBytes(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce)
		r.setWait(time.Hour)
		r.config.Limits.CloseTimeout = time.Hour
		device, _ := r.start().holdTwin()
		r.shrinkSendBuffers()
		device.send(bulk(0, 900_000))
		r.awaitHeld(reading(8, true), ping, bulk(0, 900_000))
		r.server.Close()
		assert.Zero(t, r.stats().Open)
	})
}

// slowStore answers when the test says so.
type slowStore struct {
	records chan []byte
	claims  chan func([]byte, bool)
}

func (s slowStore) Claim(_ string, loaded func([]byte, bool)) func([]byte) {
	s.claims <- loaded
	return func(record []byte) { s.records <- record }
}

func TestCopyWaitsForTheStore(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		store := slowStore{make(chan []byte, 2), make(chan func([]byte, bool), 2)}
		node := func() *rig {
			r := newRig(t, p, rules.Enforce)
			r.setWait(10 * time.Millisecond)
			r.options.Store, r.listener.Upstream.BrokerName = store, "shared"
			r.start().config.Engine.SetSeed([16]byte{1})
			return r
		}
		var answered sync.WaitGroup
		answered.Go(func() { (<-store.claims)(nil, true) })
		node().leaveUnacked()
		answered.Wait()

		r := node()
		device, broker := r.connect(lastingConnect, resumedConnack)
		device.send(reading(8, true))
		r.awaitHeld(reading(8, true))
		(<-store.claims)(<-store.records, true)
		assert.Empty(t, broker.rest())
		device.expectEOF()
		assert.Equal(t, []string{"resend-new-id"}, r.foundRules())
	})
}
