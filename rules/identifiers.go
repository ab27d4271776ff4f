package rules

import (
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citeZero = bySender{{"MQTT-2.3.1-1", "MQTT-2.2.1-3"}, {"MQTT-2.3.1-1 MQTT-2.3.1-4", "MQTT-2.2.1-4"}}
	// citeInUse is indexed by QoS too; a SUBSCRIBE or UNSUBSCRIBE counts as 0.
	citeInUse = [3]bySender{
		{{"MQTT-2.3.1-2", "MQTT-2.2.1-3"}, {"MQTT-2.3.1-4", "MQTT-2.2.1-4"}},
		{{"MQTT-2.3.1-2 MQTT-4.3.2-1", "MQTT-2.2.1-3 MQTT-4.3.2-1"}, {"MQTT-2.3.1-4 MQTT-4.3.2-1", "MQTT-2.2.1-4 MQTT-4.3.2-1"}},
		{{"MQTT-2.3.1-2 MQTT-4.3.3-1", "MQTT-2.2.1-3 MQTT-4.3.3-1"}, {"MQTT-2.3.1-4 MQTT-4.3.3-1", "MQTT-2.2.1-4 MQTT-4.3.3-1"}},
	}
	citeQuota = bySender{{v5: "MQTT-3.3.4-7 MQTT-4.9.0-2"}, {v5: "MQTT-3.3.4-9 MQTT-4.9.0-2"}}
)

func flatten(groups ...bySender) (all []clause) {
	for _, group := range groups {
		all = append(all, group[:]...)
	}
	return all
}

var packetIDZero = register(rule{
	Rule: Rule{
		ID: "packet-id-zero", Severity: Medium,
		Summary: "A packet has the Packet Identifier 0.",
		Why:     "Many brokers close the connection, so the device drops off once in 65,536 messages, or at each start.",
		Cause:   "A 16-bit counter starts at zero, or wraps to it.",
		Fix:     "Count from 1 to 65,535, and skip 0 when the counter wraps.",
	},
	cites: flatten(citeZero),
})

var packetIDInUse = register(rule{
	Rule: Rule{
		ID: "packet-id-in-use", Severity: High,
		Summary: "A different packet takes a Packet Identifier that is still in flight.",
		Why:     "One ack then settles the wrong message, and at QoS 2 the receiver drops the second as a duplicate.",
		Cause:   "A constant identifier, a counter that restarts on reconnect, or separate counters for PUBLISH and SUBSCRIBE.",
		Fix:     "Use one counter, and skip identifiers that await PUBACK, PUBCOMP, SUBACK or UNSUBACK.",
	},
	cites: flatten(citeInUse[:]...),
})

var receiveMaximum = register(rule{
	Rule: Rule{
		ID: "receive-maximum", Severity: Medium,
		Summary: "A sender has more QoS 1 and 2 messages unfinished than its peer's Receive Maximum.",
		Why:     "The receiver may refuse the messages or close the connection.",
		Cause:   "The sender ignores the property, or frees a slot at PUBREC instead of PUBCOMP.",
		Fix:     "Count unfinished messages on each connection, and queue new ones while the count is at the limit.",
	},
	cites:      flatten(citeQuota),
	reasonCode: reasonOverReceiveMaximum,
})

// resendWindow is how long after CONNACK a sender is assumed to have made its re-sends.
const resendWindow = time.Second

func (c *Conn) judgeZero(ev *event) {
	if ev.kind == decode.Publish || ev.kind == decode.Subscribe || ev.kind == decode.Unsubscribe {
		c.accuse(ev, charge{rule: packetIDZero, cites: citeZero[ev.from], message: ev.kind.String() + " has the Packet Identifier 0"})
	}
}

// track judges a packet that has an identifier, and enters it in the book unless it is stopped.
func (c *Conn) track(ev *event) {
	if c.book == nil {
		if c.phase == accepted {
			c.judgeStraggler(ev)
		}
		return
	}
	switch ev.kind {
	case decode.Publish, decode.Subscribe, decode.Unsubscribe:
		c.send(c.book.ledger(ev.from), ev)
	case decode.Pubrel:
		c.release(c.book.ledger(ev.from), ev)
	default:
		c.acknowledge(c.book.ledger(ev.from.Peer()), ev)
	}
}

// qos is that of a PUBLISH, and 0 for a request.
func (ev *event) qos() uint8 {
	if ev.kind != decode.Publish {
		return 0
	}
	return ev.flags.QoS()
}

func (ev *event) dup() bool { return ev.kind == decode.Publish && ev.flags.Dup() }

// ack returns the packet that answers this one.
func (ev *event) ack() decode.Type {
	if ev.qos() == 2 {
		return decode.Pubrec
	}
	return ev.kind + 1 // the standard numbers each ack right after what it answers
}

// send judges a PUBLISH, SUBSCRIBE or UNSUBSCRIBE.
func (c *Conn) send(l *ledger, ev *event) {
	if ev.dup() {
		c.noteResend(l, ev)
	}
	holder := l.flights.holder(ev.id)
	if holder != nil && holder.mayBeCopiedBy(ev) {
		c.resend(l, holder, ev)
		return
	}
	var earlier *trace
	if holder != nil || !c.plainlyNew(l, ev) || c.neverRepeats(ev) {
		earlier = c.judgeNew(l, holder, ev)
	}
	// A sender that reuses an identifier takes its holder for finished, so the excess has that one cause.
	if holder != nil && !c.hidesKill(packetIDInUse, c.holderConfidence(holder), receiveMaximum, c.quotaConfidence(ev)) {
		l.visit.toldExcess = true
	}
	if c.is(hasTail) && ev.from == Client {
		c.judgeDuplicate(ev)
	}
	if c.judgeQuota(l, ev); c.stopped() {
		return
	}
	if holder != nil {
		l.visit.expectSpare(holder.id, holder.wants, false)
		if l.stopAwaitingPubcomp(holder, 0); c.is(awaitingOriginal) {
			c.noteDisplaced(holder, ev)
		}
		if !l.flights.displace(holder, c.engine.maxDisplaced()) {
			l.history.cut = true
		}
	}
	c.admit(l, ev, earlier)
}

// plainlyNew spares ordinary traffic the searches: with no DUP, no equal content owed and no ack that
// may be lost, a PUBLISH is a copy of nothing.
func (c *Conn) plainlyNew(l *ledger, ev *event) bool {
	return ev.kind == decode.Publish && !ev.flags.Dup() && len(l.lost) == 0 && c.firstDoubtfulAck(l) == l.history.total &&
		l.flights.oldestOwed(ev.content) == nil
}

// mayBeCopiedBy gives content that is not known the benefit of the doubt.
func (m *message) mayBeCopiedBy(ev *event) bool {
	return m.kind == ev.kind && (m.content == ev.content || !m.content.known() || !ev.content.known())
}

// judgeNew judges a packet that is no copy of its identifier's holder. If it is a copy of an earlier
// message under the same identifier, that one is returned.
func (c *Conn) judgeNew(l *ledger, holder *message, ev *event) *trace {
	if !ev.content.known() {
		if holder != nil {
			c.accuseInUse(holder, ev)
		}
		return nil
	}
	unheard := c.unheardOriginal(l, holder, ev)
	earlier := c.judgeComeback(l, holder, unheard, ev)
	taken := earlier == nil && c.judgeTwin(l, holder, unheard, ev)
	if holder != nil && !taken {
		c.accuseInUse(holder, ev)
	}
	return earlier
}

func (c *Conn) accuseInUse(holder *message, ev *event) {
	// The identifier 0 has had its finding, and a gap may hide the end of the holder's exchange.
	if ev.id != 0 && !holder.has(beforeGap) {
		c.accuse(ev, c.inUseCharge(holder, ev))
	}
}

func (c *Conn) inUseCharge(holder *message, ev *event) charge {
	evidence := details{"holder_type": holder.kind.String(), "awaiting": holder.wants.String()}
	c.addOriginalFrame(evidence, holder.frame, ev)
	return charge{
		rule: packetIDInUse, confidence: c.holderConfidence(holder), cites: citeInUse[ev.qos()][ev.from], details: evidence,
		message:  fmt.Sprintf("%s takes the identifier of a different %s that still awaits %s", ev.label(), holder.kind, holder.wants),
		original: holder.witness(ev.from, holder.kind),
	}
}

// holderConfidence grades a fault that rests on the holder of an identifier being unfinished.
func (c *Conn) holderConfidence(holder *message) Confidence {
	// On Session Present=0 an MQTT 5 client discards its state, with what it sent ahead of CONNACK.
	discarded := holder.has(sentEarly) && c.is(sessionGone) && c.version() == decode.V5
	return sureIf(!holder.has(carried|inDoubt) && c.phase != refused && !discarded)
}

// judgeQuota counts a PUBLISH against Receive Maximum. We see each ack before the sender does, so our
// count is never the higher. A run over the limit is one fault.
func (c *Conn) judgeQuota(l *ledger, ev *event) {
	quota, v := int32(c.streams[ev.from].quota), &l.visit
	if ev.kind != decode.Publish || c.streams[ev.from.Peer()].blind {
		return
	}
	if v.unfinished++; c.is(awaitingOriginal) {
		c.noteFullQuota(l, ev.from)
	} else if !ev.dup() {
		v.countOpening()
	}
	if quota == 0 || v.unfinished <= quota {
		v.toldExcess = false
	} else if !ev.early && !v.toldExcess {
		v.toldExcess = true
		c.accuse(ev, charge{
			rule: receiveMaximum, confidence: c.quotaConfidence(ev), cites: citeQuota[ev.from],
			message: fmt.Sprintf("%s makes %d unfinished messages, against a Receive Maximum of %d", ev.label(), v.unfinished, quota),
			details: details{"unfinished": int64(v.unfinished), "limit": int64(quota)},
		})
	}
}

// quotaConfidence allows for a resumed session, where an ack for an older message may cross a new one.
func (c *Conn) quotaConfidence(ev *event) Confidence {
	return max(c.limitConfidence(ev), sureIf(c.is(fresh)))
}

// admit puts a message in flight. earlier is the message that it is a copy of, if any.
func (c *Conn) admit(l *ledger, ev *event, earlier *trace) {
	m := l.flights.take(&c.engine.sessions)
	if m == nil {
		c.blur(ev.from)
		return
	}
	// In place: a literal would be built aside and copied. The table sets the links.
	m.content, m.clock, m.frame, m.id, m.marks = ev.content, ev.at.clock, ev.at.frame, ev.id, c.firstMarks(l, ev)
	m.turn, m.items, m.kind, m.wants = l.visit.nextTurn(ev.ack()), ev.items, ev.kind, ev.ack()
	if earlier != nil {
		m.serial, m.frame = earlier.serial, earlier.frame
		m.marks = m.marks&^firstDup | earlier.marks&(firstDup|hadPubrec) | resent | inDoubt
	} else {
		l.serial++
		m.serial = l.serial
		c.counterOf(l, ev.from).note(ev)
	}
	if m.has(resent) {
		l.visit.noteRepeat(ev.id)
	}
	l.flights.add(m)
	if s := &c.streams[ev.from.Peer()]; s.blind && s.uncounted {
		l.presume(c.engine, m, 0)
	}
	c.arm(ev.at.clock + c.wait(answerMissing))
}

func (c *Conn) pastResends(ev *event) bool {
	return !ev.early && c.phase == accepted && ev.at.clock-c.answered >= resendWindow
}

func (c *Conn) firstMarks(l *ledger, ev *event) marks {
	m := owed
	if ev.dup() {
		m |= firstDup | resent | inDoubt
	}
	// After a gap a spare ack may be under way. A broker may drop a message that expires.
	if c.is(blurred|guessedBytes) || l.visit.repeated(ev.id) || !ev.content.known() {
		m |= inDoubt
	}
	if (c.is(newSession) || c.pastResends(ev)) && (!ev.expires || ev.from == Client) {
		m |= orderly
	}
	if ev.early {
		m |= sentEarly
	}
	if ev.qos() == 2 {
		m |= exactlyOnce
	}
	return m
}
