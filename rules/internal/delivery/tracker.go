// Package delivery follows the exchanges that use a Packet Identifier, and detects the faults in them:
// wrong acks, reused identifiers, missing answers, and above all re-sends. It reads and changes a ledger,
// and leaves the verdict on a possible copy to package grade.
package delivery

import (
	"time"
	"unsafe"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/session"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// Tracker is a connection's state, with its messages.
type Tracker struct {
	state.Conn
	// Session is set from a CONNECT that names one. Package join sets it.
	Session *session.Session
	// Ledger is what identifiers are judged against: the session's while this connection owns that, or
	// one of its own. It is nil before CONNECT, while packets are deferred, and once the session is lost.
	Ledger  *ledger.Ledger
	waiting *waiting
}

// waiting holds what few connections wait for.
type waiting struct {
	deferred           []packet.Event
	deferredTopicBytes int
	// suspicions are in the order in which they fall due.
	suspicions []*suspicion
	// copies is indexed by the sending side.
	copies [2]waitingCopies
	hold   hold
	// unfinished is what the client had not finished when this connection lost the session, and
	// latePublishes counts what it has sent since.
	unfinished    []ledger.Entry
	latePublishes int
	probes        *[2]linkProbe
	// fullAt is when the oldest ack in a full history was last found to be under way.
	fullAt time.Duration
	// pings counts the PINGREQs that answer-missing still waits on, since pinged. A PINGRESP takes one off. The
	// timeout, a gap or a second CONNECT clears it.
	pings  int
	pinged packet.Instant
}

// Rules lists the rules of this package.
var Rules = []*catalog.Rule{
	ResendNewID, dupWithoutOriginal, DuplicateMessage, staleSessionState,
	resendWithoutDup, resendInConnection, publishAfterPubrel, resendOutOfOrder,
	packetIDZero, packetIDInUse, receiveMaximum,
	unexpectedAck, wrongAckType, codeCount, ackOutOfOrder, AnswerMissing, resendMissing,
}

// needWaiting returns that part, which it makes on first use.
func (t *Tracker) needWaiting() *waiting {
	if t.waiting == nil {
		t.waiting = new(waiting)
	}
	return t.waiting
}

// ResendWait is the setting "after" of resend-new-id.
func (t *Tracker) ResendWait() time.Duration { return t.Policy.Wait(ResendNewID) }

// track judges a packet that has an identifier, and enters it in the ledger unless it is killed.
func (t *Tracker) track(ev *packet.Event) {
	if t.Ledger == nil {
		if t.Phase() == state.Accepted {
			t.judgeLatePublish(ev)
		}
		return
	}
	switch ev.Kind {
	case decode.Publish, decode.Subscribe, decode.Unsubscribe:
		t.send(t.Ledger.Log(ev.From), ev)
	case decode.Pubrel:
		t.release(t.Ledger.Log(ev.From), ev)
	default:
		t.acknowledge(t.Ledger.Log(ev.From.Peer()), ev)
	}
}

// NeedLedger gives the connection a ledger of its own, if it has none.
func (t *Tracker) NeedLedger() {
	if t.Ledger == nil {
		t.Ledger = new(ledger.Ledger)
	}
}

// DropLedger lets go of the ledger, and clears it unless it is the session's.
func (t *Tracker) DropLedger() {
	if t.Session == nil || t.Session.Ledger != t.Ledger {
		t.Ledger.Clear(t.Budget())
	}
	t.Ledger = nil
}

// ResumeLedger goes on with the session's ledger, whose unfinished messages are now due to be re-sent.
func (t *Tracker) ResumeLedger() {
	t.DropLedger()
	t.Ledger = t.Session.Ledger
	if t.Ledger.Resume(t.Is(state.Resumed)); t.Ledger.InFlight() > 0 {
		t.Arm(t.ConnackAt + t.Policy.Wait(resendMissing))
	}
	if t.Is(state.AnyGap) {
		t.resumeAfterGap()
	}
}

// waitsForNothing holds, ahead of CONNACK, for a connection that has seen nothing but its CONNECT.
func (t *Tracker) waitsForNothing() bool {
	return t.waiting == nil && t.Ledger.Find(packet.Client) == nil && !t.HasRare() && t.Findings == 0
}

// StartWaits is for a CONNACK that accepts the client: the waits that began ahead of it count from here.
func (t *Tracker) StartWaits() {
	if !t.waitsForNothing() {
		t.Arm(t.Now.Clock + min(t.ResendWait(), t.Policy.Wait(AnswerMissing)))
		t.ReportDueSuspicions()
	}
}

// suspicionBytes is a suspicion with its topic, and the slack of the map and slices that hold it.
const suspicionBytes = 512 + packet.MaxText

// Measure adds what the connection and its ledger hold to u.
func (t *Tracker) Measure(u *budget.Usage) {
	t.Conn.Measure(u)
	t.Ledger.Measure(u)
	w := t.waiting
	if w == nil {
		return
	}
	suspicions := len(w.suspicions) + len(w.copies[packet.Client].list) + len(w.copies[packet.Broker].list)
	u[budget.ExchangesPart] += cap(w.deferred)*int(unsafe.Sizeof(packet.Event{})) + w.deferredTopicBytes + suspicions*suspicionBytes
	if t.Is(state.Holding) && !t.Killed() {
		u[budget.HeldPart] = 2 * int(t.Held()) // as the caller's buffer may be
	}
}

// ForgetMessages frees the ledger, and all that waits to be judged against it.
func (t *Tracker) ForgetMessages() {
	t.DropSuspicions()
	t.noteUnread(state.AnyGap)
	t.dropDeferred()
	t.Ledger.Clear(t.Budget())
}

// Free drops all that a closed connection no longer needs.
func (t *Tracker) Free() {
	t.Conn.Free()
	t.waiting = nil
}

// certainIfClean grades a fault that something left from an earlier connection or CONNECT could explain.
func (t *Tracker) certainIfClean() catalog.Confidence {
	return catalog.CertainIf(t.Is(state.CleanNoGaps) && !t.Is(state.Restarted))
}

// refTo points out a message's packet in a finding's trail.
func refTo(e *ledger.Entry, from packet.Side, kind decode.Type) catalog.PacketRef {
	ref := catalog.PacketRef{From: from, Kind: kind, ID: e.ID, Content: e.Content.Lo}
	if e.AckSeenLost() {
		ref.LostAck = e.LastAck()
	}
	return ref
}
