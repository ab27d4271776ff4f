package delivery

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// suspicion is a possible copy that becomes a finding unless its original settles or is re-sent in time.
type suspicion struct {
	// tracker is the connection that carried the copy. The log may have passed to another since.
	tracker  *Tracker
	log      *ledger.SenderLog
	copy     packet.Event
	original ledger.Entry
	// since is when the original was last sent on this connection.
	since time.Duration
	// fallback is a proved fault of the same packet, reported if the suspicion is cleared.
	fallback *catalog.Violation
	// firm says that the original's ack does not clear it: the time for re-sends was over.
	firm    bool
	dropped bool
	// proof is set while the copy can still become certain.
	proof *proof
}

// maxSuspicions bounds those that one connection has waiting.
const maxSuspicions = 4096

func suspicionAbout(l *ledger.SenderLog, serial uint32) *suspicion {
	s, _ := l.Suspicion(serial).(*suspicion)
	return s
}

func (s *suspicion) due() time.Duration {
	if s.proof != nil {
		return s.tracker.copiesDue(s.copy.From)
	}
	return max(s.since, s.tracker.ConnackAt) + s.tracker.ResendWait()
}

// Drop implements ledger.Suspicion.
func (s *suspicion) Drop() {
	s.dropped = true
	s.log.RemoveSuspicion(s.original.Serial, s)
}

// suspect starts the wait for a suspected copy, or reports it if that is over already.
func (t *Tracker) suspect(l *ledger.SenderLog, o *original, holder *ledger.Message, ev *packet.Event) {
	if reported, _ := l.Conn.CopyReported(o.Serial); reported && !ev.Unique || t.Phase() == state.Refused {
		return
	}
	if s := suspicionAbout(l, o.Serial); s != nil && s.tracker == t && !ev.Unique {
		return
	}
	s := t.newSuspicion(l, o, holder, ev)
	if ev.Unique || t.Phase() != state.AwaitingConnack && s.due() <= t.Now.Clock {
		t.reportCopy(l, ev, &o.Entry, catalog.Suspected)
	} else if t.register(s) {
		t.queue(s)
	}
}

func (t *Tracker) newSuspicion(l *ledger.SenderLog, o *original, holder *ledger.Message, ev *packet.Event) *suspicion {
	if o.inFlight != nil {
		o.inFlight.MarkRenumbered()
	}
	s := &suspicion{tracker: t, log: l, copy: ev.Clone(), original: o.Entry}
	if !o.Has(ledger.FromEarlierConn) {
		s.since = o.Clock
		s.firm = ev.Dup() && !o.Has(ledger.FirstHadDup) && !t.Is(state.AnyGap) && t.pastResends(ev)
	}
	if holder != nil && t.holderConfidence(holder) == catalog.Certain && ev.ID != 0 {
		s.fallback = new(t.inUseViolation(holder, ev))
	}
	return s
}

// register lets a suspicion be found by its original, and reports whether there was room.
func (t *Tracker) register(s *suspicion) bool {
	if s.log.Suspicions() >= maxSuspicions {
		t.Budget().Reached(budget.History)
		return false
	}
	s.log.AddSuspicion(s.original.Serial, s)
	return true
}

// queue sets the timer for a suspicion.
func (t *Tracker) queue(s *suspicion) {
	w := t.needWaiting()
	if len(w.suspicions) >= 2*maxSuspicions {
		w.suspicions = slices.DeleteFunc(w.suspicions, func(s *suspicion) bool { return s.dropped })
	}
	i := len(w.suspicions)
	// The search for its place is bounded, so one that belongs far ahead waits a little too long.
	for i > max(0, len(w.suspicions)-ledger.Recent) && w.suspicions[i-1].since > s.since {
		i--
	}
	w.suspicions = slices.Insert(w.suspicions, i, s)
	t.Arm(s.due())
}

// clearSuspicion is for an original that has settled, or come back under its own identifier. The sender
// had not given it up, so the equal packet was another message.
func (t *Tracker) clearSuspicion(l *ledger.SenderLog, serial uint32) {
	if l.Suspicions() > 0 {
		t.clearUnlessFirm(suspicionAbout(l, serial))
	}
}

func (t *Tracker) clearUnlessFirm(s *suspicion) {
	if s == nil || s.firm {
		return
	}
	// In a capture an older connection's timers run only at its next frame, and this one may be due already.
	if old := s.tracker; old != t && time.Duration(t.Now.Wall-old.Now.Wall) >= s.due()-old.Now.Clock {
		return
	}
	switch s.Drop(); {
	case s.tracker != t:
	case s.copy.Unique: // only its proof has failed
		t.reportCopy(s.log, &s.copy, &s.original, catalog.Suspected)
	case s.fallback != nil:
		t.Report(&s.copy, *s.fallback)
	}
}

// ReportDueSuspicions is the timer.
func (t *Tracker) ReportDueSuspicions() {
	t.JudgeWaitingCopies()
	if t.Phase() != state.AwaitingConnack {
		t.reportSuspicions(false)
	}
}

// ReportAllSuspicions is for a connection that a peer has ended, so that nothing can clear them any more.
func (t *Tracker) ReportAllSuspicions() {
	t.JudgeWaitingCopies()
	t.reportSuspicions(true)
}

func (t *Tracker) reportSuspicions(all bool) {
	for w := t.waiting; w != nil && len(w.suspicions) > 0 && !t.Killed(); {
		s := w.suspicions[0]
		if !s.dropped && !all && !t.DueOrArm(s.due()) {
			return
		}
		w.suspicions[0], w.suspicions = nil, w.suspicions[1:]
		if !s.dropped {
			s.Drop()
			t.reportCopy(s.log, &s.copy, &s.original, catalog.Suspected)
		}
	}
}

// DropSuspicions ends every wait for a verdict on a copy, with no finding.
func (t *Tracker) DropSuspicions() {
	if w := t.waiting; w != nil {
		for _, s := range w.suspicions {
			s.Drop()
		}
		w.suspicions = nil
		t.dropWaitingCopies(packet.Client)
		t.dropWaitingCopies(packet.Broker)
	}
}
