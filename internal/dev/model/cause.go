package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/rules"
)

// The rules whose rates are measured, and their default "after".
const (
	resendRule    = "resend-new-id"
	duplicateRule = "duplicate-message"
	wait          = time.Second
)

// Injection is the first breach in a faulty history that the inspector had a chance to find.
type Injection struct {
	// Original and Offender index the events. Original is the first copy of a renumbered message.
	Original, Offender int
}

// Injected returns the first second CONNECT, or the first renumbered re-send whose first copy passed
// the inspector in the same MQTT session. It must leave time for a suspicion to ripen before the
// history ends. Before the trial is judged, no packet counts as dropped.
func (t *Trial) Injected() (Injection, bool) {
	for i, event := range t.Events {
		p := event.Packet
		if p == nil || !p.Faulty || event.At < t.View.Start || event.At > world.Busy {
			continue
		}
		if p.Type == world.Connect {
			return Injection{Offender: i}, true
		}
		first := slices.IndexFunc(t.Events[:i], func(e world.Event) bool {
			return e.Packet != nil && e.Packet.Message == p.Message && e.Packet.Copy == 0 && e.At >= t.View.Start
		})
		if session := t.Conns[event.Conn].Session; first >= 0 && !t.missed[first] && session != 0 && session == t.Conns[t.Events[first].Conn].Session {
			return Injection{first, i}, true
		}
	}
	return Injection{}, false
}

// Outcome is what became of an Injection.
type Outcome string

// The outcomes.
const (
	Certain   Outcome = "certain"
	Suspected Outcome = "suspected"
	// OtherRule is a finding on the faulty packet that names it otherwise, such as dup-without-original.
	OtherRule Outcome = "other rule"
	Missed    Outcome = "missed"
)

// Outcome returns the best finding on the faulty packet.
func (t *Trial) Outcome(injection Injection) Outcome {
	rule, offender, outcome := resendRule, t.Events[injection.Offender].Packet, Missed
	if t.Fault == world.SecondConnect {
		rule = "second-connect"
	}
	for _, f := range t.Findings {
		switch {
		case f.Frame != uint64(injection.Offender+1) || f.PacketID != offender.ID:
		case f.Rule != rule:
			outcome = OtherRule
		case f.Confidence == rules.Certain:
			return Certain
		default:
			return Suspected
		}
	}
	return outcome
}

func (t *Trial) blamesFault(f rules.Finding) bool {
	if !f.HasPacketID && f.PacketType != "CONNECT" || f.Frame == 0 {
		return false
	}
	p := t.Events[f.Frame-1].Packet
	return p != nil && p.Faulty && rules.Side(t.Culprit) == f.Sender
}

// lastAck returns the first event after a PUBLISH that ends its exchange in the inspector's eyes.
func (t *Trial) lastAck(publish int) (index int, found bool) {
	sent := t.Events[publish]
	for i := publish + 1; i < len(t.Events); i++ {
		event := t.Events[i]
		if p := event.Packet; p != nil && p.ID == sent.Packet.ID {
			last := p.Type == world.Puback || p.Type == world.Pubcomp || p.Type == world.Pubrec && p.Code >= 0x80
			if last && event.From != sent.From {
				return i, true
			}
		}
	}
	return 0, false
}

// WhyMissed names, from the truth, what kept an Injection from being found.
func (t *Trial) WhyMissed(injection Injection) string {
	offender := t.Events[injection.Offender]
	if t.Fault == world.SecondConnect {
		return cmp.Or(t.blindSpot(offender.Conn, offender.Conn), "other")
	}
	original := t.Events[injection.Original]
	settled, isSettled := t.lastAck(injection.Original)
	ack := t.Events[settled]
	switch noDup := !offender.Packet.Dup; {
	case noDup && offender.From == world.Broker:
		return "a broker's copy without DUP looks like an overlapping subscription"
	case isSettled && settled > injection.Offender && original.Conn == offender.Conn && offender.At-original.At < wait:
		return "both copies were held up and arrived together"
	case t.repeats(injection):
		return "another message had the same content"
	case !isSettled || settled > injection.Offender || !noDup:
	case t.View.Balancer:
		return "a load balancer hid the loss of the ack"
	case original.Conn == offender.Conn && offender.At-original.At < wait:
		return "both copies were held up and arrived together"
	case ack.Packet.Acked <= offender.At && offender.At-ack.Packet.Acked < 200*time.Millisecond && ack.Packet.Acked-original.At >= wait:
		return "the sender's TCP took the ack late, just ahead of the copy"
	case ack.Packet.Acked <= offender.At:
		return "the sender's TCP took the ack, and its program never read it or read it late"
	}
	if spot := t.blindSpot(original.Conn, offender.Conn); spot != "" {
		return spot
	}
	switch {
	case !t.answered(offender.Conn):
		return "the copy came on a connection that was never answered"
	case !t.owns(injection.Offender):
		return "the copy came on a connection that had lost the session"
	case !t.owns(injection.Original):
		return "the original came on a connection that was never answered, or had lost the session"
	case t.store != nil && t.Conns[original.Conn].Node != t.Conns[offender.Conn].Node:
		return "the record reached the other node too late"
	case t.released(injection.Original):
		return "the sender released the original too"
	}
	return "other"
}

func (t *Trial) released(publish int) bool {
	sent := t.Events[publish]
	return slices.ContainsFunc(t.Events[publish:], func(e world.Event) bool {
		return e.Packet != nil && e.Packet.Type == world.Pubrel && e.Packet.ID == sent.Packet.ID && e.From == sent.From
	})
}

func (t *Trial) answered(conn int) bool {
	return slices.ContainsFunc(t.Events, func(e world.Event) bool {
		return e.Conn == conn && e.Packet != nil && e.Packet.Type == world.Connack && e.Packet.Code == 0
	})
}

// owns reports whether an event's connection has a CONNACK, and no later one had had its own by then.
func (t *Trial) owns(index int) bool {
	conn, answered := t.Events[index].Conn, false
	for i, event := range t.Events {
		if p := event.Packet; p != nil && p.Type == world.Connack && p.Code == 0 {
			if event.Conn > conn && (i < index || !answered) {
				return false
			}
			answered = answered || event.Conn == conn
		}
	}
	return answered
}

func (t *Trial) repeats(injection Injection) bool {
	original := t.Events[injection.Original].Packet
	return slices.ContainsFunc(t.Events[:injection.Offender], func(e world.Event) bool {
		return e.Packet != nil && e.Packet.Content == original.Content && e.Packet.Message != original.Message
	})
}

func (t *Trial) blindSpot(first, second int) string {
	switch {
	case t.View.Gaps > 0:
		return "the capture dropped packets"
	case !t.sawStart(first) || !t.sawStart(second):
		return "the inspector started in mid-connection"
	case t.View.Limits != rules.Limits{}:
		return "a limit was tiny"
	case t.Failing:
		return "a node or the store failed"
	}
	return ""
}

// WhySuspected names, from the truth, what made a legal packet look like a renumbered re-send.
func (t *Trial) WhySuspected(f rules.Finding) string {
	twin := t.Events[f.Frame-1]
	switch p := twin.Packet; {
	case p == nil:
		return "other"
	case p.Type != world.Publish:
		return "an unanswered SUBSCRIBE or UNSUBSCRIBE was made again"
	case p.Copy == 0:
		return "a new message equalled one whose ack was late or lost"
	case !t.sawEarlierCopy(int(f.Frame - 1)):
		return "a re-send equalled another message, and its own first copy was not seen"
	}
	return "a re-send equalled another message, and its own first copy was forgotten"
}

// provesReplay reports whether a finding names the one breach of an otherwise legal history: a message
// that is sent into a session which it does not belong to.
func (t *Trial) provesReplay(f rules.Finding) bool {
	if f.Rule != "dup-without-original" {
		return false
	}
	p := t.Events[f.Frame-1].Packet
	return p != nil && p.Replayed && p.ID == f.PacketID
}

// The labels of a duplicate-message finding.
const (
	trueDuplicate  = "true, the message had passed before"
	falseDuplicate = "false"
)

func (t *Trial) duplicateTruth(f rules.Finding) string {
	twin := t.Events[f.Frame-1]
	if twin.Packet != nil && slices.ContainsFunc(t.Events[:f.Frame-1], func(e world.Event) bool {
		return e.Packet != nil && e.Packet.Message == twin.Packet.Message && e.Conn != twin.Conn
	}) {
		return trueDuplicate
	}
	return falseDuplicate
}

func (t *Trial) sawEarlierCopy(index int) bool {
	for i, event := range t.Events[:index] {
		if event.Packet != nil && event.Packet.Message == t.Events[index].Packet.Message && !t.missed[i] {
			return true
		}
	}
	return false
}
