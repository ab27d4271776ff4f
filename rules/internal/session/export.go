package session

import (
	"sync/atomic"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file tells another process of the table's sessions, and then of each change in them. The table keeps
// all that it has, so an export can be given up at any time.

// State is a session as one process tells it to the next.
type State struct {
	Key packet.Digest
	// InUse says that a connection has the session, or has asked for it. A later State has the rest.
	InUse bool
	// Record is the session record, or nil if the session is forgotten. Extra has what a store does not keep.
	Record, Extra []byte
}

// transfer is a Table's part in an upgrade. The table's lock guards it, but for the two flags.
type transfer struct {
	exporting, importing atomic.Bool

	// due lists the sessions to tell of. isDue has those that a change has put there: to enter all at the start would
	// hold up every CONNECT, and a state that goes twice before the other process accepts does no harm. inUse has
	// those that may be known as in use.
	due          []packet.Digest
	isDue, inUse map[packet.Digest]bool
	wake         func()

	// away has the sessions that the earlier process still uses, and waiting the claims on them, oldest first.
	away    map[packet.Digest]*away
	waiting []*waiter
}

// Exporting reports whether another process waits for the sessions.
func (t *Table) Exporting() bool { return t.transfer.exporting.Load() }

// StartExport makes every session due, the longest idle first. wake is told of each that becomes due later.
func (t *Table) StartExport(wake func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	x := &t.transfer
	x.due, x.isDue, x.inUse, x.wake = make([]packet.Digest, 0, len(t.byKey)), map[packet.Digest]bool{}, map[packet.Digest]bool{}, wake
	for _, list := range []*idleList{&t.ended, &t.leftovers, &t.trimmed, &t.idle} {
		for s := list.oldest; s != nil; s = s.newer {
			x.due = append(x.due, s.key)
		}
	}
	for key, s := range t.byKey {
		if s.list == nil {
			x.due = append(x.due, key)
		}
	}
	for key := range x.away {
		x.due = append(x.due, key)
	}
	if t.forgotten != nil {
		// It comes last, since a record that it may match is taken in doubt.
		x.due = append(x.due, forgottenKey)
	}
	x.exporting.Store(true)
}

// StopExport undoes StartExport.
func (t *Table) StopExport() {
	t.mu.Lock()
	defer t.mu.Unlock()
	x := &t.transfer
	x.exporting.Store(false)
	x.due, x.isDue, x.inUse, x.wake = nil, nil, nil, nil
}

// noteChange is for a session that a CONNECT asks for, or that the earlier process has told of.
func (x *transfer) noteChange(key packet.Digest) {
	if x.exporting.Load() && !x.isDue[key] {
		x.due, x.isDue[key] = append(x.due, key), true
		x.wake()
	}
}

// noteRelease is for a connection that lets go. One that had given the session up before tells nothing new,
// and a second record would put in doubt what the other process has done with the first.
func (x *transfer) noteRelease(key packet.Digest) {
	if x.inUse[key] {
		x.noteChange(key)
	}
}

// ExportNext returns the session that is due first, as it is now.
func (t *Table) ExportNext(seed uint64, wall int64) (state State, found bool) {
	x := &t.transfer
	t.mu.Lock()
	if len(x.due) == 0 {
		x.due = nil
		t.mu.Unlock()
		return state, false
	}
	state.Key, x.due = x.due[0], x.due[1:]
	t.mu.Unlock()

	s, unlock := t.lockByKey(state.Key)
	defer unlock()
	if !x.exporting.Load() {
		return state, false
	}
	if state.Key == forgottenKey {
		state.Extra = t.exportForgotten()
		return state, true
	}
	delete(x.isDue, state.Key)
	if state.InUse = x.away[state.Key].awaited(s) || s != nil && (s.Owner != nil || s.Unanswered > 0); state.InUse {
		x.inUse[state.Key] = true
		return state, true
	}
	if delete(x.inUse, state.Key); s != nil {
		state.Record, state.Extra = s.Export(seed, wall), t.exportExtra(s)
	}
	return state, true
}

// lockByKey locks a session, if there is one, and the table.
func (t *Table) lockByKey(key packet.Digest) (s *Session, unlock func()) {
	for t.mu.Lock(); ; s.Unlock() {
		if s = t.byKey[key]; s == nil {
			return nil, t.mu.Unlock
		}
		t.mu.Unlock()
		s.Lock()
		if t.mu.Lock(); t.byKey[key] == s {
			return s, func() {
				t.mu.Unlock()
				s.Unlock()
			}
		}
	}
}
