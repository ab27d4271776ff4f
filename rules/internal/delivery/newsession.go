package delivery

import (
	"fmt"
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/session"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file judges what a client brings from a session that has ended.

// DuplicateMessage names a copy that breaks no statement.
var DuplicateMessage = &catalog.Rule{
	ID: "duplicate-message", Severity: catalog.Medium,
	Summary: "A message that the broker completed comes again in a new session, because its last ack was lost.",
	Why:     "A new session owes nothing, so no statement is broken. Subscribers still get the message twice, even at QoS 2.",
	Cause:   "The device connects with a clean session, or the broker keeps none for it, and the application publishes again what was not acknowledged.",
	Fix:     "Use QoS 2 in a lasting session and re-send under the first identifier, or give each message a number by which subscribers drop copies.",
}

var citeStaleState = catalog.Clause{V5: "MQTT-3.2.2-5"}

var staleSessionState = &catalog.Rule{
	ID: "stale-session-state", Severity: catalog.Low,
	Summary: "An MQTT 5 client re-sends from a session that the broker said is gone.",
	Why:     "The broker takes the copy for a new message, so QoS 2 may deliver twice.",
	Cause:   "The client replays its store without looking at Session Present.",
	Fix:     "On Session Present=0, discard the stored packets, or publish them as new messages with DUP=0.",
	Cites:   []catalog.Clause{citeStaleState},
}

// AdoptLeftovers starts comparing the client's messages with what its ended sessions left unfinished, and
// first those that it sent ahead of CONNACK.
func (t *Tracker) AdoptLeftovers() {
	if left := t.Session.LeftoversAt(t.Now.Wall); left == nil || left.User != t.UserHash() {
		return
	}
	t.GainLeftovers()
	if l := t.Ledger.Find(packet.Client); l != nil && t.Session.FirstSerial == t.Serial {
		for _, m := range l.InFlight.All() {
			if m.Kind == decode.Publish && t.Is(state.HasLeftovers) && !t.Killed() {
				t.judgeDuplicate(&packet.Event{At: t.Backdated(m.Clock, m.Frame), Content: m.Content, ID: m.ID, Kind: m.Kind, HasKind: true, HasID: true})
			}
		}
	}
}

// judgeDuplicate reports a client's packet that equals a leftover that the broker had completed.
func (t *Tracker) judgeDuplicate(ev *packet.Event) {
	left := t.Session.LeftoversAt(t.Now.Wall)
	if left == nil {
		t.LoseLeftovers()
		return
	}
	i := slices.IndexFunc(left.Messages, func(m session.Leftover) bool {
		return m.Content == ev.Content && (m.Completed() || m.Finished && ev.Unique)
	})
	if i < 0 || !ev.Content.Known() {
		return
	}
	first := &left.Messages[i].Entry
	reason, details := becauseUnique, catalog.Details{"original_packet_id": int64(first.ID), "dup": ev.Dup()}
	if !left.Messages[i].Finished {
		reason, details["ack_lost"] = becauseNoAck(first), true
	}
	t.Report(ev, catalog.Violation{
		Rule: DuplicateMessage, Confidence: catalog.Suspected,
		Message:  fmt.Sprintf("%s seems to have come again as %d in a new session; %s", ev.LabelAs(first.ID), ev.ID, reason),
		Details:  details,
		Original: refTo(first, packet.Client, decode.Publish), OriginalFrame: first.Frame,
	})
	if !t.Killed() {
		first.ClearAckLost()
		left.Messages[i].Finished = false
	}
}

// idLeftOver reports whether an ended session left a message unfinished under the packet's identifier.
func (t *Tracker) idLeftOver(ev *packet.Event) bool {
	s := t.Session
	return ev.From == packet.Client && s != nil && s.Leftovers != nil &&
		slices.ContainsFunc(s.Leftovers.Messages, func(m session.Leftover) bool { return m.ID == ev.ID && !m.Finished })
}

// judgeStaleState reports a re-send that nothing on this connection explains. It may have left
// before the client read CONNACK.
func (t *Tracker) judgeStaleState(ev *packet.Event) {
	toldGone := ev.From == packet.Client && t.Version() == decode.V5 && t.Is(state.SessionGone) && !ev.BeforeConnack
	if toldGone && !t.Is(state.AnyGap) && t.FirstReport(state.OnceStaleState) {
		t.Report(ev, catalog.Violation{
			Rule: staleSessionState, Confidence: catalog.Suspected, Cites: citeStaleState,
			Message: ev.Label() + " continues a session after CONNACK said that it is gone",
		})
	}
}
