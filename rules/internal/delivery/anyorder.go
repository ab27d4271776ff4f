package delivery

import (
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/grade"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// Some libraries re-send in any order. So a possible copy after a reconnect may be another message, whose
// own first copy was lost, with the original still to come. It is certain only once the sender has finished
// its re-sends without the original.

// longestResending bounds how long further re-sends can put the verdict off.
const longestResending = 10 * time.Second

// waitingCopies are one sender's possible copies that wait for the end of its re-sends.
type waitingCopies struct {
	// list is in the order of arrival, and keeps those that were dropped until all are judged.
	list     []*suspicion
	takenIDs []takenID
	// first is when the first of them passed, and lastResend when any re-send last did.
	first, lastResend time.Duration
}

// proof is what a waiting copy needs beside its suspicion.
type proof struct {
	// original is in a table that reuses its messages, so it counts only while its serial is the same.
	original *ledger.Message
	// serial is that of the last message ahead of the copy.
	serial uint32
}

// takenID is a message that lost its identifier while copies waited, to the packet that ends at end.
type takenID struct {
	message *ledger.Message
	was     ledger.Entry
	end     uint64
}

func (t *Tracker) copiesDue(sender packet.Side) time.Duration {
	return max(t.waiting.copies[sender].lastResend, t.ConnackAt) + t.ResendWait()
}

// noteResend takes a PUBLISH with DUP set, or a PUBREL that may be left from an earlier connection.
func (t *Tracker) noteResend(l *ledger.SenderLog, ev *packet.Event) {
	if l.Conn.CountOpening(); t.Is(state.AwaitingOriginal) {
		t.waiting.copies[ev.From].lastResend = ev.At.Clock
		t.noteFullQuota(l, ev.From)
	}
}

// noteFullQuota ends the proof for a sender that Receive Maximum has stopped. Even where the acks have
// passed us, it may be slow to read them.
func (t *Tracker) noteFullQuota(l *ledger.SenderLog, sender packet.Side) {
	if quota := int32(t.Streams[sender].ReceiveMaximum); quota > 0 && max(l.Conn.QuotaUsed, l.Conn.OpeningBurst) >= quota {
		t.stopProving(sender)
	}
}

// awaitOriginal starts the wait for a copy that is proved unless its original comes back.
func (t *Tracker) awaitOriginal(l *ledger.SenderLog, o *original, holder *ledger.Message, ev *packet.Event) {
	if t.ResendWait() == 0 {
		t.reportCertainCopy(l, o, ev)
		return
	}
	if old := suspicionAbout(l, o.Serial); old != nil && old.tracker == t {
		if old.proof != nil {
			return
		}
		old.Drop()
	}
	w := &t.needWaiting().copies[ev.From]
	if t.certainIsReported(l, o) || len(w.list) >= maxSuspicions {
		return
	}
	s := t.newSuspicion(l, o, holder, ev)
	s.proof, s.firm = &proof{original: o.inFlight, serial: l.LastSerial()}, false
	if !t.register(s) {
		return
	}
	if len(w.list) == 0 {
		w.first = ev.At.Clock
	}
	w.list, w.lastResend = append(w.list, s), ev.At.Clock
	t.StartAwaitingOriginal()
	t.Arm(t.copiesDue(ev.From))
}

// JudgeWaitingCopies gives the verdicts on the copies of each sender whose re-sends are over.
func (t *Tracker) JudgeWaitingCopies() {
	for sender := packet.Client; sender <= packet.Broker && t.Is(state.AwaitingOriginal) && !t.Killed(); sender++ {
		if len(t.waiting.copies[sender].list) == 0 {
			continue
		}
		if over, finished := t.resendsOver(sender); over {
			t.reportWaitingCopies(sender, finished)
		}
	}
}

// resendsOver reports whether the wait is over, and if so whether the sender had every chance to finish.
func (t *Tracker) resendsOver(sender packet.Side) (over, finished bool) {
	s, w := &t.Streams[sender], &t.waiting.copies[sender]
	switch {
	case t.Ledger == nil:
		return true, false
	case s.Disconnected():
		return true, true
	case t.Ended() || t.Disconnected() || t.Is(state.Closed):
		return true, false
	case !t.DueOrArm(t.copiesDue(sender)):
		return t.DueOrArm(max(w.first, t.ConnackAt) + t.ResendWait() + longestResending), false
	}
	// The original may be the packet that is under way, or stuck on a link that has failed.
	return true, s.Decoder.AtBoundary() && !t.Undelivered(sender)
}

func (t *Tracker) reportWaitingCopies(sender packet.Side, finished bool) {
	for _, s := range t.waiting.copies[sender].list {
		if s.dropped {
			continue
		}
		// A kill withdraws the copies that are held, so this one is dropped only afterwards.
		t.reportCopy(s.log, &s.copy, &s.original, catalog.CertainIf(finished && t.stillProved(s)))
		if s.Drop(); t.Killed() {
			break
		}
	}
	t.dropWaitingCopies(sender)
}

// stillProved reports whether nothing since the copy can have spared its sender the original's re-send.
func (t *Tracker) stillProved(s *suspicion) bool {
	// A sender that renumbers may well give the original's identifier to its next copy.
	now := s.proof.original.IgnoringLostID()
	var evidence grade.Evidence
	t.describeOriginal(&evidence, &now)
	return now.Serial == s.original.Serial && grade.MustBeResent(&evidence) && !s.log.History.Cut()
}

// stopProving makes plain suspicions of a sender's waiting copies, since it cannot send the original
// now, or we might not see it.
func (t *Tracker) stopProving(sender packet.Side) {
	if !t.Is(state.AwaitingOriginal) {
		return
	}
	for _, s := range t.waiting.copies[sender].list {
		if s.dropped {
			continue
		}
		if s.proof, s.since = nil, t.Now.Clock; s.copy.Unique {
			t.clearUnlessFirm(s)
		} else {
			t.queue(s)
		}
	}
	t.waiting.copies[sender].list = nil
	t.dropWaitingCopies(sender)
}

func (t *Tracker) dropWaitingCopies(sender packet.Side) {
	copies := &t.waiting.copies
	for _, s := range copies[sender].list {
		s.Drop()
	}
	if copies[sender] = (waitingCopies{}); sender == packet.Client {
		t.waiting.hold.next = 0
	}
	if len(copies[sender.Peer()].list) == 0 {
		t.EndAwaitingOriginal()
	}
}

// noteTakenID keeps what withdraw needs to give a message its identifier back.
func (t *Tracker) noteTakenID(holder *ledger.Message, ev *packet.Event) {
	if w := &t.waiting.copies[ev.From]; len(w.list) > 0 && len(w.takenIDs) < ledger.Recent {
		w.takenIDs = append(w.takenIDs, takenID{holder, holder.Entry, ev.End})
	}
}

// withdraw undoes a client's copy that never reaches the broker, and the packets behind it, so that their
// replay is judged alike.
func (t *Tracker) withdraw(s *suspicion) {
	s.log.Withdraw(s.proof.serial)
	for _, taken := range t.waiting.copies[packet.Client].takenIDs {
		if taken.end >= s.copy.End {
			s.log.InFlight.RestoreID(taken.message, &taken.was)
		}
	}
	if t.Session != nil && t.Streams[packet.Client].Disconnected() {
		t.Session.Expiry = t.Connect.Expiry
	}
}
