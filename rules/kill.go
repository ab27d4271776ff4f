package rules

import (
	"cmp"

	"github.com/mqttwarden/mqttwarden/decode"
)

// refusedLevel is the CONNACK code that every version knows for a protocol level that is not served.
const refusedLevel = 0x01

func (c *Conn) kill(offender *event, ch *charge) {
	if c.stopped() {
		return
	}
	c.stopAt(offender)
	switch {
	case ch.unknownLevel && c.phase == awaiting:
		c.farewell = refusedLevel
	case ch.unreadable && ch.rule != secondConnect:
		c.farewell = reasonMalformed
	default:
		c.farewell = cmp.Or(ch.rule.reasonCode, reasonProtocolError)
	}
}

// stopped reports whether the connection has been killed.
func (c *Conn) stopped() bool { return c.farewell != 0 }

// tellKill is stopped, for an answer to the caller.
func (c *Conn) tellKill() bool {
	if c.stopped() {
		c.facts |= killTold
	}
	return c.stopped()
}

// finishPacket returns how many bytes may still pass after a kill: those that end the broker's
// packet, so that a DISCONNECT can follow it.
func (x *inspection) finishPacket(data []byte) int {
	s := &x.conn.streams[Broker]
	next := 0
	for next < len(data) && !s.lost && !s.decoder.AtBoundary() {
		n, result := x.decode(s, data[next:])
		next += n
		s.lost = result == decode.Lost
	}
	return next
}

// Farewell returns what to send the client after a Kill: a DISCONNECT for an accepted MQTT 5 client, the
// CONNACK that lets one with an unknown protocol level fall back, else nothing. While ready is false a packet from the broker is under way, and must end first.
func (c *Conn) Farewell() (packet []byte, ready bool) {
	c.lock()
	defer c.unlock()
	s := &c.streams[Broker]
	if c.farewell == refusedLevel && s.offset == 0 {
		return []byte{byte(decode.Connack) << 4, 2, 0, refusedLevel}, true
	}
	if !c.stopped() || c.phase != accepted || c.version() != decode.V5 || s.lost || s.disconnected {
		return nil, true
	}
	if !s.decoder.AtBoundary() {
		return nil, s.ended
	}
	return []byte{byte(decode.Disconnect) << 4, 2, c.farewell, 0}, true
}
