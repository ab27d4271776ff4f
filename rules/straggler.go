package rules

import "github.com/mqttwarden/mqttwarden/decode"

// noteStraggler remembers a first copy that was held up until its connection had lost the session.
// Its sender has had no ack, so a re-send is due on the new connection, unless that came first. It
// holds no identifier and is in doubt, so it can ground a suspicion and no more.
func (c *Conn) noteStraggler(ev *event) {
	s := c.session
	if ev.from != Client || ev.kind != decode.Publish || ev.dup() || !ev.content.known() || c.phase != accepted {
		return
	}
	if s == nil || s.book == nil || c.serial < s.founder || s.user != c.user() {
		return
	}
	l := s.book.ledger(Client)
	known := l.flights.oldestOwed(ev.content) != nil || l.history.newest(ev.content, anyMessage) != nil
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
