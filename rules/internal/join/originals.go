package join

import (
	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file gives a connection its session's originals, which outlast a clean CONNECT.

// followsOriginals reports whether the connection's messages will be entered there.
func (m *Member) followsOriginals() bool {
	return m.Policy.Copies() != policy.Ignored && !m.Is(state.Restarted)
}

func (m *Member) originalsUser() uint64 { return xxh3.HashStringSeed(m.host().Subject(), m.UserHash()) }

// OriginalsLoaded reports whether an accepted connection has joined its session, and has all that a store will tell of it.
func (m *Member) OriginalsLoaded() bool {
	if cl := m.claim; cl != nil && cl.forOriginals {
		if !cl.ready() && !m.DueOrArm(m.ConnackAt+delivery.StoreTimeout) {
			return false
		}
		data, current := cl.take()
		record, _ := ledger.ParseRecord(data, m.Seed)
		cl.forOriginals = false
		m.applyOriginals(record, current)
	}
	return !m.Is(state.Unanswered)
}

// applyOriginals takes a store's record, or nil.
func (m *Member) applyOriginals(record *ledger.Record, current bool) {
	switch s := m.Session; {
	case record == nil || !current:
		s.Originals.Forget()
	case !s.Originals.Wrote(record.Rest):
		s.Originals, _ = originals.ParseRecord(record.Rest) // with none, copies pass
	}
}

// KnownOriginals returns the session's, or nil if it has none of this user.
func (m *Member) KnownOriginals() *originals.Table {
	if s := m.Session; s != nil && s.Originals != nil && s.Originals.User == m.originalsUser() {
		return s.Originals
	}
	return nil
}

// Originals is KnownOriginals, but gives the session's owner new ones in place of none.
func (m *Member) Originals() *originals.Table {
	if s := m.Session; m.KnownOriginals() == nil && m.Owns() {
		if s.Originals == nil {
			s.Originals = new(originals.Table)
		}
		s.Originals.ChangeUser(m.originalsUser())
	}
	return m.KnownOriginals()
}

// Wake asks for a Tick.
func (m *Member) Wake() {
	if waker := m.host().Waker(); waker != nil {
		waker.Wake()
	}
}
