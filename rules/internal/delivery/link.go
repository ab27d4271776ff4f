package delivery

import (
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// TCPAckDelay is the longest that TCP may put off an acknowledgement.
const TCPAckDelay = 500 * time.Millisecond

// linkStatus says whether what is sent to a side arrives. If it does not, that excuses the side's silence.
type linkStatus uint8

const (
	linkUndecided linkStatus = iota
	linkUp
	linkDown
)

// linkProbe is how many bytes had been sent to a side, and when they should have arrived.
type linkProbe struct {
	sent uint64
	due  time.Duration
}

// probeLife outlasts the longest rest between two searches for overdue answers.
const probeLife = 5 * time.Second

// probeLink asks whether what was sent to a side arrives. A busy link always has bytes under way, so those
// get time to arrive: until then it is undecided, and the timer is armed.
func (t *Tracker) probeLink(to packet.Side) linkStatus {
	delivered, known := t.Delivered(to)
	sent := t.Streams[to.Peer()].Offset
	if !known || delivered >= sent {
		return linkUp
	}
	if t.needWaiting().probes == nil {
		t.waiting.probes = new([2]linkProbe)
	}
	p := &t.waiting.probes[to]
	// An old probe that arrived says nothing of the link as it is.
	if p.sent == 0 || delivered >= p.sent && t.Now.Clock > p.due+probeLife {
		*p = linkProbe{sent: sent, due: t.Now.Clock + TCPAckDelay}
	}
	switch {
	case !t.DueOrArm(p.due):
		return linkUndecided
	case delivered >= p.sent:
		return linkUp
	default:
		return linkDown
	}
}
