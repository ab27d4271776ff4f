package session

// EarlyIDs stands for the identifiers of the QoS 2 messages that have gone to the broker, and that Originals does not
// have yet, because their connection has had no CONNACK or no answer from the store.
type EarlyIDs struct {
	connections int32
	// bits has one for each remainder of an identifier.
	bits uint32
}

// Add notes one. first says that it is its connection's first.
func (e *EarlyIDs) Add(id uint16, first bool) {
	if e.bits |= 1 << (id % 32); first {
		e.connections++
	}
}

// Done is for a connection that has added some, once they are in Originals or never will be.
func (e *EarlyIDs) Done() {
	if e.connections--; e.connections == 0 {
		e.bits = 0
	}
}

// MayHave errs towards true.
func (e *EarlyIDs) MayHave(id uint16) bool { return e.bits&(1<<(id%32)) != 0 }
