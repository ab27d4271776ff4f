package rules

import (
	"container/heap"
	"math"
	"time"
	"unsafe"
)

// This file charges a session that has no owner to the budget, and frees it when it expires. All of it
// runs under the sessionTable's lock.

const (
	// sessionBytes is a session with its account, its book and its place in the tables.
	sessionBytes = int(unsafe.Sizeof(session{})+unsafe.Sizeof(idleSession{})+unsafe.Sizeof(book{})) + 2*mapEntryBytes
	// expiryGrace allows for a broker's coarse timer, and unseenEnd for one that has yet to notice the close.
	expiryGrace = 2 * time.Second
	unseenEnd   = time.Minute
)

// idleSession is what a session needs only while it holds messages and has no owner.
type idleSession struct {
	account
	// due is when its book or its tail expires, and index is its place in the queue, or -1.
	due   int64
	index int
}

func (s *session) measure(u *usage) {
	u.addBook(s.book)
	if u[exchangesPart] += sessionBytes; s.tail != nil {
		u[exchangesPart] += mapEntryBytes + cap(s.tail.messages)*int(unsafe.Sizeof(tailMessage{}))
	}
	if s.roaming != nil {
		u[exchangesPart] += 2 * mapEntryBytes
	}
}

func (t *sessionTable) charge(s *session) {
	if s.book == nil && s.tail == nil {
		t.discharge(s) // the shelf of ended sessions has a small bound of its own
		return
	}
	if s.idle == nil {
		s.idle = &idleSession{account: account{user: s}, index: -1}
	}
	var u usage
	s.measure(&u)
	s.idle.set(&t.engine.budget.accepted, u.total())
}

func (t *sessionTable) discharge(s *session) {
	if s.idle != nil {
		t.unschedule(s)
		s.idle.set(nil, 0)
		s.idle = nil
	}
}

// claim is for a session that has got an owner, whose account covers it from now on.
func (t *sessionTable) claim(s *session) {
	// While a connection refers to the session, idle changes only under the session's lock too.
	if s.idle != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.discharge(s)
	}
}

// disown is for a session whose owner has given it up, and is still open.
func (t *sessionTable) disown(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.charge(s)
}

func (s *session) giveWay(e *Engine) {
	t := &e.sessions
	s.mu.Lock()
	defer s.mu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.idle == nil || s.owner != nil {
		return
	}
	var u usage
	s.measure(&u)
	switch part := u.largest(); {
	case part == historyPart:
		s.book.halveHistory(e)
	case part == subscriptionsPart:
		s.book.subscriptions.spoil()
	case s.connections == 0:
		t.evict(s)
		return
	default:
		s.book.release(e)
		s.book, s.tail, s.certain = nil, nil, false
	}
	t.charge(s)
}

// bookExpires returns when no broker will resume the session any more.
func (s *session) bookExpires() int64 {
	if s.book == nil || s.expiry == neverExpires {
		return math.MaxInt64
	}
	wait := time.Duration(s.expiry)*time.Second + expiryGrace
	if !s.endSeen {
		wait += max(unseenEnd, time.Duration(s.keepAlive)*time.Second*3/2)
	}
	return s.left + min(int64(wait), math.MaxInt64-max(s.left, 0))
}

func (t *sessionTable) schedule(s *session) {
	t.unschedule(s)
	due := s.bookExpires()
	if s.tail != nil {
		due = min(due, s.tail.messages[0].until) // the newest
	}
	if due != math.MaxInt64 {
		s.idle.due = due
		heap.Push(&t.expiries, s)
		t.nextExpiry.Store(t.expiries[0].idle.due)
	}
}

func (t *sessionTable) unschedule(s *session) {
	if s.idle != nil && s.idle.index >= 0 {
		heap.Remove(&t.expiries, s.idle.index)
	}
}

// expire frees the books and the tails whose time is over.
func (t *sessionTable) expire(wall int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := 0; i < sessionsPerReclaim && len(t.expiries) > 0 && t.expiries[0].idle.due <= wall; i++ {
		s := t.expiries[0]
		t.unschedule(s)
		if expired := s.bookExpires(); expired <= wall {
			s.keepTail(expired)
			s.book.release(t.engine)
			s.book = nil
		}
		if s.pruneTail(wall); s.book == nil && s.tail == nil {
			s.trail = nil
		}
		t.shelve(s)
	}
	next := int64(math.MaxInt64)
	if len(t.expiries) > 0 {
		next = t.expiries[0].idle.due
	}
	t.nextExpiry.Store(next)
}

// expiryQueue is a heap of the sessions on the shelves, by due.
type expiryQueue []*session

func (q expiryQueue) Len() int           { return len(q) }
func (q expiryQueue) Less(i, j int) bool { return q[i].idle.due < q[j].idle.due }

func (q expiryQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].idle.index, q[j].idle.index = i, j
}

func (q *expiryQueue) Push(item any) {
	s, _ := item.(*session)
	s.idle.index, *q = len(*q), append(*q, s)
}

func (q *expiryQueue) Pop() any {
	last := len(*q) - 1
	s := (*q)[last]
	s.idle.index, (*q)[last], *q = -1, nil, (*q)[:last]
	return s
}
