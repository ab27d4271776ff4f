package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Review tells where a policy does not do what it seems to.
type Review struct {
	// Killers names the overrides that can kill although the mode kills nothing.
	Killers  []string
	Warnings []string
}

// Review looks for overrides that never match or that kill under a mode that does not, for a dry run that
// the file asks for in vain, and for repairs that will do little.
func (c *Config) Review() (r Review) {
	for i, takers := range shadows(c.Overrides) {
		switch {
		case len(takers) > 0:
			r.Warnings = append(r.Warnings, c.shadowWarning(i, takers))
		case !kills(c.Mode) && !c.DryRun && c.canKill(&c.Overrides[i]):
			r.Killers = append(r.Killers, c.overrideName(i))
		}
	}
	if len(r.Killers) > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("the mode is %s, but %s can kill; dry_run stops every kill", c.Mode, listSome(r.Killers)))
	}
	if c.dryRunInFile && !c.DryRun {
		r.Warnings = append(r.Warnings, fmt.Sprintf("this is no dry run: %s beats the file's dry_run", c.origins["dry_run"].place))
	}
	r.Warnings = append(r.Warnings, c.RuleWarnings()...)
	return r
}

// RuleWarnings returns the warnings of a Review that matter for a capture too.
func (c *Config) RuleWarnings() []string { return append(c.repairWarnings(), c.listWarnings()...) }

func kills(mode rules.Mode) bool { return mode == rules.Enforce || mode == rules.Strict }

func (c *Config) shadowWarning(override int, takers []int) string {
	var names []string
	for _, i := range takers {
		names = append(names, c.overrideName(i))
	}
	return fmt.Sprintf("%s can never match: all its devices go to the earlier %s; the first override that matches applies, so move it up or remove it",
		c.overrideName(override), listSome(names))
}

func (c *Config) overrideName(i int) string {
	key := itemKey("overrides", i)
	return fmt.Sprintf("%s (%s)", key, c.origins.nearest(key).place)
}

func (c *Config) canKill(o *Override) bool {
	return kills(cmp.Or(o.Mode, c.Mode)) && slices.ContainsFunc(c.AllRules(), func(rule rules.Rule) bool {
		return c.actionOf(&rule, o) == rules.Kill
	})
}

// RulesOff returns the IDs of the rules that are off for every device.
func (c *Config) RulesOff() (ids []string) {
	for _, rule := range c.AllRules() {
		if !slices.ContainsFunc(c.profiles(), func(o Override) bool { return c.actionOf(&rule, &o) != rules.Off }) {
			ids = append(ids, rule.ID)
		}
	}
	return ids
}

func (c *Config) actionOf(rule *rules.Rule, o *Override) rules.Action {
	id := RuleID(rule.ID)
	return cmp.Or(o.Rules[id].Action, c.Rules[id].Action, rule.Action)
}

func listSome(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
