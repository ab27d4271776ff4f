package rules

import (
	"fmt"
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file makes the findings of the custom rules.

// reportSelected is for a packet that a rule without a rate has selected.
func (c *Conn) reportSelected(rule *customRule, v *View, outcome policy.Outcome) {
	p, own := v.packet, v.packet.Topic
	if (p.Kind == decode.Subscribe || p.Kind == decode.Unsubscribe) && p.Items > 1 {
		p.Topic = rule.selectedFilter(v)
	}
	c.reportCustom(rule, v, outcome, catalog.Certain, rule.messageFor(v), catalog.Details{})
	p.Topic = own
}

// mostFiltersTried bounds the work for one finding.
const mostFiltersTried = 32

// selectedFilter returns the first filter for which alone the rule would select the packet, or nil.
func (r *customRule) selectedFilter(v *View) []byte {
	defer func() { v.onlyFilter = 0 }()
	rest := v.packet.Decoded.Filters
	for v.onlyFilter = 1; v.onlyFilter <= min(int(v.packet.Items), mostFiltersTried); v.onlyFilter++ {
		filter, _, _ := rest.Next()
		if selected, _ := r.selects(v); selected {
			return filter
		}
	}
	return nil
}

// reportUndecided tells once of a rule that could not check a packet, and stops the packet if the rule kills.
func (c *Conn) reportUndecided(rule *customRule, v *View, outcome policy.Outcome, cause undecidedCause) {
	m, own := &c.mqtt, c.customState()
	kills := outcome == policy.Killed && !m.Policy.DryRun()
	// Where another finding has killed or would have, this one would add nothing.
	if m.Killed() || !kills && (slices.Contains(own.undecided, rule.declared.ID) || m.WouldBeKilled()) {
		return
	}
	own.undecided = append(own.undecided, rule.declared.ID)
	what, blocks := v.label(), outcome >= policy.WouldKill
	if cause == framingLost {
		what = "what the client sends"
	}
	message := fmt.Sprintf("%s cannot be checked: %s", what, undecidedTexts[cause])
	if blocks {
		message += ", and a rule that kills passes only what it has checked"
	}
	c.reportCustom(rule, v, outcome, catalog.CertainIf(blocks), message, catalog.Details{"unchecked": string(cause)})
}

// label names the packet in a message.
func (v *View) label() string {
	if !v.will {
		return v.packet.Label()
	}
	if topic := v.packet.Decoded.Connect.WillTopic; len(topic) > 0 {
		return "the Will on " + packet.Cut(topic, MaxText)
	}
	return "any Will in CONNECT"
}

func (r *customRule) messageFor(v *View) string {
	switch {
	case r.message != "" && v.will:
		return r.message + ", in its Will"
	case r.message != "":
		return r.message
	case r.described.Expression != "":
		return v.label() + " matches " + oneLine(r.described.Expression)
	default:
		return "the " + v.packet.From.String() + " sends " + v.label()
	}
}

func (c *Conn) reportCustom(rule *customRule, v *View, outcome policy.Outcome, confidence catalog.Confidence, message string, details catalog.Details) {
	m, p, ev := &c.mqtt, v.packet, v.packet.Event
	if v.will {
		ev.Topic, details["will"] = p.Decoded.Connect.WillTopic, true
	}
	if v.connect != &m.Connect && v.connect.Readable {
		details["second_client_id"] = v.connect.ClientID
	}
	var filters []string
	for rest := p.Decoded.Filters; len(filters) <= maxListed; {
		filter, _, ok := rest.Next()
		if !ok {
			break
		}
		filters = append(filters, packet.Cut(filter, MaxText+1))
		details["filters"] = filters
	}
	if c.captureGuesses(p.From) {
		confidence = catalog.Suspected
		outcome = min(outcome, max(policy.Flagged, m.Policy.Outcome(rule.declared, confidence)))
	}
	c.act(&ev, &catalog.Violation{Rule: rule.declared, Confidence: confidence, Message: message, Details: details}, outcome)
}

// captureGuesses is restsOnGuess without the doubts that a client can raise, which would spare it a kill.
func (c *Conn) captureGuesses(from packet.Side) bool {
	m := &c.mqtt
	s := &m.Streams[from]
	return m.Is(state.GuessedVersion) || m.Is(state.GuessedBytes) && !m.Is(state.NameLost) || s.BoundaryGuessed() && !s.Misframed() && !s.FramingLost()
}
