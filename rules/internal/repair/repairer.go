// Package repair keeps a client's copy of a message from subscribers, and gives the client its ack. It stands
// between the inspection and the broker: the rest of the engine sees the conversation as the client has it.
//
// The client hears that a copy is accepted only after the broker has completed the original. So nothing
// depends on what is remembered here, and wherever knowledge runs out the copy passes as it came.
package repair

import (
	"time"
	"unsafe"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/join"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// mode says what becomes of the next copy. Exchanges that have begun are finished in any mode.
type mode uint8

const (
	off mode = iota
	// marks says what would be done, and goes on as if it had been.
	marks
	repairs
)

// Repairer is one connection's. The connection's locks guard it.
type Repairer struct {
	c     *join.Member
	stats *Stats
	mode  mode
	// mayEdit says that the caller carries out edits, and stopped that the conversation cannot be followed any more.
	mayEdit, stopped bool
	// plain says that nothing is under way that concerns the next packet, unless that is a copy.
	plain bool
	// draining says that nothing may wait any more, because the connection is ending.
	draining bool
	// due is when the next wait ends, on the clock Elapsed.
	due time.Duration

	// table is nil until the broker has accepted the client. What passes before is kept in early.
	table    *originals.Table
	conn     *originals.Conn
	early    []item
	joinedAt time.Duration
	// earlyQoS2 says that this connection has added to its session's Early.
	earlyQoS2 bool

	// streams is indexed by the sender.
	streams [2]stream
	queue   queue
	own     ownPackets
	// untaught holds the Topic Aliases that the client has mapped with a copy that the broker never got.
	untaught      map[uint16]*untaughtAlias
	untaughtBytes int

	// verdict is the inspection's on the client's packet that is being read.
	reading bool
	verdict *catalog.Violation
	copies  openCopies
}

// New starts on a connection whose CONNECT has passed, or never will.
func New(c *join.Member, stats *Stats, mayEdit bool) *Repairer {
	r := &Repairer{c: c, stats: stats, mayEdit: mayEdit, due: state.Never}
	r.conn = &originals.Conn{Link: r, Answering: true}
	for from := range r.streams {
		r.streams[from].total, r.streams[from].streaming = c.Streams[from].Offset, !c.Streams[from].Decoder.AtBoundary()
	}
	r.own.lastToBroker = c.Elapsed
	r.mode = r.wantedMode()
	if c.Phase() != state.AwaitingConnack || c.Streams[packet.Client].Packets > 1 {
		r.startLate()
	}
	return r
}

// ReadByClient implements originals.Link.
func (r *Repairer) ReadByClient() uint64 { return r.c.ReadUpTo(packet.Client) }

func (r *Repairer) wantedMode() mode {
	switch copies := r.c.Policy.Copies(); {
	case copies == policy.Ignored || r.stopped:
		return off
	case copies == policy.Repaired && r.mayEdit && !r.c.Policy.DryRun():
		return repairs
	default:
		return marks
	}
}

// followPolicy changes the mode after a reload, or once packets have gone unread.
func (r *Repairer) followPolicy() {
	if wanted := r.wantedMode(); wanted != r.mode {
		r.passAll(NoOriginal)
		if r.mode = wanted; r.table != nil {
			r.startLate()
		}
	}
}

// startLate forgets the originals, and notes which identifiers are in use by messages that were not followed.
func (r *Repairer) startLate() {
	if r.join(); r.table == nil {
		r.stopped = r.c.Streams[packet.Client].Packets > 1
		return
	}
	r.table.Forget()
	r.table.Marked = r.mode == marks
	if l := r.c.Ledger.Find(packet.Client); l != nil && r.mode == repairs {
		for _, m := range l.InFlight.All() {
			if ev := m.Publish(); m.Kind == decode.Publish {
				r.add(&ev, originals.Publish{Doubtful: true})
			}
		}
	}
}

// Gap is for packets that have gone unread. A capture goes on with what follows them.
func (r *Repairer) Gap() {
	if r.stopped = r.stopped || r.mayEdit; r.mode != off {
		r.table.Forget()
	}
	r.dropEarly(NoOriginal)
	r.followPolicy()
}

func (r *Repairer) dropEarly(cause Cause) {
	early := r.takeEarly()
	for i := range early {
		r.finish(&early[i], cause)
	}
}

func (r *Repairer) takeEarly() []item {
	early := r.early
	if r.early = nil; r.earlyQoS2 {
		r.earlyQoS2 = false
		r.c.Session.Early.Done()
	}
	return early
}

// join takes the session's table once the broker has accepted the client and any store has answered.
func (r *Repairer) join() {
	c := r.c
	if r.table != nil || c.Phase() != state.Accepted && c.Phase() != state.MidStream || !c.OriginalsLoaded() {
		return
	}
	if r.table, r.joinedAt = c.Originals(), c.Elapsed; r.table == nil {
		r.table = new(originals.Table)
	}
	clean := c.Connect.Flags.Clean()
	// A clean CONNECT keeps what was complete. A resume that is not confirmed may have met a broker that lost it.
	if !clean && !c.Is(state.Resumed) || r.table.Marked && r.mode != marks || r.mode == off {
		r.table.Forget()
	}
	switch {
	case !clean && !c.Is(state.SessionGone):
	case r.owns():
		r.table.NewSession()
	default:
		r.table.ForgetPubrecs()
	}
	r.table.Marked = r.mode == marks || r.table.Marked && !r.owns()
	early := r.takeEarly()
	for i := range early {
		if it := &early[i]; it.From == packet.Broker {
			r.noteAck(&it.Event)
		} else {
			r.classifyOnArrival(it)
			r.notePassed(it)
		}
	}
	for _, it := range r.queue.items {
		r.classifyOnArrival(it)
	}
}

// owns reports whether the broker serves the client's session on this connection, as far as we know.
func (r *Repairer) owns() bool { return r.c.Session == nil || r.c.Owns() }

// noteEarly keeps what has passed before the table is known.
func (r *Repairer) noteEarly(it *item) {
	if len(r.early) >= r.c.Budget().Limits.EarlyPackets {
		r.stopped = true
		r.finish(it, NoOriginal)
		return
	}
	kept := *it
	kept.Event, kept.data, kept.passed = it.Clone(), nil, true
	r.early = append(r.early, kept)
	if it.From == packet.Client && it.QoS() == 2 && r.c.Session != nil {
		r.c.Session.Early.Add(it.ID, !r.earlyQoS2)
		r.earlyQoS2 = true
	}
}

// Advance acts on the time that has passed, and on all that has changed outside this connection's packets.
func (r *Repairer) Advance() {
	c := r.c
	if r.table == nil {
		r.join()
	}
	r.followPolicy()
	if !r.draining && (c.Killed() || c.Ended() || c.Phase() == state.Refused) {
		r.Drain()
	}
	if r.due = state.Never; r.busy() {
		r.moveQueue()
		r.checkHeldPart()
		r.keepAlive()
	}
	r.updatePlain()
}

func (r *Repairer) busy() bool {
	return len(r.queue.items) > 0 || r.own.busy() || len(r.streams[packet.Client].held) > 0
}

// Due is when Advance is next due, on the clock Elapsed.
func (r *Repairer) Due() time.Duration { return r.due }

// dueOrArm reports whether a time has come, and otherwise asks for Advance then.
func (r *Repairer) dueOrArm(due time.Duration) bool {
	if due > r.c.Elapsed {
		r.due = min(r.due, due)
		return false
	}
	return true
}

// Drain ends every wait, for a connection that is ending. A copy is still answered if its original turns out complete.
func (r *Repairer) Drain() {
	r.draining = true
	r.moveQueue()
	if r.c.Killed() {
		r.streams[packet.Client].held = nil
	}
	r.releasePart(packet.Client, Timeout)
	r.own.closed = true
	if r.c.Killed() {
		r.releasePart(packet.Broker, Timeout)
	}
}

// End is for a side that has closed, once the state has it.
func (r *Repairer) End(from packet.Side) {
	if r.Advance(); from == packet.Client {
		r.conn.ClientLeft(r.c.Now.Wall)
		return
	}
	r.releasePart(packet.Broker, Timeout)
	r.endAnswers()
}

func (r *Repairer) endAnswers() {
	r.conn.Answering = false
	r.wakeLaterConn()
	for _, it := range r.own.detached {
		r.finishAs(it, Withheld)
	}
	r.own.detached = nil
}

func (r *Repairer) wakeLaterConn() {
	if r.table != nil && r.table.Wake != nil && !r.owns() {
		r.table.Wake()
	}
}

// Leave runs just before the connection lets go of its session, whose lock guards the table: at its close, or when
// the broker accepts a second CONNECT.
func (r *Repairer) Leave() {
	c := r.c
	if r.Advance(); c.Is(state.Closed) && !r.draining {
		r.Drain()
	}
	r.endAnswers()
	r.dropOwnPackets()
	r.conn.Close(c.Now.Wall)
	switch {
	case r.table == nil:
		r.closeUnanswered()
	case r.owns() && !c.Policy.HasUniqueTopics():
		r.table.DropFinished()
	}
	if r.table != nil && r.queue.wakes {
		r.table.Wake = nil
	}
	r.reportAll()
	r.table, r.stopped, r.mode, r.plain = new(originals.Table), true, off, false
}

// closeUnanswered is for a CONNECT whose answer we have not had. The broker may have accepted it, and taken the
// packets behind it.
func (r *Repairer) closeUnanswered() {
	c := r.c
	defer r.dropEarly(NoOriginal)
	if r.table = c.KnownOriginals(); r.table == nil || c.Phase() == state.Refused {
		return
	}
	if !c.Connect.Flags.Clean() && c.Session.Owner == nil {
		r.table.ForgetAcks()
	}
	for i := range r.early {
		if it := &r.early[i]; it.From == packet.Client && it.QoS() == 2 {
			r.add(&it.Event, originals.Publish{Doubtful: true})
		}
	}
}

// Unneeded reports whether the connection can go on without the Repairer, after Leave.
func (r *Repairer) Unneeded() bool {
	return r.c.Policy.Copies() == policy.Ignored && !r.busy() && r.own.pings == 0 && !r.streams[packet.Client].edited && !r.HasOutput()
}

// localBytes is an entry of ownPackets.local, with an exchange that is done.
const localBytes = 3 * budget.MapEntryBytes

// Measure adds what the Repairer holds to u.
func (r *Repairer) Measure(u *budget.Usage) {
	const itemBytes = int(unsafe.Sizeof(item{})+unsafe.Sizeof(possibleCopy{})) + packet.MaxText
	u[budget.HeldPart] += r.queue.bytes + len(r.queue.items)*itemBytes + cap(r.streams[packet.Client].held)
	if t := r.table; t != nil && (r.owns() || r.c.Session.Originals != t) {
		u[budget.OriginalsPart] += t.Memory()
	}
	u[budget.OriginalsPart] += (len(r.early)+len(r.own.detached)+len(r.copies.unproved))*itemBytes + (len(r.own.acks)+len(r.own.pubcomps))*ackBytes + r.untaughtBytes + len(r.own.local)*localBytes
}

// Shrink frees a part that Measure has counted.
func (r *Repairer) Shrink(part budget.Part) {
	switch {
	case part == budget.HeldPart:
		r.passAll(Memory)
	case len(r.early) > 0:
		r.stopped = true
		r.dropEarly(Memory)
	case r.table != nil && r.table.Memory() > r.untaughtBytes+len(r.own.local)*localBytes:
		r.table.Halve()
	default:
		r.teachAll()
		r.own.forgetAnswered()
	}
}
