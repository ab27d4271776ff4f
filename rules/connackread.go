package rules

import "github.com/mqttwarden/mqttwarden/decode"

// A client may have sent a packet before CONNACK's limits reached it, however late the packet passes
// us. Neither time nor a TCP acknowledgement shows that it has read them. Only a packet does that it
// may not send without having read CONNACK, or something behind it.

// limitConfidence grades a breach of a limit that the peer announced.
func (c *Conn) limitConfidence(ev *event) Confidence {
	if ev.from == Client && !c.is(connackRead) && c.connackCameFirst() && (c.mustAwaitConnack(ev) || c.reusesFreedID(ev)) {
		c.facts |= connackRead
	}
	return sureIf(!c.is(renewed) && (ev.from == Broker || c.is(connackRead)))
}

// connackCameFirst reports whether all that the broker has sent stands behind its CONNACK.
func (c *Conn) connackCameFirst() bool { return c.phase == accepted && !c.is(toldConnackLate|blurred) }

// noteConnackRead takes a client's answer to a packet that only this connection has carried. Where the
// broker has lost the session, a PUBACK or PUBREC may be left over from it.
func (c *Conn) noteConnackRead(answer *event) {
	if !answer.early && c.connackCameFirst() && (answer.kind == decode.Pubrel || c.is(fresh|resumed)) {
		c.facts |= connackRead
	}
}

// mustAwaitConnack reports whether the client named an Authentication Method, after which it may send
// only AUTH and DISCONNECT until CONNACK. One that has been seen not to wait proves nothing.
func (c *Conn) mustAwaitConnack(ev *event) bool {
	t := c.terms
	return t != nil && t.method != 0 && !t.has(toldImpatient) && ev.kind != decode.Auth && ev.kind != decode.Disconnect
}

// recentlySettled bounds the search for an identifier.
const recentlySettled = 64

// reusesFreedID reports whether a new packet takes an identifier that an ack on this connection has freed.
func (c *Conn) reusesFreedID(ev *event) bool {
	isNew := ev.kind == decode.Publish && !ev.dup() || ev.kind == decode.Subscribe || ev.kind == decode.Unsubscribe
	if !isNew || !ev.hasID || c.book == nil || c.book.ledgers[Client] == nil {
		return false
	}
	l := c.book.ledgers[Client]
	for place, s := range l.history.latest(recentlySettled) {
		if place >= l.visit.start && s.id == ev.id {
			return !s.has(carried|inDoubt|sentEarly) && l.flights.holder(ev.id) == nil
		}
	}
	return false
}
