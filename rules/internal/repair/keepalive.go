package repair

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// A packet that the broker does not get was the client's sign of life.

// maxPingDelay bounds how much later than without a repair the broker notices a dead client.
const maxPingDelay = 10 * time.Second

// noteSent is for any bytes that go to the broker.
func (r *Repairer) noteSent() { r.own.lastToBroker, r.own.withheld = r.c.Elapsed, false }

// keepAlive sends a PINGREQ in its place, unless other bytes follow soon.
func (r *Repairer) keepAlive() {
	o, keepAlive := &r.own, r.c.KeepAlive()
	switch {
	case !o.withheld || r.c.Phase() != state.Accepted:
	case keepAlive == 0 || !r.maySend() || r.streams[packet.Client].streaming:
		o.withheld = false
	case r.dueOrArm(o.lastToBroker + min(keepAlive/4, maxPingDelay)):
		o.pings++
		r.send([]byte{byte(decode.Pingreq) << 4, 0})
	}
}

// brokerNeedsSignOfLife bounds the wait of a packet for which no PINGREQ is sent, since it may be legal and on no
// unique topic. It leaves half of the broker's grace.
func (r *Repairer) brokerNeedsSignOfLife() time.Duration {
	if r.c.KeepAlive() == 0 || r.c.Phase() == state.AwaitingConnack {
		return state.Never
	}
	return r.own.lastToBroker + r.c.KeepAlive()*5/4
}
