// Package session keeps what is known of each client between its connections, and frees it when it
// expires or a limit is reached. It knows no connection: package join says which one owns a session.
package session

import (
	"sync"
	"sync/atomic"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Session is what is known of one client identifier at one broker. Its lock is taken after a
// connection's, and before the Table's.
type Session struct {
	sync.Mutex
	// Owner is the accepted connection that opened last, while it is open. Only package join knows its type.
	Owner any
	// OwnerSerial stays when the owner closes.
	OwnerSerial uint64
	// FirstSerial is that of the connection on which the Ledger began.
	FirstSerial uint64
	Ledger      *ledger.Ledger
	// User is a hash of the user name that the Ledger belongs to, under the seed of its contents.
	User uint64
	// Left is when the last owner closed, in Unix nanoseconds.
	Left int64
	// Unanswered counts the CONNECTs on open connections that have had no answer.
	Unanswered int32
	Early      EarlyIDs
	// Expiry and KeepAlive are the last owner's, in seconds.
	Expiry    uint32
	KeepAlive uint16
	// Counter follows the client's identifiers. It outlasts an MQTT session, as the client's outbox can.
	Counter   ledger.IDCounter
	Takeovers *Takeovers
	Trail     *Trail
	Leftovers *Leftovers
	// Originals is set for a client whose copies are repaired, or have been killed.
	Originals *originals.Table
	// Roaming is set for a broker with no name.
	Roaming *Roaming
	// UniqueTopics says that the last owner's policy has some.
	UniqueTopics bool
	// AllSeen says that nothing has gone unseen since the last owner was accepted.
	AllSeen bool
	// EndSeen says that the broker knows of the last owner's end, so that the expiry runs from Left.
	EndSeen bool

	// The Table's lock guards the rest. passedOver says that the session has been spared one eviction.
	passedOver bool
	// connections counts those that refer to it.
	connections  int32
	key          packet.Digest
	list         *idleList
	older, newer *Session
	// idle is set while the session has an account.
	idle *idleSession
}

// NeverExpires is the Expiry of a session that the broker keeps for ever.
const NeverExpires = ^uint32(0)

// Trail holds the summaries of the last connections' packets. They are of a public type, which only
// package rules can name.
type Trail struct{ Packets atomic.Value }

// NoteAccepted notes the terms on which a new owner has the session.
func (s *Session) NoteAccepted(user uint64, expiry uint32, hadGap bool) {
	s.User, s.Expiry, s.AllSeen = user, expiry, !hadGap
}

// NoteLeft notes when and how the owner gave the session up.
func (s *Session) NoteLeft(wall int64, keepAlive uint16, endSeen, hadGap bool) {
	s.Left, s.KeepAlive, s.EndSeen, s.AllSeen = wall, keepAlive, endSeen, s.AllSeen && !hadGap
}

// Doubt notes that either side may have finished with its messages unseen.
func (s *Session) Doubt() {
	s.AllSeen = false
	s.Ledger.Doubt()
}

// ClearLedger forgets the messages.
func (s *Session) ClearLedger(b *budget.Budget) {
	s.Ledger.Clear(b)
	s.Ledger = nil
}

// Suspend keeps no more of a session whose owner has left than its next connection can need.
func (s *Session) Suspend(b *budget.Budget, version decode.Version, wall int64) {
	if s.Originals != nil && !s.Originals.Trim(wall, s.Expiry != 0) {
		s.Originals = nil
	}
	// A session that ends with its connection may still be resumed, by a CONNECT that outruns the close.
	switch inFlight := s.Ledger.InFlight(); {
	case s.Expiry != 0:
	case s.Unanswered > 0:
		s.AllSeen = false
	case version == decode.V5 && inFlight > 0 && inFlight <= budget.AssuredMessages:
		s.KeepLeftovers(wall)
		s.Ledger.DropHistory(b)
		s.Ledger.Subscriptions.Abandon()
	default:
		s.KeepLeftovers(wall)
		if s.ClearLedger(b); s.Leftovers == nil && s.Originals == nil {
			s.Trail = nil
		}
		return
	}
	s.Ledger.EndConn(b)
}

// Export returns the record of a session that has no owner.
func (s *Session) Export(seed uint64, wall int64) []byte {
	return s.Originals.AppendRecord(s.Ledger.Export(ledger.Header{User: s.User, Left: s.Left, Expiry: s.Expiry}, seed), wall)
}

// Restore replaces a session that has no owner with a record.
func (s *Session) Restore(b *budget.Budget, r *ledger.Record) {
	s.ClearLedger(b)
	s.User, s.Left, s.Expiry = r.User, r.Left, r.Expiry
	s.Ledger = r.Restore(b)
}
