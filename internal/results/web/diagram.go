package web

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// diagram is a finding's trail while it is being drawn.
type diagram struct {
	*rules.Finding
	steps []Step
}

// draw returns the steps up to a finding and its outcome. One of them always shows the fault.
func draw(f *rules.Finding) []Step {
	if f.Count > 0 {
		return nil
	}
	d := &diagram{f, newSteps(f.Trail, letters{})}
	if show := faultsBeyondOnePacket[f.Rule]; show != nil {
		show(d)
	}
	if d.offender() == nil {
		d.showFault()
	}
	d.showOutcome()
	return d.steps
}

// showFault marks the packet that the finding names. A packet may be judged before it is whole, and so be in no trail.
func (d *diagram) showFault() {
	step := d.last(func(s *Step) bool {
		return s.Role == "" && s.Title == packetName(d.Finding) && s.packet.From == d.Sender && (d.HasPacketID || s.packet.Time.Equal(d.Time))
	})
	switch {
	case step != nil:
	case d.PacketType != "":
		step = d.insertAtFault(d.newStep(inferred, d.Sender, packetName(d.Finding)))
		step.File, step.Frame = Text(d.File), d.Frame
	default:
		step = d.insertAtFault(d.newStep(remark, d.Sender, Text(d.Message)))
	}
	step.mark(offender, "at fault")
}

// newStep returns a step that was not recorded, at the time and on the connection of the finding.
func (d *diagram) newStep(k kind, from rules.Side, title string, notes ...string) Step {
	return Step{
		Time: Micros(d.Time), Conn: d.ConnID, Client: address(d.ClientAddr), Kind: k, FromBroker: from == rules.Broker,
		Title: title, Notes: notes, packet: &rules.Summary{},
	}
}

// insertAtFault puts a step behind all that are no later than the finding. A timer's may be backdated.
func (d *diagram) insertAtFault(step Step) *Step {
	at := len(d.steps)
	for at > 0 && d.steps[at-1].Time > step.Time {
		at--
	}
	return d.insert(at, step)
}

// insert returns the step in its place. That holds until the next insert.
func (d *diagram) insert(at int, step Step) *Step {
	d.steps = slices.Insert(d.steps, at, step)
	return &d.steps[at]
}

// lastIndex returns the place of the last step that fits, or -1.
func (d *diagram) lastIndex(fits func(*Step) bool) int {
	for i := len(d.steps) - 1; i >= 0; i-- {
		if fits(&d.steps[i]) {
			return i
		}
	}
	return -1
}

// last returns the last step that fits, or nil.
func (d *diagram) last(fits func(*Step) bool) *Step {
	if i := d.lastIndex(fits); i >= 0 {
		return &d.steps[i]
	}
	return nil
}

func (d *diagram) offender() *Step { return d.last(func(s *Step) bool { return s.Role == offender }) }

// markAll gives a role to every step that fits.
func (d *diagram) markAll(r role, words string, fits func(*Step) bool) {
	for i := range d.steps {
		if fits(&d.steps[i]) {
			d.steps[i].mark(r, words)
		}
	}
}

// ownConnect returns the CONNECT of the finding's connection, or nil.
func (d *diagram) ownConnect() *Step {
	return d.last(func(s *Step) bool { return s.Conn == d.ConnID && s.packet.Type == decode.Connect })
}

// text returns a detail that is a string, or "".
func (d *diagram) text(key string) string {
	text, _ := d.Details[key].(string)
	return Text(text)
}

// number returns a detail that is a number, or 0.
func (d *diagram) number(key string) int64 {
	number, _ := d.Details[key].(int64)
	return number
}
