package session

// Roaming links the sessions of one client at the addresses of a broker that has no name.
type Roaming struct {
	// client is the key of the identifier alone, and left says that the client has been to another address
	// since its last CONNECT here. The Table's lock guards them.
	client uint64
	left   bool
	// Opened and Heard are when the last owner opened and last sent, in Unix nanoseconds.
	Opened, Heard int64
}

// Moved notes a CONNECT for s, and reports whether the client has been to another address since its last.
func (t *Table) Moved(s *Session, clientID string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.Roaming == nil {
		s.Roaming = &Roaming{client: keyOf("", clientID).Lo}
	}
	other := t.leaveOther(s)
	moved := s.Roaming.left || other != nil
	s.Roaming.left = false
	return moved
}

// leaveOther marks and returns the session where the client was last accepted, unless that is s.
func (t *Table) leaveOther(s *Session) *Session {
	other := t.byClient[s.Roaming.client]
	if other == nil || other == s {
		return nil
	}
	other.Roaming.left = true
	return other
}

// AcceptedAt makes s the session where its client was last accepted. If that was another, visit is called
// with it, under its lock.
func (t *Table) AcceptedAt(s *Session, visit func(other *Session)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	other := t.leaveOther(s)
	if t.byClient[s.Roaming.client] = s; s.Roaming.left {
		s.Doubt() // it went elsewhere while this CONNECT waited for its answer
	}
	// To wait for the lock could deadlock, and a session that is busy has not been left.
	if other != nil && other.TryLock() {
		defer other.Unlock()
		visit(other)
	}
}
