package rules

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
)

// A straggler is a client's PUBLISH on a connection that has lost the session, or never got it. TCP may
// have held it back while the client reconnected.

// maxStragglers bounds those of one connection that are judged.
const maxStragglers = 128

// keepUnfinished is for an open connection that loses the session. A straggler may be a copy of what it
// had not finished.
func (c *Conn) keepUnfinished() {
	if l := c.book.ledgers[Client]; l != nil {
		left := slices.DeleteFunc(l.unfinished(tailMessages), func(t trace) bool { return !t.has(owed|ackLost) || l.history.repeats(&t) })
		for i := range left {
			if !left[i].has(owed) {
				left[i].marks &^= carried // for this connection it is from no earlier one
			}
		}
		if len(left) > 0 {
			c.pending().unfinished = left
		}
	}
}

func (c *Conn) judgeStraggler(ev *event) {
	if ev.from != Client || ev.kind != decode.Publish || !ev.content.known() || c.pending().stragglers == maxStragglers {
		return
	}
	p := c.extra
	p.stragglers++
	i := slices.IndexFunc(p.unfinished, func(t trace) bool { return t.content == ev.content && t.id == ev.id })
	if i < 0 {
		if i = slices.IndexFunc(p.unfinished, func(t trace) bool { return t.content == ev.content }); i < 0 {
			c.rememberStraggler(ev)
			return
		}
		c.accuseTwin(nil, ev, &p.unfinished[i], Suspected)
	}
	p.unfinished = slices.Delete(p.unfinished, i, i+1)
}

// rememberStraggler takes a first copy. Its sender has had no ack, so a re-send is due on the new
// connection, unless that came first. It holds no identifier and is in doubt, so it can ground a
// suspicion and no more.
func (c *Conn) rememberStraggler(ev *event) {
	s := c.session
	if ev.dup() || s == nil || s.book == nil || c.serial < s.founder || s.user != c.user() {
		return
	}
	l := s.book.ledger(Client)
	known := l.flights.oldestOwed(ev.content) != nil || l.history.holds(ev.content)
	if known || len(l.flights.displaced) >= c.engine.maxDisplaced() {
		return
	}
	if m := l.flights.take(&c.engine.sessions); m != nil {
		l.serial++
		first := trace{content: ev.content, frame: ev.at.frame, serial: l.serial, id: ev.id, marks: owed | carried | displaced | inDoubt}
		*m = message{trace: first, kind: decode.Publish, wants: ev.ack()}
		l.flights.add(m)
	}
}

// noteUnansweredSends is for a connection that closes with no CONNACK. The broker may have taken what
// it sent meanwhile.
func (c *Conn) noteUnansweredSends() {
	if c.phase == awaiting && c.extra != nil {
		for i := range c.extra.early {
			c.judgeStraggler(&c.extra.early[i])
		}
	}
}
