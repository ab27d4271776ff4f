package session

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file takes the sessions of an earlier process. An idle one enters the table. For one that is still in use
// there, a CONNECT waits as it would for a store: the broker closes the other connection, and the record comes.

// Claim is a connection's wait for a record.
type Claim interface {
	// Answer returns what to do once no lock is held, or nil.
	Answer(record []byte, current bool) (then func())
	// Outdate says that another connection has asked for the session, so an answer that is unused must stay so.
	Outdate()
}

// away is a session that the earlier process has in use. It is kept until that is over and no claim is left.
type away struct {
	// ended says that the record has come. Before that a claim may have been spent, by a connection that the
	// record knows nothing of, and that one may have taken the session.
	ended, spent, taken bool
	claims              []*waiter
}

type waiter struct {
	Claim
	since int64
	// contested says that another connection may have used the session.
	contested bool
}

// followUps collects what answers leave to do.
type followUps []func()

func (list *followUps) answer(w *waiter, record []byte) {
	if w.Claim == nil {
		return
	}
	if then := w.Answer(record, record != nil && !w.contested); then != nil {
		*list = append(*list, then)
	}
}

func (list *followUps) run() {
	for _, then := range *list {
		then()
	}
}

// awaited reports whether the earlier process has the latest of a session. Both may be nil.
func (a *away) awaited(s *Session) bool {
	return a != nil && !a.ended && !a.taken && (s == nil || s.OwnerSerial == 0)
}

// NoteConnect is for a CONNECT that the session counts as unanswered, under the session's lock. It reports
// whether the connection should Await the session.
func (t *Table) NoteConnect(s *Session) (isAway bool) {
	x := &t.transfer
	if !x.importing.Load() && !x.exporting.Load() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	x.noteChange(s.key)
	a := x.away[s.key]
	if a == nil {
		return false
	}
	for _, w := range a.claims {
		w.contested = true
		w.Outdate()
	}
	return a.awaited(s)
}

// Await takes a claim, under the session's lock. So is release called.
func (t *Table) Await(s *Session, claim Claim, wall int64) (release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The session's lock has kept the record out since NoteConnect.
	x, a := &t.transfer, t.transfer.away[s.key]
	w := &waiter{Claim: claim, since: wall, contested: a.spent || len(a.claims) > 0}
	if r := s.Roaming; r != nil && t.byClient[r.client] != nil && t.byClient[r.client] != s {
		w.contested = true
	}
	a.claims, x.waiting = append(a.claims, w), append(x.waiting, w)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		w.Claim, a.spent, a.taken = nil, true, a.taken || s.OwnerSerial != 0
		a.claims = slices.DeleteFunc(a.claims, func(other *waiter) bool { return other == w })
		x.tidy(s.key)
	}
}

func (x *transfer) tidy(key packet.Digest) {
	if a := x.away[key]; a != nil && a.ended && len(a.claims) == 0 {
		delete(x.away, key)
	}
	if len(x.away) == 0 {
		x.away = nil
		x.importing.Store(false)
	}
}

// Import takes what the earlier process tells of a session.
func (t *Table) Import(state State, seed uint64) {
	var pending followUps
	defer pending.run()
	s, unlock := t.lockByKey(state.Key)
	defer unlock()
	if state.Key == forgottenKey {
		t.importForgotten(state.Extra)
		return
	}
	x, a := &t.transfer, t.transfer.away[state.Key]
	expected := a != nil && !a.ended
	switch {
	case expected && state.InUse, expected && !a.awaited(s):
	case !expected && s != nil && (s.OwnerSerial != 0 || s.connections > 0):
		// A CONNECT has reached the earlier process late, and neither process has seen all.
		s.Doubt()
		s.Originals.Forget()
		if a != nil {
			for _, w := range a.claims {
				w.Outdate()
			}
		}
		x.noteChange(state.Key)
	case state.InUse:
		t.markAway(s, state.Key)
		x.noteChange(state.Key)
	default:
		// One that was evicted may have been used here.
		t.restore(s, state, seed, expected && !a.spent && len(a.claims) <= 1 || !expected && (s != nil || !t.mayHaveForgotten(state.Key)))
		x.noteChange(state.Key)
	}
	if expected && !state.InUse {
		for _, w := range a.claims {
			pending.answer(w, state.Record)
		}
		a.ended = true
		x.tidy(state.Key)
	}
}

func (t *Table) markAway(s *Session, key packet.Digest) {
	if s != nil {
		t.evict(s)
	}
	x := &t.transfer
	if x.away == nil {
		x.away = map[packet.Digest]*away{}
	}
	x.away[key] = new(away)
	x.importing.Store(true)
}

// restore replaces a session that has had no owner here. s may be nil. Unless sure, the record is in doubt.
func (t *Table) restore(s *Session, state State, seed uint64, sure bool) {
	if s == nil {
		s = &Session{key: state.Key}
		t.byKey[s.key] = s
	}
	s.ClearLedger(t.budget)
	s.Leftovers, s.Originals, s.AllSeen = nil, nil, false
	if record, err := ledger.ParseRecord(state.Record, seed); err == nil {
		s.Restore(t.budget, record)
		s.Originals, _ = originals.ParseRecord(record.Rest) // with none, copies pass
		sure = t.importExtra(s, state.Extra) && sure
	}
	if !sure {
		s.Doubt()
		s.Originals.Forget()
	}
	if s.connections == 0 {
		t.enlist(s)
	} else {
		t.updateAccount(s)
	}
}

// GiveUpClaims answers the claims from before a time with no record.
func (t *Table) GiveUpClaims(before int64) {
	var pending followUps
	defer pending.run()
	t.mu.Lock()
	defer t.mu.Unlock()
	for x := &t.transfer; len(x.waiting) > 0 && x.waiting[0].since < before; x.waiting[0], x.waiting = nil, x.waiting[1:] {
		pending.answer(x.waiting[0], nil)
	}
}

// AwayKeys lists the sessions whose record has yet to come.
func (t *Table) AwayKeys() (keys []packet.Digest) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, a := range t.transfer.away {
		if !a.ended {
			keys = append(keys, key)
		}
	}
	return keys
}
