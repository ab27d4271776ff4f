package ledger

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

const (
	// longestStep is the furthest that a counter moves between two messages that we see. Requests,
	// messages that were lost, and in some libraries those of QoS 0 take the identifiers between.
	longestStep = 64
	// longestRequestStep is more lenient, since requests may have a counter of their own.
	longestRequestStep = 1024
	// nextIDs is how closely a copy must follow. A random identifier does so once in 16,000.
	nextIDs = 4
)

// IDCounter gathers the evidence that a sender numbers its messages by counting up. Only then is a
// packet under the next identifier known to be newer than all that it has sent before.
type IDCounter struct {
	// Latest is that of a PUBLISH, and Previous that of any packet.
	Latest, Previous uint16
	// Jumps says that a new message has stood still, gone back or leapt ahead.
	Jumps bool
	// Restarts says that it has begun a connection by counting from the start again.
	Restarts bool
}

// NoteFirst takes the first such packet of a connection, ahead of Note.
func (k *IDCounter) NoteFirst(ev *packet.Event) {
	if !ev.Dup() && ev.ID <= longestStep && ev.ID <= max(k.Latest, k.Previous) {
		k.Latest, k.Previous, k.Restarts = 0, 0, true
	}
}

// Note takes a packet that is no copy of a remembered one under its identifier.
func (k *IDCounter) Note(ev *packet.Event) {
	if !ev.Dup() {
		step := int(int16(ev.ID - k.Previous))
		k.Jumps = k.Jumps || k.Previous != 0 && max(step, -step) > longestRequestStep
		k.Previous = ev.ID
	}
	switch {
	case ev.Kind != decode.Publish:
	case k.Latest == 0 || ev.ID-k.Latest-1 < longestStep:
		k.Latest = ev.ID
	case !ev.Flags.Dup():
		k.Latest, k.Jumps = ev.ID, true
	}
}

// Adopt takes over what the client has shown at another address. Its place counts only if this
// connection has sent nothing yet.
func (k *IDCounter) Adopt(other IDCounter, sentHere bool) {
	k.Jumps, k.Restarts = k.Jumps || other.Jumps, k.Restarts || other.Restarts
	if !sentHere {
		k.Latest, k.Previous = other.Latest, other.Previous
	}
}

// IsNext reports whether an identifier closely follows the latest.
func (k *IDCounter) IsNext(id uint16) bool { return id-k.Latest-1 < nextIDs }
