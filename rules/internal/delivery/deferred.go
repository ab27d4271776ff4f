package delivery

import (
	"bytes"

	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// A client may send ahead of CONNACK, or of the store's answer. Those packets are kept, and judged once
// it is known which ledger they belong to.

// Submit judges a packet that has an identifier, or keeps it until its session is known.
func (t *Tracker) Submit(ev *packet.Event) {
	if ev.ID == 0 {
		if t.JudgeZeroID(ev); t.Killed() {
			return
		}
	}
	// Ahead of the answer to an allowed second CONNECT, the broker is still in the old conversation.
	if !t.Is(state.Deferring) || ev.From == packet.Broker && t.Ledger != nil {
		t.track(ev)
		return
	}
	t.deferPacket(ev)
}

func (t *Tracker) deferPacket(ev *packet.Event) {
	w := t.needWaiting()
	if len(w.deferred) >= t.Budget().Limits.EarlyPackets {
		t.Budget().Reached(budget.EarlyPackets)
		if t.Ledger == nil {
			t.Gap(ev.From, 1) // all that matters of its size is where it ends
		} else {
			t.GapOfUnknownSize(ev.From) // which, unlike Gap, goes through the ledger only once
		}
		return
	}
	kept := *ev
	if n := len(w.deferred); n > 0 && bytes.Equal(w.deferred[n-1].Topic, ev.ShownTopic()) {
		kept.Topic = w.deferred[n-1].Topic
	} else {
		kept = ev.Clone()
		w.deferredTopicBytes += cap(kept.Topic)
	}
	kept.BeforeConnack = kept.BeforeConnack || t.Restarting()
	w.deferred = append(w.deferred, kept)
}

// HasDeferred reports whether packets wait for the session.
func (t *Tracker) HasDeferred() bool { return t.waiting != nil && len(t.waiting.deferred) > 0 }

func (t *Tracker) dropDeferred() {
	if w := t.waiting; w != nil {
		w.deferred, w.deferredTopicBytes = nil, 0
	}
}

// TrackDeferred judges the packets that waited. One that is killed never enters the ledger.
func (t *Tracker) TrackDeferred() {
	t.EndDeferring()
	if t.waiting == nil {
		return
	}
	deferred := t.waiting.deferred
	t.dropDeferred()
	for i := 0; i < len(deferred) && !t.Killed(); i++ {
		t.track(&deferred[i])
	}
	t.JudgeWaitingCopies()
}
