package config

import (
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

// RuleSetting is a rules.Setting.
type RuleSetting struct {
	Action   rules.Action
	After    *time.Duration
	Count    int
	Within   time.Duration
	Allow    rules.Allow
	Payloads rules.Payloads
	// UniqueTopics is nil to inherit, and empty for none.
	UniqueTopics *[]Filter
}

// RuleSettings changes some rules.
type RuleSettings map[RuleID]RuleSetting

func (r RuleSettings) forEngine() map[string]rules.Setting {
	settings := make(map[string]rules.Setting, len(r))
	for id, setting := range r {
		settings[string(id)] = setting.forEngine()
	}
	return settings
}

func (s RuleSetting) forEngine() rules.Setting {
	setting := rules.Setting{Action: s.Action, After: s.After, Count: s.Count, Within: s.Within, Allow: s.Allow, Payloads: s.Payloads}
	if s.UniqueTopics != nil {
		setting.UniqueTopics = new(texts(*s.UniqueTopics))
	}
	return setting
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
	policy := rules.Policy{Mode: c.Mode, DryRun: c.DryRun, Rules: c.Rules.forEngine(), Custom: c.custom, CustomBytes: c.listBytes()}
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
	c.preferUniqueFlag()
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
		key := subkey(section, string(id))
		for i, f := range fieldsOf(reflect.ValueOf(new(settings[id])).Elem()) {
			if f.value.IsZero() {
				if c.origins.has(subkey(key, f.key)) && f.value.CanInt() {
					return hint.With(c.errorf(subkey(key, f.key), "must be above 0"), `to turn the rule off, write "action: off"`)
				}
				continue
			}
			var part RuleSetting
			fieldsOf(reflect.ValueOf(&part).Elem())[i].value.Set(f.value)
			policy := rules.Policy{Rules: RuleSettings{id: part}.forEngine(), Custom: c.custom}
			if err := policy.Validate(); err != nil {
				return hint.With(c.errorf(subkey(key, f.key), "%w", err), c.rulesHint(id)+" for its settings")
			}
		}
		if s := settings[id]; s.Payloads == rules.PayloadsUnique && s.UniqueTopics != nil {
			return hint.With(c.errorf(subkey(key, "unique_topics"), `"payloads: unique" beside it makes every topic unique`), "keep one of the two")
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
	policy := rules.Policy{Overrides: []rules.Override{o.forEngine()}, Custom: c.custom}
	if err := policy.Validate(); err != nil {
		return c.errorf(key, "%w", err)
	}
	return nil
}
