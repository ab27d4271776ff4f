package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

var duplicateMessage = register(rule{
	Rule: Rule{
		ID: "duplicate-message", Severity: Medium,
		Summary: "A message that the broker completed comes again in a new session, because its last ack was lost.",
		Why:     "A new session owes nothing, so no statement is broken. Subscribers still get the message twice, even at QoS 2.",
		Cause:   "The device connects with a clean session, or the broker keeps none for it, and the application publishes again what was not acknowledged.",
		Fix:     "Use QoS 2 in a lasting session and re-send under the first identifier, or give each message a number by which subscribers drop copies.",
	},
})

const (
	// tailMessages bounds a tail, and tailLife is how long it is kept.
	tailMessages = 32
	tailLife     = 15 * time.Minute
)

// tail is what a client had not finished when its session ended. Its program may send that again.
type tail struct {
	messages []tailMessage
	user     uint64
}

type tailMessage struct {
	trace
	// until is when it is forgotten, in Unix nanoseconds.
	until int64
}

// completed reports whether the broker accepted the message, though its sender never heard so.
func (m *tailMessage) completed() bool { return m.ackSeenLost() && !m.has(rejected) }

// unfinished returns up to n messages whose sender has had no last ack, once markLostAcks has run.
// Settled ones whose content repeats are left out, since that will come again anyway.
func (l *ledger) unfinished(n int) (left []trace) {
	for _, place := range l.lost[:min(len(l.lost), n)] {
		if h := &l.history; place >= h.oldest() && h.at(place).has(ackLost) && !h.repeats(&h.at(place).trace) {
			left = append(left, h.at(place).trace)
		}
	}
	for _, m := range l.flights.all() {
		if m.kind == decode.Publish && len(left) < n {
			left = append(left, m.trace)
		}
	}
	return left
}

// keepTail notes what the client leaves unfinished in a book that is about to go.
func (s *session) keepTail(wall int64) {
	if s.book == nil || s.book.ledgers[Client] == nil {
		return
	}
	var left []tailMessage
	for _, t := range s.book.ledgers[Client].unfinished(tailMessages) {
		left = append(left, tailMessage{trace: t, until: wall + int64(tailLife)})
	}
	if len(left) == 0 {
		return
	}
	if s.pruneTail(wall); s.tail != nil && s.tail.user == s.user {
		left = append(left, s.tail.messages[:min(len(s.tail.messages), tailMessages-len(left))]...)
	}
	s.tail = &tail{messages: left, user: s.user}
}

func (s *session) pruneTail(wall int64) {
	if t := s.tail; t != nil {
		if t.messages = slices.DeleteFunc(t.messages, func(m tailMessage) bool { return m.until <= wall }); len(t.messages) == 0 {
			s.tail = nil
		}
	}
}

// adoptTail starts comparing a connection's messages with the tail, and first those that it sent ahead of CONNACK.
func (c *Conn) adoptTail() {
	s := c.session
	if s.pruneTail(c.now.wall); s.tail == nil || s.tail.user != c.user() {
		return
	}
	c.facts |= hasTail
	if l := c.book.ledgers[Client]; l != nil && s.founder == c.serial {
		for _, m := range l.flights.all() {
			if m.kind == decode.Publish && c.is(hasTail) && !c.stopped() {
				c.judgeDuplicate(&event{at: c.backdated(m.clock, m.frame), content: m.content, id: m.id, kind: m.kind, hasKind: true, hasID: true})
			}
		}
	}
}

// judgeDuplicate reports a client's packet that equals a completed message of the tail.
func (c *Conn) judgeDuplicate(ev *event) {
	s := c.session
	if s.pruneTail(c.now.wall); s.tail == nil {
		c.facts &^= hasTail
		return
	}
	i := slices.IndexFunc(s.tail.messages, func(m tailMessage) bool { return m.content == ev.content && m.completed() })
	if i < 0 || !ev.content.known() {
		return
	}
	first := &s.tail.messages[i]
	evidence := details{"original_packet_id": int64(first.id), "dup": ev.dup(), "ack_lost": true}
	c.addOriginalFrame(evidence, first.frame, ev)
	c.accuse(ev, charge{
		rule: duplicateMessage, confidence: Suspected, details: evidence, original: first.witness(Client, decode.Publish),
		message: fmt.Sprintf("%s seems to have come again as %d in a new session; %s", ev.labelAs(first.id), ev.id, first.missedAck()),
	})
	if !c.stopped() {
		first.marks &^= ackLost
	}
}

// tailHasID reports whether the client left a message unfinished under the packet's identifier.
func (c *Conn) tailHasID(ev *event) bool {
	s := c.session
	return ev.from == Client && s != nil && s.tail != nil && slices.ContainsFunc(s.tail.messages, func(m tailMessage) bool { return m.id == ev.id })
}
