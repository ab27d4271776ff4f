package pcap

import (
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
)

// half is one direction of a flow. Positions are offsets from its first byte, and never wrap. A FIN
// takes one.
type half struct {
	// hasBase says that base, the sequence number of offset 0, is known.
	hasBase bool
	// seen says that a segment was captured, and bareAcks that one had no data: an export of only
	// the MQTT frames lacks those.
	seen, bareAcks, ended bool
	// maybeProbe says that the latest byte may be a keep-alive probe.
	maybeProbe bool
	base       uint32
	// next is the first byte not yet passed on, sent the first not known to be sent, and acked the
	// first that the peer has not acknowledged.
	next, sent, acked int64
	// lastSegment is the time of the latest segment, and lastData of the latest with new bytes.
	lastSegment, lastData int64
	outOfOrder            []piece
	outOfOrderBytes       int
	tail                  dissect.Tail
}

func (h *half) setBase(base uint32) { h.hasBase, h.base = true, base }

func (h *half) nextSeq() uint32 { return h.base + uint32(h.next) }

func (h *half) offset(seq uint32) int64 { return h.next + int64(int32(seq-h.nextSeq())) }

// hasHole reports whether bytes are known to be missing. A single one at the end may be a FIN.
func (h *half) hasHole() bool { return h.sent > h.next+1 || len(h.outOfOrder) > 0 }

// piece is a segment's part of the stream.
type piece struct {
	start   int64
	data    []byte
	missing int
	fin     bool
	at      moment
}

func (p *piece) size() int { return len(p.data) + p.missing }

// covers reports whether another piece with the same start adds nothing.
func (p *piece) covers(other *piece) bool {
	return len(p.data) >= len(other.data) && p.size() >= other.size() && (p.fin || !other.fin)
}

// segment is a TCP segment and its place in the capture.
type segment struct {
	dissect.Segment
	at moment
	// guessed says that its last bytes may not be the ones that were sent.
	guessed bool
}
