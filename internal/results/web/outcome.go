package web

import (
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// showOutcome draws what the proxy did about the fault, or would do.
func (d *diagram) showOutcome() {
	switch remedy, cause := rules.Remedy(d.text("repair")), d.text("not_repaired"); {
	case d.Killed():
		d.steps = append(d.steps, d.remark(offender, "mqttwarden cuts the connection"))
	case remedy != "":
		d.showRepair(remedy)
	case cause != "":
		// The message has the cause in words, as its last clause.
		const lead = "; not repaired: "
		if at := strings.LastIndex(d.Message, lead); at >= 0 {
			cause = Text(d.Message[at+len(lead):])
		}
		d.insert(d.afterFault(), d.remark(lost, "The copy passes, not repaired: "+cause))
	}
}

func (d *diagram) afterFault() int {
	return 1 + d.lastIndex(func(s *Step) bool { return s.Role == offender })
}

// remark returns words that belong to no moment of their own.
func (d *diagram) remark(r role, title string) Step {
	step := d.newStep(remark, rules.Client, title)
	step.Role, step.Time = r, 0
	return step
}

var remedyWords = map[rules.Remedy]struct{ done, planned string }{
	rules.Answered: {"answers the copy, since the broker has the message", "would answer the copy, since the broker has the message"},
	rules.Released: {"releases the original, and answers the copy", "would release the original, and answer the copy"},
	rules.Restored: {"passes the copy under its first identifier", "would pass the copy under its first identifier"},
	rules.Withheld: {"holds the copy back, and the connection ends", "would hold the copy back until the connection ends"},
}

// showRepair draws the packets that the proxy sends, and those that it keeps to itself. A trail has only
// what the client sent and got.
func (d *diagram) showRepair(remedy rules.Remedy) {
	at := d.afterFault()
	copied := &d.steps[at-1]
	twoSteps := copied.packet.Flags.QoS() == 2
	sent, awaited, words := planned, planned, remedyWords[remedy].planned
	if d.Repaired() {
		sent, awaited, words = inferred, expected, remedyWords[remedy].done
		copied.Only = rules.Client.String()
		// The copy may have waited for the original's ack. Its own ack proves all that must come before it.
		answer := slices.IndexFunc(d.steps[at:], func(s Step) bool { return s.Role == repair && s.packet.PacketID == d.PacketID })
		if answer >= 0 {
			at, awaited = at+answer, inferred
		}
	}
	steps := []Step{d.remark(repair, "mqttwarden "+words)}
	add := func(k kind, from, only rules.Side, t decode.Type, id int64, tags ...string) {
		step := d.newStep(k, from, numberedTitle(t, id))
		step.Role, step.Only, step.Tags, step.Time = repair, only.String(), tags, 0
		steps = append(steps, step)
	}
	first, own, ack := d.originalID(), int64(d.PacketID), decode.Puback
	if twoSteps {
		ack = decode.Pubrec
	}
	if remedy == rules.Restored {
		add(sent, rules.Client, rules.Broker, decode.Publish, first, "DUP")
		sent = awaited
		add(sent, rules.Broker, rules.Broker, ack, first)
	}
	if remedy == rules.Released || remedy == rules.Restored && twoSteps {
		add(sent, rules.Client, rules.Broker, decode.Pubrel, first)
		add(sent, rules.Broker, rules.Broker, decode.Pubcomp, first)
	}
	if remedy != rules.Withheld {
		add(sent, rules.Broker, rules.Client, ack, own)
		if twoSteps && d.Repaired() {
			add(expected, rules.Client, rules.Client, decode.Pubrel, own)
		}
	}
	d.steps = slices.Insert(d.steps, at, steps...)
}

// originalID is the copy's own identifier unless the finding names another.
func (d *diagram) originalID() int64 {
	if id := d.number("original_packet_id"); id != 0 {
		return id
	}
	return int64(d.PacketID)
}
