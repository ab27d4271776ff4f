package rules

import (
	"fmt"
	"math"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citeEchoID = map[decode.Type]clause{
		decode.Puback:   {"MQTT-2.3.1-6 MQTT-4.3.2-2", "MQTT-2.2.1-5"},
		decode.Pubrec:   {"MQTT-2.3.1-6 MQTT-4.3.3-2", "MQTT-2.2.1-5"},
		decode.Pubrel:   {"MQTT-2.3.1-6 MQTT-4.3.3-1", "MQTT-2.2.1-5 MQTT-4.3.3-4"},
		decode.Pubcomp:  {"MQTT-4.3.3-2", "MQTT-2.2.1-5 MQTT-4.3.3-11"},
		decode.Suback:   {"MQTT-2.3.1-7 MQTT-3.8.4-2", "MQTT-2.2.1-6 MQTT-3.8.4-2"},
		decode.Unsuback: {"MQTT-2.3.1-7 MQTT-3.10.4-4 MQTT-3.10.4-6", "MQTT-2.2.1-6 MQTT-3.10.4-5"},
	}
	citeEarlyPubrel = clause{"MQTT-4.3.3-1", "MQTT-4.3.3-3"}
	citeNoAckAtQoS0 = both("MQTT-3.3.4-1")
	citeCodeCount   = map[decode.Type]clause{
		decode.Suback:   {"MQTT-3.8.4-5 MQTT-3.8.4-4", "MQTT-3.8.4-6 MQTT-3.8.4-5"},
		decode.Unsuback: {v5: "MQTT-3.11.3-2 MQTT-3.10.4-6"},
	}
)

// inTypeOrder lists the clauses of a table in a fixed order.
func inTypeOrder(table map[decode.Type]clause) (all []clause) {
	for t := decode.Connect; t <= decode.Auth; t++ {
		all = append(all, table[t])
	}
	return all
}

var unexpectedAck = register(rule{
	Rule: Rule{
		ID: "unexpected-ack", Severity: Medium,
		Summary: "An ack or PUBREL answers nothing that was sent.",
		Why:     "It can settle a later message that takes the identifier, which is then lost.",
		Cause:   "Acks queued for an earlier connection are sent on the next, the identifier is not echoed, or PUBREL is written without waiting for PUBREC.",
		Fix:     "Drop queued acks when the connection ends. Send an ack only for a packet that has arrived, and copy its identifier.",
	},
	cites: append(inTypeOrder(citeEchoID), citeEarlyPubrel, citeNoAckAtQoS0),
})

var wrongAckType = register(rule{
	Rule: Rule{
		ID: "wrong-ack-type", Severity: High,
		Summary: "A PUBLISH is answered with the wrong kind of ack for its QoS.",
		Why:     "The exchange never finishes, so the message stays in flight and is re-sent at every reconnect.",
		Cause:   "The receiver implements only one QoS, or answers by the QoS that it subscribed with.",
		Fix:     "Answer QoS 1 with PUBACK and QoS 2 with PUBREC, by the packet's own QoS.",
	},
	cites: []clause{citeAnswerDue[decode.Puback], citeAnswerDue[decode.Pubrec], citeClientAck},
})

var codeCount = register(rule{
	Rule: Rule{
		ID: "suback-count", Severity: Medium,
		Summary: "A SUBACK or UNSUBACK has not one code for each filter of its request.",
		Why:     "The client cannot tell which filters took effect.",
		Cause:   "The broker stops at the first refused filter, or answers each filter apart.",
		Fix:     "Answer with one packet that has one code for each filter, in their order.",
	},
	cites: inTypeOrder(citeCodeCount),
})

// spare is what an identifier has left over on one connection, beside its holder.
type spare struct {
	// acks counts those still earned, by type: each copy sent earns one.
	acks [decode.Unsuback - decode.Puback + 1]uint16
	// repeated says that it has carried a re-send or a stray ack, which may settle any later message.
	repeated bool
}

func (v *visit) repeated(id uint16) bool { return len(v.spares) > 0 && v.spares[id].repeated }

func (v *visit) noteRepeat(id uint16) { v.expectSpare(id, decode.Reserved, true) }

func (v *visit) expectSpare(id uint16, ack decode.Type, repeated bool) {
	if v.spares == nil {
		v.spares = map[uint16]spare{}
	}
	s := v.spares[id]
	s.repeated = s.repeated || repeated
	if ack != decode.Reserved && s.acks[ack-decode.Puback] < math.MaxUint16 {
		s.acks[ack-decode.Puback]++
	}
	v.spares[id] = s
}

// takeSpare reports whether an ack was earned. A count that has overflowed earns them all.
func (v *visit) takeSpare(id uint16, ack decode.Type) bool {
	s := v.spares[id]
	count := &s.acks[ack-decode.Puback]
	if *count == 0 {
		return false
	}
	if *count < math.MaxUint16 {
		*count--
	}
	v.spares[id] = s
	return true
}

// holderFor returns the message in flight that an ack or PUBREL names.
func (c *Conn) holderFor(l *ledger, ev *event) *message {
	m := l.flights.holder(ev.id)
	if m == nil && (c.is(blurred) || len(l.lost) > 0) {
		return c.accountFor(l, ev)
	}
	return m
}

// acknowledge judges an ack against the ledger of the side that it goes to.
func (c *Conn) acknowledge(l *ledger, ev *event) {
	refusal := ev.kind == decode.Pubrec && ev.code >= firstErrorCode
	if v := &l.visit; v.unfinished > 0 && (refusal || ev.kind == decode.Puback || ev.kind == decode.Pubcomp) {
		v.unfinished--
	}
	m := c.holderFor(l, ev)
	if m == nil || m.wants != ev.kind {
		c.judgeStrayAck(l, m, ev)
		return
	}
	if ev.kind == decode.Suback || ev.kind == decode.Unsuback {
		c.judgeCodeCount(l, m, ev)
	} else if ev.from == Client {
		c.judgeClientAnswer(l, m, ev)
	}
	switch {
	case c.stopped():
	case ev.kind == decode.Pubrec && !refusal:
		if m.has(carried) {
			l.visit.noteRepeat(ev.id)
		}
		m.wants, m.turn, m.clock, m.marks = decode.Pubrel, l.visit.nextTurn(decode.Pubrel), ev.at.clock, m.marks&^overdue|hadPubrec
	default:
		c.finish(l, m, ev)
	}
}

// finish ends an exchange, and frees its identifier.
func (c *Conn) finish(l *ledger, m *message, ev *event) {
	if m.has(owed) {
		c.settle(l, m, ev)
	} else {
		c.watchPubcomp(l, m, ev)
	}
	l.flights.remove(m)
}

func (c *Conn) settle(l *ledger, m *message, ev *event) {
	if ev.code >= firstErrorCode && ev.kind != decode.Pubrel {
		m.marks |= rejected
	}
	if l.history.crowded(c.engine) && c.oldestMayComeBack(l, ev) {
		l.flights.settle(m)
	} else {
		c.rememberAndWatch(l, m, ev)
	}
	// A sender answers any PUBREC with PUBREL, also for a message that it has renumbered. So where the
	// receiver has repeated its PUBREC after a reconnect, that answer clears nobody.
	prompted := m.has(carried) && l.visit.repeated(m.id)
	if ev.kind != decode.Pubrel || ev.code < firstErrorCode && (!prompted || c.version() == decode.V5) {
		c.acquit(l, m.serial)
	}
}

// judgeStrayAck judges an ack that the identifier's holder, if there is one, does not await.
func (c *Conn) judgeStrayAck(l *ledger, m *message, ev *event) {
	v := &l.visit
	if v.takeSpare(ev.id, ev.kind) {
		if ev.kind == decode.Pubrec && ev.code < firstErrorCode {
			v.expectSpare(ev.id, decode.Pubrel, false)
		}
		return
	}
	// Before MQTT 5 a receiver may repeat its PUBREC until PUBREL reaches it, and each earns one.
	if ev.kind == decode.Pubrec && c.version() != decode.V5 && m != nil && (m.wants == decode.Pubrel || m.wants == decode.Pubcomp) {
		v.expectSpare(ev.id, decode.Pubrel, m.has(carried))
		return
	}
	mistyped := m != nil && m.wants <= decode.Pubrec && ev.kind <= decode.Pubcomp
	switch {
	case mistyped && !m.has(carried|inDoubt):
		// Outside a clean session it may be an ack left over for an older message.
		c.accuse(ev, charge{
			rule: wrongAckType, confidence: sureIf(c.is(fresh) && !c.is(renewed)), cites: citeAnswer(ev.from, m.wants),
			message:  fmt.Sprintf("%s answers a PUBLISH that awaits %s", ev.label(), m.wants),
			original: m.witness(ev.from.Peer(), m.kind),
		})
		if c.stopped() {
			return
		}
		v.expectSpare(ev.id, m.wants, true)
		c.finish(l, m, ev)
		return
	case c.is(fresh):
		c.accuseUnexpected(ev)
	}
	v.noteRepeat(ev.id)
	if m != nil {
		m.marks |= inDoubt
	}
}

func (c *Conn) accuseUnexpected(ev *event) {
	cited := citeEchoID[ev.kind]
	if ev.id == 0 && ev.kind <= decode.Pubrec {
		cited = cited.and(citeNoAckAtQoS0) // 0 is what a QoS 0 message leaves in the variable
	}
	c.accuse(ev, charge{
		rule: unexpectedAck, confidence: sureIf(!c.is(renewed)), cites: cited,
		message: ev.label() + " answers nothing that was sent in this clean session",
	})
}

// release judges a PUBREL against its own sender's ledger.
func (c *Conn) release(l *ledger, ev *event) {
	v := &l.visit
	m := c.holderFor(l, ev)
	if m == nil || m.has(carried) {
		c.noteResend(l, ev)
	}
	if m == nil || !m.has(exactlyOnce) || m.wants == decode.Pubcomp {
		c.releaseAgain(l, m, ev)
		return
	}
	if m.wants == decode.Pubrec {
		if !m.has(hadPubrec|carried|inDoubt) && !c.streams[ev.from.Peer()].blind {
			c.accuse(ev, charge{
				rule: unexpectedAck, confidence: sureIf(c.is(fresh) && !c.is(renewed)), cites: citeEarlyPubrel,
				message: ev.label() + " was sent before any PUBREC for it", original: m.witness(ev.from, m.kind),
			})
		}
		v.expectSpare(ev.id, decode.Pubrec, true)
	} else if ev.from == Client {
		c.judgeClientAnswer(l, m, ev)
	}
	if c.stopped() {
		return
	}
	c.settle(l, m, ev)
	if m.has(carried) {
		v.noteRepeat(ev.id)
	}
	m.wants, m.clock, m.marks = decode.Pubcomp, ev.at.clock, m.marks&^(carried|overdue)
	c.arm(m.clock + c.wait(answerMissing))
}

// releaseAgain judges a PUBREL that releases nothing: a re-send, or one that answers nothing.
func (c *Conn) releaseAgain(l *ledger, m *message, ev *event) {
	v := &l.visit
	awaited := m != nil && m.wants == decode.Pubcomp
	place, last := l.history.withQoS2ID(ev.id)
	released := last != nil && !last.has(rejected)
	mayBePrompted := v.takeSpare(ev.id, decode.Pubrel) || v.repeated(ev.id)
	switch {
	case mayBePrompted || c.is(blurred) || awaited && m.has(carried):
	case awaited || c.is(fresh) && released:
		c.judgeRepeatedPubrel(ev)
	case last != nil && !released && place >= v.start:
		c.accuse(ev, charge{
			rule: unexpectedAck, confidence: sureIf(c.is(fresh) && !c.is(renewed)), cites: citeEchoID[ev.kind],
			message: ev.label() + " follows a PUBREC that refused the message, which ended its exchange", original: last.witness(ev.from, decode.Publish),
		})
	case c.is(fresh) && !l.history.cut:
		c.accuseUnexpected(ev)
	case !released:
		c.judgeStaleState(ev)
	}
	if released && (place < v.start || !mayBePrompted) {
		// The sender still works on the message under its own identifier, so its lost PUBCOMP explains no twin.
		last.cameBack()
		c.acquit(l, last.serial)
	}
	if awaited && m.has(carried) {
		m.clock, m.marks = ev.at.clock, m.marks&^(carried|overdue)|inDoubt
		v.noteRepeat(ev.id)
		c.arm(m.clock + c.wait(answerMissing))
		return
	}
	v.expectSpare(ev.id, decode.Pubcomp, true)
	if m != nil {
		m.marks |= inDoubt
	}
}

func (c *Conn) judgeCodeCount(l *ledger, m *message, ev *event) {
	hasCodes := ev.kind == decode.Suback || c.version() == decode.V5
	// The answer to a request with no filters is no new fault.
	if !hasCodes || m.items == 0 || ev.items == m.items || m.has(inDoubt) || l.visit.spares[ev.id] != (spare{}) {
		return
	}
	c.accuse(ev, charge{
		rule: codeCount, cites: citeCodeCount[ev.kind], original: m.witness(Client, m.kind),
		message: fmt.Sprintf("%s has %d codes for %d filters", ev.label(), ev.items, m.items),
		details: details{"codes": int64(ev.items), "filters": int64(m.items)},
	})
	// The missing codes may follow in acks of their own.
	for range m.items - min(m.items, ev.items) {
		l.visit.expectSpare(ev.id, ev.kind, true)
	}
}
