package repair

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file keeps the client's packets in order behind one that waits.

const (
	// maxWait bounds the time from a packet's arrival until it passes. One that waits for a verdict gets the
	// rule's own wait on top.
	maxWait = 5 * time.Second
	// The queue is bounded too. Past either bound, all of it passes.
	maxQueuedBytes   = 2 * maxPacket
	maxQueuedPackets = 4096
)

type queue struct {
	items []*item
	bytes int
	// begun counts the leading items that need nothing more sent for them, so that the next may be restored.
	begun int
	// inOrder counts the items that nothing may overtake, byType all by their type, and publishes those under
	// each identifier.
	inOrder   int
	byType    [16]uint16
	publishes map[uint16]int
	// unblocked says that inOrder has fallen to 0, so that packets in the queue may overtake now.
	unblocked bool
	// forced, while it is set, ends every wait.
	forced Cause
	// wakes says that the table's Wake is this connection's.
	wakes bool
}

func (q *queue) holdsCopy() bool { return len(q.items) > 0 && q.items[0].isCopy() }

// overtakes reports whether a packet may pass those that wait: the broker may be waiting for it.
func overtakes(it *item) bool {
	return it.Kind >= decode.Puback && it.Kind <= decode.Pubcomp || it.Kind == decode.Pingreq
}

func (r *Repairer) mustQueue(it *item) bool {
	q := &r.queue
	switch {
	case len(q.items) > 0:
		return !overtakes(it) || q.inOrder > 0 || q.byType[it.Kind] > 0 || it.Kind == decode.Pubrel && q.publishes[it.ID] > 0
	case it.Kind == decode.Disconnect:
		return r.own.busy()
	default:
		return r.mode == repairs && (it.isCopy() || r.undecided(it)) || r.idBusy(it)
	}
}

func (q *queue) push(it *item) {
	it.queuedBytes = cap(it.data) + cap(it.Topic)
	q.items, q.bytes = append(q.items, it), q.bytes+it.queuedBytes
	if q.byType[it.Kind]++; it.inOrder {
		q.inOrder++
	}
	if it.QoS() > 0 {
		if q.publishes == nil {
			q.publishes = map[uint16]int{}
		}
		q.publishes[it.ID]++
	}
}

func (q *queue) pop() {
	it := q.items[0]
	q.items[0], q.items, q.begun = nil, q.items[1:], max(q.begun-1, 0)
	q.uncount(it)
}

func (q *queue) uncount(it *item) {
	q.bytes -= it.queuedBytes
	q.byType[it.Kind]--
	q.letOvertake(it)
	if it.QoS() > 0 {
		if q.publishes[it.ID]--; q.publishes[it.ID] == 0 {
			delete(q.publishes, it.ID)
		}
	}
	if len(q.items) == 0 {
		q.items, q.publishes = nil, nil
	}
}

func (q *queue) letOvertake(it *item) {
	if it.inOrder {
		it.inOrder = false
		q.inOrder--
		q.unblocked = q.inOrder == 0
	}
}

// moveQueue does all that can be done by now.
func (r *Repairer) moveQueue() {
	q := &r.queue
	if r.streams[packet.Client].streaming {
		r.answerDetached()
		r.answerPubrels()
		return // nothing is queued, and no packet of ours fits in
	}
	r.answerPubrels()
	for len(q.items) > 0 && r.leaveQueue(q.items[0]) {
		q.pop()
	}
	for q.begun < len(q.items) && r.begin(q.items[q.begun], q.begun == 0) {
		q.begun++
	}
	if q.unblocked && q.inOrder == 0 {
		r.letFlow()
	}
	r.sendPubrels(r.draining)
	r.answerDetached()
	r.answerPubrels()
}

// letFlow forwards the acks and pings that were queued while a packet ahead of them waited for its verdict.
func (r *Repairer) letFlow() {
	q, pubrelStays := &r.queue, false
	q.unblocked = false
	var flowing []*item
	q.items = slices.DeleteFunc(q.items, func(it *item) bool {
		pubrelStays = pubrelStays || it.Kind == decode.Pubrel && q.publishes[it.ID] > 0
		flows := overtakes(it) && (it.Kind != decode.Pubrel || !pubrelStays)
		if flows {
			flowing = append(flowing, it)
		}
		return flows
	})
	for _, it := range flowing {
		q.uncount(it)
		r.forward(it)
	}
}

// passAll ends every wait. Copies pass, unless they can be answered at once.
func (r *Repairer) passAll(cause Cause) {
	r.queue.forced = cause
	r.moveQueue()
	r.queue.forced = ""
	if cause == Memory || cause == TooLarge || !r.awaitsHeader() {
		r.releasePart(packet.Client, cause)
	}
}

// waitEnded returns the cause for which the head of the queue may wait no longer, if there is one.
func (r *Repairer) waitEnded(limit time.Duration) Cause {
	switch {
	case r.queue.forced != "":
		return r.queue.forced
	case r.draining || r.dueOrArm(limit):
		return Timeout
	}
	return ""
}

// leaveQueue forwards or answers the head of the queue, and reports false if that must wait.
func (r *Repairer) leaveQueue(it *item) bool {
	if r.undecided(it) {
		if it.passCause = r.waitEnded(min(it.since+maxWait+r.c.ResendWait(), r.brokerNeedsSignOfLife())); it.passCause == "" {
			return false
		}
	} else if r.decide(it); it.isCopy() {
		if p := r.repair(it); p != mustPass {
			return p == handled
		}
	}
	if r.idBusy(it) {
		if r.freeID(it.ID); r.waitEnded(it.since+maxWait) == "" {
			return false
		}
		// The client has gone, and cannot release it. It would only follow our PUBREL for the same content.
		if x := r.own.exchanges[it.ID]; r.draining && it.QoS() == 2 && x != nil && x.original.Content == it.Content {
			r.withhold(it)
			r.finish(it, Timeout)
			return true
		}
	}
	if it.Kind == decode.Disconnect {
		r.sendPubrels(true)
	}
	r.forward(it)
	return true
}
