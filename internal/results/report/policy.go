package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// maxRelaxations bounds the lines about a policy, which may have thousands of overrides.
const maxRelaxations = 12

// relaxations says where a policy finds less than the defaults do, and where it finds the same and kills less.
func relaxations(policy *rules.Policy) (unchecked, lenient []string) {
	add := func(settings map[string]rules.Setting, scope string) {
		var off []string
		for _, id := range slices.Sorted(maps.Keys(settings)) {
			setting := settings[id]
			if setting.Action == rules.Off {
				off = append(off, id)
				continue
			}
			rule, _ := policy.Lookup(id)
			for _, change := range loosened(setting, rule) {
				unchecked = append(unchecked, id+" "+change+scope)
			}
			if setting.Action == rules.Flag && rule.Action == rules.Kill {
				lenient = append(lenient, id+" only flags"+scope)
			}
		}
		if len(off) > 0 {
			unchecked = append(unchecked, fmt.Sprintf("%s turned off%s: %s", terminal.Count(len(off), "rule"), scope, strings.Join(off, ", ")))
		}
	}
	general := map[string]rules.Setting{}
	maps.Copy(general, policy.Rules)
	for _, custom := range policy.Custom {
		if custom.Action == rules.Off && general[custom.ID].Action == 0 {
			general[custom.ID] = rules.Setting{Action: rules.Off}
		}
	}
	add(general, "")
	for _, override := range policy.Overrides {
		add(override.Rules, " for "+scopeOf(override))
	}
	return firstOf(unchecked), firstOf(lenient)
}

// loosened lists the parts of a setting that let a fault go unreported.
func loosened(setting rules.Setting, rule rules.Rule) (changes []string) {
	if setting.Allow > rules.AllowNone {
		changes = append(changes, "is relaxed by allow: "+setting.Allow.String())
	}
	if setting.After != nil && *setting.After > rule.After {
		changes = append(changes, fmt.Sprintf("waits %s in place of %s", *setting.After, rule.After))
	}
	if setting.Count > rule.Count {
		changes = append(changes, fmt.Sprintf("fires at %s in place of %s", terminal.Number(setting.Count), terminal.Number(rule.Count)))
	}
	if setting.Within != 0 && setting.Within < rule.Within {
		changes = append(changes, fmt.Sprintf("counts within %s in place of %s", setting.Within, rule.Within))
	}
	return changes
}

func scopeOf(o rules.Override) string {
	var parts []string
	add := func(what string, names []string) {
		if len(names) > 3 {
			names = append(names[:3:3], terminal.Number(len(names)-3)+" more")
		}
		if len(names) > 0 {
			parts = append(parts, what+" "+strings.Join(names, ", "))
		}
	}
	var networks []string
	for _, network := range o.Networks {
		networks = append(networks, network.String())
	}
	add("clients", o.ClientIDs)
	add("users", o.Usernames)
	add("networks", networks)
	add("listeners", o.Listeners)
	if len(parts) == 0 {
		return "an override of all devices"
	}
	return strings.Join(parts, " and ")
}

func firstOf(lines []string) []string {
	if len(lines) > maxRelaxations {
		return append(lines[:maxRelaxations], fmt.Sprintf("and %s more such settings", terminal.Number(len(lines)-maxRelaxations)))
	}
	return lines
}
