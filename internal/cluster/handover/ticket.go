package handover

import "time"

type stage uint8

const (
	queued stage = iota
	claimed
	// disordered is a claim that may be older than the one that it followed. It writes nothing.
	disordered
	unclaimed
)

// Ticket is one connection's hold on a session.
type Ticket struct {
	key    string
	opened time.Time
	loaded func(record []byte, current bool)
	stage  stage

	// earliest and latest bound opened on the server's clock.
	earliest, latest Stamp
	epoch, previous  Stamp
	// row is the session as last read, until the answer.
	row  Row
	poll time.Time

	ended  bool
	record []byte
}

// Answer is a call of a Ticket's loaded function that is due.
type Answer struct {
	loaded  func(record []byte, current bool)
	record  []byte
	current bool
}

// Deliver makes the call. Hold no lock that Node.Claim or Node.Release needs.
func (a Answer) Deliver() { a.loaded(a.record, a.current) }

func (t *Ticket) answer(current bool) Answer {
	answer := Answer{t.loaded, t.row.Record, current}
	t.loaded, t.row = nil, Row{}
	return answer
}

func (t *Ticket) reread(row Row) {
	if row.Written == t.row.Written {
		row.Record = t.row.Record
	}
	t.row = row
}

// judge looks at a row that was read after every mark had passed the claim. It is not final while
// the previous owner has yet to write.
func (t *Ticket) judge(since Stamp) (current, final bool) {
	switch {
	case t.row.Epoch < t.epoch || t.row.Muddled >= t.epoch || t.row.Written > t.previous:
		return false, true
	case t.row.Written < t.previous:
		return false, false
	}
	return t.previous == 0 || t.row.Opened > since, true
}

// backOff doubles the time between polls with the ticket's age.
func (t *Ticket) backOff(now time.Time) {
	t.poll = now.Add(min(now.Sub(t.opened)/2, Interval/2))
}
