package config

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/rules"
)

// RuleID is the ID of a rule that exists.
type RuleID string

// UnmarshalText reads a rule's ID, with hyphens or underscores.
func (id *RuleID) UnmarshalText(text []byte) error {
	rule, known := ruleNamed(string(text))
	if !known {
		return unknownRule(string(text))
	}
	*id = RuleID(rule.ID)
	return nil
}

func ruleNamed(name string) (rules.Rule, bool) {
	for _, rule := range rules.All() {
		if sameKey(rule.ID, name) {
			return rule, true
		}
	}
	return rules.Rule{}, false
}

// unknownRule returns the error for a name that no rule has.
func unknownRule(name string) error {
	var ids []string
	for _, rule := range rules.All() {
		ids = append(ids, rule.ID)
	}
	return hint.With(fmt.Errorf("unknown rule %q", name), hint.Closest(name, ids), `run "mqttwarden rules" for the full list`)
}

// RuleSetting is a rules.Setting.
type RuleSetting struct {
	Action   rules.Action
	After    *time.Duration
	Allow    rules.Allow
	Payloads rules.Payloads
}

// RuleSettings changes some rules.
type RuleSettings map[RuleID]RuleSetting

func (r RuleSettings) forEngine() map[string]rules.Setting {
	settings := make(map[string]rules.Setting, len(r))
	for id, setting := range r {
		settings[string(id)] = rules.Setting(setting)
	}
	return settings
}

// Override is a rules.Override. Each of its lists is a condition.
type Override struct {
	ClientID []string
	Username []string
	Network  []netip.Prefix
	Listener []string

	Mode  rules.Mode
	Rules RuleSettings
}

// Policy returns the mode, dry run, rules and overrides in the engine's terms.
func (c *Config) Policy() rules.Policy {
	policy := rules.Policy{Mode: c.Mode, DryRun: c.DryRun, Rules: c.Rules.forEngine()}
	for _, o := range c.Overrides {
		policy.Overrides = append(policy.Overrides, o.forEngine())
	}
	return policy
}

func (o *Override) forEngine() rules.Override {
	return rules.Override{
		ClientIDs: o.ClientID, Usernames: o.Username, Networks: o.Network, Listeners: o.Listener,
		Mode: o.Mode, Rules: o.Rules.forEngine(),
	}
}

func (c *Config) checkPolicy() error {
	if err := c.checkRules("rules", c.Rules); err != nil {
		return err
	}
	for i := range c.Overrides {
		if err := c.checkOverride(itemKey("overrides", i), &c.Overrides[i]); err != nil {
			return err
		}
	}
	return nil
}

// checkRules shows the engine one key at a time, so that its refusal has a line.
func (c *Config) checkRules(section string, settings RuleSettings) error {
	for _, id := range slices.Sorted(maps.Keys(settings)) {
		s := settings[id]
		for _, part := range []struct {
			key     string
			setting rules.Setting
		}{
			{"action", rules.Setting{Action: s.Action}}, {"after", rules.Setting{After: s.After}},
			{"allow", rules.Setting{Allow: s.Allow}}, {"payloads", rules.Setting{Payloads: s.Payloads}},
		} {
			policy := rules.Policy{Rules: map[string]rules.Setting{string(id): part.setting}}
			if err := policy.Validate(); err != nil {
				return hint.With(c.errorf(section+"."+string(id)+"."+part.key, "%w", err),
					fmt.Sprintf(`run "mqttwarden rules %s" for its settings`, id))
			}
		}
	}
	return nil
}

// checkOverride refuses one that would silently apply to more devices than its author meant.
func (c *Config) checkOverride(key string, o *Override) error {
	conditions := 0
	for _, f := range fieldsOf(reflect.ValueOf(o).Elem()) {
		if f.value.Kind() != reflect.Slice || f.value.IsNil() {
			continue
		}
		if f.value.Len() == 0 {
			return hint.With(c.errorf(subkey(key, f.key), "this condition is empty"), "give it a value, or remove it")
		}
		conditions++
	}
	if conditions == 0 {
		return hint.With(c.errorf(key, "this override has no condition, so it would match every device"),
			"give it a client_id, username, network or listener")
	}
	if err := c.checkRules(subkey(key, "rules"), o.Rules); err != nil {
		return err
	}
	policy := rules.Policy{Overrides: []rules.Override{o.forEngine()}}
	if err := policy.Validate(); err != nil {
		return c.errorf(key, "%w", err)
	}
	return nil
}
