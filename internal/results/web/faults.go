package web

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// faultsBeyondOnePacket draws the rules whose fault is a silence, a pair of packets or a run of them.
var faultsBeyondOnePacket = map[string]func(*diagram){
	"resend-new-id":           (*diagram).showCopy,
	"duplicate-message":       (*diagram).showCopy,
	"resend-without-dup":      (*diagram).showCopy,
	"connect-not-first":       (*diagram).showMissingConnect,
	"client-id-conflict":      (*diagram).showTakeover,
	"keep-alive-overrun":      (*diagram).showSilence,
	"keep-alive-not-enforced": (*diagram).showNoDrop,
	"answer-missing":          (*diagram).showMissingAnswer,
	"resend-missing":          (*diagram).showMissingResend,
	"close-missing":           (*diagram).showMissingClose,
	"connect-refused":         (*diagram).showRefusals,
	"requests-refused":        (*diagram).showRefusals,
	"poison-message":          (*diagram).showPoison,
	"reconnect-loop":          (*diagram).showEnds,
	"packet-incomplete":       (*diagram).showIncomplete,
}

// showMissing draws what a side should have sent.
func (d *diagram) showMissing(from rules.Side, title string, notes ...string) {
	d.insertAtFault(d.newStep(missing, from, title, notes...)).mark(offender, "missing")
}

// markNamed marks the packet that the finding names, and says how long before the finding it came. Of several
// with no answer between them, that is the first.
func (d *diagram) markNamed(from rules.Side, words string) (notes []string) {
	var step *Step
	for i, s := range slices.Backward(d.steps) {
		if step != nil && (s.Conn != step.Conn || s.packet.From != from && s.packet.PacketID == d.PacketID) {
			break
		}
		if s.Title == packetName(d.Finding) && s.packet.From == from && !s.packet.Time.After(d.Time) {
			step = &d.steps[i]
		}
	}
	if step == nil {
		return nil
	}
	step.mark(original, words)
	return []string{"for " + d.since(step)}
}

func (d *diagram) since(step *Step) string {
	return d.Time.Sub(step.packet.Time).Round(100 * time.Millisecond).String()
}

// showCount ends a run of faults with its length, if a detail has that. A trail holds only the last few.
func (d *diagram) showCount(detail string) {
	if count := d.number(detail); count > 1 {
		d.steps = append(d.steps, d.remark(offender, fmt.Sprintf("That makes %d such %s", count, detail)))
	}
}

func (d *diagram) showCopy() {
	if d.offender() == nil {
		d.showFault()
	}
	d.offender().Mark = "copy"
}

func (d *diagram) showMissingConnect() {
	if d.offender() == nil {
		// The opening is judged by its first byte, so no trail has it yet.
		step := d.insertAtFault(d.newStep(inferred, rules.Client, cmp.Or(d.PacketType, "Bytes that are no MQTT")))
		step.File, step.Frame, step.Role = Text(d.File), d.Frame, offender
	}
	d.offender().Mark = "came first"
	first := d.lastIndex(func(s *Step) bool { return s.Role == offender })
	d.insert(first, d.newStep(missing, rules.Client, "No CONNECT")).mark(offender, "missing")
}

// showTakeover draws the connection that held the identifier, the one that took it, and the broker's choice.
func (d *diagram) showTakeover() {
	other := d.text("other_addr")
	theirs := d.last(func(s *Step) bool { return s.Client == other && s.packet.Type == decode.Connect })
	if theirs == nil {
		step := d.newStep(inferred, rules.Client, "CONNECT", `client "`+Text(d.ClientID)+`"`)
		step.Conn, step.Client, step.Time = other, other, 0
		at := slices.IndexFunc(d.steps, func(s Step) bool { return s.Conn == d.ConnID })
		theirs = d.insert(max(at, 0), step)
	}
	first, second := theirs, d.ownConnect()
	if second != nil && second.Time < first.Time {
		first, second = second, first
	}
	first.mark(original, "holds the identifier")
	loser := first.Client
	if second != nil {
		second.mark(offender, "takes it over")
	}
	title := fmt.Sprintf("The broker drops %s, which was still connected: takeover %d in a minute", loser, d.number("takeovers"))
	d.insertAtFault(d.newStep(remark, rules.Broker, title)).Role = offender
}

// markLastHeard returns how long the client was silent, and what it had promised.
func (d *diagram) markLastHeard() (notes []string) {
	heard := d.last(func(s *Step) bool {
		return s.Conn == d.ConnID && s.Kind == "" && !s.FromBroker && s.packet.Time.Before(d.Time)
	})
	if heard != nil {
		heard.mark(original, "last heard")
		notes = append(notes, "silent for "+d.since(heard))
	}
	return append(notes, "Keep Alive "+(time.Duration(d.number("keep_alive_seconds"))*time.Second).String())
}

func (d *diagram) showSilence() {
	notes := d.markLastHeard()
	// The broker's DISCONNECT is the end of the silence, and may be what raised the finding.
	at := 1 + d.lastIndex(func(s *Step) bool { return s.packet.Time.Before(d.Time) })
	d.insert(at, d.newStep(missing, rules.Client, "No PINGREQ or other packet", notes...)).mark(offender, "missing")
}

func (d *diagram) showNoDrop() { d.showMissing(rules.Broker, "No close", d.markLastHeard()...) }

func (d *diagram) showMissingAnswer() {
	d.showMissing(d.Sender, "No "+cmp.Or(d.text("awaiting"), "answer"), d.markNamed(d.Sender.Peer(), "unanswered")...)
	d.showCount("connections")
}

func (d *diagram) showMissingResend() {
	d.markNamed(d.Sender, "unacknowledged")
	d.showMissing(d.Sender, "No re-send of "+packetName(d.Finding))
}

func (d *diagram) showMissingClose() {
	d.showMissing(d.Sender, "No close", d.markNamed(d.Sender, "ends the connection")...)
}

func (d *diagram) showRefusals() {
	d.markAll(offender, "refused", func(s *Step) bool {
		p := s.packet
		if d.Rule == "connect-refused" {
			return p.Type == decode.Connack && p.ReasonCode != 0
		}
		// A trail has only the first code of a SUBACK, so the finding may know better.
		return p.From == rules.Broker && p.Type != decode.Connack && (p.ReasonCode >= 0x80 || s.Role == offender)
	})
	d.showCount("refusals")
}

func (d *diagram) showPoison() {
	if message := d.last(func(s *Step) bool { return s.Title == packetName(d.Finding) && s.packet.From == d.Sender }); message != nil {
		content := message.packet.Content
		d.markAll(offender, "never answered", func(s *Step) bool { return s.packet.Type == decode.Publish && s.packet.Content == content })
	} else { // The connection ended before the whole of it had come.
		d.insertAtFault(d.newStep(inferred, d.Sender, packetName(d.Finding), Text(d.Topic))).mark(offender, "never answered")
	}
	d.afterEachConnection(remark, "The connection ends before an answer")
	d.showCount("connections")
}

func (d *diagram) showEnds() {
	d.afterEachConnection(missing, "No DISCONNECT")
	d.showCount("connections")
}

// afterEachConnection adds a step where each connection of the trail ends. Only the last end has a known time.
func (d *diagram) afterEachConnection(k kind, title string) {
	for i := len(d.steps); i > 0; i-- {
		before, step := &d.steps[i-1], d.newStep(k, rules.Client, title)
		if i < len(d.steps) {
			if before.Conn == d.steps[i].Conn {
				continue
			}
			step.Time = 0
		}
		step.Conn, step.Client, step.Role = before.Conn, before.Client, offender
		if k == missing {
			step.Mark = "missing"
		}
		d.insert(i, step)
	}
}

func (d *diagram) showIncomplete() {
	name := cmp.Or(packetName(d.Finding), "a packet")
	start := d.insertAtFault(d.newStep(inferred, d.Sender, "The start of "+name))
	start.File, start.Frame = Text(d.File), d.Frame
	start.mark(original, "incomplete")
	if lacks := d.number("missing_bytes"); lacks > 0 {
		d.showMissing(d.Sender, terminal.Count(uint64(lacks), "more byte"))
	} else {
		d.showMissing(d.Sender, "The rest of it")
	}
}
