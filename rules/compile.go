package rules

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
)

// Validate reports the first custom rule that is not valid, unknown rule, or setting that its rule does not have.
func (p *Policy) Validate() error {
	_, err := p.compile(false)
	return err
}

func (p *Policy) compile(dryRun bool) (*policy.Snapshot, error) {
	overrides := make([]policy.Override, len(p.Overrides))
	for i, o := range p.Overrides {
		overrides[i] = policy.Override{
			Settings:  settingsOf(o.Mode, o.Rules),
			ClientIDs: o.ClientIDs, Usernames: o.Usernames, Networks: o.Networks, Listeners: o.Listeners,
		}
	}
	custom, err := compileCustom(p.Custom)
	if err != nil {
		return nil, err
	}
	return policy.Compile(builtIn.With(custom.declarations()...), custom, settingsOf(p.Mode, p.Rules), overrides, p.ListenerNames, dryRun || p.DryRun)
}

// Inside, modes and actions are ordered from the most lenient.
var (
	innerModes   = []policy.Mode{0, policy.Monitor, policy.Enforce, policy.Strict, policy.RepairMode}
	innerActions = []policy.Action{0, policy.Off, policy.Flag, policy.Kill, policy.Repair}
)

// inner leaves a value that is not known as it is, for Compile to refuse.
func inner[Inner, Public ~uint8](table []Inner, value Public) Inner {
	if int(value) >= len(table) {
		return Inner(value)
	}
	return table[value]
}

func publicMode(mode policy.Mode) Mode { return Mode(slices.Index(innerModes, mode)) }

func publicAction(action policy.Action) Action { return Action(slices.Index(innerActions, action)) }

func settingsOf(mode Mode, byRule map[string]Setting) policy.Settings {
	all := policy.Settings{Mode: inner(innerModes, mode), Rules: map[string]policy.Setting{}}
	for id, s := range byRule {
		all.Rules[id] = policy.Setting{
			Action: inner(innerActions, s.Action), After: s.After, Count: s.Count, Within: s.Within,
			Allow: policy.Allow(s.Allow), Payloads: policy.Payloads(s.Payloads), UniqueTopics: s.UniqueTopics,
		}
	}
	return all
}

// ValidateFilter reports what keeps a text from being a filter in Setting.UniqueTopics.
func ValidateFilter(filter string) error { return policy.ValidateFilter(filter) }
