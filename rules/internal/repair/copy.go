package repair

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file says what happens to a copy.

const (
	// lastAcksWait is how long after CONNACK the acks of an earlier connection are waited for.
	lastAcksWait = 3 * time.Second
	// maxBacklog bounds the bytes for a client that does not read, behind which copies are still answered.
	maxBacklog = 256 << 10
)

// obstacle returns what keeps a copy from being repaired, if anything does.
func (r *Repairer) obstacle(c *possibleCopy) Cause {
	m := c.original
	switch holder := r.table.Holder(c.ev.ID); {
	case m.Flaw != originals.NoFlaw:
		return flawCauses[m.Flaw]
	case r.mode == repairs && !c.ev.Unique && !c.repeatsCopy && r.table.WithContent(m.Content) != m:
		return NotUnique // an equal message waited ahead of it, and may be its true original
	case m.Answers >= originals.MaxAnswers && c.ev.Unique && !c.repeatsCopy:
		return Repeats
	case m.Expired(r.c.Now.Wall):
		return Expired
	case m.Retained && m.Stage == originals.Finished && m.Conn != r.conn:
		return Retained
	case holder != nil && holder.Content != m.Content && holder.Conn == r.conn && r.own.exchanges[holder.ID] == nil:
		return IDReused // the client could not tell whose ack is whose
	case c.ev.QoS() == 2 && c.ev.Dup() && r.table.MayHoldUnseen(m, c.ev.ID):
		return IDReused // left unreleased, it would swallow the next message under that identifier
	}
	return ""
}

var flawCauses = [...]Cause{
	originals.Forgotten: NoOriginal, originals.IDReused: IDReused, originals.Refused: Refused, originals.Unconfirmed: Unconfirmed,
}

// step is a row of the manual's table.
type step uint8

const (
	// pass forwards the copy as a new message.
	pass step = iota
	// answer acknowledges it, since the original is complete.
	answer
	// await is for an original on this connection, which is released if need be.
	await
	// awaitEarlier is for one that an ack on an earlier connection may still complete.
	awaitEarlier
	// restore sends the copy under the original's identifier.
	restore
)

// nextStep gives a cause with pass.
func (r *Repairer) nextStep(c *possibleCopy) (step, Cause) {
	m := c.original
	switch cause := r.obstacle(c); {
	case cause != "":
		return pass, cause
	case m.Stage == originals.Finished:
		return answer, ""
	case m.Conn == r.conn:
		return await, ""
	case m.MayComplete() && m.Conn.Answering && r.mode == repairs && r.queue.forced == "" && !r.dueOrArm(r.joinedAt+lastAcksWait):
		return awaitEarlier, ""
	case m.Stage == originals.Released || !r.table.InSession(m):
		return pass, Unconfirmed
	case m.ID == c.ev.ID:
		return pass, "" // it has the right identifier
	default:
		return restore, ""
	}
}

// progress is what has become of the head of the queue.
type progress uint8

const (
	mustWait progress = iota
	// handled says that it is not forwarded, or has been under another identifier.
	handled
	mustPass
)

// repair acts on the copy at the head of the queue.
func (r *Repairer) repair(it *item) progress {
	c := it.copy
	if c.restored == nil {
		if p := r.takeStep(it); p != mustWait {
			return p
		}
	}
	if x := c.restored; x != nil && x.done && x.lost {
		return r.letPass(it, Unconfirmed)
	} else if x != nil && x.done && !r.own.awaitsEarlierAck() {
		r.answer(it, x.code)
		return handled
	}
	cause := r.waitEnded(it.since + maxWait + r.decidedAfter(it))
	switch {
	case cause == "":
		return mustWait
	case c.restored == nil && (!r.draining || !c.waits || !c.original.Conn.Answering && !c.original.Complete()):
		return r.letPass(it, cause)
	case c.restored == nil:
		r.withhold(it)
	}
	// The message has gone to the broker, so the copy goes on waiting for its answer, and no longer holds others up.
	r.own.detach(it)
	return handled
}

func (r *Repairer) takeStep(it *item) progress {
	if r.findNewerOriginal(it) {
		return mustPass
	}
	switch next, cause := r.nextStep(it.copy); {
	case r.c.Streams[packet.Broker].Ended():
		r.finishAs(it, Withheld)
		return handled
	case next == pass:
		return r.letPass(it, cause)
	case r.backlogged() || !r.mayKeepAlias(it):
		return r.letPass(it, Memory)
	case next == answer && !r.own.awaitsEarlierAck():
		r.withhold(it)
		r.answer(it, 0)
		return handled
	case next == awaitEarlier && r.owns():
		r.table.Wake, r.queue.wakes = r.c.Wake, true
	case next == restore:
		r.restore(it)
	}
	return mustWait
}

// decidedAfter is the most time that a copy can have waited for its verdict.
func (r *Repairer) decidedAfter(it *item) time.Duration {
	if it.Unique {
		return 0
	}
	return r.c.ResendWait()
}

func (r *Repairer) letPass(it *item, cause Cause) progress {
	c := it.copy
	c.stopWaiting()
	c.known, c.cause, c.remedy, c.restored = false, cause, "", nil
	if cause == "" {
		c.release()
	}
	it.passes, it.passCause = true, cause
	return mustPass
}

// withhold notes that a copy never reaches the broker.
func (r *Repairer) withhold(it *item) {
	r.streams[packet.Client].edited = true
	r.noteUntaught(it)
}

// begin restores a copy while others ahead of it wait for the broker, so that a run of them takes one round trip.
// It reports whether the next in the queue may follow.
func (r *Repairer) begin(it *item, first bool) bool {
	c := it.copy
	if !it.isCopy() && !it.passes && c != nil && c.proved() {
		r.noteKnown(it)
	}
	switch {
	case !it.isCopy():
		return false
	case c.restored != nil:
		return true
	case it.mapsAlias && it.alias != 0:
		return false // the alias changes in the order of the queue
	}
	next, _ := r.nextStep(c)
	if next == restore && !first {
		r.restore(it)
	}
	return next == answer || next == await || c.restored != nil
}

// answer acknowledges a copy. code is the broker's, for one that was restored.
func (r *Repairer) answer(it *item, code uint8) {
	c, ack := it.copy, decode.Puback
	m := c.original
	var use localID
	if it.QoS() == 2 {
		if ack = decode.Pubrec; code < packet.FirstErrorCode {
			use = localID{answersPubrel: !r.wentEarly(it), unreleased: it.Content}
		}
	}
	r.own.noteLocal(it.ID, use)
	m.Use()
	r.table.AckDue(m, r.conn, r.c.Now.Wall)
	r.own.acks = append(r.own.acks, ownAck{kind: ack, id: it.ID, code: code, of: m})
	remedy := Answered
	if c.restored != nil {
		remedy = Restored
	} else if c.releasedFor() {
		remedy = Released
	}
	r.countAnswer(c)
	r.finishAs(it, remedy)
}

// wentEarly reports whether the broker may have a copy's first send from another connection, of which the table does not
// know yet. The client's PUBREL must then reach the broker, which would otherwise swallow the next message under that identifier.
func (r *Repairer) wentEarly(it *item) bool {
	return it.Dup() && r.c.Session != nil && !r.c.Connect.Flags.Clean() && r.c.Session.Early.MayHave(it.ID)
}

// releasedFor reports whether the original had its PUBREL from us, and no copy has been answered since.
func (c *possibleCopy) releasedFor() bool {
	return c.original.Own && !c.original.Answered() && c.original.QoS2
}

func (r *Repairer) countAnswer(c *possibleCopy) {
	m := c.original
	m.NoteAnswer(c.ev.ID, c.first.EarlierConn, !c.lackedAck)
	if m.Answers == originals.MaxAnswers && c.ev.Unique && r.stillUnique(&c.ev) {
		r.table.NoteRepeating(r.topicHash(&c.ev))
		r.copies.notUnique = append(r.copies.notUnique, c.ev)
	}
}

// mark says what would have been done about a copy that has passed, and goes on as if it had been. It reports false
// if the copy would have passed too.
func (r *Repairer) mark(c *possibleCopy) bool {
	m := c.original
	next, cause := r.nextStep(c)
	if next != pass && c.tooLarge {
		next, cause = pass, TooLarge
	}
	switch {
	case next == pass:
		if c.known, c.cause = false, cause; cause == "" {
			c.release()
		}
		return false
	case next == restore:
		c.remedy = Restored
	case m.QoS2 && m.Stage < originals.Released:
		c.remedy = Released
	default:
		c.remedy = Answered
	}
	// An ack that is still to come will show in the capture.
	if c.marked = true; next != await || !m.MayComplete() {
		m.Own, m.Stage = m.Own || c.remedy != Answered, originals.Finished
		r.table.Acknowledged(m, r.conn, r.c.Streams[packet.Broker].Offset+1, r.c.Now.Wall)
	}
	r.countAnswer(c)
	return true
}
