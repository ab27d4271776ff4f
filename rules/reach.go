package rules

import "time"

// ackDelay is the longest that TCP may put off an acknowledgement.
const ackDelay = 500 * time.Millisecond

// unreachable reports whether bytes on their way to a side have not arrived.
func (c *Conn) unreachable(to Side) bool {
	delivered, known := c.delivered(to)
	return known && delivered < c.streams[to.Peer()].offset
}

// reach says whether the link excuses a side's silence.
type reach uint8

const (
	undecided reach = iota
	reachable
	unreached
)

// linkProbe is how many bytes had been sent to a side, and when they should have arrived.
type linkProbe struct {
	sent uint64
	due  time.Duration
}

// probe asks whether what was sent to a side arrives. A busy link always has bytes under way, so those
// get time to arrive: until then it is undecided, and the timer is armed.
func (c *Conn) probe(to Side) reach {
	delivered, known := c.delivered(to)
	sent := c.streams[to.Peer()].offset
	if !known || delivered >= sent {
		return reachable
	}
	if c.pending().probes == nil {
		c.extra.probes = new([2]linkProbe)
	}
	p := &c.extra.probes[to]
	// An old probe that arrived says nothing of the link today.
	if p.sent == 0 || delivered >= p.sent && c.now.clock > p.due+probeLife {
		*p = linkProbe{sent: sent, due: c.now.clock + ackDelay}
	}
	switch {
	case !c.reached(p.due):
		return undecided
	case delivered >= p.sent:
		return reachable
	default:
		return unreached
	}
}

// probeLife outlasts the longest rest between two searches for overdue answers.
const probeLife = 5 * time.Second
