package repair

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
)

// A copy's finding waits until it is known what became of the copy, and says so.

// Remedy is rules.Remedy.
type Remedy string

// The remedies.
const (
	Answered Remedy = "answered"
	Released Remedy = "released"
	Restored Remedy = "restored"
	Withheld Remedy = "withheld"
)

// Remedies lists them.
var Remedies = [...]Remedy{Answered, Released, Restored, Withheld}

// remedyTexts has what was done, and what would have been. %d is the original's identifier.
var remedyTexts = map[Remedy][2]string{
	Answered: {
		"repaired: the broker had completed %d, so the copy was acknowledged and not forwarded",
		"repair would acknowledge the copy once %d is complete, and not forward it",
	},
	Released: {
		"repaired: %d was given its PUBREL, and the copy was acknowledged and not forwarded",
		"repair would give %d its PUBREL, and acknowledge the copy without forwarding it",
	},
	Restored: {"repaired: the copy went on as %d, with DUP set", "repair would send the copy on as %d, with DUP set"},
	Withheld: {"repaired: the copy of %d was not forwarded, and the connection ended before it could be acknowledged", ""},
}

// Cause says why a copy passed.
type Cause string

// The causes.
const (
	NotUnique   Cause = "not_unique"
	Repeats     Cause = "repeats"
	NoOriginal  Cause = "no_original"
	IDReused    Cause = "id_reused"
	Refused     Cause = "refused"
	Unconfirmed Cause = "unconfirmed"
	Expired     Cause = "expired"
	Retained    Cause = "retained"
	TooLarge    Cause = "too_large"
	Timeout     Cause = "timeout"
	Memory      Cause = "memory"
)

// Causes lists them.
var Causes = [...]Cause{NotUnique, Repeats, NoOriginal, IDReused, Refused, Unconfirmed, Expired, Retained, TooLarge, Timeout, Memory}

var causeTexts = map[Cause]string{
	NotUnique:   "it may be a second message, since its topic is not set to be unique",
	Repeats:     "its topic has turned out not to be unique",
	NoOriginal:  "the client has sent new content since the original's ack, or the original is no longer known",
	IDReused:    "an identifier was or may be in use for another message too",
	Refused:     "the broker did not answer the original with success",
	Unconfirmed: "the broker may not have delivered the original",
	Expired:     "the original's Message Expiry has passed",
	Retained:    "the original was retained on an earlier connection, and a Will may have replaced it",
	TooLarge:    "it is too large to hold",
	Timeout:     "it could not wait any longer",
	Memory:      "too much was waiting",
}

// Stats counts the copies of all connections. Its arrays are indexed as Remedies and Causes.
type Stats struct {
	Repaired, WouldRepair [len(Remedies)]atomic.Uint64
	Resends               atomic.Uint64
	NotRepaired           [len(Causes)]atomic.Uint64
}

func (s *Stats) countCause(cause Cause) { s.NotRepaired[slices.Index(Causes[:], cause)].Add(1) }

var topicNotUnique = &catalog.Rule{
	ID: "topic-not-unique", Severity: catalog.High,
	Summary: "A client repeats one content on a topic that is set to be unique.",
	Why:     "Repair took the repeats for copies and kept them from subscribers. It stops for this client and topic after eight.",
	Cause:   "The filter in unique_topics also matches a topic whose payloads have no timestamp or counter, or the device never takes an ack.",
	Fix:     "Narrow the filter, or add a timestamp or a counter that never restarts to the payload.",
}

// Rules lists the rules of this package.
var Rules = []*catalog.Rule{topicNotUnique}

// openCopies are those whose finding is still to be made.
type openCopies struct {
	byPacket map[copyKey]*possibleCopy
	// finished have had their outcome in this call, and unproved wait for the inspection's verdict.
	finished, unproved []*possibleCopy
	notUnique          []packet.Event
	// reporting is the outcome of the violation that is being reported by us, plus 1.
	reporting policy.Outcome
}

type copyKey struct {
	content packet.Digest
	id      uint16
}

// openCopy gives the packet being read its verdict, or a place for one that may still come.
func (r *Repairer) openCopy(it *item) {
	if it.QoS() > 0 && (r.verdict != nil || r.mayBeCopy(it) && (r.table == nil && (it.Unique || it.Dup()) || r.c.AwaitsProof(it.End))) {
		r.needCopy(it).verdict, r.verdict = r.verdict, nil
	}
}

func (r *Repairer) needCopy(it *item) *possibleCopy {
	if it.copy == nil {
		it.copy = &possibleCopy{ev: it.Clone(), tooLarge: it.size > maxPacket}
		if r.copies.byPacket == nil {
			r.copies.byPacket = map[copyKey]*possibleCopy{}
		}
		r.copies.byPacket[copyKey{it.Content, it.ID}] = it.copy
	}
	return it.copy
}

// Takes is offered each violation that does not kill, and reports whether it will be reported later. Otherwise it
// returns the outcome, if a repair decides that.
func (r *Repairer) Takes(ev *packet.Event, v *catalog.Violation) (taken bool, outcome policy.Outcome) {
	if r.copies.reporting != 0 {
		return false, r.copies.reporting - 1
	}
	if ev.From != packet.Client || ev.Kind != decode.Publish || !ev.HasID || !delivery.IsAboutCopy(v.Rule) || r.mode == off {
		return false, policy.Ignored
	}
	reading := r.reading && ev.End == r.c.Streams[packet.Client].Offset
	switch c := r.copies.byPacket[copyKey{ev.Content, ev.ID}]; {
	case reading && r.verdict == nil:
		r.verdict = new(*v)
	case !reading && c != nil && c.verdict == nil:
		c.verdict = new(*v)
	default:
		r.explainPass(ev, v, "")
		return false, policy.Ignored
	}
	return true, policy.Ignored
}

// Reporting reports whether the violation at hand is one that we report.
func (r *Repairer) Reporting() bool { return r.copies.reporting != 0 }

// reportVerdict is for a packet that is not followed.
func (r *Repairer) reportVerdict(ev *packet.Event) {
	if v := r.verdict; v != nil {
		r.verdict = nil
		r.report(ev, v, policy.Ignored)
	}
}

func (r *Repairer) finishAs(it *item, remedy Remedy) {
	if it.copy.restored != nil {
		remedy = Restored
	}
	it.copy.remedy = remedy
	r.finish(it, "")
}

// finish ends a packet's case. passCause says why it was forwarded, should it be a copy.
func (r *Repairer) finish(it *item, passCause Cause) {
	if c := it.copy; c != nil {
		c.stopWaiting()
		c.passCause, it.copy = passCause, nil
		r.copies.finished = append(r.copies.finished, c)
	}
}

// HasFindings reports whether ReportFinished has work.
func (r *Repairer) HasFindings() bool { return len(r.copies.finished)+len(r.copies.unproved) > 0 }

// ReportFinished makes the findings that wait for nothing more.
func (r *Repairer) ReportFinished() {
	all := &r.copies
	for ; len(all.unproved) > 0 && !r.awaitsProof(all.unproved[0]); all.unproved = all.unproved[1:] {
		r.reportCopy(all.unproved[0])
	}
	for _, c := range all.finished {
		if r.awaitsProof(c) {
			all.unproved = append(all.unproved, c)
		} else {
			r.reportCopy(c)
		}
	}
	for i := range all.notUnique {
		ev := &all.notUnique[i]
		r.report(ev, &catalog.Violation{
			Rule: topicNotUnique, Confidence: catalog.Suspected, Details: catalog.Details{"answered": int64(originals.MaxAnswers)},
			Message: fmt.Sprintf("%s repeats a content that has been answered at least %d times, so this client's topic is no longer taken to be unique", ev.Label(), originals.MaxAnswers),
		}, policy.Ignored)
	}
	all.finished, all.notUnique = nil, nil
}

func (r *Repairer) reportAll() {
	r.ReportFinished()
	for _, c := range r.copies.unproved {
		r.reportCopy(c)
	}
	r.copies = openCopies{}
}

func (r *Repairer) reportCopy(c *possibleCopy) {
	if key := (copyKey{c.ev.Content, c.ev.ID}); r.copies.byPacket[key] == c {
		if delete(r.copies.byPacket, key); len(r.copies.byPacket) == 0 {
			r.copies.byPacket = nil
		}
	}
	if c.remedy == "" && c.cause == "" && (c.known || c.proved()) {
		// It has passed before it was known to be a copy.
		if r.mode != marks || !r.mark(c) {
			c.cause = cmp.Or(c.cause, c.passCause, NoOriginal)
		}
	}
	c.release()
	v := c.verdict
	// After a refusal the client is right to publish again.
	if v == nil && !c.resend && (c.remedy != "" || c.cause != "" && c.cause != Refused) {
		v = new(delivery.UniqueCopyViolation(&c.ev, c.first))
	}
	switch {
	case c.remedy != "":
		r.reportRepair(c, v)
	case v != nil:
		r.explainPass(&c.ev, v, c.cause)
		r.report(&c.ev, v, policy.Ignored)
	case c.cause != "":
		r.stats.countCause(c.cause)
	}
}

func (r *Repairer) reportRepair(c *possibleCopy, v *catalog.Violation) {
	counts, text, outcome := &r.stats.Repaired, remedyTexts[c.remedy][0], policy.Repaired
	if c.marked {
		counts, text, outcome = &r.stats.WouldRepair, remedyTexts[c.remedy][1], policy.WouldRepair
	}
	if counts[slices.Index(Remedies[:], c.remedy)].Add(1); v == nil {
		r.stats.Resends.Add(1)
		return
	}
	if text = fmt.Sprintf(text, c.first.ID); c.remedy == Restored && c.ev.QoS() == 1 {
		text += ", which at QoS 1 a broker may still deliver again"
	}
	explain(v, "repair", string(c.remedy), text)
	v.Details["original_packet_id"] = int64(c.first.ID)
	r.report(&c.ev, v, outcome)
}

// explainPass counts a copy that passed, and adds why to its violation. Without a cause, the violation gives one.
func (r *Repairer) explainPass(ev *packet.Event, v *catalog.Violation, cause Cause) {
	switch {
	case cause != "":
	case v.Rule != delivery.ResendNewID && v.Rule != delivery.DuplicateMessage:
		return // the broker knows it by its identifier, or may
	case ev.Unique || v.Confidence == catalog.Certain:
		cause = NoOriginal
	case r.stillUnique(ev):
		cause = NotUnique
	default:
		cause = Repeats
	}
	r.stats.countCause(cause)
	explain(v, "not_repaired", string(cause), "not repaired: "+causeTexts[cause])
}

func explain(v *catalog.Violation, key, value, text string) {
	details := catalog.Details{key: value}
	maps.Copy(details, v.Details)
	v.Details, v.Message = details, v.Message+"; "+text
}

func (r *Repairer) report(ev *packet.Event, v *catalog.Violation, outcome policy.Outcome) {
	r.copies.reporting = outcome + 1
	r.c.Report(ev, *v)
	r.copies.reporting = 0
}
