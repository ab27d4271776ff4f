package proxy

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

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
	r.owe()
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
			r.setWait(300 * time.Millisecond)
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

func TestHeldBytesOutliveAHalfCloseAndAShutdown(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		for _, ending := range []string{"device", "broker", "server"} {
			t.Run(ending, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, p, rules.Enforce)
				r.config.Limits.CloseTimeout = 200 * time.Millisecond
				device, broker := r.start().holdAheadOfConnack()
				switch ending {
				case "device":
					device.finish()
				case "broker":
					broker.finish()
				default:
					go r.server.Close()
				}
				broker.expect(reading(8, true), ping)
				assert.Zero(t, r.stats().Kills)
			})
		}
	})
}
