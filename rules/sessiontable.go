package rules

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
)

// sessionTable finds sessions, and bounds them and the messages in them. Its lock is taken after a
// session's, never before; a session that no connection refers to needs no lock of its own.
type sessionTable struct {
	engine *Engine
	keys   [2]maphash.Seed
	// messages counts the room for messages that all books hold.
	messages atomic.Int64
	// nextExpiry is the first time in expiries, in Unix nanoseconds.
	nextExpiry atomic.Int64

	mu    sync.Mutex
	byKey map[digest]*session
	// byClient holds the session where each client was last accepted, at any broker with no name.
	byClient map[uint64]*session
	// A session with no connection is on one shelf, the longest idle first: idle with all its
	// history, trimmed to what is owed, ended with a tail, or ended and kept only to judge Session Present.
	idle, trimmed, tails, ended shelf
	expiries                    expiryQueue
	// forgotten is a Bloom filter of evicted keys, so that a client is never taken for a new one.
	forgotten []uint64
}

const (
	maxEndedSessions = 4096
	forgottenBits    = 1 << 23
	// sessionsPerReclaim bounds the work that one message can cause.
	sessionsPerReclaim = 64
)

type place struct {
	key          digest
	shelf        *shelf
	older, newer *session
	// idle is set while the session has an account.
	idle *idleSession
}

type shelf struct {
	oldest, newest *session
	count          int
}

func (sh *shelf) push(s *session) {
	s.shelf, s.older, s.newer = sh, sh.newest, nil
	if sh.newest != nil {
		sh.newest.newer = s
	} else {
		sh.oldest = s
	}
	sh.newest = s
	sh.count++
}

func (sh *shelf) remove(s *session) {
	if s.older != nil {
		s.older.newer = s.newer
	} else {
		sh.oldest = s.newer
	}
	if s.newer != nil {
		s.newer.older = s.older
	} else {
		sh.newest = s.older
	}
	s.shelf, s.older, s.newer = nil, nil, nil
	sh.count--
}

func (t *sessionTable) init(e *Engine) {
	t.engine, t.byKey, t.byClient = e, map[digest]*session{}, map[uint64]*session{}
	t.nextExpiry.Store(math.MaxInt64)
	t.keys = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
}

func (t *sessionTable) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byKey) - t.ended.count - t.tails.count
}

// attach returns a client's session, and whether this is the first that we hear of the client.
func (t *sessionTable) attach(broker, clientID string) (s *session, first bool) {
	name := [2]string{broker, clientID}
	key := digest{maphash.Comparable(t.keys[0], name), maphash.Comparable(t.keys[1], name)}
	t.mu.Lock()
	defer t.mu.Unlock()
	if s = t.byKey[key]; s == nil {
		s, first = &session{place: place{key: key}}, !t.mayHaveForgotten(key)
		t.byKey[key] = s
	}
	if s.shelf != nil {
		s.shelf.remove(s)
		t.unschedule(s)
	}
	s.connections, s.reprieved = s.connections+1, false
	return s, first
}

// detach is called under the session's lock.
func (t *sessionTable) detach(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.connections--; s.connections == 0 {
		t.shelve(s)
	} else if s.owner == nil {
		t.charge(s)
	}
}

// shelve files a session that has no connection by what is left of it.
func (t *sessionTable) shelve(s *session) {
	if s.shelf != nil {
		s.shelf.remove(s)
	}
	shelf, limit := &t.ended, min(maxEndedSessions, t.engine.limits.Sessions)
	switch {
	case s.book != nil && (s.expiry != 0 || s.book.room() > assuredRoom):
		shelf = &t.idle
	case s.tail != nil:
		shelf, limit = &t.tails, t.engine.limits.Sessions
	case s.book == nil && s.ownerSerial == 0:
		t.evict(s) // it was never accepted, and must not push out those that were
		return
	}
	shelf.push(s)
	t.charge(s)
	t.schedule(s)
	switch {
	case shelf != &t.idle:
		if shelf.count > limit {
			t.evict(shelf.oldest)
		}
	case t.idle.count+t.trimmed.count > t.engine.limits.Sessions:
		t.engine.reached(limitSessions)
		if t.trimmed.count > 0 {
			t.evict(t.trimmed.oldest)
		} else {
			t.evict(t.idle.leastNeeded())
		}
	}
}

// leastNeeded returns the session to evict: the longest idle, but one with unfinished messages goes to
// the back of the shelf once.
func (sh *shelf) leastNeeded() *session {
	for range sessionsPerReclaim {
		s := sh.oldest
		if s.reprieved || !s.book.unfinished() {
			break
		}
		sh.remove(s)
		sh.push(s)
		s.reprieved = true
	}
	return sh.oldest
}

func (t *sessionTable) evict(s *session) {
	if s.shelf != nil {
		s.shelf.remove(s)
	}
	s.book.release(t.engine)
	s.book, s.tail = nil, nil
	t.discharge(s)
	delete(t.byKey, s.key)
	if r := s.roaming; r != nil && t.byClient[r.client] == s {
		delete(t.byClient, r.client)
	}
	if t.forgotten == nil {
		t.forgotten = make([]uint64, forgottenBits/64)
	}
	for _, bit := range forgottenPlaces(s.key) {
		t.forgotten[bit/64] |= 1 << (bit % 64)
	}
}

func (t *sessionTable) mayHaveForgotten(key digest) bool {
	for _, bit := range forgottenPlaces(key) {
		if t.forgotten == nil || t.forgotten[bit/64]>>(bit%64)&1 == 0 {
			return false
		}
	}
	return true
}

func forgottenPlaces(key digest) [2]uint64 {
	return [2]uint64{key.lo % forgottenBits, key.hi % forgottenBits}
}

// assuredRoom is how many messages a table may hold whatever the budget, so that busy connections
// cannot starve quiet ones.
const assuredRoom = 16

// reserve takes room for n more messages, for a table that has room for held. If the budget is spent,
// idle sessions give up their settled history, and for a message in flight even what they owe.
func (t *sessionTable) reserve(n, held int, inFlight bool) bool {
	budget := int64(t.engine.limits.TotalHistory)
	if t.messages.Add(int64(n)) <= budget || held+n <= assuredRoom {
		return true
	}
	t.engine.reached(limitTotalHistory)
	t.mu.Lock()
	defer t.mu.Unlock()
	for range sessionsPerReclaim {
		if s := t.idle.oldest; s != nil {
			t.idle.remove(s)
			s.book.trim(t.engine)
			t.trimmed.push(s)
			t.charge(s)
		} else if inFlight && t.trimmed.count > 0 {
			t.evict(t.trimmed.oldest)
		} else {
			break
		}
		if t.messages.Load() <= budget {
			return true
		}
	}
	t.refund(n)
	return false
}

func (t *sessionTable) refund(n int) {
	if n != 0 {
		t.messages.Add(-int64(n))
	}
}
