package rules

import "github.com/mqttwarden/mqttwarden/decode"

// noteStraggler remembers a first copy from a connection that has lost the session, or never got it.
// Its sender has had no ack, so a re-send is due on the new connection, unless that came first. It
// holds no identifier and is in doubt, so it can ground a suspicion and no more.
func (c *Conn) noteStraggler(ev *event) {
	s := c.session
	if ev.from != Client || ev.kind != decode.Publish || ev.dup() || !ev.content.known() {
		return
	}
	if s == nil || s.book == nil || c.serial < s.founder || s.user != c.user() {
		return
	}
	l := s.book.ledger(Client)
	known := l.flights.oldestOwed(ev.content) != nil || l.history.holds(ev.content)
	if known || len(l.flights.displaced) >= c.engine.limits.History {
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
			c.noteStraggler(&c.extra.early[i])
		}
	}
}
