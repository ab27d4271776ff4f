package pcap

import (
	"time"
)

const (
	// A sequence number within nearSeq of the expected one is surely of the same connection, and one
	// beyond farSeq is surely not.
	nearSeq = 64 << 10
	farSeq  = 64 << 20
	// The same SYN again, later than this and after data, opens a new connection: some stacks always start
	// from the same sequence number.
	maxSYNRepeatDelay = int64(time.Second)
	// Segments of the previous connection on the same ports are expected for this long.
	lateSegmentWindow = int64(5 * time.Second)
)

// relation is what a segment is to the flow that has its ports.
type relation uint8

const (
	belongs relation = iota
	opens
	stray
)

// relation decides whether a segment continues the flow, opens a new one on its ports, or is dropped as a
// stray. f may be nil.
func (f *flow) relation(from direction, s *segment) relation {
	switch {
	case s.SYN && s.RST:
		return stray
	case f == nil && (s.SYN || s.Size() > 0):
		return opens
	case f == nil:
		return stray
	case s.SYN:
		return f.synRelation(from, s)
	}
	h := &f.half[from]
	start := h.offset(s.Seq)
	if h.hasBase && start == h.next && !f.closed {
		return belongs
	}
	away := max(start-h.next, h.next-start)
	switch {
	case (away > nearSeq || !h.hasBase) && f.reused && s.at.time-f.began < lateSegmentWindow && s.Seq-f.previousSeq[from]+nearSeq <= 2*nearSeq:
		return stray
	case !h.hasBase:
		return belongs
	case s.Size() == 0 && away > farSeq:
		return stray
	case away > farSeq, (start > h.sent+nearSeq || start < -nearSeq) && startsWithConnect(s.Data):
		return opens
	case f.closed && s.Size() > 0 && start >= h.sent:
		return opens
	case start+int64(s.Size()) < 0:
		return stray
	}
	return belongs
}

func (f *flow) synRelation(from direction, s *segment) relation {
	h, peer := &f.half[from], &f.half[from^1]
	if h.hasBase && h.base == s.Seq+1 {
		// A second capture has the same segment under its own clock, maybe after the connection's end.
		copied := s.Stamp != 0 && s.Stamp == f.stamps[from] && s.at.time-f.began <= maxSYNRepeatDelay
		if f.ended && !copied || h.next > 0 && s.at.time-f.began > maxSYNRepeatDelay {
			return opens
		}
		return belongs
	}
	answers := s.ACK && peer.hasBase && s.Ack-peer.base <= uint32(peer.sent)
	if answers && h.sent == 0 && !f.ended {
		return belongs
	}
	return opens
}

// acksUnseenBytes reports whether a segment acknowledges bytes that have not shown up.
func (f *flow) acksUnseenBytes(from direction, s *segment) bool {
	peer := &f.half[from^1]
	if !s.ACK || f.oneWay && !peer.seen || f.closed || f.ignored {
		return false
	}
	acked := peer.offset(s.Ack)
	return !peer.hasBase || acked > peer.next && acked > peer.acked && acked-peer.next <= farSeq
}

// followsOneWayHole reports whether a segment lies behind a hole, in a flow whose other direction is not
// captured. No ACK will show whether the missing bytes arrived.
func (f *flow) followsOneWayHole(from direction, s *segment) bool {
	h := &f.half[from]
	return !f.half[from^1].seen && !s.SYN && s.Size() > 0 && !f.closed && !f.ignored && h.offset(s.Seq) > h.next
}
