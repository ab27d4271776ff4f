package session

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Table finds sessions, and bounds them and the messages in them. Its lock is taken after a
// session's, never before; a session that no connection refers to needs no lock of its own.
type Table struct {
	budget *budget.Budget
	// nextExpiry is the first time in expiries, in Unix nanoseconds.
	nextExpiry atomic.Int64

	mu    sync.Mutex
	byKey map[packet.Digest]*Session
	// byClient holds the session where each client was last accepted, at any broker with no name.
	byClient map[uint64]*Session
	// A session with no connection is on one list: idle with all its history, trimmed to its messages in
	// flight, ended with leftovers or originals, or ended and kept only to judge Session Present.
	idle, trimmed, leftovers, ended idleList
	expiries                        expiryQueue
	// forgotten is a Bloom filter of evicted keys, so that a client is never taken for a new one.
	forgotten []uint64
	transfer  transfer
}

const (
	maxEndedSessions = 4096
	forgottenBits    = 1 << 23
	// sessionsPerReclaim bounds the work that one message can cause.
	sessionsPerReclaim = 64
)

// idleList holds sessions with no connection, the longest idle first.
type idleList struct {
	oldest, newest *Session
	count          int
}

func (l *idleList) push(s *Session) {
	s.list, s.older, s.newer = l, l.newest, nil
	if l.newest != nil {
		l.newest.newer = s
	} else {
		l.oldest = s
	}
	l.newest = s
	l.count++
}

func (l *idleList) remove(s *Session) {
	if s.older != nil {
		s.older.newer = s.newer
	} else {
		l.oldest = s.newer
	}
	if s.newer != nil {
		s.newer.older = s.older
	} else {
		l.newest = s.older
	}
	s.list, s.older, s.newer = nil, nil, nil
	l.count--
}

// Init readies the table, and lets the budget take messages from its idle sessions.
func (t *Table) Init(b *budget.Budget) {
	t.budget, t.byKey, t.byClient = b, map[packet.Digest]*Session{}, map[uint64]*Session{}
	t.nextExpiry.Store(math.MaxInt64)
	b.Idle = t
}

// Len counts the sessions that a broker may still resume.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byKey) - t.ended.count - t.leftovers.count
}

// Attach returns a client's session, and whether this is the first that we hear of the client.
func (t *Table) Attach(broker, clientID string) (s *Session, first bool) {
	key := keyOf(broker, clientID)
	t.mu.Lock()
	defer t.mu.Unlock()
	if s = t.byKey[key]; s == nil {
		s, first = &Session{key: key}, !t.mayHaveForgotten(key)
		t.byKey[key] = s
	}
	if s.list != nil {
		s.list.remove(s)
		t.unschedule(s)
	}
	s.connections, s.passedOver = s.connections+1, false
	return s, first
}

// Detach undoes Attach. It is called under the session's lock.
func (t *Table) Detach(s *Session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.transfer.noteRelease(s.key)
	if s.connections--; s.connections == 0 {
		t.enlist(s)
	} else if s.Owner == nil {
		t.updateAccount(s)
	}
}

// enlist puts a session that has no connection on the list for what is left of it.
func (t *Table) enlist(s *Session) {
	if s.list != nil {
		s.list.remove(s)
	}
	list, limit := &t.ended, min(maxEndedSessions, t.budget.Limits.Sessions)
	switch {
	case s.Ledger != nil && (s.Expiry != 0 || s.Ledger.Room() > budget.AssuredMessages):
		list = &t.idle
	case s.Leftovers != nil || s.Originals != nil:
		list, limit = &t.leftovers, t.budget.Limits.Sessions
	case s.Ledger == nil && s.OwnerSerial == 0:
		t.evict(s) // it was never accepted, and must not push out those that were
		return
	}
	list.push(s)
	t.updateAccount(s)
	t.schedule(s)
	switch {
	case list != &t.idle:
		if list.count > limit {
			t.evict(list.oldest)
		}
	case t.idle.count+t.trimmed.count > t.budget.Limits.Sessions:
		t.budget.Reached(budget.Sessions)
		if t.trimmed.count > 0 {
			t.evict(t.trimmed.oldest)
		} else {
			t.evict(t.idle.leastNeeded())
		}
	}
}

// leastNeeded returns the session to evict: the longest idle, but one with unfinished messages goes to
// the back of the list once.
func (l *idleList) leastNeeded() *Session {
	for range sessionsPerReclaim {
		s := l.oldest
		if s.passedOver || !s.Ledger.ResendDue() {
			break
		}
		l.remove(s)
		l.push(s)
		s.passedOver = true
	}
	return l.oldest
}

func (t *Table) evict(s *Session) {
	if s.list != nil {
		s.list.remove(s)
	}
	s.Ledger.Clear(t.budget)
	s.Ledger, s.Leftovers, s.Originals = nil, nil, nil
	t.closeAccount(s)
	delete(t.byKey, s.key)
	if r := s.Roaming; r != nil && t.byClient[r.client] == s {
		delete(t.byClient, r.client)
	}
	if t.forgotten == nil {
		t.forgotten = make([]uint64, forgottenBits/64)
	}
	for _, bit := range forgottenPlaces(s.key) {
		t.forgotten[bit/64] |= 1 << (bit % 64)
	}
}

func (t *Table) mayHaveForgotten(key packet.Digest) bool {
	for _, bit := range forgottenPlaces(key) {
		if t.forgotten == nil || t.forgotten[bit/64]>>(bit%64)&1 == 0 {
			return false
		}
	}
	return true
}

func forgottenPlaces(key packet.Digest) [2]uint64 {
	return [2]uint64{key.Lo % forgottenBits, key.Hi % forgottenBits}
}

// FreeMessages implements budget.IdleSessions.
func (t *Table) FreeMessages(unacked bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for range sessionsPerReclaim {
		if s := t.idle.oldest; s != nil {
			t.idle.remove(s)
			s.Ledger.DropHistory(t.budget)
			t.trimmed.push(s)
			t.updateAccount(s)
		} else if unacked && t.trimmed.count > 0 {
			t.evict(t.trimmed.oldest)
		} else {
			break
		}
		if t.budget.MessagesFit() {
			return true
		}
	}
	return false
}
