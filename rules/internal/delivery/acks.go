package delivery

import (
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var (
	citeEchoID = map[decode.Type]catalog.Clause{
		decode.Puback:   {V311: "MQTT-2.3.1-6 MQTT-4.3.2-2", V5: "MQTT-2.2.1-5"},
		decode.Pubrec:   {V311: "MQTT-2.3.1-6 MQTT-4.3.3-2", V5: "MQTT-2.2.1-5"},
		decode.Pubrel:   {V311: "MQTT-2.3.1-6 MQTT-4.3.3-1", V5: "MQTT-2.2.1-5 MQTT-4.3.3-4"},
		decode.Pubcomp:  {V311: "MQTT-4.3.3-2", V5: "MQTT-2.2.1-5 MQTT-4.3.3-11"},
		decode.Suback:   {V311: "MQTT-2.3.1-7 MQTT-3.8.4-2", V5: "MQTT-2.2.1-6 MQTT-3.8.4-2"},
		decode.Unsuback: {V311: "MQTT-2.3.1-7 MQTT-3.10.4-4 MQTT-3.10.4-6", V5: "MQTT-2.2.1-6 MQTT-3.10.4-5"},
	}
	citeEarlyPubrel = catalog.Clause{V311: "MQTT-4.3.3-1", V5: "MQTT-4.3.3-3"}
	citeNoAckAtQoS0 = catalog.Both("MQTT-3.3.4-1")
	citeCodeCount   = map[decode.Type]catalog.Clause{
		decode.Suback:   {V311: "MQTT-3.8.4-5 MQTT-3.8.4-4", V5: "MQTT-3.8.4-6 MQTT-3.8.4-5"},
		decode.Unsuback: {V5: "MQTT-3.11.3-2 MQTT-3.10.4-6"},
	}
)

var unexpectedAck = &catalog.Rule{
	ID: "unexpected-ack", Severity: catalog.Medium,
	Summary: "An ack or PUBREL answers nothing that was sent.",
	Why:     "It can settle a later message that takes the identifier, which is then lost.",
	Cause:   "Acks queued for an earlier connection are sent on the next, the identifier is not echoed, or PUBREL is written without waiting for PUBREC.",
	Fix:     "Drop queued acks when the connection ends. Send an ack only for a packet that has arrived, and copy its identifier.",
	Cites:   append(catalog.InTypeOrder(citeEchoID), citeEarlyPubrel, citeNoAckAtQoS0),
}

var wrongAckType = &catalog.Rule{
	ID: "wrong-ack-type", Severity: catalog.High,
	Summary: "A PUBLISH is answered with the wrong kind of ack for its QoS.",
	Why:     "The exchange never finishes, so the message stays in flight and is re-sent at every reconnect.",
	Cause:   "The receiver implements only one QoS, or answers by the QoS that it subscribed with.",
	Fix:     "Answer QoS 1 with PUBACK and QoS 2 with PUBREC, by the packet's own QoS.",
	Cites:   []catalog.Clause{citeAnswerDue[decode.Puback], citeAnswerDue[decode.Pubrec], citeClientAck},
}

var codeCount = &catalog.Rule{
	ID: "suback-count", Severity: catalog.Medium,
	Summary: "A SUBACK or UNSUBACK has not one code for each filter of its request.",
	Why:     "The client cannot tell which filters took effect.",
	Cause:   "The broker stops at the first refused filter, or answers each filter apart.",
	Fix:     "Answer with one packet that has one code for each filter, in their order.",
	Cites:   catalog.InTypeOrder(citeCodeCount),
}

// answeredBy returns the message in flight that an ack or PUBREL names.
func (t *Tracker) answeredBy(l *ledger.SenderLog, ev *packet.Event) *ledger.Message {
	m := l.InFlight.ByID(ev.ID)
	if m == nil && (t.Is(state.AnyGap) || len(l.Lost()) > 0) {
		return t.answerSettled(l, ev)
	}
	return m
}

// acknowledge judges an ack against the log of the side that it goes to.
func (t *Tracker) acknowledge(l *ledger.SenderLog, ev *packet.Event) {
	refusal := ev.Kind == decode.Pubrec && ev.Code >= packet.FirstErrorCode
	if l.Conn.QuotaUsed > 0 && (refusal || ev.Kind == decode.Puback || ev.Kind == decode.Pubcomp) {
		l.Conn.QuotaUsed--
	}
	m := t.answeredBy(l, ev)
	if m == nil || m.Awaits != ev.Kind {
		t.judgeUnawaitedAck(l, m, ev)
		return
	}
	if ev.Kind == decode.Suback || ev.Kind == decode.Unsuback {
		t.judgeCodeCount(l, m, ev)
	} else if ev.From == packet.Client {
		t.judgeClientAnswer(l, m, ev)
	}
	switch {
	case t.Killed():
	case ev.Kind == decode.Pubrec && !refusal:
		if m.Has(ledger.FromEarlierConn) {
			l.Conn.NoteIDRepeated(ev.ID)
		}
		m.GotPubrec(ev.At.Clock, l.Conn.NextTurn(decode.Pubrel))
	default:
		t.finish(l, m, ev)
	}
}

// finish ends an exchange, and frees its identifier.
func (t *Tracker) finish(l *ledger.SenderLog, m *ledger.Message, ev *packet.Event) {
	if m.Has(ledger.Unacked) {
		t.settle(l, m, ev)
	} else {
		t.watchPubcomp(l, m, ev)
	}
	l.InFlight.Remove(m)
}

// settle takes the PUBACK, PUBREL or refusing PUBREC after which a message may not be published again.
func (t *Tracker) settle(l *ledger.SenderLog, m *ledger.Message, ev *packet.Event) {
	if ev.Code >= packet.FirstErrorCode && ev.Kind != decode.Pubrel {
		m.Reject()
	}
	if l.History.NoteIfFull(t.Budget()) && t.oldestMayComeBack(l, ev) {
		l.SettleAndForget(m)
	} else {
		t.settleAndWatch(l, m, ev)
	}
	if ev.Kind != decode.Pubrel || t.senderStillHas(l, m, ev) {
		t.clearSuspicion(l, m.Serial)
	}
}

// senderStillHas reports whether a PUBREL shows that its sender had kept the message under this identifier.
// A sender answers any PUBREC with PUBREL, also one that the receiver repeats after a reconnect for a
// message that has been renumbered. Only MQTT 5 has an error code to say that the identifier is unknown.
func (t *Tracker) senderStillHas(l *ledger.SenderLog, m *ledger.Message, pubrel *packet.Event) bool {
	prompted := m.Has(ledger.FromEarlierConn) && l.Conn.IDRepeated(m.ID)
	return pubrel.Code < packet.FirstErrorCode && (!prompted || t.Version() == decode.V5)
}

// judgeUnawaitedAck judges an ack that the identifier's holder, if there is one, does not await.
func (t *Tracker) judgeUnawaitedAck(l *ledger.SenderLog, m *ledger.Message, ev *packet.Event) {
	c := &l.Conn
	if c.TakeExtra(ev.ID, ev.Kind) {
		if ev.Kind == decode.Pubrec && ev.Code < packet.FirstErrorCode {
			c.ExpectExtra(ev.ID, decode.Pubrel)
		}
		return
	}
	// Before MQTT 5 a receiver may repeat its PUBREC until PUBREL reaches it, and each earns one.
	pastPubrec := m != nil && (m.Awaits == decode.Pubrel || m.Awaits == decode.Pubcomp)
	if ev.Kind == decode.Pubrec && t.Version() != decode.V5 && pastPubrec {
		if c.ExpectExtra(ev.ID, decode.Pubrel); m.Has(ledger.FromEarlierConn) {
			c.NoteIDRepeated(ev.ID)
		}
		return
	}
	mistyped := m != nil && m.Awaits <= decode.Pubrec && ev.Kind <= decode.Pubcomp
	switch {
	case mistyped && !m.Has(ledger.FromEarlierConn|ledger.InDoubt):
		t.Report(ev, catalog.Violation{
			Rule: wrongAckType, Confidence: t.certainIfClean(), Cites: citeAnswer(ev.From, m.Awaits),
			Message:  fmt.Sprintf("%s answers a PUBLISH that awaits %s", ev.Label(), m.Awaits),
			Original: refTo(&m.Entry, ev.From.Peer(), m.Kind),
		})
		if !t.Killed() {
			c.ExpectRepeated(ev.ID, m.Awaits)
			t.finish(l, m, ev)
		}
		return
	case t.Is(state.CleanNoGaps):
		t.reportAnswersNothing(ev)
	}
	c.NoteIDRepeated(ev.ID)
	if m != nil {
		m.Doubt()
	}
}

func (t *Tracker) reportAnswersNothing(ev *packet.Event) {
	cited := citeEchoID[ev.Kind]
	if ev.ID == 0 && ev.Kind <= decode.Pubrec {
		cited = cited.And(citeNoAckAtQoS0) // a receiver that acks a QoS 0 message has no identifier but 0 to give
	}
	t.Report(ev, catalog.Violation{
		Rule: unexpectedAck, Confidence: t.certainIfClean(), Cites: cited,
		Message: ev.Label() + " answers nothing that was sent in this clean session",
	})
}

// release judges a PUBREL against its own sender's log.
func (t *Tracker) release(l *ledger.SenderLog, ev *packet.Event) {
	m := t.answeredBy(l, ev)
	if m == nil || m.Has(ledger.FromEarlierConn) {
		t.noteResend(l, ev)
	}
	if m == nil || !m.Has(ledger.QoS2) || m.Awaits == decode.Pubcomp {
		t.releaseAgain(l, m, ev)
		return
	}
	if m.Awaits == decode.Pubrec {
		if !m.Has(ledger.HadPubrec|ledger.FromEarlierConn|ledger.InDoubt) && !t.Streams[ev.From.Peer()].InGap() {
			t.Report(ev, catalog.Violation{
				Rule: unexpectedAck, Confidence: t.certainIfClean(), Cites: citeEarlyPubrel,
				Message: ev.Label() + " was sent before any PUBREC for it", Original: refTo(&m.Entry, ev.From, m.Kind),
			})
		}
		l.Conn.ExpectRepeated(ev.ID, decode.Pubrec)
	} else if ev.From == packet.Client {
		t.judgeClientAnswer(l, m, ev)
	}
	if t.Killed() {
		return
	}
	t.settle(l, m, ev)
	if m.Has(ledger.FromEarlierConn) {
		l.Conn.NoteIDRepeated(ev.ID)
	}
	m.Released(ev.At.Clock)
	t.Arm(m.Clock + t.Policy.Wait(AnswerMissing))
}

// releaseAgain judges a PUBREL that releases nothing: a re-send, or one that answers nothing.
func (t *Tracker) releaseAgain(l *ledger.SenderLog, m *ledger.Message, ev *packet.Event) {
	c := &l.Conn
	awaitsPubcomp := m != nil && m.Awaits == decode.Pubcomp
	place, last := l.History.WithQoS2ID(ev.ID)
	released := last != nil && !last.Has(ledger.Rejected)
	mayAnswerPubrec := c.TakeExtra(ev.ID, decode.Pubrel) || c.IDRepeated(ev.ID)
	switch {
	case mayAnswerPubrec || t.Is(state.AnyGap) || awaitsPubcomp && m.Has(ledger.FromEarlierConn):
	case awaitsPubcomp || t.Is(state.CleanNoGaps) && released:
		if t.Version() == decode.V5 {
			t.Report(ev, t.retryViolation(ev.Label()))
		}
	case last != nil && !released && place >= c.Start:
		t.Report(ev, catalog.Violation{
			Rule: unexpectedAck, Confidence: t.certainIfClean(), Cites: citeEchoID[ev.Kind],
			Message:  ev.Label() + " follows a PUBREC that refused the message, which ended its exchange",
			Original: refTo(&last.Entry, ev.From, decode.Publish),
		})
	case t.Is(state.CleanNoGaps) && !l.History.Cut():
		t.reportAnswersNothing(ev)
	case !released:
		t.judgeStaleState(ev)
	}
	if released && (place < c.Start || !mayAnswerPubrec) {
		// The sender still works on the message under its own identifier, so a lost PUBCOMP has not made it renumber.
		t.cameBack(l, last)
	}
	if awaitsPubcomp && m.Has(ledger.FromEarlierConn) {
		m.ReleasedAgain(ev.At.Clock)
		c.NoteIDRepeated(ev.ID)
		t.Arm(m.Clock + t.Policy.Wait(AnswerMissing))
		return
	}
	c.ExpectRepeated(ev.ID, decode.Pubcomp)
	if m != nil {
		m.Doubt()
	}
}

// cameBack notes that a settled message's exchange goes on under its own identifier.
func (t *Tracker) cameBack(l *ledger.SenderLog, s *ledger.Settled) {
	s.CameBack()
	t.clearSuspicion(l, s.Serial)
}

func (t *Tracker) judgeCodeCount(l *ledger.SenderLog, m *ledger.Message, ev *packet.Event) {
	hasCodes := ev.Kind == decode.Suback || t.Version() == decode.V5
	// The answer to a request with no filters is no new fault.
	if !hasCodes || m.Items == 0 || ev.Items == m.Items || m.Has(ledger.InDoubt) || l.Conn.HasExtra(ev.ID) {
		return
	}
	t.Report(ev, catalog.Violation{
		Rule: codeCount, Confidence: catalog.Certain, Cites: citeCodeCount[ev.Kind], Original: refTo(&m.Entry, packet.Client, m.Kind),
		Message: fmt.Sprintf("%s has %d codes for %d filters", ev.Label(), ev.Items, m.Items),
		Details: catalog.Details{"codes": int64(ev.Items), "filters": int64(m.Items)},
	})
	// The missing codes may follow in acks of their own.
	for range m.Items - min(m.Items, ev.Items) {
		l.Conn.ExpectRepeated(ev.ID, ev.Kind)
	}
}
