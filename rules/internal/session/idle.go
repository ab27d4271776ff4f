package session

import (
	"container/heap"
	"math"
	"time"
	"unsafe"

	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
)

// This file counts a session that has no owner against the budget, and frees it when it expires.

const (
	// sessionBytes is a session with its account, its ledger and its entries in the table.
	sessionBytes = int(unsafe.Sizeof(Session{})+unsafe.Sizeof(idleSession{})+unsafe.Sizeof(ledger.Ledger{})) + 2*budget.MapEntryBytes
	// expiryGrace allows for a broker's coarse timer, and unseenEnd for one that has yet to notice the close.
	expiryGrace = 2 * time.Second
	unseenEnd   = time.Minute
)

// idleSession is what a session needs only while it holds messages and has no owner.
type idleSession struct {
	account budget.Account
	// due is when the next part of it expires, and index is its place in the queue, or -1.
	due   int64
	index int
}

func (s *Session) measure(u *budget.Usage) {
	s.Ledger.Measure(u)
	u[budget.OriginalsPart] += s.Originals.Memory()
	if u[budget.ExchangesPart] += sessionBytes; s.Leftovers != nil {
		u[budget.ExchangesPart] += budget.MapEntryBytes + cap(s.Leftovers.Messages)*int(unsafe.Sizeof(Leftover{}))
	}
	if s.Roaming != nil {
		u[budget.ExchangesPart] += 2 * budget.MapEntryBytes
	}
}

func (t *Table) updateAccount(s *Session) {
	if s.Ledger == nil && s.Leftovers == nil && s.Originals == nil {
		t.closeAccount(s) // the list of ended sessions has a small bound of its own
		return
	}
	if s.idle == nil {
		s.idle = &idleSession{account: budget.Account{User: s}, index: -1}
	}
	var u budget.Usage
	s.measure(&u)
	s.idle.account.Set(&t.budget.Accepted, u.Total())
}

func (t *Table) closeAccount(s *Session) {
	if s.idle != nil {
		t.unschedule(s)
		s.idle.account.Set(nil, 0)
		s.idle = nil
	}
}

// Owned is for a session that has got an owner, whose account covers it from now on.
func (t *Table) Owned(s *Session) {
	// While a connection refers to the session, idle changes only under the session's lock too.
	if s.idle != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.closeAccount(s)
	}
}

// Disowned is for a session whose owner has given it up, and is still open.
func (t *Table) Disowned(s *Session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.transfer.noteRelease(s.key)
	t.updateAccount(s)
}

// Shrink frees the largest part of the session.
func (s *Session) Shrink(b *budget.Budget) {
	t, _ := b.Idle.(*Table)
	s.Lock()
	defer s.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.idle == nil || s.Owner != nil {
		return
	}
	var u budget.Usage
	s.measure(&u)
	switch part := u.Largest(); {
	case part == budget.HistoryPart:
		s.Ledger.HalveHistory(t.budget)
	case part == budget.SubscriptionsPart:
		s.Ledger.Subscriptions.Abandon()
	case part == budget.OriginalsPart && s.Originals.Len() > 1 && s.connections == 0:
		s.Originals.Halve()
	case s.connections == 0:
		t.evict(s)
		return
	default:
		s.ClearLedger(t.budget)
		s.Leftovers, s.Originals, s.AllSeen = nil, nil, false
	}
	t.updateAccount(s)
}

// ExpiryDue reports whether Expire has work.
func (t *Table) ExpiryDue(wall int64) bool { return wall >= t.nextExpiry.Load() }

// ledgerExpires returns when no broker will resume the session any more.
func (s *Session) ledgerExpires() int64 {
	if s.Ledger == nil || s.Expiry == NeverExpires {
		return math.MaxInt64
	}
	wait := time.Duration(s.Expiry)*time.Second + expiryGrace
	if !s.EndSeen {
		wait += max(unseenEnd, time.Duration(s.KeepAlive)*time.Second*3/2)
	}
	return s.Left + min(int64(wait), math.MaxInt64-max(s.Left, 0))
}

// filtersExpire has no grace, since filters can be large, and only suspicions against the broker rest on them.
func (s *Session) filtersExpire() int64 {
	if s.Ledger == nil || s.Expiry == NeverExpires || !s.Ledger.Subscriptions.Kept() {
		return math.MaxInt64
	}
	return s.ledgerExpires() - int64(expiryGrace)
}

func (s *Session) originalsExpire() int64 {
	if s.Originals == nil {
		return math.MaxInt64
	}
	return s.Left + min(int64(originals.Life), math.MaxInt64-max(s.Left, 0))
}

func (t *Table) schedule(s *Session) {
	t.unschedule(s)
	due := min(s.filtersExpire(), s.ledgerExpires(), s.originalsExpire())
	if s.Leftovers != nil {
		due = min(due, s.Leftovers.Messages[0].until) // the newest
	}
	if due != math.MaxInt64 {
		s.idle.due = due
		heap.Push(&t.expiries, s)
		t.nextExpiry.Store(t.expiries[0].idle.due)
	}
}

func (t *Table) unschedule(s *Session) {
	if s.idle != nil && s.idle.index >= 0 {
		heap.Remove(&t.expiries, s.idle.index)
	}
}

// Expire frees the filters, ledgers, leftovers and originals whose time is over.
func (t *Table) Expire(wall int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := 0; i < sessionsPerReclaim && len(t.expiries) > 0 && t.expiries[0].idle.due <= wall; i++ {
		s := t.expiries[0]
		t.unschedule(s)
		if expired := s.ledgerExpires(); expired <= wall {
			s.KeepLeftovers(expired)
			s.ClearLedger(t.budget)
		} else if s.filtersExpire() <= wall {
			s.Ledger.Subscriptions.Abandon()
		}
		if s.originalsExpire() <= wall {
			s.Originals = nil
		}
		if s.LeftoversAt(wall) == nil && s.Ledger == nil && s.Originals == nil {
			s.Trail = nil
		}
		t.enlist(s)
	}
	next := int64(math.MaxInt64)
	if len(t.expiries) > 0 {
		next = t.expiries[0].idle.due
	}
	t.nextExpiry.Store(next)
}

// expiryQueue is a heap of the sessions with no connection, by due.
type expiryQueue []*Session

func (q expiryQueue) Len() int { return len(q) }

func (q expiryQueue) Less(i, j int) bool { return q[i].idle.due < q[j].idle.due }

func (q expiryQueue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].idle.index, q[j].idle.index = i, j
}

func (q *expiryQueue) Push(item any) {
	s, _ := item.(*Session)
	s.idle.index, *q = len(*q), append(*q, s)
}

func (q *expiryQueue) Pop() any {
	last := len(*q) - 1
	s := (*q)[last]
	s.idle.index, (*q)[last], *q = -1, nil, (*q)[:last]
	return s
}
