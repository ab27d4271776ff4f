package rules

import (
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
)

// This file judges re-sends that keep their identifier; twin.go has those that do not.

var (
	citeDupOnResend = clause{"MQTT-3.3.1-1", "MQTT-3.3.1-1"}
	citeNoRetry     = clause{v5: "MQTT-4.4.0-1"}
	citeNoRetryLost = clause{v5: "MQTT-4.4.0-1 MQTT-4.4.0-2"}
	// citeNoRetryRequest is for a packet with no DUP, which may as well be a new one under a taken identifier.
	citeNoRetryRequest = clause{v5: "MQTT-4.4.0-1 MQTT-2.2.1-3"}
	citeAfterPubrel    = clause{"MQTT-4.3.3-1", "MQTT-4.3.3-6"}
	citeResendOrder    = bySender{{"MQTT-4.6.0-1", "MQTT-4.6.0-1"}, {"MQTT-4.6.0-6", "4.6"}}
)

var resendWithoutDup = register(rule{
	Rule: Rule{
		ID: "resend-without-dup", Severity: Low,
		Summary: "A PUBLISH is re-sent under its own identifier with DUP clear.",
		Why:     "The receiver cannot tell that it may have the message already, and some close the connection.",
		Cause:   "The stored bytes are written again as they are.",
		Fix:     "Set DUP in the first byte before each re-send.",
	},
	cites: []clause{citeDupOnResend},
})

var resendInConnection = register(rule{
	Rule: Rule{
		ID: "resend-in-connection", Severity: Medium,
		Summary: "An MQTT 5 sender retries a packet on the same connection.",
		Why:     "TCP has not lost it, so the copy only adds load, and at QoS 1 is delivered twice.",
		Cause:   "A retry timer from MQTT 3 is still active.",
		Fix:     "Re-send only after a reconnect. If an ack is overdue, close the connection.",
	},
	cites: []clause{citeNoRetry, citeNoRetryLost, citeNoRetryRequest},
})

var publishAfterPubrel = register(rule{
	Rule: Rule{
		ID: "publish-after-pubrel", Severity: High,
		Summary: "A QoS 2 PUBLISH is repeated after its sender's own PUBREL.",
		Why:     "The receiver has let go of the identifier, so it delivers the message a second time.",
		Cause:   "The stored PUBLISH is not replaced by its PUBREL when PUBREC arrives.",
		Fix:     "On PUBREC, store the PUBREL in place of the message, and re-send only that.",
	},
	cites: []clause{citeAfterPubrel},
})

var resendOutOfOrder = register(rule{
	Rule: Rule{
		ID: "resend-out-of-order", Severity: Low,
		Summary: "After a reconnect, messages are re-sent in another order than at first.",
		Why:     "Subscribers can end up with an older value as the latest.",
		Cause:   "The store is a hash map or a folder of files, or is sorted by an identifier that has wrapped.",
		Fix:     "Keep a sequence number with each stored message, and re-send by it.",
	},
	cites: flatten(citeResendOrder),
})

// resend judges a copy of the message that holds its identifier.
func (c *Conn) resend(l *ledger, m *message, ev *event) {
	// A gap may hide that the holder is finished, and this is then a new message.
	if ev.content.known() && m.content.known() && ev.id != 0 && !m.has(beforeGap) {
		c.judgeResend(l, m, ev)
	}
	if m.has(carried) {
		c.judgeQuota(l, ev)
	}
	if c.stopped() {
		return
	}
	c.acquit(l, m.serial)
	l.visit.noteRepeat(ev.id)
	if ev.dup() {
		c.explain(l, ev.content)
	}
	if m.has(carried) && m.has(owed) {
		m.wants = ev.ack()
	} else {
		l.visit.expectSpare(ev.id, ev.ack(), true)
	}
	m.marks = m.marks&^(carried|overdue|sentEarly) | resent | inDoubt
	m.clock = ev.at.clock
	c.arm(m.clock + c.wait(answerMissing))
}

func (c *Conn) judgeResend(l *ledger, m *message, ev *event) {
	var ch charge
	// The most specific rule names the copy, unless another would kill it.
	offer := func(r *rule, confidence Confidence, cited clause, message string) {
		if ch.rule == nil || c.hidesKill(ch.rule, ch.confidence, r, confidence) {
			ch = charge{rule: r, confidence: confidence, cites: cited, message: message}
		}
	}
	held := c.holderConfidence(m)
	if m.wants == decode.Pubcomp {
		offer(publishAfterPubrel, held, citeAfterPubrel, " was sent again after its PUBREL")
	}
	if c.version() == decode.V5 && !m.has(carried) {
		confidence, cited := held, citeNoRetry
		if ev.dup() {
			// DUP admits it, unless the first copy left before the sender knew that its session resumed.
			confidence = sureIf(!m.has(sentEarly) || c.is(fresh))
		} else if ev.kind != decode.Publish {
			cited = citeNoRetryRequest
		}
		offer(resendInConnection, confidence, cited, " was sent again on the same connection")
	}
	if ev.kind == decode.Publish && !ev.dup() {
		offer(resendWithoutDup, held, citeDupOnResend, " was sent again with DUP clear")
	}
	if ch.rule != nil {
		c.accuseCopy(ev, &m.trace, ch)
	}
	if m.has(carried) && m.has(owed) && !m.has(firstDup) {
		c.judgeResendOrder(l, m, ev)
	}
}

// accuseCopy completes a charge whose message follows the packet's label.
func (c *Conn) accuseCopy(ev *event, first *trace, ch charge) {
	ch.message, ch.original, ch.details = ev.label()+ch.message, first.witness(ev.from, ev.kind), details{}
	if first.ackSeenLost() {
		ch.details["ack_lost"] = true
	}
	c.addOriginalFrame(ch.details, first.frame, ev)
	c.accuse(ev, ch)
}

func (c *Conn) judgeResendOrder(l *ledger, m *message, ev *event) {
	v := &l.visit
	// An equal message that was passed over could be taken for the original of the next re-send.
	if older := l.flights.oldestOwed(m.content); older != nil && older != m && older.has(carried) && !older.has(inDoubt|hadPubrec) {
		l.disordered = true
	}
	if v.lastResent == 0 || precedes(v.lastResent, m.serial) {
		v.lastResent = m.serial
		return
	}
	l.disordered = true
	if !v.toldDisorder && c.version() != decode.V31 {
		v.toldDisorder = true
		c.accuse(ev, charge{
			rule: resendOutOfOrder, confidence: Suspected, cites: citeResendOrder[ev.from],
			message: ev.label() + " was re-sent behind a message that it first preceded",
		})
	}
}

// judgeComeback looks for an earlier message with the packet's identifier and content that no longer
// holds the identifier. The packet is then a copy of it, and no twin. unheard is from unheardOriginal.
func (c *Conn) judgeComeback(l *ledger, holder *message, unheard *settled, ev *event) *trace {
	var earlier *trace
	switch m := l.flights.findDisplaced(ev.id, ev.content); {
	case m != nil:
		earlier = new(m.trace)
		l.flights.remove(m)
	case ev.dup() || ev.kind != decode.Publish:
		earlier = c.judgeLateCopy(l, holder, ev)
	case unheard != nil && unheard.id == ev.id:
		earlier = new(unheard.withoutAck())
		reason := setUnique
		if earlier.has(ackLost) {
			reason = earlier.missedAck()
		}
		c.accuseCopy(ev, earlier, charge{
			rule: resendWithoutDup, confidence: Suspected, cites: citeDupOnResend, message: " was sent again with DUP clear; " + reason,
		})
		if !c.stopped() {
			unheard.cameBack()
		}
	}
	if earlier != nil {
		c.acquit(l, earlier.serial)
		if ev.dup() {
			c.explain(l, ev.content)
		}
	}
	return earlier
}

// judgeLateCopy looks for a settled message whose ack the sender may not have had. A request has no
// DUP to tell, so one that repeats on a connection may always be a copy.
func (c *Conn) judgeLateCopy(l *ledger, holder *message, ev *event) *trace {
	place, s := l.history.withContentAndID(ev.content, ev.id)
	sentHere := s != nil && place >= l.visit.start && !s.has(carried)
	if s == nil || ev.kind != decode.Publish && (!sentHere || c.version() == decode.V5) {
		return nil
	}
	earlier := s.trace
	if sentHere && c.version() == decode.V5 && holder == nil {
		ch := charge{rule: resendInConnection, confidence: sureIf(c.is(fresh)), cites: citeNoRetry, message: " was sent again on the same connection"}
		if s.has(rejected) {
			ch.cites, ch.message = citeNoRetryLost, " was sent again after an ack had refused it"
		}
		c.accuseCopy(ev, &earlier, ch)
	}
	if !c.stopped() {
		s.cameBack()
	}
	return &earlier
}

// judgeRepeatedPubrel reports a PUBREL that this connection has carried before.
func (c *Conn) judgeRepeatedPubrel(ev *event) {
	if c.version() == decode.V5 {
		c.accuse(ev, charge{
			rule: resendInConnection, confidence: sureIf(c.is(fresh)), cites: citeNoRetry,
			message: fmt.Sprintf("%s was sent again on the same connection", ev.label()),
		})
	}
}
