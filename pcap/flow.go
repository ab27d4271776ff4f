package pcap

import (
	"time"
)

const (
	// A sequence number within nearby of the expected one is surely of the same connection, and one
	// beyond distant is surely not.
	nearSeq = 64 << 10
	farSeq  = 64 << 20
	// A SYN that comes again later than this, after data, is from a stack that always counts from
	// the same number.
	maxSYNRepeatDelay = int64(time.Second)
	// Segments of the previous connection on the same ports are expected for this long.
	lateSegmentWindow = int64(5 * time.Second)
)

// flow is one TCP connection.
type flow struct {
	tcpState
	table *flowTable
	// handshake says that a SYN was seen, and opener is then the client's direction.
	handshake bool
	opener    direction
	// oneWay says that the other direction was waited for, and is not in the capture.
	oneWay bool
	// closed says that the layers have had their last event, and ignored that they want no more. Either
	// way the flow stays in the table only so that its late segments open no new one.
	closed, ignored bool
	// reused says that an earlier connection had the same ports. previousSeq holds its next sequence numbers.
	reused      bool
	previousSeq [2]uint32
	began       int64
	search      searchBudget

	stream stream
	// timers is nil unless the flow carries MQTT, and is not closed.
	timers mqttTimers

	list         *flowList
	older, newer *flow
}

func (f *flow) attach(timers mqttTimers) { f.timers = timers }

func (f *flow) isMQTT() bool { return f.timers != nil }

func (f *flow) clientReconnected(sameAddress bool) {
	f.table.reconnects = append(f.table.reconnects, reconnect{f, sameAddress})
}

// relation is what a segment is to the flow that has its ports.
type relation uint8

const (
	belongs relation = iota
	opens
	stray
)

// relation may be called on no flow.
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
		if f.ended || h.next > 0 && s.at.time-f.began > maxSYNRepeatDelay {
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

// followsOneWayHole reports whether a segment lies behind a hole on which no ACK will rule.
func (f *flow) followsOneWayHole(from direction, s *segment) bool {
	h := &f.half[from]
	return !f.half[from^1].seen && !s.SYN && s.Size() > 0 && !f.closed && !f.ignored && h.offset(s.Seq) > h.next
}

// emit passes an event to the layers above TCP.
func (f *flow) emit(e event) {
	if f.ignored {
		return
	}
	if f.stream == nil {
		if e.kind != dataEvent && e.kind != gapEvent {
			return
		}
		f.stream = f.table.firstLayer(&f.tcpState, f, &f.search, f.opener, f.handshake)
	}
	f.search.earn(&e)
	if f.stream = f.stream.handle(e); f.stream == nil {
		f.ignored = true
	}
}

// flush stops waiting for what has not shown up.
func (f *flow) flush() {
	if f.closed {
		return
	}
	for from := range direction(2) {
		f.skipTo(from, f.half[from].sent)
	}
	f.emit(event{kind: flushEvent, at: f.last})
}

// tickSilent runs the connection's timers by the time of other flows' frames. Silence proves
// something only while the capture ran, and only if it has missed nothing else of this flow.
func (f *flow) tickSilent(now int64) {
	watched := f.last.time >= max(f.table.clock.maybeMissedUntil, f.table.clock.missedUntil)
	for from := range direction(2) {
		watched = watched && f.isMQTT() && !f.timers.missedBytes(from) && f.half[from].bareAcks && !f.half[from].hasHole()
	}
	if watched && !f.ended {
		f.timers.tick(moment{time: now, frame: f.last.frame})
	}
}

// tickBeforeAck runs the timers that are due before a segment's ACK number counts, so that the engine
// sees how long the bytes went unacknowledged. A segment that shows a hole runs none: what they wait
// for may be in it.
func (f *flow) tickBeforeAck(from direction, first uint32, s *segment) {
	own, peer := &f.half[from], &f.half[from^1]
	acked := peer.offset(s.Ack)
	if acked <= peer.acked || !f.isMQTT() || f.ended {
		return
	}
	whole := max(own.sent, own.offset(first)) <= own.next && max(peer.sent, acked) <= peer.next
	if whole && f.timers.due(s.at.time) {
		f.timers.tick(s.at)
	}
}

// supersede brings the flow up to date, because its client has connected again. At another address
// that may be to another broker, and this connection may live on.
func (f *flow) supersede(now int64, sameAddress bool) {
	if f.flush(); f.isMQTT() && !f.ended && f.last.time < f.table.clock.missedUntil {
		f.timers.assumeGaps(f.last)
	}
	f.tickSilent(now)
	switch {
	case !f.isMQTT():
	case f.ended:
		f.close()
	case sameAddress:
		// A dead link never closes, so the flow must not count as open for long.
		f.unlink()
		f.table.other.append(f)
	}
}

// endForPortReuse ends the flow because a segment has opened another on its ports.
func (f *flow) endForPortReuse(from direction, s *segment) {
	f.flush()
	switch {
	case !f.isMQTT() || f.ended:
	case s.SYN:
		f.tickSilent(s.at.time)
		if s.ACK {
			from ^= 1
		}
		f.end(from, s.at)
	default:
		f.timers.assumeGaps(f.last)
	}
}

func (f *flow) end(from direction, at moment) {
	if h := &f.half[from]; !h.ended {
		h.ended = true
		f.emit(event{kind: endEvent, from: from, at: at})
	}
}

func (f *flow) close() {
	if f.closed {
		return
	}
	f.flush()
	f.emit(event{kind: closeEvent, at: f.last})
	f.closed, f.stream, f.timers = true, nil, nil
	if f.list == &f.table.mqtt {
		f.table.touch(f)
	}
}
