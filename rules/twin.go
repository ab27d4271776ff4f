package rules

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// A twin is a PUBLISH with the content of a remembered message, the original, under another
// identifier. It is a renumbered re-send or an honest repeat, and this file grades the evidence.

var (
	citeSameID = bySender{{"MQTT-2.3.1-3", "MQTT-4.4.0-1"}, {"MQTT-2.3.1-4", "MQTT-4.4.0-1"}}
	// citeSameIDResumed adds the duty that comes with a resumed session.
	citeSameIDResumed = bySender{{"MQTT-2.3.1-3 MQTT-4.4.0-1", "MQTT-4.4.0-1"}, {"MQTT-2.3.1-4 MQTT-4.4.0-1", "MQTT-4.4.0-1"}}
	// citeFirstSend is indexed by QoS too.
	citeFirstSend = [3]bySender{
		1: {{"MQTT-4.3.2-1", "MQTT-4.3.2-2"}, {"MQTT-4.3.2-1 MQTT-3.3.1-3", "MQTT-4.3.2-2 MQTT-3.3.1-3"}},
		2: {{"MQTT-4.3.3-1", "MQTT-4.3.3-2"}, {"MQTT-4.3.3-1 MQTT-3.3.1-3", "MQTT-4.3.3-2 MQTT-3.3.1-3"}},
	}
)

var resendNewID = register(rule{
	Rule: Rule{
		ID: "resend-new-id", Severity: High, Action: Kill, After: time.Second,
		Summary: "A packet is re-sent under a new Packet Identifier.",
		Why: "The receiver takes the copy for a new message, so even QoS 2 delivers it twice: " +
			"a valve opens twice, or a meter reading is billed twice.",
		Cause: "After a timeout or a reconnect the application calls publish again, and the library takes the next identifier.",
		Fix:   "Store each message with its identifier until it is acknowledged, and re-send that same packet with DUP set.",
	},
	cites: flatten(citeSameID, citeSameIDResumed),
})

var dupWithoutOriginal = register(rule{
	Rule: Rule{
		ID: "dup-without-original", Severity: Low,
		Summary: "A PUBLISH has DUP set in a clean session that has carried no first copy.",
		Why:     "The message is left over from a session that both sides had to discard, and may have been delivered already.",
		Cause:   "The library replays its store into a clean session, or a broker copies the publisher's DUP flag.",
		Fix:     "Clear the store at a clean CONNECT, or ask for a lasting session. Send every first copy with DUP=0.",
	},
	cites: flatten(citeFirstSend[:]...),
})

// original is the remembered message that a twin equals: the oldest owed one, else the newest settled.
type original struct {
	trace
	// inFlight is set while it is owed.
	inFlight *message
	// habit says that another message has settled with this content.
	habit bool
}

type twinVerdict uint8

const (
	honestRepeat twinVerdict = iota
	strayDup
	suspectCopy
	// provableCopy is proved unless its original comes back too.
	provableCopy
	provedCopy
)

// judgeTwin judges a packet by its content. It reports whether that has accounted for the packet.
func (c *Conn) judgeTwin(l *ledger, holder *message, unheard *settled, ev *event) bool {
	o, found := c.findOriginal(l, holder, unheard, ev)
	verdict := honestRepeat
	switch {
	case found:
		verdict = c.gradeTwin(l, &o, ev)
	case holder != nil || !ev.dup():
	case c.is(fresh):
		verdict = strayDup
	default:
		c.explain(l, ev.content)
		c.judgeStaleState(ev)
	}
	if holder != nil && ev.id != 0 && c.hidesInUse(verdict, holder) {
		return false
	}
	switch verdict {
	case strayDup:
		l.visit.hadStrayDup = true
		c.accuse(ev, charge{
			rule: dupWithoutOriginal, confidence: sureIf(!l.history.cut && !c.is(renewed)), cites: citeFirstSend[ev.qos()][ev.from],
			message: ev.label() + " has DUP set, but this clean session has carried no first copy under that identifier",
		})
	case suspectCopy:
		c.suspect(l, &o, holder, ev)
	case provableCopy:
		c.awaitOriginal(l, &o, holder, ev)
	case provedCopy:
		c.convict(l, &o, ev)
	default:
	}
	return verdict != honestRepeat
}

// hidesInUse reports whether a twin's verdict would spare it the kill for taking an identifier in flight.
func (c *Conn) hidesInUse(verdict twinVerdict, holder *message) bool {
	named := resendNewID
	if verdict == strayDup {
		named = dupWithoutOriginal
	}
	return c.hidesKill(named, sureIf(verdict != suspectCopy), packetIDInUse, c.holderConfidence(holder))
}

func (c *Conn) findOriginal(l *ledger, holder *message, unheard *settled, ev *event) (o original, found bool) {
	// With DUP=0 a broker may send one copy for each matching subscription.
	if ev.from == Broker && !ev.dup() {
		return o, false
	}
	if m := l.flights.oldestOwed(ev.content); m != nil {
		o.trace, o.inFlight = m.trace, m
	} else if unheard != nil {
		o.trace = unheard.withoutAck()
	} else if s := c.newestOriginal(l, holder, ev); s != nil {
		o.trace = s.trace
	} else {
		return o, false
	}
	o.habit = l.history.repeats(&o.trace)
	// Under an identifier that other content holds, a twin's content must never have settled.
	return o, holder == nil || !l.history.holds(ev.content)
}

// unheardOriginal returns the settled message that a PUBLISH with DUP clear may be a copy of: one whose
// ack was lost or, where payloads never repeat, any recent one.
func (c *Conn) unheardOriginal(l *ledger, holder *message, ev *event) *settled {
	if holder != nil || ev.kind != decode.Publish || ev.dup() {
		return nil
	}
	if lost := c.lostAck(l, ev); lost != nil || !c.neverRepeats(ev) {
		return lost
	}
	countWork(min(int(l.history.count), recentMessages))
	for place, s := range l.history.latest(recentMessages) {
		if s.content == ev.content {
			return l.noteCarried(place)
		}
	}
	return nil
}

// newestOriginal returns the settled message that a PUBLISH with DUP set may be a copy of.
func (c *Conn) newestOriginal(l *ledger, holder *message, ev *event) *settled {
	if holder != nil || !ev.dup() {
		return nil
	}
	c.lostAck(l, ev) // so that a finding can tell of it
	place, newest := l.history.withContent(ev.content)
	if newest == nil {
		return nil
	}
	return l.noteCarried(place)
}

// noteCarried returns a settled message, marked if an earlier connection sent it.
func (l *ledger) noteCarried(place uint64) *settled {
	s := l.history.at(place)
	if place < l.visit.start {
		s.marks |= carried
	}
	return s
}

// setUnique is the reason for a suspicion that rests on neverRepeats.
const setUnique = "this client's payloads are set to be unique"

// neverRepeats reports whether the policy says that this packet's sender has unique payloads. A name
// that is a mere claim counts too, since that only tightens.
func (c *Conn) neverRepeats(ev *event) bool {
	return max(c.profile.payloads, c.claimed.payloads) == PayloadsUnique && ev.from == Client && ev.kind == decode.Publish
}

// gradeTwin is the table of the manual's page on verdicts. The first row that fits decides.
func (c *Conn) gradeTwin(l *ledger, o *original, ev *event) twinVerdict {
	if !ev.dup() {
		if ev.from == Client && o.has(owed|ackLost) && !o.habit || c.neverRepeats(ev) {
			return suspectCopy // row 6
		}
		return honestRepeat // row 7
	}
	_, explained := l.visit.explained[ev.content]
	provedHere, provable := c.provedOnFreshConnection(l, o, ev), c.provableAfterReconnect(l, o)
	switch {
	case (provedHere || provable) && l.history.cut:
		return suspectCopy // the true original may be among what we forgot
	case provedHere:
		return provedCopy // row 1
	case provable:
		return provableCopy // row 2
	case c.is(fresh):
		return strayDup // row 3
	case c.neverRepeats(ev):
		return suspectCopy
	case explained:
		return honestRepeat // row 4
	case o.has(beforeGap) && !o.has(owed|ackLost):
		return honestRepeat // the twin's own first copy may be in the gap
	case o.has(owed) || !o.habit:
		return suspectCopy // row 5
	default:
		return honestRepeat // row 7
	}
}

// provedOnFreshConnection is row 1. All but its first condition spare a library that replays an old
// message into a clean session.
func (c *Conn) provedOnFreshConnection(l *ledger, o *original, ev *event) bool {
	return c.is(fresh) &&
		!o.has(firstDup) &&
		c.counterOf(l, ev.from).isNext(ev.id) &&
		!c.counterOf(l, ev.from).jumps &&
		!c.tailHasID(ev) &&
		!l.visit.hadStrayDup
}

// provableAfterReconnect is row 2: the original must be re-sent, and in first order would have come ahead
// of any other message with its content. That spares a sender that waits for acks between its re-sends.
func (c *Conn) provableAfterReconnect(l *ledger, o *original) bool {
	return c.mustBeResent(&o.trace) &&
		o.has(orderly) &&
		!o.habit &&
		!l.disordered
}

// mustBeResent reports whether a PUBLISH is due on this connection. One that has been re-sent is in doubt.
func (c *Conn) mustBeResent(t *trace) bool {
	return t.has(owed) &&
		t.has(carried) &&
		!t.has(inDoubt) &&
		(c.session == nil || c.session.unanswered == 0) &&
		!t.has(hadPubrec)
}

// explain notes a content that was sent with DUP=1 and was no twin: its first copy may have been
// lost, and so may that of an equal message.
func (c *Conn) explain(l *ledger, content digest) {
	v := &l.visit
	if c.is(fresh) {
		return
	}
	if v.explained == nil || len(v.explained) >= assumedHistory {
		v.explained = map[digest]struct{}{}
	}
	v.explained[content] = struct{}{}
}
