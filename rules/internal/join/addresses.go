package join

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/session"
)

// A broker with no name is known by its address, and a cloud broker has several. When a client turns
// up at another address, the wire cannot say whether that is the same broker. So what was known at
// this address is put in doubt, and what the client left at the other is copied here, in doubt too.

// quietConnection is how long an open connection must have been silent to count as left behind.
const quietConnection = time.Second

// noteAddress runs at CONNECT.
func (m *Member) noteAddress() {
	if m.Endpoints().Unnamed && m.host().Sessions().Moved(m.Session, m.Connect.ClientID) {
		m.Session.Doubt()
		m.NoteSeenElsewhere()
	}
}

// leftBehind is a copy of what a client left at another address.
type leftBehind struct {
	messages  *ledger.Excerpt
	leftovers *session.Leftovers
	trail     *session.Trail
	counter   ledger.IDCounter
	expiry    uint32
}

// followClient replaces the session's messages with those that the client left at another address.
func (m *Member) followClient() {
	s := m.Session
	if s.Roaming == nil {
		return
	}
	var left *leftBehind
	m.host().Sessions().AcceptedAt(s, func(other *session.Session) { left = m.copyFrom(other) })
	if left == nil {
		return
	}
	s.ClearLedger(m.Budget())
	s.Leftovers, s.Trail, s.User, s.Expiry = left.leftovers, left.trail, m.UserHash(), left.expiry
	s.Counter.Adopt(left.counter, m.Ledger.Find(packet.Client) != nil)
	if left.messages != nil {
		s.Ledger = left.messages.Restore(m.Budget())
		s.Doubt()
	}
}

// copyFrom returns nil unless the client has left the other session's address for this one. One that uses
// both at once has two brokers, or is seen on both sides of a proxy.
func (m *Member) copyFrom(other *session.Session) *leftBehind {
	owner := OwnerOf(other)
	inUse := owner != nil && !owner.Ended() && time.Duration(m.Now.Wall-owner.LastHeard()) < quietConnection
	if inUse || other.User != m.UserHash() || other.OwnerSerial > m.Serial || m.Session.Roaming.Heard > other.Roaming.Opened {
		return nil
	}
	left := &leftBehind{trail: other.Trail, counter: other.Counter, expiry: other.Expiry}
	readUpTo := func(packet.Side) uint64 { return ledger.NeverRead }
	if owner != nil {
		left.trail, readUpTo = owner.host().RetireTrail(), owner.ReadUpTo
	}
	if other.Leftovers != nil {
		left.leftovers = &session.Leftovers{Messages: slices.Clone(other.Leftovers.Messages), User: other.Leftovers.User}
	}
	if other.Ledger != nil {
		left.messages = other.Ledger.Excerpt(readUpTo)
	}
	return left
}
