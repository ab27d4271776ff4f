package rules

import (
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
)

// session is what is known of one client identifier at one broker. It outlives connections.
type session struct {
	mu sync.Mutex
	// owner is the accepted connection that opened last, while it is open.
	owner *Conn
	// ownerSerial stays when the owner closes.
	ownerSerial uint64
	// founder is the serial of the connection on which the book began.
	founder uint64
	book    *book
	// user is a hash of the user name that the book belongs to, under the seed of its contents.
	user uint64
	// left is when the last owner closed, in Unix nanoseconds, and expiry its Session Expiry Interval.
	left   int64
	expiry uint32
	// keepAlive is the last owner's.
	keepAlive uint16
	// unanswered counts the CONNECTs on open connections that have had no answer.
	unanswered int32
	// certain says that all that happened since the last owner was accepted has been seen.
	certain bool
	// endSeen says that the broker closed the last owner's connection, so its expiry runs from left.
	endSeen bool
	// reprieved says that it has been passed over for eviction, under the sessionTable's lock.
	reprieved bool
	// connections counts those that refer to it, under the sessionTable's lock.
	connections int32
	takeovers   *takeovers
	trail       *pastTrail
	tail        *tail
	counter     idCounter
	// roaming is set for a broker with no name.
	roaming *roaming

	place // in the sessionTable, under its lock
}

// doubt notes that either side may have finished with what it owes, unseen.
func (s *session) doubt() {
	s.certain = false
	if s.book != nil {
		s.book.doubt()
	}
}

func (c *Conn) user() uint64 { return xxh3.HashStringSeed(c.hello.username, c.seed) }

// announce finds the session that a CONNECT names. Until it is accepted, nothing in it changes.
func (c *Conn) announce() {
	if !c.hello.readable || c.hello.clientID == "" {
		return
	}
	s, first := c.engine.sessions.attach(c.brokerName(), c.hello.clientID)
	s.mu.Lock()
	c.session = s
	s.unanswered++
	c.facts |= unanswered
	if first {
		c.facts |= firstSeen
	}
	c.noteAddress()
	c.noteRival()
	c.claimFromStore()
}

func (c *Conn) noteAnswer() {
	if c.is(unanswered) {
		c.facts &^= unanswered
		c.session.unanswered--
	}
}

// joinWhenReady joins the session once CONNACK has accepted the client and the Store has answered.
func (c *Conn) joinWhenReady() {
	if c.phase != accepted || c.session != nil && !c.is(unanswered) {
		return
	}
	if s := c.session; c.claim != nil && s.owner != nil && s.ownerSerial < c.serial {
		s.owner.yieldToStore()
	}
	if c.hello.flags.Clean() || c.claim == nil || c.claim.ready() || c.reached(c.answered+storePatience) {
		c.join()
	}
}

// join makes an accepted connection its session's owner, and judges the packets that waited for that.
func (c *Conn) join() {
	s := c.session
	c.noteAnswer()
	switch {
	case s == nil:
		if c.book == nil {
			c.book = new(book)
		}
	case c.serial < s.ownerSerial:
		c.facts |= outOfTurn
		s.doubt()
		c.dropBook()
	default:
		c.takeOver(s)
	}
	c.replayEarly()
}

func (c *Conn) takeOver(s *session) {
	if old := s.owner; old != nil {
		old.handOver()
	}
	if !c.hello.flags.Clean() {
		c.applyStore()
	} else if c.claim != nil {
		c.claim.take()
	}
	c.followClient()
	c.inheritTrail(s.trail)
	// MQTT 3.1 has no Session Present to say that a clean session ended with the takeover.
	lasted := c.is(resumed) || !c.is(sessionGone) && s.expiry != 0
	carried := s.book != nil && !c.hello.flags.Clean() && lasted && s.user == c.user()
	if carried {
		c.dropBook()
		c.book = s.book
		c.book.resume(c)
	} else {
		s.keepTail(c.now.wall)
		s.book.release(c.engine)
		s.founder = c.serial
		if c.book == nil {
			c.book = new(book)
		}
	}
	if c.is(firstSeen) && c.is(sessionGone) && !c.is(blurred) {
		c.facts |= newSession
	}
	s.owner, s.ownerSerial, s.book = c, c.serial, c.book
	s.user, s.expiry, s.certain = c.user(), c.hello.expiry, !c.is(blurred)
	c.engine.sessions.claim(s)
	if s.roaming != nil {
		s.roaming.opened = c.opened.Time.UnixNano()
	}
	c.adoptTail()
}

// handOver ends a connection's ownership, as it closes or is taken over. The session's lock guards it.
func (c *Conn) handOver() {
	s := c.session
	if c.markLostAcks(); !c.is(closed) {
		c.keepUnfinished()
	}
	c.book.keepOldest(c.engine)
	if s.trail = c.retireTrail(); s.roaming != nil {
		s.roaming.heard = c.lastHeard()
	}
	s.keepAlive = c.hello.keepAlive
	s.left, s.endSeen = c.now.wall, c.streams[Broker].ended || c.streams[Client].disconnected
	if c.is(blurred) {
		s.certain = false
	}
	s.owner, c.book = nil, nil
	if !c.is(closed) {
		c.updateAccount()
	}
}

// dropBook lets go of a book that no session holds.
func (c *Conn) dropBook() {
	if c.session == nil || c.session.book != c.book {
		c.book.release(c.engine)
	}
	c.book = nil
}

func (c *Conn) leaveSession() {
	s := c.session
	if s == nil {
		c.dropBook()
		return
	}
	owned := s.owner == c
	// The broker may have accepted a CONNECT whose answer we never saw.
	inDoubt := c.is(unanswered | outOfTurn)
	c.noteAnswer()
	if owned {
		c.handOver()
		s.shelve(c)
	}
	c.dropBook()
	if inDoubt {
		s.doubt()
	}
	c.releaseToStore(owned, inDoubt)
	c.session = nil
	c.engine.sessions.detach(s)
	s.mu.Unlock()
}

// shelve keeps no more of a session than its next connection can need.
func (s *session) shelve(c *Conn) {
	// A session that ends with its connection may still be resumed, by a CONNECT that outruns the close.
	switch owes := s.book.inFlight(); {
	case s.expiry != 0:
	case s.unanswered > 0:
		s.certain = false
	case c.version() == decode.V5 && owes > 0 && owes <= assuredRoom:
		s.keepTail(c.now.wall)
		s.book.trim(c.engine)
		s.book.subscriptions.spoil()
	default:
		s.keepTail(c.now.wall)
		s.book.release(c.engine)
		if s.book = nil; s.tail == nil {
			s.trail = nil
		}
		return
	}
	s.book.shrink(c.engine)
}
