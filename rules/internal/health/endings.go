package health

import (
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/counts"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/join"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file judges how a connection ends. From the most specific, that may show a packet cut short, a poison
// message, a client that gives up on its broker, or a loop of reconnects. The first that applies covers the rest.

var reconnectLoop = &catalog.Rule{
	ID: "reconnect-loop", Kind: catalog.Health, Severity: catalog.Medium, OnlyFlags: true, Count: 15, Within: time.Minute,
	Summary: "A client connects again and again, and its connections end with no DISCONNECT.",
	Why:     "Each round costs a handshake and fires the Will, and messages are lost or doubled in between.",
	Cause: "If the broker closes, it forbids something that the device does, which MQTT 3 has no other way to say. " +
		"If the client does, it crashes, or opens a connection for each message.",
	Fix: "Read the log of the side that closes. Keep one connection, end it with DISCONNECT, and wait longer after each failure.",
}

const (
	// fairWait is how long a side must have had for its answer, or for the rest of its packet, to be blamed.
	fairWait = 500 * time.Millisecond
	// historyLife is how far apart two connections may end and be in a row.
	historyLife = 24 * time.Hour
)

// history is how a client's last connections have ended.
type history struct {
	loop episode
	// poison is indexed by the sending side.
	poison [2]streak
	// gaveUp counts the connections in a row in which the client gave up on an answer.
	gaveUp uint32
	told   told
	// endedAt is when the last two of them ended, the earlier first, in Unix nanoseconds.
	endedAt [2]int64
}

// isOfAnother reports whether a connection cannot be the client's next. Devices with no identifier share a history
// behind one address, and lose their broker together. One device's connections overlap by at most one end.
func (h *history) isOfAnother(t *delivery.Tracker) bool {
	return !t.Connect.Named() && t.OpenedAt.UnixNano() < h.endedAt[0]
}

// told is a set of the troubles that have had their finding, and last.
type told uint8

const (
	toldNoConnack told = 1 << iota
	toldGaveUp
	// toldIncomplete is shifted left by the sending side.
	toldIncomplete
)

// first notes a trouble, and reports whether it is new.
func (h *history) first(trouble told) bool {
	isNew := h.told&trouble == 0
	h.told |= trouble
	return isNew
}

func keep(e *counts.Entry[history], t *delivery.Tracker, now int64) {
	h, life := &e.Value, t.Policy.Threshold(reconnectLoop).Within
	weight, inARow := h.loop.Total(now, life), int(max(h.poison[packet.Client].count, h.poison[packet.Broker].count, h.gaveUp))
	if inARow > 0 || h.told != 0 {
		life = max(life, historyLife)
	}
	e.Keep(now, life, max(weight-1, inARow-1, int(h.told)))
}

func (m *Monitor) historiesOf(t *delivery.Tracker) *counts.Table[history] {
	return m.histories.For(t.Phase() == state.Accepted || t.Phase() == state.MidStream)
}

func (m *Monitor) firstInHistory(t *delivery.Tracker, trouble told) (first bool) {
	m.historiesOf(t).Update(clientKey(t), t.Now.Wall, func(e *counts.Entry[history]) {
		first = e.Value.first(trouble)
		keep(e, t, t.Now.Wall)
	})
	return first
}

// forgetSilence is for a CONNACK, which ends any run of CONNECTs that had none.
func (m *Monitor) forgetSilence(t *delivery.Tracker, key uint64) {
	m.histories.Unaccepted.Visit(key, t.Now.Wall, func(e *counts.Entry[history]) {
		e.Value.gaveUp, e.Value.told = 0, 0
		keep(e, t, t.Now.Wall)
	})
}

// ending is how one connection ends.
type ending struct {
	at packet.Instant
	by packet.Side
	// takeover says that the client has left it for another, and never closed it.
	takeover bool
}

func (e ending) closer() string {
	if e.takeover {
		return "takeover"
	}
	return e.by.String()
}

func (e ending) String() string {
	if e.takeover {
		return fmt.Sprintf("the last was left open, and taken over by the next after %s", rounded(e.at.Clock))
	}
	return fmt.Sprintf("the %s closed the last after %s", e.by, rounded(e.at.Clock))
}

// End takes a side's close or reset, before the state has it.
func (m *Monitor) End(t *delivery.Tracker, from packet.Side) {
	e := ending{at: t.Now, by: from}
	// A broker may drop the old connection before it answers the new.
	if e.by == packet.Broker && t.Phase() == state.Accepted && t.Session != nil && !t.Is(state.Unanswered) && t.Session.Unanswered > 0 {
		e.by, e.takeover = packet.Client, true
	}
	m.judge(t, e)
}

// judgeTakeover ends the connection that is about to lose its session and its messages to an accepted one. A device
// that crashes never closes, so this may be the only sign. The session's lock guards the loser.
func (m *Monitor) judgeTakeover(winner *delivery.Tracker) {
	if winner.Session == nil {
		return
	}
	owner := join.OwnerOf(winner.Session)
	if owner == nil || owner.Serial >= winner.Serial || owner.Is(state.Closed) || owner.Ended() {
		return
	}
	at := winner.Now
	at.Clock = owner.Now.Clock + max(0, time.Duration(at.Wall-owner.Now.Wall))
	m.judge(&owner.Tracker, ending{at: at, by: packet.Client, takeover: true})
	owner.Rare().EndJudged = true
}

// explained reports whether the end has a cause of its own, such as a fault that has had its finding, or our kill.
func explained(t *delivery.Tracker, e ending) bool {
	if t.Killed() || t.WouldBeKilled() || t.Phase() == state.Refused || t.Phase() == state.NoConnect {
		return true
	}
	return e.by == packet.Broker && t.BrokerSilentSinceFault() || t.Session != nil && t.Session.Takeovers.InConflict(e.at.Wall)
}

func (m *Monitor) judge(t *delivery.Tracker, e ending) {
	// A DISCONNECT says who has ended it, and when.
	if t.Streams[packet.Client].Disconnected() {
		e.by, e.at.Clock, e.takeover = packet.Client, t.CloseDueAt, false
	} else if t.Streams[packet.Broker].Disconnected() {
		e.by, e.at.Clock, e.takeover = packet.Broker, t.CloseDueAt, false
	}
	if t.Ended() || t.HasRare() && t.Rare().EndJudged || explained(t, e) {
		return
	}
	if from, did := cutShort(t, e); did != "" {
		if !t.Rare().Incomplete[from] && m.firstInHistory(t, toldIncomplete<<from) {
			reportIncomplete(t, from, e.at, did)
		}
		return
	}
	// In a gap there may be a DISCONNECT, or an answer.
	seen := !t.Streams[packet.Client].InGap() && !t.Streams[packet.Broker].InGap()
	if seen && t.Connect.Readable {
		m.judgeRun(t, e)
	}
}

// judgeRun adds an end to those before it.
func (m *Monitor) judgeRun(t *delivery.Tracker, e ending) {
	var suspects [2]*suspect
	if isOn(t, poisonMessage) && t.Phase() == state.Accepted {
		suspects = [2]*suspect{suspectOf(t, packet.Client, e), suspectOf(t, packet.Broker, e)}
	}
	var wait delivery.Wait
	if e.by == packet.Client && isOn(t, delivery.AnswerMissing) {
		if wait = t.LongestWait(e.at.Clock); wait.Time < fairWait {
			wait = delivery.Wait{}
		}
	}
	abrupt := !t.Disconnected() && isOn(t, reconnectLoop) && !m.requestsAreRefused(t, e.at.Wall)

	var report func()
	add := func(entry *counts.Entry[history]) {
		if !entry.Value.isOfAnother(t) {
			report = entry.Value.add(t, e, suspects, wait, abrupt)
			keep(entry, t, e.at.Wall)
		}
	}
	if abrupt || suspects != [2]*suspect{} || wait.Time > 0 {
		m.historiesOf(t).Update(clientKey(t), e.at.Wall, add)
	} else {
		m.historiesOf(t).Visit(clientKey(t), e.at.Wall, add)
	}
	// The broker's answer may still be on its way.
	if s := suspects[packet.Client]; s != nil && e.by == packet.Client && !e.takeover && !t.Disconnected() {
		t.Watch().Poison[packet.Client].Seen.ID = s.id
	}
	if report != nil {
		report()
	}
}

// add returns what makes the finding, if one is due. That must wait until the table is unlocked.
func (h *history) add(t *delivery.Tracker, e ending, suspects [2]*suspect, wait delivery.Wait, abrupt bool) (report func()) {
	h.endedAt = [2]int64{h.endedAt[1], e.at.Wall}
	h.told &^= toldIncomplete<<packet.Client | toldIncomplete<<packet.Broker
	for sender, s := range suspects {
		if other := &h.poison[sender^1]; h.poison[sender].add(s, t.Policy.Threshold(poisonMessage).Count) && !other.told {
			report = func() { reportPoison(t, s, e) }
		}
	}
	poisoned := h.poison[packet.Client].told || h.poison[packet.Broker].told

	switch {
	case wait.Time == 0 || poisoned:
		h.gaveUp, h.told = 0, h.told&^toldGaveUp
	case wait.Overdue: // it has had its finding
	default:
		h.gaveUp++
		// A message that has come again may yet prove to be the cause.
		mayBePoison := wait.Kind == decode.Publish && h.poison[packet.Client].count > 1
		if inARow := int(h.gaveUp); inARow >= t.Policy.Threshold(delivery.AnswerMissing).Count && !mayBePoison && h.first(toldGaveUp) {
			report = func() { t.ReportGivenUp(e.at, wait, inARow) }
		}
	}

	if abrupt && !poisoned && h.told&(toldGaveUp|toldNoConnack) == 0 {
		limit := t.Policy.Threshold(reconnectLoop)
		if _, fires := h.loop.add(e.at.Wall, limit); fires {
			report = func() { reportLoop(t, e, limit) }
		}
	}
	return report
}

func reportLoop(t *delivery.Tracker, e ending, limit policy.Threshold) {
	message := fmt.Sprintf("%d connections within %s ended with no DISCONNECT; %s", limit.Count, limit.Window(), e)
	if t.Phase() != state.Accepted {
		message += ", before any CONNACK"
	}
	t.Report(&packet.Event{At: e.at, From: packet.Client}, catalog.Violation{
		Rule: reconnectLoop, Confidence: catalog.Suspected, Message: message,
		Details: catalog.Details{"connections": int64(limit.Count), "closed_by": e.closer(), "lasted_ms": e.at.Clock.Milliseconds()},
	})
}
