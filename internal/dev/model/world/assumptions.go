package world

import "time"

// Assumption names a condition under which legal traffic is never called a certain fault.
type Assumption string

// The assumptions that a history can break. It keeps the last, about old acks, by construction.
const (
	SeesAllConnections Assumption = "the inspector sees all connections"
	ResendsComeFirst   Assumption = "re-sends come first or within a second"
	ResendsKeepComing  Assumption = "re-sends that are out of order come within a second of each other"
)

// Sight is what an inspector can see of a history.
type Sight struct {
	// Start reports whether it sees a connection from its start.
	Start func(conn int) bool
	// Acks says that it sees the TCP acknowledgements of the two sides, and not those of a load balancer.
	Acks bool
}

// Breaks returns the assumption that the history breaks, or "".
func (h *History) Breaks(sight Sight) Assumption {
	connacks := make([]time.Duration, len(h.Conns))
	forgotten, first, firstIsBlank := 0, -1, false
	for i, event := range h.Events {
		p := event.Packet
		if event.Kind != Pass || !sight.Start(event.Conn) {
			continue
		}
		switch {
		case p.Type == Connect:
			// The client dropped its state for a clean CONNECT that has not come by.
			if first >= 0 && !p.Clean && p.forgotten > forgotten {
				return SeesAllConnections
			}
			forgotten = max(forgotten, p.forgotten)
			if first < 0 {
				first, firstIsBlank = event.Conn, true
			}
		case p.Type == Connack:
			connacks[event.Conn] = event.At
			firstIsBlank = firstIsBlank && (event.Conn != first || !p.Present)
		case p.skips && h.pausesUnseen(i, sight):
			return ResendsKeepComing
		case !p.overtook:
		case connacks[event.Conn] > 0 && event.At-connacks[event.Conn] >= time.Second:
			return ResendsComeFirst
		case event.Conn == first && firstIsBlank && h.Version > 3:
			// The session looks new, yet the client has messages from a connection that was not seen.
			return SeesAllConnections
		}
	}
	return ""
}

// pausesUnseen reports whether a second passes behind a re-send, and behind CONNACK, with no further
// re-send and no sign of trouble: the connection is open, and all that went to the sender is acknowledged.
func (h *History) pausesUnseen(resend int, sight Sight) bool {
	sent := h.Events[resend]
	due, acked := Never, time.Duration(0)
	for i, event := range h.Events {
		if event.At > due {
			break
		}
		if event.Conn != sent.Conn || event.Kind == Open || event.Kind == Crash || event.Kind == Restart {
			continue
		}
		switch p := event.Packet; {
		case event.Kind != Pass, event.From == sent.From && p.resumes && i > resend:
			return false
		case p.Type == Connack:
			due = max(event.At, sent.At) + time.Second
		}
		if event.From != sent.From && sight.Acks {
			acked = max(acked, event.Packet.Acked)
		}
	}
	return due <= Length && acked <= due
}
