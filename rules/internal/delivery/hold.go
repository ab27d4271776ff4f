package delivery

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// A client's packet whose verdict must wait, and may be a kill, is held back with all that follows it.
// The verdict waits for CONNACK, for the store, or for the original of a copy. Inspection goes on.

const (
	// connackTimeout bounds a hold for a broker that is slow to answer.
	connackTimeout = 2 * time.Second
	// StoreTimeout is how long after CONNACK verdicts wait for the store.
	StoreTimeout = 2 * time.Second
	// holdSlack is how much longer than the rule's wait a hold may last in all.
	holdSlack = connackTimeout + StoreTimeout
	// holdGrace lets a verdict win that falls due together with the end of its hold.
	holdGrace = time.Millisecond
	// maxHeldBytes bounds what follows the packet that is held.
	maxHeldBytes = 1 << 20
)

// hold is valid while the connection is Holding, and its first field after a kill too.
type hold struct {
	// from is the offset of the first client byte that may not pass, and packetEnd where its packet ends.
	from, packetEnd uint64
	// since is on the clock that never stands still.
	since time.Duration
	// next is the first of the client's waiting copies that may be held.
	next int
}

// MayHold reports whether a verdict waits, so that HoldIfNeeded is due after a client's packet.
func (t *Tracker) MayHold() bool {
	return t.Is(state.Deferring | state.AwaitingOriginal | state.Holding)
}

// HoldIfNeeded holds the client's packet that has just been judged, unless an earlier one still is.
func (t *Tracker) HoldIfNeeded(ev *packet.Event) {
	if t.UpdateHold(); t.Is(state.Holding) || t.Killed() || !t.awaitsKillingVerdict(ev) {
		return
	}
	t.StartHolding()
	h := &t.needWaiting().hold
	h.from, h.packetEnd, h.since = ev.Start(), ev.End, t.Elapsed
}

func (t *Tracker) awaitsKillingVerdict(ev *packet.Event) bool {
	if !t.Is(state.Deferring) {
		copies := t.waiting.copies[packet.Client].list
		return len(copies) > 0 && copies[len(copies)-1].copy.End == ev.End && t.Policy.Kills(ResendNewID, catalog.Certain)
	}
	// The packet has not been graded yet, so this errs towards holding.
	mayKill := ev.Dup() && t.Policy.Kills(ResendNewID, catalog.Certain) ||
		ev.Kind == decode.Publish && ev.HasID && t.Policy.Kills(ResendNewID, catalog.Suspected)
	if !mayKill || t.Session == nil || t.Restarting() {
		return false
	}
	if t.UsesStore() {
		return true // the record may hold any original
	}
	l := t.Session.Ledger.Find(packet.Client)
	if l == nil {
		return false
	}
	if holder := l.InFlight.ByID(ev.ID); holder != nil && holder.Content == ev.Content {
		return false
	}
	return l.InFlight.OldestUnacked(ev.Content) != nil || t.Policy.Kills(ResendNewID, catalog.Suspected) && l.History.Holds(ev.Content)
}

// HoldEnds returns when the hold ends at the latest, on the clock Elapsed. Half a Keep Alive is what a
// broker allows on top of one.
func (t *Tracker) HoldEnds() time.Duration {
	longest := t.ResendWait() + holdSlack
	if t.Phase() == state.AwaitingConnack {
		longest = connackTimeout
	}
	if t.KeepAlive() != 0 {
		longest = min(longest, t.KeepAlive()/2+holdGrace)
	}
	return t.waiting.hold.since + longest
}

// UpdateHold lets go of what no verdict waits for any more, and of everything at a bound.
func (t *Tracker) UpdateHold() {
	if t.Is(state.Holding) {
		t.endHoldIfOver()
	}
}

func (t *Tracker) endHoldIfOver() {
	switch {
	case t.Killed():
	case !t.Is(state.Deferring) && !t.moveHold(),
		t.Elapsed >= t.HoldEnds() || t.Policy.DryRun(),
		t.Streams[packet.Client].Offset-t.waiting.hold.packetEnd > maxHeldBytes:
		t.EndHolding()
	}
}

// moveHold moves the hold up to the first copy that still waits, and reports whether there is one.
func (t *Tracker) moveHold() bool {
	h, copies := &t.waiting.hold, t.waiting.copies[packet.Client].list
	for ; h.next < len(copies); h.next++ {
		if s := copies[h.next]; !s.dropped && s.copy.Start() >= h.from {
			h.from, h.packetEnd = s.copy.Start(), s.copy.End
			return t.Policy.Kills(ResendNewID, catalog.Certain)
		}
	}
	return false
}

// StopAt notes which of the client's bytes a kill keeps from the broker: all from the packet at fault
// or, if a copy ahead of it is still held, from that.
func (t *Tracker) StopAt(offender *packet.Event) {
	h, from := &t.needWaiting().hold, t.Streams[packet.Client].Offset
	if offender.Size > 0 {
		from = offender.Start()
	}
	if !t.Is(state.Holding) {
		h.from = from
		return
	}
	if t.Is(state.Deferring) || t.moveHold() {
		from = min(from, h.from)
	}
	h.from = max(h.from, from)
	for _, s := range t.waiting.copies[packet.Client].list {
		if !s.dropped && s.copy.Start() >= h.from && t.Ledger != nil {
			t.withdraw(s)
			return
		}
	}
}

// Held counts the client's latest bytes that may not pass.
func (t *Tracker) Held() uint64 {
	if t.waiting == nil || !t.Is(state.Holding) && !t.Killed() {
		return 0
	}
	return t.Streams[packet.Client].Offset - t.waiting.hold.from
}
