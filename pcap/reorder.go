package pcap

import (
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
)

const (
	maxWindowSegments = 32_768
	maxWindowBytes    = 8 << 20
	// maxScan bounds the waiting segments of one path that a search looks at without using them.
	maxScan = 256
)

// reorderWindow puts segments into causal order. A tap with a queue for each direction can record a reply
// ahead of its request. Then the reply acknowledges bytes that have not shown up, and it waits, with all
// later traffic behind it, until they do or maxWait has passed. That keeps the order between connections
// too, on which the verdict on a reconnect rests.
type reorderWindow struct {
	flows *flowTable
	clock *captureClock
	// maxWait is how long the first segment may wait.
	maxWait int64

	head, tail *waitingSegment
	byPath     map[dissect.Path]*pathQueue
	count      int
	bytes      int
}

// offer takes the next segment of the capture.
func (w *reorderWindow) offer(s *segment) {
	head := w.head
	if head == nil {
		if !w.admit(s, false) {
			w.push(s)
		}
		return
	}
	w.push(s)
	if s.Path == head.Path || s.Path == head.Reverse() || w.overdue() {
		w.drain(false)
	}
}

// overdue reports whether the first waiting segment must go now.
func (w *reorderWindow) overdue() bool {
	return w.clock.frame-w.head.at.time > w.maxWait || w.count > maxWindowSegments || w.bytes > maxWindowBytes
}

// drainOverdue admits the segments that have waited too long, and reports whether none is left waiting.
func (w *reorderWindow) drainOverdue() (empty bool) {
	if w.head != nil && w.overdue() {
		w.drain(false)
	}
	return w.head == nil
}

// drain admits the waiting segments, in order, as far as they can go, or all of them.
func (w *reorderWindow) drain(all bool) {
	for ; w.head != nil; w.pop() {
		if !w.head.done && !w.admit(&w.head.segment, all || w.overdue()) {
			return
		}
	}
}

// admit gives a segment to its flow. It returns false if the segment should wait, which force forbids.
func (w *reorderWindow) admit(s *segment, force bool) bool {
	w.clock.segment = s.at.time
	f, from := w.flows.find(&s.Path)
	if f != nil && f.takeInOrder(from, s) {
		w.flows.touch(f)
		w.flows.runDue(s.at.time)
		return true
	}
	switch f.relation(from, s) {
	case stray:
		w.flows.runDue(s.at.time)
		return true
	case opens:
		// With no SYN, only the segments that follow can show where the streams start. And the last
		// of the connection that had the ports before may be recorded late.
		replaces := f != nil && !f.closed && !f.ignored && f.stream != nil
		if !force && (replaces || !s.SYN && !startsWithConnect(s.Data)) {
			return false
		}
		if replaces {
			w.pull(f, from^1, s, f.half[from^1].nextSeq()+nearSeq, true)
		}
		f = w.openFlow(f, from, s)
	case belongs:
	}
	// A RST may carry no ACK number, so only the flow's skew shows that the peer's last segments may be
	// yet to come.
	if s.RST && f.skew > 0 && !f.ended {
		if !force && w.clock.frame-s.at.time <= 2*f.skew {
			return false
		}
		w.pull(f, from^1, s, f.half[from^1].nextSeq()+nearSeq, true)
	}
	if !force && f.sizeUnknown(from, s) && !w.resolveSize(s, false) {
		return false
	}
	if (f.followsOneWayHole(from, s) || f.acksUnseenBytes(from, s)) && !w.pullMissing(f, from, s, force) {
		return false
	}
	w.deliver(f, from, s)
	w.flows.touch(f)
	w.flows.runDue(s.at.time)
	return true
}

// pullMissing delivers the waiting segments that belong before s, and reports whether s can go next.
func (w *reorderWindow) pullMissing(f *flow, from direction, s *segment, force bool) bool {
	if f.followsOneWayHole(from, s) {
		w.pull(f, from, s, s.Seq, force)
	}
	if f.acksUnseenBytes(from, s) {
		w.pull(f, from^1, s, s.Ack, force)
	}
	if f.acksUnseenBytes(from, s) || f.followsOneWayHole(from, s) {
		if !force {
			return false
		}
		f.oneWay = !f.half[from^1].seen
	}
	return true
}

// openFlow starts a flow. With no SYN, its streams start at the lowest sequence numbers that wait.
func (w *reorderWindow) openFlow(old *flow, from direction, s *segment) *flow {
	if s.SYN {
		return w.flows.open(old, from, s, s.Seq+1, s.Ack)
	}
	return w.flows.open(old, from, s, w.earliest(s.Path, s.Seq), w.earliest(s.Reverse(), s.Ack))
}

// deliver gives a segment to its flow, with the best size that can be found for it.
func (w *reorderWindow) deliver(f *flow, from direction, s *segment) {
	if f.sizeUnknown(from, s) && !s.guessed {
		s.guessed = !w.resolveSize(s, true)
	}
	f.receive(from, s)
}

// pull delivers, ahead of their turn, the waiting segments of one direction that precede a sequence
// number, because waiter needs them.
func (w *reorderWindow) pull(f *flow, from direction, waiter *segment, before uint32, force bool) {
	along := f.path(from)
	for entry, passed := w.first(along), 0; entry != nil && passed < maxScan; entry = entry.nextOnPath {
		relation := f.relation(from, &entry.segment)
		if relation == opens && entry.SYN {
			return
		}
		// One byte, long after the ACK for it, is a keep-alive probe.
		probes := entry.Size() == 1 && entry.at.time-waiter.at.time > w.maxWait
		if entry.pulled || probes || relation != belongs || int32(entry.Seq-before) >= 0 {
			passed++
			continue
		}
		early := entry.segment
		early.at.time = min(early.at.time, waiter.at.time)
		if along != waiter.Path && !w.pullAcked(f, from, &early, waiter, force) {
			return
		}
		f.skew = max(f.skew, entry.at.time-waiter.at.time)
		entry.pulled, entry.done = true, early.Ack == entry.Ack || entry.SYN
		w.deliver(f, from, &early)
	}
}

// pullAcked delivers what a pulled segment itself acknowledges, and reports whether that segment can go
// next.
func (w *reorderWindow) pullAcked(f *flow, from direction, early, waiter *segment, force bool) bool {
	// A late retransmission may acknowledge waiter, which has yet to be delivered. That part of its ACK
	// number waits for its own turn.
	if early.ACK && f.relation(from^1, waiter) == belongs && int32(early.Ack-waiter.Seq) > 0 {
		early.Ack = waiter.Seq
	}
	if f.acksUnseenBytes(from, early) {
		w.pull(f, from^1, waiter, early.Ack, force)
	}
	return force || !f.acksUnseenBytes(from, early)
}
