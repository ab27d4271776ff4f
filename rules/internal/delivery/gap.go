package delivery

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// GapOfUnknownSize notes that any number of packets from a side went unread. They may have been any
// message, or any answer.
func (t *Tracker) GapOfUnknownSize(from packet.Side) {
	// A copy that was nearly proved is still worth its suspicion.
	for sender := packet.Client; sender <= packet.Broker && t.Is(state.AwaitingOriginal); sender++ {
		t.reportWaitingCopies(sender, false)
	}
	t.noteUnread(state.AnyGap)
	t.dropDeferred()
	t.DropSuspicions()
	if t.Ledger != nil {
		t.Ledger.GapOfUnknownSize(t.Budget(), from)
	}
}

// Gap notes that the last size bytes from a side went unread, and keeps what it can. size is 0 if it is unknown.
func (t *Tracker) Gap(from packet.Side, size uint64) {
	// Past CONNACK, the packets that wait for the session cannot be judged with a gap among them.
	if size == 0 || t.Phase() != state.AwaitingConnack && t.HasDeferred() || t.tooWideToKeep() {
		t.GapOfUnknownSize(from)
		return
	}
	t.noteUnread(state.GapFrom(from))
	if t.Ledger == nil {
		return
	}
	t.Ledger.Subscriptions = nil
	if l := t.Ledger.Find(from); l != nil {
		l.GapInSends(t.Budget(), t.Streams[from.Peer()].Offset)
	}
	if l := t.Ledger.Find(from.Peer()); l != nil {
		l.GapInAcks(t.Budget(), t.Streams[from].Offset-size)
		// The re-sends may be in an earlier gap of the sender, and their answers in this one.
		if t.Is(state.GapFrom(from.Peer())) {
			l.AssumeResent(t.Budget())
		}
	}
	// With both directions missing at once, a re-send and its answer may both be in the gap.
	if t.Streams[from.Peer()].InGap() {
		t.DropSuspicions()
		for _, l := range t.Ledger.Logs {
			l.AssumeResent(t.Budget())
		}
	}
}

func (t *Tracker) tooWideToKeep() bool {
	for _, l := range t.Ledger.Logs {
		if l.InFlight.TooWide() {
			return true
		}
	}
	return false
}

func (t *Tracker) noteUnread(gaps state.Facts) {
	t.NoteGap(gaps)
	t.ForgetPings()
	t.stopProving(packet.Client)
	t.stopProving(packet.Broker)
}

// resumeAfterGap readies a session's ledger for a connection that has already had a gap.
func (t *Tracker) resumeAfterGap() {
	if t.Is(state.ClientGap) && t.Is(state.BrokerGap) {
		t.Ledger.GapOfUnknownSize(t.Budget(), packet.Broker)
		t.Ledger.GapOfUnknownSize(t.Budget(), packet.Client)
		return
	}
	t.Ledger.Subscriptions = nil
	for sender, l := range t.Ledger.Logs {
		if t.Is(state.GapFrom(sender)) {
			l.GapInSends(t.Budget(), t.Streams[sender.Peer()].Offset)
		} else {
			l.GapInAcks(t.Budget(), 0)
		}
	}
}

// answerSettled finds the settled message that an ack or PUBREL with no holder belongs to. One whose ack
// was only assumed is put back in flight and returned, for its real ack to settle.
func (t *Tracker) answerSettled(l *ledger.SenderLog, ev *packet.Event) *ledger.Message {
	h, lost := &l.History, l.Lost()[:min(len(l.Lost()), ledger.Recent)]
	work.Count(len(lost) + min(h.Len(), ledger.Recent))
	for _, place := range lost {
		// It has been released, or this answers a re-send that went unread.
		if place >= h.Oldest() && h.At(place).ID == ev.ID && (ev.Kind == decode.Pubrel || t.Is(state.GapFrom(ev.From.Peer()))) {
			t.cameBack(l, h.At(place))
		}
	}
	for place, s := range h.Latest(ledger.Recent) {
		switch {
		case place < l.Conn.Start:
		case s.ID != ev.ID || !s.Has(ledger.AckAssumed):
			continue
		case ev.Kind == s.FirstAck():
			return l.Reopen(t.Budget(), s)
		case s.Has(ledger.QoS2) && (ev.Kind == decode.Pubrel || ev.Kind == decode.Pubcomp):
			t.cameBack(l, s)
		}
		break
	}
	return nil
}
