package format

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Kind tells a finding from the other events that a sink gets.
type Kind string

// The kinds of event.
const (
	// Single is one finding.
	Single Kind = ""
	// Folded stands for Count findings of one rule, and shows the first of them.
	Folded Kind = "folded"
	// Loss announces that Count events for this sink were dropped.
	Loss Kind = "loss"
	// Test comes from the test-sink command.
	Test Kind = "test"
	// Activity is ordinary traffic, and no fault.
	Activity Kind = "activity"
)

// Event is a finding, a count of findings, an activity, or a notice of our own.
type Event struct {
	rules.Finding
	Kind Kind
	// Count is that of a Folded or Loss event. It and First are written in place of the Finding's own.
	Count int64
	// Kills, First and Addresses describe the findings behind a Folded event: how many cut their
	// connection, when the first happened, and where they came from.
	Kills     int64
	First     time.Time
	Addresses []netip.Addr
	// Truncated says that values were shortened or left out.
	Truncated bool
	// activity is set for that kind. Of the Finding it uses the time, ID, message and the connection's names.
	activity *activity
	// bared says that it is the result of bare. A format then repeats the rule less, whose ID may be long.
	bared bool
}

// NewEvent returns the event for a finding: a Folded one if the finding is a count.
func NewEvent(finding *rules.Finding) *Event {
	e := &Event{Finding: *finding}
	if finding.Count == 0 {
		return e
	}
	e.Kind, e.Count, e.First = Folded, int64(finding.Count), finding.FirstTime
	if finding.Killed() {
		e.Kills = e.Count
	}
	if addr := finding.ClientAddr.Addr(); addr.IsValid() {
		e.Addresses = []netip.Addr{addr}
	}
	return e
}

// notice reports whether the event is about us and not about a device.
func (e *Event) notice() bool { return e.Kind == Loss || e.Kind == Test }

func (e *Event) kindName() string {
	if e.Kind == Single {
		return "finding"
	}
	return string(e.Kind)
}

// name is the rule, or the kind of activity.
func (e *Event) name() string {
	if e.activity != nil {
		return e.activity.Event
	}
	return e.Rule
}

// outcome is what became of the connection, in one word.
func (e *Event) outcome() string {
	switch {
	case e.notice():
		return ""
	case e.activity != nil:
		return e.activity.Event
	case e.Repaired():
		return "repaired"
	case e.WouldRepair:
		return "would-repair"
	case e.Killed():
		return "blocked"
	case e.WouldKill:
		return "would-block"
	default:
		return "flagged"
	}
}

// verdict returns the confidence and the sender, which only a fault has.
func (e *Event) verdict() (confidence, sender string) {
	if e.notice() || e.activity != nil {
		return "", ""
	}
	return e.Confidence.String(), e.Sender.String()
}

// title names the kind of fault. It holds nothing from the wire.
func (e *Event) title() string {
	if e.activity != nil {
		return "MQTT " + e.activity.Event
	}
	if rule, ok := e.Describe(); ok {
		return rule.Summary
	}
	return e.Rule
}

// score is the severity on the scale to 10 of CEF and LEEF.
func (e *Event) score() int64 {
	return [...]int64{1, 3, 5, 8, 10}[min(e.Severity, rules.Critical)]
}

func (e *Event) addressTexts() []string {
	texts := make([]string, len(e.Addresses))
	for i, addr := range e.Addresses {
		texts[i] = ipText(addr)
	}
	return texts
}

func (e *Event) detailKeys() []string { return slices.Sorted(maps.Keys(e.Details)) }

// clipped returns a copy with no trail and no text longer than width bytes. Lists shrink in step.
func (e *Event) clipped(width int) *Event {
	c := *e
	c.Trail = nil
	short := func(text string) string {
		c.Truncated = c.Truncated || len(text) > width
		return clip(text, width)
	}
	items := max(width/16, 4)
	for _, text := range []*string{&c.Message, &c.ClientID, &c.Username, &c.Topic, &c.Subject, &c.File, &c.Sensor, &c.Listener} {
		*text = short(*text)
	}
	if c.Custom != nil {
		c.Custom = new(*c.Custom)
		c.Custom.Summary = short(c.Custom.Summary)
	}
	if c.activity != nil {
		c.activity = c.activity.clipped(short)
	}
	if len(c.Addresses) > items {
		c.Addresses, c.Truncated = c.Addresses[:items], true
	}
	c.Details = maps.Clone(e.Details)
	for key, value := range c.Details {
		switch value := value.(type) {
		case string:
			c.Details[key] = short(value)
		case []string:
			c.Truncated = c.Truncated || len(value) > items
			list := slices.Clone(value[:min(len(value), items)])
			for i := range list {
				list[i] = short(list[i])
			}
			c.Details[key] = list
		}
	}
	return &c
}

// bare keeps only what identifies the event, and nothing that the wire can lengthen.
func (e *Event) bare() *Event {
	b := &Event{
		Kind: e.Kind, Count: e.Count, Truncated: true, bared: true,
		Finding: rules.Finding{
			Time: e.Time, ID: e.ID, Rule: e.Rule, Severity: e.Severity, Confidence: e.Confidence,
			Action: e.Action, WouldKill: e.WouldKill, WouldRepair: e.WouldRepair, Sender: e.Sender, ClientAddr: e.ClientAddr,
		},
	}
	if e.activity != nil {
		b.activity = e.activity.bare()
	}
	return b
}
