package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/config/condition"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

const customRulesKey = "custom_rules"

// CustomRule is a rules.CustomRule.
type CustomRule struct {
	ID       string
	Packet   []PacketType
	From     string `choices:"client,broker"`
	When     *Expression
	Rate     *Rate
	Severity rules.Severity
	Action   rules.Action `choices:"off,flag,kill"`

	Message, Why, Cause, Fix string
}

// Rate is a rules.Rate.
type Rate struct {
	Count  int
	Within time.Duration
	Per    rules.Per
}

// PacketType is a decode.Type that has a name.
type PacketType decode.Type

// UnmarshalText reads a name such as PUBLISH, in any case.
func (p *PacketType) UnmarshalText(text []byte) error {
	var names []string
	for t := decode.Connect; t <= decode.Auth; t++ {
		if names = append(names, t.String()); strings.EqualFold(t.String(), strings.TrimSpace(string(text))) {
			*p = PacketType(t)
			return nil
		}
	}
	if strings.ContainsAny(string(text), ",| ") {
		return hint.With(fmt.Errorf("unknown packet type %q", text), "several make a list: [PUBLISH, SUBSCRIBE]")
	}
	return hint.With(fmt.Errorf("unknown packet type %q", text), hint.Closest(string(text), names), "the types are "+strings.Join(names, ", "))
}

// forEngine leaves the condition to compileConditions.
func (r *CustomRule) forEngine() rules.CustomRule {
	rule := rules.CustomRule{
		ID: r.ID, From: rules.Client, Severity: r.Severity, Action: r.Action,
		Message: strings.TrimSpace(r.Message), Why: strings.TrimSpace(r.Why), Cause: strings.TrimSpace(r.Cause), Fix: strings.TrimSpace(r.Fix),
	}
	for _, t := range r.Packet {
		rule.Packets = append(rule.Packets, decode.Type(t))
	}
	if r.From == "broker" {
		rule.From = rules.Broker
	}
	if r.When != nil {
		rule.Expression = strings.TrimSpace(r.When.text)
	}
	if r.Rate != nil {
		rule.Rate = rules.Rate(*r.Rate)
	}
	return rule
}

// checkCustomRules checks all but their conditions, and makes their IDs known to the rest of the config.
func (c *Config) checkCustomRules() error {
	for i := range c.CustomRules {
		r, key := &c.CustomRules[i], itemKey(customRulesKey, i)
		switch other, err := c.RuleNamed(r.ID); {
		case r.ID == "":
			return hint.With(c.errorf(key, "this rule has no id"), "name it, as in: id: own-tree")
		case err == nil:
			return c.errorf(subkey(key, "id"), "there is a rule %q already", other.ID)
		case r.Rate != nil && (r.Rate.Count == 0 || r.Rate.Within == 0):
			return hint.With(c.errorf(subkey(key, "rate"), "a rate needs a count and a time, both above 0"), "write it like {count: 100, within: 10s}")
		}
		c.custom = append(c.custom, r.forEngine())
		alone := rules.Policy{Custom: c.custom[i:]}
		if err := alone.Validate(); err != nil {
			if mistake, ok := errors.AsType[*rules.CustomRuleError](err); ok {
				key, err = subkey(key, mistake.Key), mistake.Err
			}
			return c.errorf(key, "%w", err)
		}
	}
	return nil
}

// compileConditions binds each condition to the lists as far as they have been read.
func (c *Config) compileConditions() error {
	lists := map[string]*condition.List{}
	for name, list := range c.Lists {
		lists[string(name)] = list.content
	}
	for i, r := range c.CustomRules {
		if r.When == nil {
			continue
		}
		var err error
		if c.custom[i].When, err = condition.Compile(r.When.text, c.custom[i].Packets, lists); err != nil {
			return r.When.locate(subkey(itemKey(customRulesKey, i), "when"), err)
		}
	}
	return nil
}

// AllRules returns the built-in rules, and then the site's own.
func (c *Config) AllRules() []rules.Rule {
	policy := rules.Policy{Custom: c.custom}
	return policy.All()
}

// RuleNamed returns the built-in or custom rule with this ID, whatever its case, hyphens and underscores.
func (c *Config) RuleNamed(name string) (rules.Rule, error) {
	all := c.AllRules()
	if i := slices.IndexFunc(all, func(rule rules.Rule) bool { return sameKey(rule.ID, name) }); i >= 0 {
		return all[i], nil
	}
	ids := make([]string, len(all))
	for i, rule := range all {
		ids[i] = rule.ID
	}
	return rules.Rule{}, hint.With(fmt.Errorf("unknown rule %q", name), hint.Closest(name, ids), c.rulesHint("")+" for the full list")
}

// rulesHint names the command that explains a rule, or lists them all.
func (c *Config) rulesHint(id RuleID) string {
	command := strings.TrimSpace("mqttwarden rules " + string(id))
	if len(c.custom) > 0 {
		command += " --config FILE"
	}
	return fmt.Sprintf("run %q", command)
}

func (c *Config) customIDs() []string {
	ids := make([]string, len(c.custom))
	for i, rule := range c.custom {
		ids[i] = rule.ID
	}
	return ids
}
