package session

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// ConflictTakeovers within conflictWindow make a conflict.
	ConflictTakeovers = 5
	conflictWindow    = time.Minute
	// takeoverGrace is how long a broker may take to drop the connection that has lost.
	takeoverGrace = 5 * time.Second
)

// Takeover is one live connection losing the session to another.
type Takeover struct {
	Wall int64
	// Loser is a connection's serial.
	Loser  uint64
	Winner netip.AddrPort
	// OneAddress says that the winner and the loser share an IP address.
	OneAddress bool
}

// Conflict says whether takeovers show two devices with one identifier. A higher value shows it better.
type Conflict uint8

// The conflicts.
const (
	NoConflict Conflict = iota
	// FromOneAddress may be one device: a load balancer keeps its dead connection looking alive.
	FromOneAddress
	FromSeveralAddresses
)

// Takeovers follows the recent ones of a session. Its methods return a conflict once, until it gets
// clearer or a whole window has passed without a takeover.
type Takeovers struct {
	recent []Takeover
	// doubtful is a takeover under another user name, which counts only if the broker ends the loser.
	doubtful Takeover
	// dropped and quit are the last connections that the broker, or the client, ended.
	dropped, quit uint64
	returned      Conflict
}

// Accepted notes the CONNACK of a winner.
func (t *Takeovers) Accepted(next Takeover, sameUser bool) Conflict {
	switch {
	case t.quit == next.Loser:
	case sameUser || t.dropped == next.Loser:
		return t.count(next)
	default:
		t.doubtful = next
	}
	return NoConflict
}

// ClientEnded notes a connection that its client ended first. If it had lost, the client has merely reconnected.
func (t *Takeovers) ClientEnded(serial uint64) {
	t.quit = serial
	t.recent = slices.DeleteFunc(t.recent, func(past Takeover) bool { return past.Loser == serial })
}

// BrokerEnded notes a connection that the broker ended first. With a conflict it returns the winner.
func (t *Takeovers) BrokerEnded(serial uint64, wall int64) (Conflict, netip.AddrPort) {
	t.dropped = serial
	if t.doubtful.Loser == serial && time.Duration(wall-t.doubtful.Wall) < takeoverGrace {
		return t.count(t.doubtful), t.doubtful.Winner
	}
	return NoConflict, netip.AddrPort{}
}

// InConflict reports whether one has been returned, and lasts. t may be nil.
func (t *Takeovers) InConflict(wall int64) bool {
	return t != nil && t.returned != NoConflict && len(t.recent) > 0 && time.Duration(wall-t.recent[len(t.recent)-1].Wall) <= conflictWindow
}

func (t *Takeovers) count(next Takeover) Conflict {
	t.recent = slices.DeleteFunc(t.recent, func(past Takeover) bool { return time.Duration(next.Wall-past.Wall) > conflictWindow })
	if len(t.recent) == 0 {
		t.returned = NoConflict
	}
	if t.recent = append(t.recent, next); len(t.recent) < ConflictTakeovers {
		return NoConflict
	}
	conflict := FromOneAddress
	if slices.ContainsFunc(t.recent, func(past Takeover) bool { return !past.OneAddress || past.Winner.Addr() != next.Winner.Addr() }) {
		conflict = FromSeveralAddresses
	}
	if t.recent = slices.Delete(t.recent, 0, 1); conflict <= t.returned {
		return NoConflict
	}
	t.returned = conflict
	return conflict
}
