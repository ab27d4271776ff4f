package join

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// Store is rules.Store.
type Store interface {
	Claim(key string, loaded func(record []byte, current bool)) (release func(record []byte))
}

// Waker is the part of rules.Link that asks for a Tick.
type Waker interface{ Wake() }

// claim is a connection's request to the store. Its lock is the last that anyone takes.
type claim struct {
	release func(record []byte)
	// size is that of record.
	size atomic.Int64
	// forOriginals says that a clean CONNECT has joined its session, and still needs the originals in the record.
	forOriginals bool

	mu                sync.Mutex
	waker             Waker
	record            []byte
	answered, current bool
	// closing is the connection, if the rest of its Close waits for the answer.
	closing Host
}

func (m *Member) claimFrom(store Store) {
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q", m.Endpoints().BrokerName, m.Connect.ClientID))
	m.claim = &claim{waker: m.host().Waker()}
	m.StartStoreUse()
	m.claim.release = store.Claim(hex.EncodeToString(key[:]), m.claim.load)
}

func (cl *claim) load(record []byte, current bool) {
	if closing := cl.answer(record, current); closing != nil {
		closing.FinishClose()
	}
}

func (cl *claim) answer(record []byte, current bool) (closing Host) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.answered {
		return nil
	}
	cl.record, cl.answered, cl.current = record, true, current
	cl.size.Store(int64(len(record)))
	if cl.waker != nil {
		cl.waker.Wake()
	}
	return cl.closing
}

func (cl *claim) ready() bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return cl.answered
}

// take returns the answer so far. A later one is too late, and is ignored.
func (cl *claim) take() (record []byte, current bool) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	record, current = cl.record, cl.current
	cl.record, cl.answered, cl.current, cl.waker = nil, true, false, nil
	cl.size.Store(0)
	return record, current
}

// MayAwaitStore reports whether DeferClose is worth asking.
func (m *Member) MayAwaitStore() bool { return m.claim != nil && !m.Owns() && !m.Killed() }

// DeferClose reports whether the rest of Close must wait for the store's answer, which then calls
// Host.FinishClose. A device that connects, publishes and leaves can be quicker than the store.
func (m *Member) DeferClose() bool {
	cl := m.claim
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if !cl.answered {
		cl.closing, cl.waker = m.host(), nil
		m.Disarm()
	}
	return !cl.answered
}

// CheckStore joins the session if the store has answered, or has taken too long.
func (m *Member) CheckStore() {
	if m.claim != nil && m.Is(state.Deferring) {
		m.joinLate()
	}
}

func (m *Member) joinLate() {
	m.JoinWhenReady()
	if m.Streams[packet.Broker].Ended() {
		// The record leaves before a repair has entered this connection's messages, or its CONNACK.
		if m.Owns() && (m.Streams[packet.Client].Packets > 1 || !m.Is(state.Resumed)) {
			m.Session.Originals.Forget()
		}
		m.ReportAllSuspicions()
		m.YieldToStore()
	}
}

// applyStore brings the session up to date with the store's answer, and reports whether that is current.
// If not, another node may have served the client, and the unfinished messages are in doubt.
func (m *Member) applyStore() bool {
	if m.claim == nil {
		return true
	}
	s := m.Session
	data, current := m.claim.take()
	if data != nil || !current {
		m.NoteSeenElsewhere()
	}
	record, err := ledger.ParseRecord(data, m.Seed)
	if err == nil && (current || s.Ledger == nil || record.Left > s.Left) {
		s.Restore(m.Budget(), record)
	}
	if !current || err != nil {
		s.Doubt()
	}
	m.applyOriginals(record, current)
	return current
}

// YieldToStore gives up the session once the broker has closed this connection or accepted a later
// one. That one waits for the record, and a client whose link is dead may never close.
func (m *Member) YieldToStore() {
	if m.Owns() && (m.claim != nil || m.host().Sessions().Exporting()) {
		m.suspend()
		m.releaseToStore(true, false)
		m.host().Sessions().Disowned(m.Session)
	}
}

// releaseToStore writes the session back. A connection that never owned it passes on the record that
// it was given, in doubt if its own CONNECT may have changed the session.
func (m *Member) releaseToStore(owned, inDoubt bool) {
	if m.claim == nil {
		return
	}
	s, current := m.Session, owned
	if !owned && s.Owner == nil && m.Phase() != state.Accepted {
		current = m.applyStore()
		if inDoubt || m.Connect.Flags.Clean() {
			s.Doubt()
		}
	}
	// What it has sent is in no table.
	if m.claim.forOriginals || inDoubt && m.Streams[packet.Client].Packets > 1 {
		s.Originals.Forget()
	} else if inDoubt && !m.Connect.Flags.Clean() && s.Originals != nil {
		s.Originals.ForgetAcks()
	}
	m.claim.take()
	var record []byte
	if current {
		record = s.Export(m.Seed, m.Now.Wall)
	}
	m.claim.release(record)
	m.claim = nil
	m.EndStoreUse()
}
