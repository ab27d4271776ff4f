package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// Store keeps sessions where several engines can reach them.
type Store interface {
	// Claim is called at each CONNECT that names a session, and must not block. It calls loaded once,
	// at once or from any goroutine, but not inside a release or another Claim: with the session's record,
	// or nil if there is none or the store failed. current promises that no connection has used the
	// session since the record was written, or, with nil, that there is no record. Until then verdicts
	// wait, for 2s at most while the connection is open, and a packet that may be killed is held.
	//
	// The engine calls release once, when the connection is done with the session, and it must not block
	// either. That may be inside loaded. It gets the new record, or nil if this connection cannot vouch
	// for the session, which then stays stale.
	Claim(key string, loaded func(record []byte, current bool)) (release func(record []byte))
}

// storePatience is how long after CONNACK verdicts wait for the Store.
const storePatience = 2 * time.Second

// claim is a connection's request to the Store. Its lock is the last that anyone takes.
type claim struct {
	release func(record []byte)
	// size is that of record.
	size atomic.Int64

	mu                sync.Mutex
	link              Link
	record            []byte
	answered, current bool
	// closing is the connection, if the rest of its Close waits for the answer.
	closing *Conn
}

func (c *Conn) claimFromStore() {
	if c.engine.options.Store == nil {
		return
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q", c.brokerName(), c.hello.clientID))
	c.claim = &claim{link: c.info.Link}
	c.claim.release = c.engine.options.Store.Claim(hex.EncodeToString(key[:]), c.claim.load)
}

func (cl *claim) load(record []byte, current bool) {
	if c := cl.answer(record, current); c != nil {
		c.lock()
		defer c.unlock()
		c.finishClose()
	}
}

func (cl *claim) answer(record []byte, current bool) (closing *Conn) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.answered {
		return nil
	}
	cl.record, cl.answered, cl.current = record, true, current
	cl.size.Store(int64(len(record)))
	if cl.link != nil {
		cl.link.Wake()
	}
	return cl.closing
}

// closeAfterStore reports whether the rest of Close must wait for the Store's answer. A device that
// connects, publishes and leaves can be quicker than the Store.
func (c *Conn) closeAfterStore() bool {
	cl := c.claim
	if cl == nil || c.session.owner == c || c.stopped() {
		return false
	}
	var last closedLink
	for to := range last {
		last[to].bytes, last[to].known = c.delivered(Side(to))
	}
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if !cl.answered {
		cl.closing, cl.link, c.info.Link, c.deadline = c, nil, &last, never
	}
	return !cl.answered
}

// closedLink holds a Link's last word.
type closedLink [2]struct {
	bytes uint64
	known bool
}

func (l *closedLink) Delivered(to Side) (uint64, bool) { return l[to].bytes, l[to].known }
func (l *closedLink) Wake()                            {}

func (cl *claim) ready() bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return cl.answered
}

// take returns the answer so far. A later one is too late, and is ignored.
func (cl *claim) take() (record []byte, current bool) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	record, current = cl.record, cl.current
	cl.record, cl.answered, cl.current, cl.link = nil, true, false, nil
	cl.size.Store(0)
	return record, current
}

func (c *Conn) awaitStore() {
	if c.claim != nil && c.is(deferring) {
		c.joinWhenReady()
		if c.streams[Broker].ended {
			c.ripenAll()
			c.yieldToStore()
		}
	}
}

// applyStore brings the session up to date with the Store's answer, and reports whether it is current.
// If not, another node may have served the client, and what is owed is in doubt.
func (c *Conn) applyStore() bool {
	if c.claim == nil {
		return true
	}
	s := c.session
	data, current := c.claim.take()
	if data != nil || !current {
		c.facts &^= firstSeen
	}
	record, err := parseRecord(data)
	usable := err == nil && record.SeedCheck == seedCheck(c.seed)
	if usable && (current || s.book == nil || record.Left > s.left) {
		s.restore(c.engine, record)
	}
	if !current || !usable {
		s.doubt()
	}
	return current
}

// yieldToStore gives up the session once the broker has closed this connection or accepted a later
// one. That one waits for the record, and a client whose link is dead may never close.
func (c *Conn) yieldToStore() {
	if s := c.session; c.claim != nil && s.owner == c {
		c.handOver()
		s.shelve(c)
		c.releaseToStore(true, false)
		c.engine.sessions.disown(s)
	}
}

// releaseToStore writes the session back. A connection that never owned it passes on the record that
// it was given, with the doubt that it has cast.
func (c *Conn) releaseToStore(owned, inDoubt bool) {
	if c.claim == nil {
		return
	}
	s := c.session
	vouched := owned
	if !owned && s.owner == nil && c.phase != accepted {
		vouched = c.applyStore()
		if inDoubt || c.hello.flags.Clean() {
			s.doubt()
		}
	}
	c.claim.take()
	var record []byte
	if vouched {
		record = s.export(c.seed)
	}
	c.claim.release(record)
	c.claim = nil
}
