package delivery

import (
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/grade"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// A possible copy is a PUBLISH with the content of a remembered message, the original, under another
// identifier. This file finds the original and gathers the evidence, and package grade gives the verdict.

var (
	citeSameID = catalog.BySender{{V311: "MQTT-2.3.1-3", V5: "MQTT-4.4.0-1"}, {V311: "MQTT-2.3.1-4", V5: "MQTT-4.4.0-1"}}
	// citeSameIDResumed adds the duty that comes with a resumed session.
	citeSameIDResumed = catalog.BySender{{V311: "MQTT-2.3.1-3 MQTT-4.4.0-1", V5: "MQTT-4.4.0-1"}, {V311: "MQTT-2.3.1-4 MQTT-4.4.0-1", V5: "MQTT-4.4.0-1"}}
	// citeFirstSend is indexed by QoS too.
	citeFirstSend = [3]catalog.BySender{
		1: {{V311: "MQTT-4.3.2-1", V5: "MQTT-4.3.2-2"}, {V311: "MQTT-4.3.2-1 MQTT-3.3.1-3", V5: "MQTT-4.3.2-2 MQTT-3.3.1-3"}},
		2: {{V311: "MQTT-4.3.3-1", V5: "MQTT-4.3.3-2"}, {V311: "MQTT-4.3.3-1 MQTT-3.3.1-3", V5: "MQTT-4.3.3-2 MQTT-3.3.1-3"}},
	}
)

// ResendNewID is the rule whose settings say what becomes of a copy.
var ResendNewID = &catalog.Rule{
	ID: "resend-new-id", Severity: catalog.High, Kills: true, After: time.Second, Settings: catalog.Payloads,
	Summary: "A packet is re-sent under a new Packet Identifier.",
	Why: "The receiver takes the copy for a new message, so even QoS 2 delivers it twice: " +
		"a valve opens twice, or a meter reading is billed twice.",
	Cause: "After a timeout or a reconnect the application calls publish again, and the library takes the next identifier.",
	Fix:   "Store each message with its identifier until it is acknowledged, and re-send that same packet with DUP set.",
	Cites: catalog.Flatten(citeSameID, citeSameIDResumed),
}

var dupWithoutOriginal = &catalog.Rule{
	ID: "dup-without-original", Severity: catalog.Low,
	Summary: "A PUBLISH has DUP set in a clean session that has carried no first copy.",
	Why:     "The message is left over from a session that both sides had to discard, and may have been delivered already.",
	Cause:   "The library replays its store into a clean session, or a broker copies the publisher's DUP flag.",
	Fix:     "Clear the store at a clean CONNECT, or ask for a lasting session. Send every first copy with DUP=0.",
	Cites:   catalog.Flatten(citeFirstSend[:]...),
}

// original is the oldest unacknowledged message with a packet's content, or else the newest settled one.
type original struct {
	ledger.Entry
	// inFlight is set while it is unacknowledged.
	inFlight *ledger.Message
	// contentRepeats says that another message has settled with this content.
	contentRepeats bool
}

// judgeCopy judges a packet by its content, and reports whether that has explained it. settled is from
// originalWithoutDup.
func (t *Tracker) judgeCopy(l *ledger.SenderLog, holder *ledger.Message, settled *ledger.Settled, ev *packet.Event) bool {
	o, found := t.findOriginal(l, holder, settled, ev)
	verdict := grade.NewMessage
	switch {
	case found:
		evidence := t.evidence(l, &o, ev)
		verdict = grade.Copy(&evidence)
	case holder != nil || !ev.Dup():
	case t.Is(state.CleanNoGaps):
		verdict = grade.DupWithoutOriginal
	default:
		t.noteResentContent(l, ev)
		t.judgeStaleState(ev)
	}
	// On a unique topic the wait could only turn one kill into another.
	if verdict == grade.CertainUnlessResent && ev.Unique && t.Policy.Outcome(ResendNewID, catalog.Suspected) == policy.Killed {
		verdict = grade.Suspected
	}
	// A copy under an identifier that is in flight fits two rules.
	if verdict == grade.NewMessage || holder != nil && ev.ID != 0 && t.Policy.Pick(candidateFor(verdict), t.inUse(holder)) != 0 {
		return false
	}
	switch verdict {
	case grade.DupWithoutOriginal:
		l.Conn.NoteDupWithoutOriginal()
		t.Report(ev, catalog.Violation{
			Rule: dupWithoutOriginal, Confidence: catalog.CertainIf(!l.History.Cut() && !t.Is(state.Restarted)), Cites: citeFirstSend[ev.QoS()][ev.From],
			Message: ev.Label() + " has DUP set, but this clean session has carried no first copy under that identifier",
		})
	case grade.Suspected:
		t.suspect(l, &o, holder, ev)
	case grade.CertainUnlessResent:
		t.awaitOriginal(l, &o, holder, ev)
	default:
		t.reportCertainCopy(l, &o, ev)
	}
	return true
}

func candidateFor(verdict grade.Verdict) catalog.Candidate {
	if verdict == grade.DupWithoutOriginal {
		return catalog.Candidate{Rule: dupWithoutOriginal, Confidence: catalog.Certain}
	}
	return catalog.Candidate{Rule: ResendNewID, Confidence: catalog.CertainIf(verdict != grade.Suspected)}
}

// evidence gathers what grade.Copy needs.
func (t *Tracker) evidence(l *ledger.SenderLog, o *original, ev *packet.Event) (e grade.Evidence) {
	t.describeOriginal(&e, &o.Entry)
	e.ContentRepeats, e.Dup, e.FromClient, e.UniquePayloads = o.contentRepeats, ev.Dup(), ev.From == packet.Client, ev.Unique
	if e.Dup {
		// After a restart an old message may hold the next identifier, until the time for replays is over.
		counter := t.counterOf(l, ev.From)
		e.CleanNoGaps, e.NextID, e.IDsJump = t.Is(state.CleanNoGaps), counter.IsNext(ev.ID), counter.Jumps || counter.Restarts && !t.pastResends(ev)
		e.IDLeftOver, e.HadDupWithoutOriginal = t.idLeftOver(ev), l.Conn.HadDupWithoutOriginal
		e.ResentOutOfOrder, e.ResentHere, e.HistoryCut = l.ResentOutOfOrder, l.Conn.WasResent(ev.Content), l.History.Cut()
	}
	return e
}

// describeOriginal fills in what grade.MustBeResent needs, and the original's other flags.
func (t *Tracker) describeOriginal(e *grade.Evidence, o *ledger.Entry) {
	e.Unacked, e.AckLost, e.FromEarlierConn = o.Has(ledger.Unacked), o.Has(ledger.AckLost), o.Has(ledger.FromEarlierConn)
	e.InDoubt, e.FirstHadDup, e.HadPubrec = o.Has(ledger.InDoubt), o.Has(ledger.FirstHadDup), o.Has(ledger.HadPubrec)
	e.SentAfterResends, e.BeforeGap = o.Has(ledger.SentAfterResends), o.Has(ledger.BeforeGap)
	e.ConnectUnanswered = t.Session != nil && t.Session.Unanswered != 0
}

func (t *Tracker) findOriginal(l *ledger.SenderLog, holder *ledger.Message, settled *ledger.Settled, ev *packet.Event) (o original, found bool) {
	// With DUP=0 a broker may send one copy for each matching subscription.
	if ev.From == packet.Broker && !ev.Dup() {
		return o, false
	}
	if m := l.InFlight.OldestUnacked(ev.Content); m != nil {
		o.Entry, o.inFlight = m.Entry, m
	} else if settled != nil {
		o.Entry = settled.WithoutAck()
	} else if s := t.originalWithDup(l, holder, ev); s != nil {
		o.Entry = s.Entry
	} else {
		return o, false
	}
	o.contentRepeats = l.History.ContentRepeats(&o.Entry)
	// Under an identifier that other content holds, a copy's content must never have settled.
	return o, holder == nil || !l.History.Holds(ev.Content)
}

// originalWithoutDup returns the settled message that a PUBLISH with DUP clear may be a copy of: one whose
// ack was lost or, where payloads are unique, any recent one.
func (t *Tracker) originalWithoutDup(l *ledger.SenderLog, holder *ledger.Message, ev *packet.Event) *ledger.Settled {
	if holder != nil || ev.Kind != decode.Publish || ev.Dup() {
		return nil
	}
	if lost := t.findLostAck(l, ev); lost != nil || !ev.Unique {
		return lost
	}
	if place, found := l.History.RecentWithContent(ev.Content); found {
		return l.OriginalAt(place)
	}
	return nil
}

// originalWithDup returns the settled message that a PUBLISH with DUP set may be a copy of.
func (t *Tracker) originalWithDup(l *ledger.SenderLog, holder *ledger.Message, ev *packet.Event) *ledger.Settled {
	if holder != nil || !ev.Dup() {
		return nil
	}
	t.findLostAck(l, ev) // it marks the message, so that a finding can tell of the loss
	place, newest := l.History.WithContent(ev.Content)
	if newest == nil {
		return nil
	}
	return l.OriginalAt(place)
}

// certainIsReported reports whether another certain copy of an original would be no news.
func (t *Tracker) certainIsReported(l *ledger.SenderLog, o *original) bool {
	_, certain := l.Conn.CopyReported(o.Serial)
	return certain && !t.Policy.Kills(ResendNewID, catalog.Certain) && t.Policy.Copies() == policy.Ignored
}

// reportCertainCopy reports a packet that the wire proves to be a copy.
func (t *Tracker) reportCertainCopy(l *ledger.SenderLog, o *original, ev *packet.Event) {
	if t.certainIsReported(l, o) {
		return
	}
	if s := suspicionAbout(l, o.Serial); s != nil && s.tracker == t {
		s.Drop()
	}
	if o.inFlight != nil {
		o.inFlight.MarkRenumbered()
	}
	t.reportCopy(l, ev, &o.Entry, catalog.Certain)
}

func (t *Tracker) reportCopy(l *ledger.SenderLog, ev *packet.Event, first *ledger.Entry, confidence catalog.Confidence) {
	// A connection that has lost the session leaves the log to its new owner.
	if t.Ledger != nil {
		l.Conn.NoteCopyReported(first.Serial, confidence == catalog.Certain)
	}
	v := catalog.Violation{
		Rule: ResendNewID, Confidence: confidence, Cites: citeSameID[ev.From],
		Details:  catalog.Details{"original_packet_id": int64(first.ID), "dup": ev.Dup(), "after_reconnect": first.Has(ledger.FromEarlierConn)},
		Original: refTo(first, ev.From, ev.Kind), OriginalFrame: first.Frame,
	}
	verb := "was re-sent"
	if confidence == catalog.Suspected {
		verb = "seems to have been re-sent"
	}
	v.Message = fmt.Sprintf("%s %s as %d", ev.LabelAs(first.ID), verb, ev.ID)
	if first.Has(ledger.FromEarlierConn) {
		v.Cites = citeSameIDResumed[ev.From]
		v.Message += " after a reconnect"
	}
	if first.AckSeenLost() {
		v.Details["ack_lost"] = true
	}
	switch {
	case first.Has(ledger.AckLost):
		v.Message += "; " + becauseNoAck(first)
	case confidence == catalog.Certain:
	case ev.Unique:
		v.Message += "; " + becauseUnique
	case first.Has(ledger.Unacked):
		v.Message += "; the original is still unfinished"
	}
	t.Report(ev, v)
}

// becauseUnique is the reason for a suspicion that rests on a unique topic.
const becauseUnique = "payloads on this topic are set to be unique"

// becauseNoAck says why the sender of a settled message has had no ack.
func becauseNoAck(e *ledger.Entry) string {
	if e.Has(ledger.AckAssumed) {
		return "no ack that ends its exchange can have arrived"
	}
	return "its " + e.LastAck().String() + " passed here and did not arrive in time"
}
