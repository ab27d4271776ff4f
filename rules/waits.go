package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citeAnswerDue = map[decode.Type]clause{
		decode.Puback:   {"MQTT-3.3.4-1 MQTT-4.3.2-2", "MQTT-3.3.4-1 MQTT-4.3.2-4"},
		decode.Pubrec:   {"MQTT-3.3.4-1 MQTT-4.3.3-2", "MQTT-3.3.4-1 MQTT-4.3.3-8"},
		decode.Pubrel:   {"MQTT-4.3.3-1", "MQTT-4.3.3-4"},
		decode.Pubcomp:  {"MQTT-4.3.3-2", "MQTT-4.3.3-11"},
		decode.Suback:   {"MQTT-3.8.4-1", "MQTT-3.8.4-1"},
		decode.Unsuback: {"MQTT-3.10.4-4 MQTT-3.10.4-5", "MQTT-3.10.4-4 MQTT-3.10.4-5"},
		decode.Pingresp: {"MQTT-3.12.4-1", "MQTT-3.12.4-1"},
	}
	citeClientAck = both("MQTT-4.5.0-2")
	citeResendDue = clause{"MQTT-4.4.0-1", "MQTT-4.4.0-1"}
)

// citeAnswer cites a side's duty to send an answer.
func citeAnswer(from Side, answer decode.Type) clause {
	if from == Client && answer <= decode.Pubrec {
		return citeAnswerDue[answer].and(citeClientAck)
	}
	return citeAnswerDue[answer]
}

var answerMissing = register(rule{
	Rule: Rule{
		ID: "answer-missing", Severity: Medium, After: 30 * time.Second,
		Summary: "A packet that must be answered gets no answer while the connection stays open.",
		Why:     "Its identifier and its slot stay taken, and once all slots are, nothing more is sent.",
		Cause:   "The receiver is stuck or overloaded, or it skips the ack for a message that it drops.",
		Fix:     "Answer every packet, also one that is refused or ignored, and keep slow handlers off the network thread.",
	},
	cites: append(inTypeOrder(citeAnswerDue), citeClientAck),
})

var resendMissing = register(rule{
	Rule: Rule{
		ID: "resend-missing", Severity: Medium, After: 10 * time.Second,
		Summary: "A resumed session never brings back a PUBLISH or PUBREL that it owes.",
		Why:     "The message may be lost in spite of its QoS, and at QoS 2 the receiver keeps its identifier blocked.",
		Cause:   "The client asks for a lasting session but keeps its messages only in memory, or not at all.",
		Fix:     "Store unacknowledged packets and re-send them after CONNACK, or connect with a clean session.",
	},
	cites: []clause{citeResendDue},
})

// scanRest is the least time between two searches for overdue answers, for each message in flight.
// Without it, messages that fall due one by one would each cost a search of all.
const scanRest = 50 * time.Microsecond

// awaitAnswers reports the oldest packet that has waited too long in each direction. Those that are
// overdue with it share its cause.
func (c *Conn) awaitAnswers() {
	wait := c.wait(answerMissing)
	if p := c.extra; p != nil && p.pings > 0 && c.reached(max(p.pinged.clock, c.answered)+wait) {
		if reach := c.probe(Broker); reach != undecided {
			p.pings = 0
			if reach == reachable {
				c.accuseUnanswered(&event{at: c.backdated(p.pinged.clock+wait, p.pinged.frame), from: Broker, kind: decode.Pingreq}, decode.Pingresp, 1)
			}
		}
	}
	if c.book != nil {
		c.book.each(c.awaitAcks)
	}
}

func (c *Conn) awaitAcks(sender Side, l *ledger) {
	if l.flights.count == 0 || !c.reached(l.visit.nextScan) {
		return
	}
	l.visit.nextScan = c.now.clock + time.Duration(max(int(l.flights.count), len(l.flights.buckets)/(4*sparseness)))*scanRest
	wait := c.wait(answerMissing)
	late := l.newlyLate(func(m *message) bool { return !m.has(carried) && c.reached(max(m.clock, c.answered)+wait) })
	if len(late) == 0 {
		return
	}
	oldest := late[0]
	ev := event{at: c.backdated(oldest.clock+wait, oldest.frame), from: sender.Peer(), kind: oldest.kind, id: oldest.id, hasID: true}
	switch oldest.wants {
	case decode.Pubrel:
		ev.from, ev.kind = sender, decode.Pubrec
	case decode.Pubcomp:
		ev.kind = decode.Pubrel
	default:
	}
	// A message that has a twin, or whose sender may be done with it, has had its finding or needs none.
	excused := oldest.wants == decode.Pubrel && oldest.has(inDoubt|renumbered)
	if c.markOverdue(late, ev.from) == reachable && !excused {
		c.accuseUnanswered(&ev, oldest.wants, len(late))
	}
}

// newlyLate returns the late messages that are not yet marked overdue, oldest first.
func (l *ledger) newlyLate(late func(*message) bool) (all []*message) {
	for m := range l.flights.holders {
		if !m.has(overdue) && late(m) {
			all = append(all, m)
		}
	}
	slices.SortFunc(all, oldestFirst)
	return all
}

// markOverdue marks late messages once it is known whether the side that owes them can be reached.
func (c *Conn) markOverdue(late []*message, debtor Side) reach {
	reach := c.probe(debtor)
	if reach != undecided {
		for _, m := range late {
			m.marks |= overdue
		}
	}
	return reach
}

// accuseUnanswered charges ev.from, who owes the answer to the packet that ev describes.
func (c *Conn) accuseUnanswered(ev *event, wanted decode.Type, count int) {
	if c.streams[ev.from].blind {
		return
	}
	ev.hasKind = true
	c.accuse(ev, charge{
		rule: answerMissing, confidence: Suspected, cites: citeAnswer(ev.from, wanted),
		message: fmt.Sprintf("%s has had no %s for %s", ev.label(), wanted, c.wait(answerMissing)),
		details: details{"awaiting": wanted.String(), "unanswered": int64(count)},
	})
}

func (c *Conn) pingPassed(ev *event) {
	if ev.kind == decode.Pingresp {
		if p := c.extra; p != nil && p.pings > 0 {
			p.pings, p.pinged = p.pings-1, ev.at
		}
		return
	}
	p := c.pending()
	if p.pings++; p.pings == 1 {
		p.pinged = ev.at
		c.arm(ev.at.clock + c.wait(answerMissing))
	}
}

func (c *Conn) awaitResends() {
	wait := c.wait(resendMissing)
	if c.book == nil || !c.is(resumed) || c.is(blurred) {
		return
	}
	c.book.each(func(sender Side, l *ledger) {
		if l.flights.count == 0 || l.visit.resendsJudged || !c.reached(max(c.answered+wait, l.visit.resendsDue)) {
			return
		}
		// Receive Maximum may be what holds a re-send back.
		if quota := int(c.streams[sender].quota); quota > 0 && int(l.visit.unfinished) >= quota {
			l.visit.resendsDue = c.now.clock + max(wait, time.Second)
			c.arm(l.visit.resendsDue)
			return
		}
		late := l.newlyLate(func(m *message) bool { return m.has(carried) && !m.has(inDoubt|renumbered) })
		reach := unreached
		if len(late) > 0 {
			reach = c.markOverdue(late, sender)
		}
		if l.visit.resendsJudged = reach != undecided; reach != reachable {
			l.visit.resendsDue = c.now.clock + ackDelay
			c.arm(l.visit.resendsDue)
			return
		}
		oldest := late[0]
		ev := event{at: c.backdated(c.answered+wait, oldest.frame), from: sender, kind: decode.Publish, id: oldest.id, hasKind: true, hasID: true}
		if !oldest.has(owed) {
			ev.kind = decode.Pubrel
		}
		c.accuse(&ev, charge{
			rule: resendMissing, confidence: Suspected, cites: citeResendDue, original: oldest.witness(sender, decode.Publish),
			message: fmt.Sprintf("%s was unfinished when the last connection ended, and is not back %s after the session resumed", ev.label(), wait),
			details: details{"missing": int64(len(late))},
		})
	})
}
