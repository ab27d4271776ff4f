package rules

import "github.com/mqttwarden/mqttwarden/rules/internal/policy"

// Validate reports the first unknown rule, or setting that its rule does not have.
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
	return policy.Compile(builtIn, settingsOf(p.Mode, p.Rules), overrides, dryRun || p.DryRun)
}

func settingsOf(mode Mode, byRule map[string]Setting) policy.Settings {
	all := policy.Settings{Mode: policy.Mode(mode), Rules: map[string]policy.Setting{}}
	for id, s := range byRule {
		all.Rules[id] = policy.Setting{Action: policy.Action(s.Action), After: s.After, Allow: policy.Allow(s.Allow), Payloads: policy.Payloads(s.Payloads)}
	}
	return all
}
