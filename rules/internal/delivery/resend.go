package delivery

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file judges re-sends that keep their identifier; copy.go has those that do not.

var (
	citeDupOnResend = catalog.Clause{V311: "MQTT-3.3.1-1", V5: "MQTT-3.3.1-1"}
	citeNoRetry     = catalog.Clause{V5: "MQTT-4.4.0-1"}
	citeNoRetryLost = catalog.Clause{V5: "MQTT-4.4.0-1 MQTT-4.4.0-2"}
	// citeNoRetryRequest is for a packet with no DUP, which may as well be a new one under a taken identifier.
	citeNoRetryRequest = catalog.Clause{V5: "MQTT-4.4.0-1 MQTT-2.2.1-3"}
	citeAfterPubrel    = catalog.Clause{V311: "MQTT-4.3.3-1", V5: "MQTT-4.3.3-6"}
	citeResendOrder    = catalog.BySender{{V311: "MQTT-4.6.0-1", V5: "MQTT-4.6.0-1"}, {V311: "MQTT-4.6.0-6", V5: "4.6"}}
)

var resendWithoutDup = &catalog.Rule{
	ID: "resend-without-dup", Severity: catalog.Low,
	Summary: "A PUBLISH is re-sent under its own identifier with DUP clear.",
	Why:     "The receiver cannot tell that it may have the message already, and some close the connection.",
	Cause:   "The stored bytes are written again as they are.",
	Fix:     "Set DUP in the first byte before each re-send.",
	Cites:   []catalog.Clause{citeDupOnResend},
}

var resendInConnection = &catalog.Rule{
	ID: "resend-in-connection", Severity: catalog.Medium,
	Summary: "An MQTT 5 sender retries a packet on the same connection.",
	Why:     "TCP has not lost it, so the copy only adds load, and at QoS 1 is delivered twice.",
	Cause:   "A retry timer from MQTT 3 is still active.",
	Fix:     "Re-send only after a reconnect. If an ack is overdue, close the connection.",
	Cites:   []catalog.Clause{citeNoRetry, citeNoRetryLost, citeNoRetryRequest},
}

var publishAfterPubrel = &catalog.Rule{
	ID: "publish-after-pubrel", Severity: catalog.High,
	Summary: "A QoS 2 PUBLISH is repeated after its sender's own PUBREL.",
	Why:     "The receiver has let go of the identifier, so it delivers the message a second time.",
	Cause:   "The stored PUBLISH is not replaced by its PUBREL when PUBREC arrives.",
	Fix:     "On PUBREC, store the PUBREL in place of the message, and re-send only that.",
	Cites:   []catalog.Clause{citeAfterPubrel},
}

var resendOutOfOrder = &catalog.Rule{
	ID: "resend-out-of-order", Severity: catalog.Low,
	Summary: "After a reconnect, messages are re-sent in another order than at first.",
	Why:     "Subscribers can end up with an older value as the latest.",
	Cause:   "The store is a hash map or a folder of files, or is sorted by an identifier that has wrapped.",
	Fix:     "Keep a sequence number with each stored message, and re-send by it.",
	Cites:   catalog.Flatten(citeResendOrder),
}

// resend judges a copy of the message that holds its identifier.
func (t *Tracker) resend(l *ledger.SenderLog, m *ledger.Message, ev *packet.Event) {
	// A gap may hide that the holder is finished, and this is then a new message.
	if ev.Content.Known() && m.Content.Known() && ev.ID != 0 && !m.Has(ledger.BeforeGap) {
		t.judgeResend(l, m, ev)
	}
	if m.Has(ledger.FromEarlierConn) {
		t.judgeQuota(l, ev)
	}
	if t.Killed() {
		return
	}
	t.clearSuspicion(l, m.Serial)
	t.noteResentContent(l, ev)
	if m.Has(ledger.FromEarlierConn) && m.Has(ledger.Unacked) {
		l.Conn.NoteIDRepeated(ev.ID)
	} else {
		l.Conn.ExpectRepeated(ev.ID, ev.Ack())
	}
	m.SentAgain(ev)
	t.Arm(m.Clock + t.Policy.Wait(AnswerMissing))
}

func (t *Tracker) judgeResend(l *ledger.SenderLog, m *ledger.Message, ev *packet.Event) {
	// Up to three rules fit. They are listed with the most specific first, and the policy picks one.
	fits, held := make([]catalog.Violation, 0, 3), t.holderConfidence(m)
	if m.Awaits == decode.Pubcomp {
		fits = append(fits, catalog.Violation{Rule: publishAfterPubrel, Confidence: held, Cites: citeAfterPubrel, Message: " was sent again after its PUBREL"})
	}
	if t.Version() == decode.V5 && !m.Has(ledger.FromEarlierConn) {
		v := catalog.Violation{Rule: resendInConnection, Confidence: held, Cites: citeNoRetry, Message: " was sent again on the same connection"}
		if ev.Dup() {
			// DUP admits it, unless the first copy left before the sender knew that its session resumed.
			v.Confidence = catalog.CertainIf(!m.Has(ledger.BeforeConnack) || t.Is(state.CleanNoGaps))
		} else if ev.Kind != decode.Publish {
			v.Cites = citeNoRetryRequest
		}
		fits = append(fits, v)
	}
	if ev.Kind == decode.Publish && !ev.Dup() {
		fits = append(fits, catalog.Violation{Rule: resendWithoutDup, Confidence: held, Cites: citeDupOnResend, Message: " was sent again with DUP clear"})
	}
	if len(fits) > 0 {
		t.reportResend(ev, &m.Entry, t.Policy.PickViolation(fits))
	}
	if m.Has(ledger.FromEarlierConn) && m.Has(ledger.Unacked) && !m.Has(ledger.FirstHadDup) {
		t.judgeResendOrder(l, m, ev)
	}
}

// reportResend completes a violation whose message follows the packet's label.
func (t *Tracker) reportResend(ev *packet.Event, first *ledger.Entry, v catalog.Violation) {
	v.Message, v.Details = ev.Label()+v.Message, catalog.Details{}
	v.Original, v.OriginalFrame = refTo(first, ev.From, ev.Kind), first.Frame
	if first.AckSeenLost() {
		v.Details["ack_lost"] = true
	}
	t.Report(ev, v)
}

func (t *Tracker) judgeResendOrder(l *ledger.SenderLog, m *ledger.Message, ev *packet.Event) {
	c := &l.Conn
	// An equal message that was passed over could be taken for the original of the next re-send.
	older := l.InFlight.OldestUnacked(m.Content)
	if older != nil && older != m && older.Has(ledger.FromEarlierConn) && !older.Has(ledger.InDoubt|ledger.HadPubrec) {
		l.NoteResentOutOfOrder()
	}
	if c.LastResent == 0 || ledger.Precedes(c.LastResent, m.Serial) {
		c.LastResent = m.Serial
		return
	}
	l.NoteResentOutOfOrder()
	if !c.Reported.ResendOrder && t.Version() != decode.V31 {
		c.Reported.ResendOrder = true
		t.Report(ev, catalog.Violation{
			Rule: resendOutOfOrder, Confidence: catalog.Suspected, Cites: citeResendOrder[ev.From],
			Message: ev.Label() + " was re-sent behind a message that it first preceded",
		})
	}
}

// judgeSameID looks for an earlier message with the packet's identifier and content that no longer holds
// the identifier. The packet is then its re-send, and was not renumbered. settled is from originalWithoutDup.
func (t *Tracker) judgeSameID(l *ledger.SenderLog, holder *ledger.Message, settled *ledger.Settled, ev *packet.Event) *ledger.Entry {
	var earlier *ledger.Entry
	switch m := l.InFlight.FindWithoutID(ev.ID, ev.Content); {
	case m != nil:
		earlier = new(m.Entry)
		l.InFlight.Remove(m)
	case ev.Dup() || ev.Kind != decode.Publish:
		earlier = t.judgeResendOfSettled(l, holder, ev)
	case settled != nil && settled.ID == ev.ID:
		earlier = new(settled.WithoutAck())
		reason := becauseUnique
		if earlier.Has(ledger.AckLost) {
			reason = becauseNoAck(earlier)
		}
		t.reportResend(ev, earlier, catalog.Violation{
			Rule: resendWithoutDup, Confidence: catalog.Suspected, Cites: citeDupOnResend, Message: " was sent again with DUP clear; " + reason,
		})
		if !t.Killed() {
			settled.CameBack()
		}
	}
	if earlier != nil {
		t.clearSuspicion(l, earlier.Serial)
		t.noteResentContent(l, ev)
	}
	return earlier
}

// judgeResendOfSettled looks for a settled message whose ack the sender may not have had. A request has no
// DUP to tell, so one that repeats on a connection may always be a re-send.
func (t *Tracker) judgeResendOfSettled(l *ledger.SenderLog, holder *ledger.Message, ev *packet.Event) *ledger.Entry {
	place, s := l.History.WithContentAndID(ev.Content, ev.ID)
	sentHere := s != nil && place >= l.Conn.Start && !s.Has(ledger.FromEarlierConn)
	if s == nil || ev.Kind != decode.Publish && (!sentHere || t.Version() == decode.V5) {
		return nil
	}
	earlier := s.Entry
	if sentHere && t.Version() == decode.V5 && holder == nil {
		v := t.retryViolation("")
		if s.Has(ledger.Rejected) {
			v.Cites, v.Message = citeNoRetryLost, " was sent again after an ack had refused it"
		}
		t.reportResend(ev, &earlier, v)
	}
	if !t.Killed() {
		s.CameBack()
	}
	return &earlier
}

// retryViolation is for an MQTT 5 packet that this connection has carried, and seen answered, before.
func (t *Tracker) retryViolation(label string) catalog.Violation {
	return catalog.Violation{
		Rule: resendInConnection, Confidence: catalog.CertainIf(t.Is(state.CleanNoGaps)), Cites: citeNoRetry,
		Message: label + " was sent again on the same connection",
	}
}

// noteResentContent takes a packet that was not renumbered. If it has DUP set, an equal message may have
// been sent and lost together with its first copy, and that one's re-send must not be taken for a copy.
func (t *Tracker) noteResentContent(l *ledger.SenderLog, ev *packet.Event) {
	if ev.Dup() && !t.Is(state.CleanNoGaps) {
		l.Conn.NoteResent(ev.Content)
	}
}
