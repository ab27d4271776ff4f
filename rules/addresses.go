package rules

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// A broker with no name is known by its address, and a cloud broker has several. When a client turns
// up at another address, the wire cannot say whether that is the same broker. So what was known at
// this address is put in doubt, and what the client left at the other is copied here, in doubt too.

const (
	// quietConnection is how long an open connection must have been silent to count as left behind.
	quietConnection = time.Second
	// followedMessages bounds the messages in flight, and the settled ones, that are copied.
	followedMessages = 128
)

// roaming is what a session at a broker with no name needs for that.
type roaming struct {
	// client is the key of the identifier alone, and left says that the client has been to another address
	// since its last CONNECT here. The sessionTable's lock guards them.
	client uint64
	left   bool
	// opened and heard are when the last owner opened and last sent, in Unix nanoseconds.
	opened, heard int64
}

// lastHeard is when the client last sent bytes, in Unix nanoseconds.
func (c *Conn) lastHeard() int64 { return c.now.wall - int64(c.now.clock-c.heard) }

// noteAddress runs at CONNECT.
func (c *Conn) noteAddress() {
	if c.info.venue.Value().unnamed && c.engine.sessions.moved(c.session, c.hello.clientID) {
		c.session.doubt()
		c.facts &^= firstSeen
	}
}

// moved notes a CONNECT for s, and reports whether the client has been to another address since its last.
func (t *sessionTable) moved(s *session, clientID string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.roaming == nil {
		s.roaming = &roaming{client: maphash.String(t.keys[0], clientID)}
	}
	other := t.leaveOther(s)
	moved := s.roaming.left || other != nil
	s.roaming.left = false
	return moved
}

// leaveOther marks and returns the session where the client was last accepted, unless that is s.
func (t *sessionTable) leaveOther(s *session) *session {
	other := t.byClient[s.roaming.client]
	if other == nil || other == s {
		return nil
	}
	other.roaming.left = true
	return other
}

// leftBehind is a copy of what a client left at another address.
type leftBehind struct {
	hasBook  bool
	inFlight [2][]message
	settled  [2][]trace
	tail     *tail
	trail    *pastTrail
	counter  idCounter
	expiry   uint32
}

// followClient replaces the session's messages with those that the client left at another address.
func (c *Conn) followClient() {
	if c.session.roaming == nil {
		return
	}
	s, left := c.session, c.copyElsewhere()
	if left == nil {
		return
	}
	s.book.release(c.engine)
	s.book, s.tail, s.trail, s.user, s.expiry = nil, left.tail, left.trail, c.user(), left.expiry
	if s.counter.jumps = s.counter.jumps || left.counter.jumps; c.book == nil || c.book.ledgers[Client] == nil {
		s.counter.latest, s.counter.previous = left.counter.latest, left.counter.previous
	}
	if !left.hasBook {
		return
	}
	s.book = new(book)
	for from := range s.book.ledgers {
		l := s.book.ledger(Side(from))
		for _, t := range left.settled[from] {
			l.restoreSettled(c.engine, t)
			l.noteSerial(t.serial)
		}
		for _, m := range left.inFlight[from] {
			l.restoreInFlight(c.engine, m.trace, m.wants)
			l.noteSerial(m.serial)
		}
	}
	s.doubt()
}

func (l *ledger) noteSerial(serial uint32) {
	if l.serial == 0 || precedes(l.serial, serial) {
		l.serial = serial
	}
}

// copyElsewhere returns nil unless the client has left another address for this one. One that uses
// both at once has two brokers, or is seen on both sides of a proxy.
func (c *Conn) copyElsewhere() *leftBehind {
	s, t := c.session, &c.engine.sessions
	t.mu.Lock()
	defer t.mu.Unlock()
	other := t.leaveOther(s)
	if t.byClient[s.roaming.client] = s; s.roaming.left {
		s.doubt() // it went elsewhere while this CONNECT waited for its answer
	}
	// To wait for the lock could deadlock, and a session that is busy has not been left.
	if other == nil || !other.mu.TryLock() {
		return nil
	}
	defer other.mu.Unlock()
	owner := other.owner
	inUse := owner != nil && !owner.ended() && time.Duration(c.now.wall-owner.lastHeard()) < quietConnection
	if inUse || other.user != c.user() || other.ownerSerial > c.serial || s.roaming.heard > other.roaming.opened {
		return nil
	}
	left := &leftBehind{hasBook: other.book != nil, trail: other.trail, counter: other.counter, expiry: other.expiry}
	if owner != nil {
		left.trail = owner.retireTrail()
	}
	if other.tail != nil {
		left.tail = &tail{messages: slices.Clone(other.tail.messages), user: other.tail.user}
	}
	if other.book != nil {
		other.book.each(func(sender Side, l *ledger) { left.copyLedger(owner, sender, l) })
	}
	return left
}

// copyLedger takes a ledger whose connection, if it is still open, is owner.
func (left *leftBehind) copyLedger(owner *Conn, sender Side, l *ledger) {
	for _, m := range l.flights.all() {
		if m.kind == decode.Publish && len(left.inFlight[sender]) < followedMessages {
			left.inFlight[sender] = append(left.inFlight[sender], message{trace: m.trace, wants: m.wants})
		}
	}
	read := uint64(neverRead)
	if owner != nil {
		read = owner.readUpTo(sender)
	}
	for place, s := range l.history.latest(followedMessages) {
		t := s.trace
		if place >= l.visit.start && s.ackEnd > read {
			t.marks |= ackLost | carried
		}
		left.settled[sender] = append(left.settled[sender], t)
	}
	slices.Reverse(left.settled[sender])
}
