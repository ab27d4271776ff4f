package policy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file holds the settings of the rule about copies: its unique topics, and whether it repairs.

// topicFilter is the text around a filter's "+". A final "#" is rest, without its separator.
type topicFilter struct {
	literals []string
	rest     bool
}

type topicFilters []topicFilter

var everyTopic = topicFilters{parseFilter("#")}

func parseFilter(filter string) topicFilter {
	if filter == "#" {
		return topicFilter{rest: true}
	}
	filter, rest := strings.CutSuffix(filter, "/#")
	return topicFilter{strings.Split(filter, "+"), rest}
}

// ValidateFilter is rules.ValidateFilter.
func ValidateFilter(filter string) error {
	switch text := []byte(filter); {
	case filter == "":
		return errors.New("a topic filter cannot be empty")
	case packet.TraitsOf(text)&(packet.HasNUL|packet.BadUTF8) != 0:
		return fmt.Errorf("the topic filter %q is not valid text", filter)
	case packet.FilterFlaws(text, decode.V311) != 0:
		return fmt.Errorf(`in the topic filter %q, "+" must fill a whole level, and "#" the last one`, filter)
	}
	return nil
}

func (p *profile) setCopies(r *catalog.Rule, s Setting) error {
	if r.Settings&catalog.Payloads == 0 {
		switch owner := p.snapshot.ruleWith(catalog.Payloads); {
		case s.Payloads != 0:
			return fmt.Errorf(`rule %q has no "payloads"; only %q has`, r.ID, owner)
		case s.UniqueTopics != nil:
			return fmt.Errorf(`rule %q has no "unique_topics"; only %q has`, r.ID, owner)
		case s.Action == Repair:
			return fmt.Errorf(`rule %q cannot repair; only %q can`, r.ID, owner)
		}
		return nil
	}
	if s.Payloads != 0 || s.UniqueTopics != nil {
		p.unique = nil
	}
	if s.UniqueTopics != nil {
		for _, filter := range *s.UniqueTopics {
			if err := ValidateFilter(filter); err != nil {
				return fmt.Errorf("rule %q: %w", r.ID, err)
			}
			p.unique = append(p.unique, parseFilter(filter))
		}
	}
	if s.Payloads == PayloadsUnique {
		p.unique = everyTopic
	}
	return nil
}

func (p *profile) deriveCopies() {
	p.copies = Ignored
	r := p.snapshot.rules.Lookup(p.snapshot.ruleWith(catalog.Payloads))
	if r == nil {
		return
	}
	switch action := p.actions[r.Index()]; {
	case action == Repair && p.mode == Monitor:
		p.copies = WouldRepair
	case action == Repair, action == Kill && p.mode == RepairMode:
		p.copies = Repaired
	}
}

// match lets a leading wildcard match a leading $, so that "#" is every topic.
func (all topicFilters) match(topic []byte) bool {
	for i := range all {
		if all[i].literals == nil || all[i].match(topic) {
			return true
		}
	}
	return false
}

func (f *topicFilter) match(topic []byte) bool {
	for i, literal := range f.literals {
		for i > 0 && len(topic) > 0 && topic[0] != '/' {
			topic = topic[1:]
		}
		if len(topic) < len(literal) || string(topic[:len(literal)]) != literal {
			return false
		}
		topic = topic[len(literal):]
	}
	return len(topic) == 0 || f.rest && topic[0] == '/'
}

// HasUniqueTopics reports whether IsUnique can be true.
func (a *Active) HasUniqueTopics() bool { return len(a.claimed.unique) > 0 }

// IsUnique reports whether the client is said never to publish one content twice on a topic. No verdict on a
// copy is acted on before CONNACK, so the name that the client claims decides.
func (a *Active) IsUnique(topic []byte) bool { return a.claimed.unique.match(topic) }

// Copies returns Repaired or WouldRepair, as if this were no dry run, or Ignored if copies are not repaired.
func (a *Active) Copies() Outcome { return a.claimed.copies }
