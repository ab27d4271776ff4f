package delivery

import (
	"fmt"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var (
	citeAnswerDue = map[decode.Type]catalog.Clause{
		decode.Connack:  {V311: "MQTT-3.1.4-4", V5: "MQTT-3.1.4-5"},
		decode.Puback:   {V311: "MQTT-3.3.4-1 MQTT-4.3.2-2", V5: "MQTT-3.3.4-1 MQTT-4.3.2-4"},
		decode.Pubrec:   {V311: "MQTT-3.3.4-1 MQTT-4.3.3-2", V5: "MQTT-3.3.4-1 MQTT-4.3.3-8"},
		decode.Pubrel:   {V311: "MQTT-4.3.3-1", V5: "MQTT-4.3.3-4"},
		decode.Pubcomp:  {V311: "MQTT-4.3.3-2", V5: "MQTT-4.3.3-11"},
		decode.Suback:   {V311: "MQTT-3.8.4-1", V5: "MQTT-3.8.4-1"},
		decode.Unsuback: {V311: "MQTT-3.10.4-4 MQTT-3.10.4-5", V5: "MQTT-3.10.4-4 MQTT-3.10.4-5"},
		decode.Pingresp: {V311: "MQTT-3.12.4-1", V5: "MQTT-3.12.4-1"},
	}
	citeClientAck = catalog.Both("MQTT-4.5.0-2")
	citeResendDue = catalog.Clause{V311: "MQTT-4.4.0-1", V5: "MQTT-4.4.0-1"}
)

// citeAnswer cites a side's duty to send an answer.
func citeAnswer(from packet.Side, answer decode.Type) catalog.Clause {
	if from == packet.Client && answer <= decode.Pubrec {
		return citeAnswerDue[answer].And(citeClientAck)
	}
	return citeAnswerDue[answer]
}

// AnswerMissing is exported for package health.
var AnswerMissing = &catalog.Rule{
	ID: "answer-missing", Severity: catalog.Medium, After: 30 * time.Second, Count: 5,
	Summary: "A packet that must be answered gets no answer while the connection stays open, or a client keeps giving up on one.",
	Why:     "Without CONNACK the device stays offline. Any other packet keeps its identifier and its slot, and once all slots are taken, nothing more is sent.",
	Cause:   "The receiver is stuck or overloaded, or it skips the ack for a message that it drops.",
	Fix:     "Answer every packet, also one that is refused or ignored, and keep slow handlers off the network thread.",
	Cites:   append(catalog.InTypeOrder(citeAnswerDue), citeClientAck),
}

var resendMissing = &catalog.Rule{
	ID: "resend-missing", Severity: catalog.Medium, After: 10 * time.Second,
	Summary: "A resumed session never brings back a PUBLISH or PUBREL that it owes.",
	Why:     "The message may be lost in spite of its QoS, and at QoS 2 the receiver keeps its identifier blocked.",
	Cause:   "The client asks for a lasting session but keeps its messages only in memory, or not at all.",
	Fix:     "Store unacknowledged packets and re-send them after CONNACK, or connect with a clean session.",
	Cites:   []catalog.Clause{citeResendDue},
}

// scanRest is the least time between two searches for overdue answers, for each message in flight.
// Without it, messages that fall due one by one would each cost a search of all.
const scanRest = 50 * time.Microsecond

// CheckOverdue is the timer for answers and re-sends. It reports the oldest packet that has waited too long
// in each direction. Those that are overdue with it share its cause.
func (t *Tracker) CheckOverdue() {
	t.checkPings()
	for sender, l := range t.Ledger.Logs {
		t.checkAcks(sender, l)
	}
	if t.Is(state.Resumed) && !t.Is(state.AnyGap) {
		for sender, l := range t.Ledger.Logs {
			t.checkResends(sender, l)
		}
	}
}

// Ping takes a PINGREQ or PINGRESP.
func (t *Tracker) Ping(ev *packet.Event) {
	if ev.Kind == decode.Pingresp {
		if w := t.waiting; w != nil && w.pings > 0 {
			w.pings, w.pinged = w.pings-1, ev.At
		}
		return
	}
	w := t.needWaiting()
	if w.pings++; w.pings == 1 {
		w.pinged = ev.At
		t.Arm(ev.At.Clock + t.Policy.Wait(AnswerMissing))
	}
}

// ForgetPings ends the wait for PINGRESP.
func (t *Tracker) ForgetPings() {
	if t.waiting != nil {
		t.waiting.pings = 0
	}
}

func (t *Tracker) checkPings() {
	w, wait := t.waiting, t.Policy.Wait(AnswerMissing)
	if w == nil || w.pings == 0 || !t.DueOrArm(max(w.pinged.Clock, t.ConnackAt)+wait) {
		return
	}
	link := t.probeLink(packet.Broker)
	if link != linkUndecided {
		w.pings = 0
	}
	if link == linkUp {
		t.reportUnanswered(&packet.Event{At: t.Backdated(w.pinged.Clock+wait, w.pinged.Frame), From: packet.Broker, Kind: decode.Pingreq}, decode.Pingresp, 1)
	}
}

func (t *Tracker) checkAcks(sender packet.Side, l *ledger.SenderLog) {
	if l.InFlight.Len() == 0 || !t.DueOrArm(l.Conn.NextScan()) {
		return
	}
	l.Conn.SetNextScan(t.Now.Clock + time.Duration(l.InFlight.ScanCost())*scanRest)
	wait := t.Policy.Wait(AnswerMissing)
	late := newlyLate(l, func(m *ledger.Message) bool {
		return !m.Has(ledger.FromEarlierConn) && t.DueOrArm(max(m.Clock, t.ConnackAt)+wait)
	})
	if len(late) == 0 {
		return
	}
	oldest := late[0]
	ev := packet.Event{At: t.Backdated(oldest.Clock+wait, oldest.Frame), From: sender.Peer(), Kind: oldest.Kind, ID: oldest.ID, HasID: true}
	switch oldest.Awaits {
	case decode.Pubrel:
		ev.From, ev.Kind = sender, decode.Pubrec
	case decode.Pubcomp:
		ev.Kind = decode.Pubrel
	default:
	}
	// A sender that has renumbered the message, or may be done with it, sends no PUBREL. That is no new fault.
	excused := oldest.Awaits == decode.Pubrel && oldest.Has(ledger.InDoubt|ledger.Renumbered)
	if t.markOverdue(late, ev.From) == linkUp && !excused {
		t.reportUnanswered(&ev, oldest.Awaits, len(late))
	}
}

// newlyLate returns the late messages that are not yet marked overdue, oldest first.
func newlyLate(l *ledger.SenderLog, late func(*ledger.Message) bool) (all []*ledger.Message) {
	for m := range l.InFlight.WithID {
		if !m.Has(ledger.Overdue) && late(m) {
			all = append(all, m)
		}
	}
	slices.SortFunc(all, ledger.OldestFirst)
	return all
}

// markOverdue marks late messages once it is known whether the side that must send next can be reached.
func (t *Tracker) markOverdue(late []*ledger.Message, silent packet.Side) linkStatus {
	link := t.probeLink(silent)
	if link != linkUndecided {
		for _, m := range late {
			m.MarkOverdue()
		}
	}
	return link
}

// reportUnanswered takes an event that describes the unanswered packet, but is From the side that must answer.
func (t *Tracker) reportUnanswered(ev *packet.Event, wanted decode.Type, count int) {
	// A side that is stuck in a packet has had its finding.
	if s := &t.Streams[ev.From]; s.InGap() || t.HasRare() && t.Rare().Incomplete[ev.From] && !s.Decoder.AtBoundary() {
		return
	}
	ev.HasKind = true
	t.Report(ev, catalog.Violation{
		Rule: AnswerMissing, Confidence: catalog.Suspected, Cites: citeAnswer(ev.From, wanted),
		Message: fmt.Sprintf("%s has had no %s for %s", ev.Label(), wanted, t.Policy.Wait(AnswerMissing)),
		Details: catalog.Details{"awaiting": wanted.String(), "unanswered": int64(count)},
	})
}

func (t *Tracker) checkResends(sender packet.Side, l *ledger.SenderLog) {
	c, wait := &l.Conn, t.Policy.Wait(resendMissing)
	if l.InFlight.Len() == 0 || c.ResendsChecked || !t.DueOrArm(max(t.ConnackAt+wait, c.ResendsDue())) {
		return
	}
	// Receive Maximum may be what holds a re-send back.
	if quota := int32(t.Streams[sender].ReceiveMaximum); quota > 0 && c.QuotaUsed >= quota {
		c.SetResendsDue(t.Now.Clock + max(wait, time.Second))
		t.Arm(c.ResendsDue())
		return
	}
	late := newlyLate(l, func(m *ledger.Message) bool {
		return m.Has(ledger.FromEarlierConn) && !m.Has(ledger.InDoubt|ledger.Renumbered)
	})
	link := linkDown
	if len(late) > 0 {
		link = t.markOverdue(late, sender)
	}
	if c.ResendsChecked = link != linkUndecided; link != linkUp {
		c.SetResendsDue(t.Now.Clock + TCPAckDelay)
		t.Arm(c.ResendsDue())
		return
	}
	oldest := late[0]
	ev := packet.Event{At: t.Backdated(t.ConnackAt+wait, oldest.Frame), From: sender, Kind: decode.Publish, ID: oldest.ID, HasKind: true, HasID: true}
	if !oldest.Has(ledger.Unacked) {
		ev.Kind = decode.Pubrel
	}
	t.Report(&ev, catalog.Violation{
		Rule: resendMissing, Confidence: catalog.Suspected, Cites: citeResendDue, Original: refTo(&oldest.Entry, sender, decode.Publish),
		Message: fmt.Sprintf("%s was unfinished when the last connection ended, and is not back %s after the session resumed", ev.Label(), wait),
		Details: catalog.Details{"missing": int64(len(late))},
	})
}
