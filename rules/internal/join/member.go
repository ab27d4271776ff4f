// Package join decides which connection owns a session: it finds the session that a CONNECT names, takes it
// over from an earlier connection, another broker address or a store, and gives it back at the end.
package join

import (
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/session"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// Member is a connection's state and messages, with its claim on a session.
type Member struct {
	delivery.Tracker
	claim *claim
}

// Host is what a Member's state.Host must offer besides.
type Host interface {
	Sessions() *session.Table
	// Store returns nil if there is none.
	Store() Store
	// Waker may return nil.
	Waker() Waker
	// RetireTrail returns the packet summaries that the session's next connection starts with, or nil.
	// InheritTrail takes them there.
	RetireTrail() *session.Trail
	InheritTrail(*session.Trail)
	// UpdateAccount tells the budget what the connection holds.
	UpdateAccount()
	// Subject is that of the client's certificate.
	Subject() string
	// Leaving runs first in Leave.
	Leaving()
	// FinishClose does the rest of a Close that has waited for the store. It takes the locks.
	FinishClose()
}

// Rules lists the rules of this package.
var Rules = []*catalog.Rule{sessionPresentWrong, sessionLost, sessionKept, clientIDConflict}

func (m *Member) host() Host {
	h, _ := m.Host().(Host)
	return h
}

// OwnerOf returns nil for a session with no owner. The session's lock guards all of the owner but its own lock.
func OwnerOf(s *session.Session) *Member {
	owner, _ := s.Owner.(*Member)
	return owner
}

// Owns reports whether the connection is its session's owner.
func (m *Member) Owns() bool { return m.Session != nil && OwnerOf(m.Session) == m }

// Attach finds and locks the session that a CONNECT names. The session's messages stay where they are
// until the broker has accepted the client.
func (m *Member) Attach() {
	if !m.Connect.Readable || m.Connect.ClientID == "" {
		return
	}
	h := m.host()
	s, first := h.Sessions().Attach(m.Endpoints().BrokerName, m.Connect.ClientID)
	if !m.Env.OneCaller {
		s.Lock()
	}
	m.Session = s
	s.Unanswered++
	m.AttachSession(first)
	m.noteAddress()
	m.noteRival()
	if store := h.Store(); store != nil {
		m.claimFrom(store)
	}
}

func (m *Member) noteAnswer() {
	if m.Is(state.Unanswered) {
		m.NoteAnswered()
		m.Session.Unanswered--
	}
}

// NoteRefusal is for a CONNACK with an error.
func (m *Member) NoteRefusal() {
	m.noteAnswer()
	if m.Session != nil && m.Connect.Flags.Clean() {
		// The client dropped its state for this CONNECT, and the broker did not.
		m.Session.Doubt()
	}
	m.StopDeferring()
	m.DropSuspicions()
}

// JoinWhenReady joins the session once CONNACK has accepted the client and the store has answered.
func (m *Member) JoinWhenReady() {
	if m.Phase() != state.Accepted || m.Session != nil && !m.Is(state.Unanswered) {
		return
	}
	if s := m.Session; m.claim != nil && s.Owner != nil && s.OwnerSerial < m.Serial {
		OwnerOf(s).YieldToStore()
	}
	if m.Connect.Flags.Clean() || m.claim == nil || m.claim.ready() || m.DueOrArm(m.ConnackAt+delivery.StoreTimeout) {
		m.join()
	}
}

// StopDeferring judges the packets that still wait, when no answer will come.
func (m *Member) StopDeferring() {
	switch {
	case !m.Is(state.Deferring):
	case m.Phase() == state.Accepted && m.Is(state.Unanswered):
		m.join()
	default:
		m.NeedLedger()
		m.TrackDeferred()
	}
}

// join makes an accepted connection its session's owner, and judges the packets that waited for that.
func (m *Member) join() {
	s := m.Session
	m.noteAnswer()
	switch {
	case s == nil:
		m.NeedLedger()
	case m.Serial < s.OwnerSerial:
		m.Supersede()
		s.Doubt()
		m.DropLedger()
	default:
		m.takeOver(s)
	}
	m.TrackDeferred()
}

func (m *Member) takeOver(s *session.Session) {
	if old := OwnerOf(s); old != nil {
		old.handOver()
	}
	switch {
	case !m.Connect.Flags.Clean():
		m.applyStore()
	case m.claim == nil:
	case m.followsOriginals():
		m.claim.forOriginals = true
	default:
		m.claim.take()
	}
	if !m.followsOriginals() {
		s.Originals.Forget()
	}
	m.followClient()
	h, user := m.host(), m.UserHash()
	h.InheritTrail(s.Trail)
	// MQTT 3.1 has no Session Present to say that a clean session ended with the takeover.
	lasted := m.Is(state.Resumed) || !m.Is(state.SessionGone) && s.Expiry != 0
	if s.Ledger != nil && !m.Connect.Flags.Clean() && lasted && s.User == user {
		m.ResumeLedger()
	} else {
		s.KeepLeftovers(m.Now.Wall)
		s.ClearLedger(m.Budget())
		s.FirstSerial = m.Serial
		m.NeedLedger()
	}
	m.OwnSession()
	s.Owner, s.OwnerSerial, s.Ledger = m, m.Serial, m.Ledger
	s.NoteAccepted(user, m.Connect.Expiry, m.Is(state.AnyGap))
	s.UniqueTopics = m.Policy.HasUniqueTopics()
	h.Sessions().Owned(s)
	if s.Roaming != nil {
		s.Roaming.Opened = m.OpenedAt.UnixNano()
	}
	m.AdoptLeftovers()
}

// handOver ends a connection's ownership, as it closes or is taken over. The session's lock guards it.
func (m *Member) handOver() {
	s, h := m.Session, m.host()
	if m.MarkLostAcks(); !m.Is(state.Closed) {
		m.KeepUnfinished()
	}
	m.Ledger.KeepOldest(m.Budget())
	if s.Trail = h.RetireTrail(); s.Roaming != nil {
		s.Roaming.Heard = m.LastHeard()
	}
	endSeen := m.Streams[packet.Broker].Ended() || m.Streams[packet.Client].Disconnected()
	s.NoteLeft(m.Now.Wall, m.Connect.KeepAlive, endSeen, m.Is(state.AnyGap))
	s.Owner, m.Ledger = nil, nil
	if !m.Is(state.Closed) {
		h.UpdateAccount()
	}
}

// suspend is handOver with no connection to take the session next.
func (m *Member) suspend() {
	m.handOver()
	m.Session.Suspend(m.Budget(), m.Version(), m.Now.Wall)
}

// Leave lets go of the session, and unlocks it.
func (m *Member) Leave() {
	m.host().Leaving()
	s := m.Session
	if s == nil {
		m.DropLedger()
		return
	}
	owned := m.Owns()
	// The broker may have accepted a CONNECT whose answer we never saw.
	inDoubt := m.Is(state.Unanswered | state.Superseded)
	m.noteAnswer()
	if owned {
		m.suspend()
	}
	m.DropLedger()
	if inDoubt {
		s.Doubt()
	}
	m.releaseToStore(owned, inDoubt)
	m.Session = nil
	m.host().Sessions().Detach(s)
	if !m.Env.OneCaller {
		s.Unlock()
	}
}

// RecordBytes is the size of a record from the store that waits for CONNACK.
func (m *Member) RecordBytes() int {
	if m.claim == nil {
		return 0
	}
	return int(m.claim.size.Load())
}

// ShrinkExchanges frees room that is not in use, or else the store's record, or else all the messages.
func (m *Member) ShrinkExchanges() {
	switch {
	case m.Ledger.ShrinkInFlight(m.Budget()):
	case m.RecordBytes() > 0:
		m.claim.take()
	default:
		m.ForgetMessages()
	}
}
