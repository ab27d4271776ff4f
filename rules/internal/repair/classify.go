package repair

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file says what is a copy.

const (
	// shortestRetry is the least that a client is taken to wait for an ack.
	shortestRetry = 100 * time.Millisecond
	// resendsOver is how long after CONNACK a new message shows that the client has made all its re-sends.
	resendsOver = 10 * time.Second
)

// possibleCopy is a PUBLISH that has an original, a verdict, or a verdict to come.
type possibleCopy struct {
	ev packet.Event
	// original is in use while it is set. known says that the packet is its copy.
	original *originals.Message
	known    bool
	// waits says that the original counts it among its Copies.
	waits bool
	// first describes the original as it was when the copy came, and resend says that the client kept the identifier.
	first  delivery.Original
	resend bool
	// lackedAck says that it looks like a retry, and came before the client had had the latest ack for its content.
	lackedAck bool
	// repeatsCopy says that it is the correct re-send of a copy that has had our PUBREC.
	repeatsCopy bool
	// verdict is the inspection's.
	verdict *catalog.Violation
	// restored is the exchange that carries it under the original's identifier.
	restored *exchange

	tooLarge bool

	// remedy is what was done or, with marked, would have been. cause is why nothing was, and passCause why the
	// packet was forwarded before it was known to be a copy.
	remedy           Remedy
	marked           bool
	cause, passCause Cause
}

func (c *possibleCopy) stopWaiting() {
	if c.waits {
		c.waits = false
		c.original.Copies--
	}
}

// release lets go of the original.
func (c *possibleCopy) release() {
	if c.stopWaiting(); c.original != nil {
		c.original.Done()
		c.original = nil
	}
}

// stillUnique takes a PUBLISH on a unique topic, and reports false if the client has shown that to repeat.
func (r *Repairer) stillUnique(ev *packet.Event) bool {
	return r.table == nil || !r.table.AnyRepeats() || !r.table.Repeats(r.topicHash(ev))
}

func (r *Repairer) topicHash(ev *packet.Event) uint64 {
	return xxh3.HashSeed(ev.ShownTopic(), r.c.Seed)
}

// mayBeCopy reports whether a packet is one that the table can say anything about.
func (r *Repairer) mayBeCopy(it *item) bool {
	return it.QoS() > 0 && it.ID != 0 && it.Content.Known() && r.mode != off
}

// undecided reports whether it is too soon to tell if a packet is a copy.
func (r *Repairer) undecided(it *item) bool {
	switch {
	case !r.mayBeCopy(it) || it.isCopy() || it.passes:
		return false
	case r.table == nil:
		return r.mayHaveOwn() || (it.Unique || it.Dup()) && r.mayHaveOriginals()
	default:
		return it.copy != nil && it.copy.original != nil && r.awaitsProof(it.copy)
	}
}

func (r *Repairer) awaitsProof(c *possibleCopy) bool {
	return c.verdict == nil && r.c.AwaitsProof(c.ev.End)
}

// classifyOnArrival runs for each packet in the order in which the client sent them.
func (r *Repairer) classifyOnArrival(it *item) {
	switch {
	case it.Kind != decode.Publish || !r.owns():
	case it.QoS() == 0:
		r.noteQoS0(&it.Event)
	case r.classify(it):
		r.table.NoteNewContent(r.conn, !it.Dup() && r.c.Elapsed-r.joinedAt >= resendsOver)
	}
}

// noteQoS0 counts a message as new content on a unique topic. On another it may be a heartbeat, which goes on while
// the client waits for an ack.
func (r *Repairer) noteQoS0(ev *packet.Event) {
	if r.table.Len() > 0 && r.c.Policy.IsUnique(ev.Topic) {
		r.table.NoteNewContent(r.conn, false)
	}
}

// classify looks for a packet's original, and reports whether the packet is new content.
func (r *Repairer) classify(it *item) (isNew bool) {
	if !r.mayBeCopy(it) {
		return true
	}
	m := r.table.WithContent(it.Content)
	if holder := r.table.Holder(it.ID); holder != nil && holder.Content == it.Content {
		if m = holder; m.QoS2 && m.Stage < originals.Released && r.own.exchanges[it.ID] == nil {
			return false // a correct re-send, which the broker knows for one
		}
	}
	if m == nil || m.OnlyHoldsID() {
		return true
	}
	unique, wall := it.Unique && r.stillUnique(&it.Event), r.c.Now.Wall
	// We stand in for the broker towards a QoS 2 copy that we have answered, so its re-send is none of the broker's.
	repeatsCopy := it.Dup() && r.own.local[it.ID].unreleased == it.Content
	// A client whose exchange we have finished has had no last ack under that identifier.
	stillOwed := repeatsCopy || it.Dup() && (m.Own && it.ID == m.ID || unique && m.SameReplay(r.conn, it.ID, wall))
	switch {
	case !stillOwed && r.table.MovedOn(m, wall):
		return true
	case !unique && !repeatsCopy && (it.copy == nil || !it.Dup()):
		return !it.Dup()
	}
	c := r.needCopy(it)
	m.Use()
	c.original, c.resend = m, it.Dup() && r.table.InSession(m) && m.SentAs(it.ID)
	retry := it.Dup() || m.Conn == r.conn && time.Duration(wall-m.At) >= shortestRetry
	c.repeatsCopy, c.lackedAck = repeatsCopy, repeatsCopy || retry && m.LacksAck()
	c.first = delivery.Original{ID: m.ID, Frame: m.Frame, EarlierConn: m.Conn != r.conn, EarlierSession: !r.table.InSession(m)}
	if unique || repeatsCopy || c.proved() {
		r.noteKnown(it)
	}
	return false
}

// proved reports whether a certain verdict says that the packet is a copy of its original, and of no equal message.
func (c *possibleCopy) proved() bool {
	v := c.verdict
	return v != nil && v.Rule == delivery.ResendNewID && v.Confidence == catalog.Certain &&
		c.original != nil && v.Original.ID == c.original.ID && !c.original.Ambiguous
}

// decide runs at the head of the queue. By then a verdict has come, and the packets ahead are in the table.
func (r *Repairer) decide(it *item) {
	switch c := it.copy; {
	case r.table == nil || it.isCopy() || it.passes || it.QoS() == 0:
	case c != nil && c.proved():
		r.noteKnown(it)
	case r.owns():
		if c != nil {
			c.release()
		}
		r.classify(it)
	}
	if it.QoS() > 0 {
		r.queue.letOvertake(it)
	}
}

func (r *Repairer) noteKnown(it *item) {
	c := it.copy
	if c.known = true; r.mode != repairs || it.passed {
		return
	}
	r.queue.letOvertake(it)
	r.own.withheld = true
	if r.obstacle(c) == "" {
		c.waits = true
		c.original.Copies++
		r.wantRelease(c.original)
	}
}

// findNewerOriginal is for a copy behind another that had to pass, and is the original now. It reports whether that
// makes this one a correct re-send.
func (r *Repairer) findNewerOriginal(it *item) (passes bool) {
	c := it.copy
	if m := r.table.WithContent(it.Content); m == nil || m == c.original || !it.Unique || !r.owns() {
		return false
	}
	if next, _ := r.nextStep(c); next == answer {
		return false
	}
	c.release()
	c.known = false
	r.classify(it)
	it.passes = !c.known
	return it.passes
}
