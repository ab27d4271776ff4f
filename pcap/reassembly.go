package pcap

import (
	"bytes"
	"cmp"
	"slices"
)

const (
	// These bound what one direction holds behind a hole. They exceed the windows of real devices.
	maxOutOfOrderBytes  = 8 << 20
	maxOutOfOrderPieces = 8192
	// pieceOverhead is what holding a piece costs beside its bytes.
	pieceOverhead = 80
)

// receive takes a segment that belongs to the flow. The reorderWindow has already delivered those that it
// acknowledges.
func (f *flow) receive(from direction, s *segment) {
	h := &f.half[from]
	first := s.Seq
	if s.SYN {
		f.stamps[from] = s.Stamp
		first++
	}
	if !h.hasBase || s.SYN {
		f.setBaseLate(from, first, s.SYN)
	}
	if s.RST && !h.seen {
		f.noteRefusal(from)
	}
	if s.guessed && !f.ignored {
		f.guessed = true
	}
	h.seen, h.lastSegment, f.lastFrom = true, max(h.lastSegment, s.at.time), from
	if s.ACK {
		h.bareAcks = h.bareAcks || s.Size() == 0
		f.tickBeforeAck(from, first, s)
		f.acknowledge(from^1, s.Ack)
	}
	p := piece{start: h.offset(first), fin: s.FIN, at: s.at}
	p.data, p.missing = h.tail.Trim(&s.Segment)
	if !s.RST || p.start-h.sent <= nearSeq {
		h.sent = max(h.sent, p.start+int64(p.size()))
	}
	switch {
	case f.closed || f.ignored:
		h.next, h.ended = max(h.next, h.sent), h.ended || s.FIN
	case p.size() == 0 && !s.FIN:
	case f.isProbe(h, &p):
		// With no ACK for it, the real byte may still come.
		if p.start < h.acked {
			f.emitGap(from, p.start+1, p.at)
			f.deliverHeld(from, s.at.time)
		}
	case p.start <= h.next:
		if f.deliver(from, &p); len(h.outOfOrder) > 0 {
			f.deliverHeld(from, s.at.time)
		}
	default:
		f.holdOutOfOrder(from, p)
	}
	f.applyFlags(from, s)
}

// noteRefusal counts a reset that is an MQTT port's answer to a SYN.
func (f *flow) noteRefusal(from direction) {
	dialler, by := &f.half[f.opener], f.path(from).Src
	if f.handshake && from != f.opener && dialler.sent == 0 && !dialler.bareAcks && f.table.brokers.mayServe(by) {
		f.table.tally.countRefusal(by)
	}
}

// setBaseLate starts a direction that had no segment when the flow opened. Without a SYN, its start is a
// gap.
func (f *flow) setBaseLate(from direction, first uint32, syn bool) {
	f.half[from].setBase(first)
	if !syn {
		f.emit(event{kind: gapEvent, from: from, at: f.last})
	}
}

// applyFlags acts on the time and the flags of a segment whose bytes are dealt with.
func (f *flow) applyFlags(from direction, s *segment) {
	if s.RST && !f.closed {
		f.flush()
		f.end(from, s.at, true)
	}
	f.last = s.at
	finished := f.half[0].ended && f.half[1].ended
	if (s.RST || finished) && !f.ended {
		f.ended = true
		if f.stream != nil {
			f.table.ending = append(f.table.ending, f)
		}
	}
	if finished && f.half[0].acked >= f.half[0].next && f.half[1].acked >= f.half[1].next {
		f.close()
	}
}

// acknowledge applies an ACK number to a direction. Bytes below it that have not shown up reached the
// receiver, so they are a gap in the capture and will not be sent again.
func (f *flow) acknowledge(of direction, ack uint32) {
	h := &f.half[of]
	if !h.hasBase {
		h.setBase(ack)
		f.emit(event{kind: gapEvent, from: of, at: f.last})
	}
	acked := h.offset(ack)
	if acked <= h.acked || acked-h.next > farSeq {
		return
	}
	h.acked, h.sent = acked, max(h.sent, acked)
	if acked > h.next {
		f.skipTo(of, acked)
	}
}

// skipTo gives up the holes before an offset, and passes on what waited behind them.
func (f *flow) skipTo(from direction, offset int64) {
	h := &f.half[from]
	for h.next < offset && h.hasHole() {
		end := offset
		if len(h.outOfOrder) > 0 {
			end = min(end, h.outOfOrder[0].start)
			if h.outOfOrder[0].start == end && h.outOfOrder[0].looksLikeProbe() {
				end++
			}
		}
		f.emitGap(from, end, f.last)
		f.deliverHeld(from, 0)
	}
}

// emitGap reports a gap up to an offset. Callers date it as early as they can, so that no timer runs out
// for a packet that may be in it.
func (f *flow) emitGap(from direction, end int64, at moment) {
	h := &f.half[from]
	start := h.next
	h.next = end
	if !h.ended {
		f.emit(event{kind: gapEvent, from: from, at: at, tcpOffset: start, lost: uint64(end - start)})
	}
}

// deliver emits what is new of a piece that starts at or before the next byte. Where segments overlap, the
// first copy wins.
func (f *flow) deliver(from direction, p *piece) {
	h := &f.half[from]
	captured := p.start + int64(len(p.data))
	end := captured + int64(p.missing)
	if start := h.next; captured > start {
		h.next = captured
		if !h.ended {
			f.emit(event{kind: dataEvent, from: from, at: p.at, tcpOffset: start, data: p.data[start-p.start:], cut: p.missing > 0})
		}
	}
	if end > h.next {
		f.emitGap(from, end, p.at)
	}
	if p.fin && end >= h.next-1 && !h.ended {
		h.next = end + 1
		f.end(from, p.at, false)
	}
}

func (f *flow) holdOutOfOrder(from direction, p piece) {
	h := &f.half[from]
	at, found := slices.BinarySearchFunc(h.outOfOrder, p.start, func(q piece, start int64) int { return cmp.Compare(q.start, start) })
	if found && h.outOfOrder[at].covers(&p) {
		return
	}
	p.data = bytes.Clone(p.data)
	h.outOfOrder = slices.Insert(h.outOfOrder, at, p)
	f.countHeld(h, len(p.data)+pieceOverhead)
	f.skipTo(from, h.acked)
	for len(h.outOfOrder) > 0 && (!f.half[from^1].seen || h.outOfOrderBytes > maxOutOfOrderBytes || len(h.outOfOrder) > maxOutOfOrderPieces || f.table.held.exceeded()) {
		f.skipTo(from, h.outOfOrder[0].start)
	}
}

// deliverHeld passes on the pieces that have no hole before them, dated no earlier than a time: the
// receiver could not read them before the hole was filled.
func (f *flow) deliverHeld(from direction, notBefore int64) {
	h := &f.half[from]
	for len(h.outOfOrder) > 0 && h.outOfOrder[0].start <= h.next {
		p := h.outOfOrder[0]
		h.outOfOrder[0] = piece{}
		if h.outOfOrder = h.outOfOrder[1:]; len(h.outOfOrder) == 0 {
			h.outOfOrder = nil
		}
		f.countHeld(h, -len(p.data)-pieceOverhead)
		p.at.time = max(p.at.time, notBefore)
		f.deliver(from, &p)
	}
}

func (f *flow) countHeld(h *half, size int) {
	h.outOfOrderBytes += size
	f.table.held.used += size
}
