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
	// Killers names the overrides that can kill although the mode is monitor.
	Killers  []string
	Warnings []string
}

// Review looks for overrides that never match or that kill in monitor mode, and for a dry run that
// the file asks for in vain.
func (c *Config) Review() (r Review) {
	for i, takers := range shadows(c.Overrides) {
		switch {
		case len(takers) > 0:
			r.Warnings = append(r.Warnings, c.shadowWarning(i, takers))
		case c.Mode == rules.Monitor && !c.DryRun && c.canKill(&c.Overrides[i]):
			r.Killers = append(r.Killers, c.overrideName(i))
		}
	}
	if len(r.Killers) > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("the mode is monitor, but %s can kill; dry_run stops every kill", listSome(r.Killers)))
	}
	if c.dryRunInFile && !c.DryRun {
		r.Warnings = append(r.Warnings, fmt.Sprintf("this is no dry run: %s beats the file's dry_run", c.origins["dry_run"].place))
	}
	return r
}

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
	return cmp.Or(o.Mode, c.Mode) != rules.Monitor && slices.ContainsFunc(rules.All(), func(rule rules.Rule) bool {
		id := RuleID(rule.ID)
		return cmp.Or(o.Rules[id].Action, c.Rules[id].Action, rule.Action) == rules.Kill
	})
}

func listSome(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
