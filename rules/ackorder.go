package rules

import (
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
)

var citeAckOrder = map[decode.Type]clause{
	decode.Puback: {"MQTT-4.6.0-2", "MQTT-4.6.0-2"},
	decode.Pubrec: {"MQTT-4.6.0-3", "MQTT-4.6.0-3"},
	decode.Pubrel: {"MQTT-4.6.0-4", "MQTT-4.6.0-4"},
}

var ackOutOfOrder = register(rule{
	Rule: Rule{
		ID: "ack-out-of-order", Severity: Low,
		Summary: "A client acknowledges in another order than the packets arrived.",
		Why:     "After a reconnect the broker re-sends an older message behind a newer one.",
		Cause:   "Messages are handled on several threads, and each acknowledges when it is done.",
		Fix:     "Queue the acks in arrival order, and send each only when those ahead of it have gone.",
	},
	cites: inTypeOrder(citeAckOrder),
})

// longestOrderSearch bounds the messages that are searched for one that an ack has passed over. With
// more in flight, the fault shows when that one is answered.
const longestOrderSearch = 256

// ackOrder numbers the packets that await one type of ack, in the order of their arrival.
type ackOrder struct{ arrived, answered uint32 }

// nextTurn places a packet among those that await the same ack. A request's ack keeps no order.
func (v *visit) nextTurn(ack decode.Type) uint32 {
	if ack > decode.Pubrel {
		return 0
	}
	order := &v.order[ack-decode.Puback]
	order.arrived++
	return order.arrived
}

// judgeClientAnswer checks the order of a client's PUBACK, PUBREC or PUBREL. A packet that has been
// repeated has no one place in that order.
func (c *Conn) judgeClientAnswer(l *ledger, m *message, ev *event) {
	if ev.kind == decode.Pubcomp || m.has(carried|inDoubt) {
		return
	}
	c.noteConnackRead(ev)
	order := &l.visit.order[ev.kind-decode.Puback]
	last := order.answered
	if precedes(last, m.turn) {
		order.answered = m.turn
	}
	if m.turn == last+1 || l.visit.toldAckOrder || c.version() == decode.V31 {
		return
	}
	var phrase string
	switch {
	case precedes(m.turn, last) && !m.has(renumbered|overdue):
		phrase = "comes behind the %s for a packet that arrived later"
	case l.passesOver(m):
		phrase = "comes ahead of the %s for a packet that arrived earlier"
	default:
		return
	}
	l.visit.toldAckOrder = true
	c.accuse(ev, charge{
		rule: ackOutOfOrder, confidence: sureIf(c.is(fresh) && !c.is(renewed)), cites: citeAckOrder[ev.kind],
		message: ev.label() + " " + fmt.Sprintf(phrase, ev.kind),
	})
}

// passesOver reports whether an earlier packet still awaits the same ack, and has had no finding.
func (l *ledger) passesOver(answered *message) bool {
	if len(l.flights.buckets) > longestOrderSearch {
		return false
	}
	for m := range l.flights.holders {
		if m.wants == answered.wants && precedes(m.turn, answered.turn) && !m.has(carried|inDoubt|renumbered|overdue) {
			return true
		}
	}
	return false
}
