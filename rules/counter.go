package rules

import "github.com/mqttwarden/mqttwarden/decode"

const (
	// longestStep is the furthest that a counter moves between two messages that we see. Requests,
	// messages that were lost, and in some libraries those of QoS 0 take the identifiers between.
	longestStep = 64
	// longestRequestStep is more lenient, since requests may have a counter of their own.
	longestRequestStep = 1024
	// nextIDs is how closely a twin must follow. A random identifier does so once in 16,000.
	nextIDs = 4
)

// idCounter gathers the evidence that a sender numbers its messages by counting up. Only then is a
// packet under the next identifier known to be newer than all that it has sent before.
type idCounter struct {
	// latest is that of a PUBLISH, and previous that of any packet.
	latest, previous uint16
	// jumps says that a new message has stood still, gone back or leapt ahead.
	jumps bool
}

// counterOf returns a sender's counter. A client's outlasts its sessions, as an outbox can.
func (c *Conn) counterOf(l *ledger, sender Side) *idCounter {
	if sender == Client && c.session != nil {
		return &c.session.counter
	}
	return &l.visit.counter
}

// note takes a packet that is no copy of a remembered one under its identifier.
func (k *idCounter) note(ev *event) {
	if !ev.dup() {
		step := int(int16(ev.id - k.previous))
		k.jumps = k.jumps || k.previous != 0 && max(step, -step) > longestRequestStep
		k.previous = ev.id
	}
	switch {
	case ev.kind != decode.Publish:
	case k.latest == 0 || ev.id-k.latest-1 < longestStep:
		k.latest = ev.id
	case !ev.flags.Dup():
		k.latest, k.jumps = ev.id, true
	}
}

func (k *idCounter) isNext(id uint16) bool { return id-k.latest-1 < nextIDs }
