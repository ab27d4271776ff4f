package delivery

import (
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var (
	citeZero = catalog.BySender{{V311: "MQTT-2.3.1-1", V5: "MQTT-2.2.1-3"}, {V311: "MQTT-2.3.1-1 MQTT-2.3.1-4", V5: "MQTT-2.2.1-4"}}
	// citeInUse is indexed by QoS too; a SUBSCRIBE or UNSUBSCRIBE counts as 0.
	citeInUse = [3]catalog.BySender{
		{{V311: "MQTT-2.3.1-2", V5: "MQTT-2.2.1-3"}, {V311: "MQTT-2.3.1-4", V5: "MQTT-2.2.1-4"}},
		{{V311: "MQTT-2.3.1-2 MQTT-4.3.2-1", V5: "MQTT-2.2.1-3 MQTT-4.3.2-1"}, {V311: "MQTT-2.3.1-4 MQTT-4.3.2-1", V5: "MQTT-2.2.1-4 MQTT-4.3.2-1"}},
		{{V311: "MQTT-2.3.1-2 MQTT-4.3.3-1", V5: "MQTT-2.2.1-3 MQTT-4.3.3-1"}, {V311: "MQTT-2.3.1-4 MQTT-4.3.3-1", V5: "MQTT-2.2.1-4 MQTT-4.3.3-1"}},
	}
	citeQuota = catalog.BySender{{V5: "MQTT-3.3.4-7 MQTT-4.9.0-2"}, {V5: "MQTT-3.3.4-9 MQTT-4.9.0-2"}}
)

var packetIDZero = &catalog.Rule{
	ID: "packet-id-zero", Severity: catalog.Medium,
	Summary: "A packet has the Packet Identifier 0.",
	Why:     "Many brokers close the connection, so the device drops off once in 65,536 messages, or at each start.",
	Cause:   "A 16-bit counter starts at zero, or wraps to it.",
	Fix:     "Count from 1 to 65,535, and skip 0 when the counter wraps.",
	Cites:   catalog.Flatten(citeZero),
}

var packetIDInUse = &catalog.Rule{
	ID: "packet-id-in-use", Severity: catalog.High,
	Summary: "A different packet takes a Packet Identifier that is still in flight.",
	Why:     "One ack then settles the wrong message, and at QoS 2 the receiver drops the second as a duplicate.",
	Cause:   "A constant identifier, a counter that restarts on reconnect, or separate counters for PUBLISH and SUBSCRIBE.",
	Fix:     "Use one counter, and skip identifiers that await PUBACK, PUBCOMP, SUBACK or UNSUBACK.",
	Cites:   catalog.Flatten(citeInUse[:]...),
}

var receiveMaximum = &catalog.Rule{
	ID: "receive-maximum", Severity: catalog.Medium,
	Summary:    "A sender has more QoS 1 and 2 messages unfinished than its peer's Receive Maximum.",
	Why:        "The receiver may refuse the messages or close the connection.",
	Cause:      "The sender ignores the property, or frees a slot at PUBREC instead of PUBCOMP.",
	Fix:        "Count unfinished messages on each connection, and queue new ones while the count is at the limit.",
	Cites:      catalog.Flatten(citeQuota),
	ReasonCode: packet.ReasonOverReceiveMaximum,
}

// JudgeZeroID takes a packet with the identifier 0. In an ack that is an echo, and no new fault.
func (t *Tracker) JudgeZeroID(ev *packet.Event) {
	if ev.Kind == decode.Publish || ev.Kind == decode.Subscribe || ev.Kind == decode.Unsubscribe {
		t.Report(ev, catalog.Violation{
			Rule: packetIDZero, Confidence: catalog.Certain, Cites: citeZero[ev.From], Message: ev.Kind.String() + " has the Packet Identifier 0",
		})
	}
}

// send judges a PUBLISH, SUBSCRIBE or UNSUBSCRIBE. Its holder is the message in flight under its identifier.
func (t *Tracker) send(l *ledger.SenderLog, ev *packet.Event) {
	if ev.Dup() {
		t.noteResend(l, ev)
	}
	holder := l.InFlight.ByID(ev.ID)
	if holder != nil && holder.MayEqual(ev) {
		t.resend(l, holder, ev)
		return
	}
	var earlier *ledger.Entry
	if holder != nil || !t.plainlyNew(l, ev) || ev.Unique && l.History.MayHoldRecently(ev.Content) {
		earlier = t.judgeNew(l, holder, ev)
	}
	// A sender that reuses an identifier takes its holder for finished, which also explains an excess over
	// Receive Maximum. So that is one fault.
	if holder != nil && t.Policy.Pick(t.inUse(holder), catalog.Candidate{Rule: receiveMaximum, Confidence: t.quotaConfidence(ev)}) == 0 {
		l.Conn.Reported.OverQuota = true
	}
	if t.Is(state.HasLeftovers) && ev.From == packet.Client {
		t.judgeDuplicate(ev)
	}
	if t.judgeQuota(l, ev); t.Killed() {
		return
	}
	if holder != nil {
		if t.Is(state.AwaitingOriginal) {
			t.noteTakenID(holder, ev)
		}
		l.TakeID(t.Budget(), holder)
	}
	t.add(l, ev, earlier)
}

// plainlyNew spares ordinary traffic the searches: with no DUP, no equal content unacknowledged and no
// ack that may be lost, a PUBLISH is a copy of nothing.
func (t *Tracker) plainlyNew(l *ledger.SenderLog, ev *packet.Event) bool {
	return ev.Kind == decode.Publish && !ev.Flags.Dup() && len(l.Lost()) == 0 && t.firstDoubtfulAck(l) == l.History.End() &&
		l.InFlight.OldestUnacked(ev.Content) == nil
}

// judgeNew judges a packet that is no copy of its identifier's holder. If it is a copy of an earlier
// message under the same identifier, that one is returned.
func (t *Tracker) judgeNew(l *ledger.SenderLog, holder *ledger.Message, ev *packet.Event) (earlier *ledger.Entry) {
	explained := false
	if ev.Content.Known() {
		settled := t.originalWithoutDup(l, holder, ev)
		earlier = t.judgeSameID(l, holder, settled, ev)
		explained = earlier == nil && t.judgeCopy(l, holder, settled, ev)
	}
	// The identifier 0 has had its finding, and a gap may hide the end of the holder's exchange.
	if holder != nil && !explained && ev.ID != 0 && !holder.Has(ledger.BeforeGap) {
		t.Report(ev, t.inUseViolation(holder, ev))
	}
	return earlier
}

func (t *Tracker) inUse(holder *ledger.Message) catalog.Candidate {
	return catalog.Candidate{Rule: packetIDInUse, Confidence: t.holderConfidence(holder)}
}

func (t *Tracker) inUseViolation(holder *ledger.Message, ev *packet.Event) catalog.Violation {
	return catalog.Violation{
		Rule: packetIDInUse, Confidence: t.holderConfidence(holder), Cites: citeInUse[ev.QoS()][ev.From],
		Message:  fmt.Sprintf("%s takes the identifier of a different %s that still awaits %s", ev.Label(), holder.Kind, holder.Awaits),
		Details:  catalog.Details{"holder_type": holder.Kind.String(), "awaiting": holder.Awaits.String()},
		Original: refTo(&holder.Entry, ev.From, holder.Kind), OriginalFrame: holder.Frame,
	}
}

// holderConfidence grades a fault that rests on the holder of an identifier being unfinished.
func (t *Tracker) holderConfidence(holder *ledger.Message) catalog.Confidence {
	// On Session Present=0 an MQTT 5 client discards its state, with what it sent ahead of CONNACK.
	discarded := holder.Has(ledger.BeforeConnack) && t.Is(state.SessionGone) && t.Version() == decode.V5
	return catalog.CertainIf(!holder.Has(ledger.FromEarlierConn|ledger.InDoubt) && t.Phase() != state.Refused && !discarded)
}

// judgeQuota counts a PUBLISH against Receive Maximum. We see each ack before the sender does, so our
// count is never the higher. A run over the limit is one fault.
func (t *Tracker) judgeQuota(l *ledger.SenderLog, ev *packet.Event) {
	quota, c := int32(t.Streams[ev.From].ReceiveMaximum), &l.Conn
	if ev.Kind != decode.Publish || t.Streams[ev.From.Peer()].InGap() {
		return
	}
	if c.QuotaUsed++; t.Is(state.AwaitingOriginal) {
		t.noteFullQuota(l, ev.From)
	} else if !ev.Dup() {
		c.CountOpening()
	}
	if quota == 0 || c.QuotaUsed <= quota {
		c.Reported.OverQuota = false
	} else if !ev.BeforeConnack && !c.Reported.OverQuota {
		c.Reported.OverQuota = true
		t.reportOverQuota(ev, c.QuotaUsed, quota)
	}
}

func (t *Tracker) reportOverQuota(ev *packet.Event, used, quota int32) {
	t.Report(ev, catalog.Violation{
		Rule: receiveMaximum, Confidence: t.quotaConfidence(ev), Cites: citeQuota[ev.From],
		Message: fmt.Sprintf("%s makes %d unfinished messages, against a Receive Maximum of %d", ev.Label(), used, quota),
		Details: catalog.Details{"unfinished": int64(used), "limit": int64(quota)},
	})
}

// quotaConfidence allows for a resumed session, where an ack for an older message may cross a new one.
func (t *Tracker) quotaConfidence(ev *packet.Event) catalog.Confidence {
	return min(t.GradeLimitBreach(ev), catalog.CertainIf(t.Is(state.CleanNoGaps)))
}

// add puts a message in flight. earlier is the message that it is a copy of, if any.
func (t *Tracker) add(l *ledger.SenderLog, ev *packet.Event, earlier *ledger.Entry) {
	first := ledger.FirstSend{
		AfterGap: t.Is(state.AnyGap | state.GuessedBytes), HistoryCut: l.History.Cut(),
		AfterResends: t.Is(state.NewSession) || t.pastResends(ev),
	}
	m := l.Add(t.Budget(), ev, first, earlier)
	if m == nil {
		t.GapOfUnknownSize(ev.From)
		return
	}
	if earlier == nil {
		counter := t.counterOf(l, ev.From)
		if l.Conn.FirstNew() {
			counter.NoteFirst(ev)
		}
		counter.Note(ev)
	}
	if t.Streams[ev.From.Peer()].InEndlessGap() {
		l.AssumeAnswered(t.Budget(), m, 0)
	}
	t.Arm(ev.At.Clock + t.Policy.Wait(AnswerMissing))
}

// counterOf returns a sender's counter. A client's outlasts its sessions, as an outbox can.
func (t *Tracker) counterOf(l *ledger.SenderLog, sender packet.Side) *ledger.IDCounter {
	if sender == packet.Client && t.Session != nil {
		return &t.Session.Counter
	}
	return &l.Conn.Counter
}

// resendWindow is how long after CONNACK a sender is assumed to have made its re-sends.
const resendWindow = time.Second

func (t *Tracker) pastResends(ev *packet.Event) bool {
	return !ev.BeforeConnack && t.Phase() == state.Accepted && ev.At.Clock-t.ConnackAt >= resendWindow
}
