package delivery

import (
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file holds the parts of answer-missing that a client brings back with each connection. Package health
// keeps them to one finding.

// AwaitConnack starts the wait for the answer to the first CONNECT.
func (t *Tracker) AwaitConnack() {
	t.ConnackAt = t.Now.Clock
	t.Arm(t.ConnackAt + t.Policy.Wait(AnswerMissing))
}

// EndConnackWait spares an ordinary connection a run of its timers that would find nothing to do.
func (t *Tracker) EndConnackWait() {
	if t.Phase() == state.AwaitingConnack && t.waitsForNothing() && t.Deadline() == t.ConnackAt+t.Policy.Wait(AnswerMissing) {
		t.Disarm()
	}
}

// awaitsConnack is false once the broker has begun to answer, if only with AUTH.
func (t *Tracker) awaitsConnack() bool {
	return t.Phase() == state.AwaitingConnack && t.Connect.Readable && t.Streams[packet.Broker].Offset == 0 && !t.Streams[packet.Broker].InGap()
}

// ConnackOverdue is the timer for that wait. It reports true once.
func (t *Tracker) ConnackOverdue() bool {
	if !t.awaitsConnack() || t.Disconnected() || t.HasRare() && t.Rare().ConnackOverdue || !t.DueOrArm(t.ConnackAt+t.Policy.Wait(AnswerMissing)) {
		return false
	}
	link := t.probeLink(packet.Broker)
	t.Rare().ConnackOverdue = link != linkUndecided
	return link == linkUp
}

// ReportNoConnack follows ConnackOverdue.
func (t *Tracker) ReportNoConnack() {
	at := t.Backdated(t.ConnackAt+t.Policy.Wait(AnswerMissing), t.Connect.Frame)
	t.reportUnanswered(&packet.Event{At: at, From: packet.Broker, Kind: decode.Connect}, decode.Connack, 1)
}

// Wait is a client's wait for an answer. The zero value is none.
type Wait struct {
	Kind, Awaits decode.Type
	ID           uint16
	Time         time.Duration
	// Overdue says that it has run out.
	Overdue bool
}

// LongestWait returns the client's at a time, unless its packets do not reach the broker.
func (t *Tracker) LongestWait(now time.Duration) (longest Wait) {
	offer := func(since time.Duration, w Wait) {
		if w.Time = now - max(since, t.ConnackAt); w.Time > longest.Time || w.Time == longest.Time && w.ID < longest.ID {
			longest = w
		}
	}
	if t.awaitsConnack() {
		offer(0, Wait{Kind: decode.Connect, Awaits: decode.Connack, Overdue: t.HasRare() && t.Rare().ConnackOverdue})
	}
	if t.Phase() == state.Accepted {
		if w := t.waiting; w != nil && w.pings > 0 {
			offer(w.pinged.Clock, Wait{Kind: decode.Pingreq, Awaits: decode.Pingresp})
		}
		if l := t.Ledger.Find(packet.Client); l != nil {
			for m := range l.InFlight.WithID {
				if !m.Has(ledger.FromEarlierConn|ledger.BeforeGap) && m.Awaits != decode.Pubrel {
					offer(m.Clock, Wait{Kind: m.Kind, Awaits: m.Awaits, ID: m.ID, Overdue: m.Has(ledger.Overdue)})
				}
			}
		}
	}
	if longest.Awaits == decode.Pubcomp {
		longest.Kind = decode.Pubrel
	}
	// What it has just sent may still be under way.
	if longest.Time == 0 || now-t.HeardAt > TCPAckDelay && t.Undelivered(packet.Broker) {
		return Wait{}
	}
	return longest
}

// ReportGivenUp is for the last of several connections in a row that the client has ended in a wait.
func (t *Tracker) ReportGivenUp(at packet.Instant, w Wait, connections int) {
	ev := packet.Event{At: at, From: packet.Broker, Kind: w.Kind, ID: w.ID, HasKind: true, HasID: w.ID != 0}
	t.Report(&ev, catalog.Violation{
		Rule: AnswerMissing, Confidence: catalog.Suspected, Cites: citeAnswer(packet.Broker, w.Awaits),
		Message: fmt.Sprintf("the client gave up on a silent broker %d times in a row, last when %s had had no %s for %s",
			connections, ev.Label(), w.Awaits, w.Time.Round(100*time.Millisecond)),
		Details: catalog.Details{"awaiting": w.Awaits.String(), "connections": int64(connections), "waited_ms": w.Time.Milliseconds()},
	})
}
