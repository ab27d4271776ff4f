package session

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// leftoverLife is how long a Leftover is kept.
const leftoverLife = 15 * time.Minute

// latestLeftovers is how many finished messages are kept of a client that has unique topics.
const latestLeftovers = 8

// Leftovers are the messages that a client had not finished when its MQTT session ended. Its program may
// send them again.
type Leftovers struct {
	// Messages has the newest first.
	Messages []Leftover
	User     uint64
}

// Leftover is one of them.
type Leftover struct {
	ledger.Entry
	// Finished says that the client may well have had its ack.
	Finished bool
	// until is when it is forgotten, in Unix nanoseconds.
	until int64
}

// Completed reports whether the broker accepted the message, though its sender never heard so.
func (m *Leftover) Completed() bool { return m.AckSeenLost() && !m.Has(ledger.Rejected) }

// KeepLeftovers notes what the client leaves unfinished in a ledger that is about to be cleared.
func (s *Session) KeepLeftovers(wall int64) {
	l := s.Ledger.Find(packet.Client)
	if l == nil {
		return
	}
	var left []Leftover
	for _, e := range l.Unfinished() {
		left = append(left, Leftover{Entry: e, until: wall + int64(leftoverLife)})
	}
	// On a unique topic the latest may come again too, whatever became of their acks.
	for _, m := range l.History.Latest(min(latestLeftovers, ledger.MaxUnfinished-len(left))) {
		if s.UniqueTopics && m.Content.Known() && !m.Has(ledger.AckLost|ledger.Rejected) {
			left = append(left, Leftover{Entry: m.Entry, Finished: true, until: wall + int64(leftoverLife)})
		}
	}
	if len(left) == 0 {
		return
	}
	if older := s.LeftoversAt(wall); older != nil && older.User == s.User {
		left = append(left, older.Messages[:min(len(older.Messages), ledger.MaxUnfinished-len(left))]...)
	}
	s.Leftovers = &Leftovers{Messages: left, User: s.User}
}

// LeftoversAt forgets those whose time is over, and returns the rest or nil.
func (s *Session) LeftoversAt(wall int64) *Leftovers {
	if l := s.Leftovers; l != nil {
		if l.Messages = slices.DeleteFunc(l.Messages, func(m Leftover) bool { return m.until <= wall }); len(l.Messages) == 0 {
			s.Leftovers = nil
		}
	}
	return s.Leftovers
}
