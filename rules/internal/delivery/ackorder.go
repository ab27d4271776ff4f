package delivery

import (
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

var citeAckOrder = map[decode.Type]catalog.Clause{
	decode.Puback: {V311: "MQTT-4.6.0-2", V5: "MQTT-4.6.0-2"},
	decode.Pubrec: {V311: "MQTT-4.6.0-3", V5: "MQTT-4.6.0-3"},
	decode.Pubrel: {V311: "MQTT-4.6.0-4", V5: "MQTT-4.6.0-4"},
}

var ackOutOfOrder = &catalog.Rule{
	ID: "ack-out-of-order", Severity: catalog.Low,
	Summary: "A client acknowledges in another order than the packets arrived.",
	Why:     "After a reconnect the broker re-sends an older message behind a newer one.",
	Cause:   "Messages are handled on several threads, and each acknowledges when it is done.",
	Fix:     "Queue the acks in arrival order, and send each only when those ahead of it have gone.",
	Cites:   catalog.InTypeOrder(citeAckOrder),
}

// longestOrderSearch bounds the messages that are searched for one that an ack has passed over. With
// more in flight, the fault shows when that one is answered.
const longestOrderSearch = 256

// judgeClientAnswer checks the order of a client's PUBACK, PUBREC or PUBREL. A packet that has been
// repeated has no one place in that order.
func (t *Tracker) judgeClientAnswer(l *ledger.SenderLog, m *ledger.Message, ev *packet.Event) {
	if ev.Kind == decode.Pubcomp || m.Has(ledger.FromEarlierConn|ledger.InDoubt) {
		return
	}
	t.noteClientAnswer(ev)
	last := l.Conn.AnswerTurn(ev.Kind, m.Turn)
	if m.Turn == last+1 || l.Conn.Reported.AckOrder || t.Version() == decode.V31 {
		return
	}
	var phrase string
	switch {
	case ledger.Precedes(m.Turn, last) && !m.Has(ledger.Renumbered|ledger.Overdue):
		phrase = "comes behind the %s for a packet that arrived later"
	case passesOver(l, m):
		phrase = "comes ahead of the %s for a packet that arrived earlier"
	default:
		return
	}
	l.Conn.Reported.AckOrder = true
	t.Report(ev, catalog.Violation{
		Rule: ackOutOfOrder, Confidence: t.certainIfClean(), Cites: citeAckOrder[ev.Kind],
		Message: ev.Label() + " " + fmt.Sprintf(phrase, ev.Kind),
	})
}

// passesOver reports whether an earlier packet still awaits the same ack, with nothing else to explain that.
func passesOver(l *ledger.SenderLog, answered *ledger.Message) bool {
	if l.InFlight.Buckets() > longestOrderSearch {
		return false
	}
	const explained = ledger.FromEarlierConn | ledger.InDoubt | ledger.Renumbered | ledger.Overdue
	for m := range l.InFlight.WithID {
		if m.Awaits == answered.Awaits && ledger.Precedes(m.Turn, answered.Turn) && !m.Has(explained) {
			return true
		}
	}
	return false
}
