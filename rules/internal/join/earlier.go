package join

// earlierProcess is the Store of one connection, whose session the process before an upgrade still has in use.
type earlierProcess struct{ m *Member }

// EarlierProcess returns the store for a connection that has just attached, or nil if it needs none.
func (m *Member) EarlierProcess() Store {
	if !m.host().Sessions().NoteConnect(m.Session) {
		return nil
	}
	return earlierProcess{m}
}

// Claim needs no record back, since the session stays in this process's table.
func (p earlierProcess) Claim(string, func([]byte, bool)) func([]byte) {
	m := p.m
	m.NoteSeenElsewhere()
	release := m.host().Sessions().Await(m.Session, m.claim, m.Now.Wall)
	return func([]byte) { release() }
}

// Answer implements session.Claim. Only the first counts.
func (cl *claim) Answer(record []byte, current bool) (then func()) {
	if closing := cl.answer(record, current); closing != nil {
		return closing.FinishClose
	}
	return nil
}

// Outdate implements session.Claim.
func (cl *claim) Outdate() {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.record, cl.current = nil, false
	cl.size.Store(0)
}
