// Package policy compiles the user's settings, and decides what becomes of a violation.
package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
)

// These have namesakes in rules. Zero inherits.
type (
	// Mode says which findings may kill.
	Mode uint8
	// Action is what a rule does about a fault.
	Action uint8
	// Allow says which second CONNECTs are permitted.
	Allow uint8
	// Payloads says whether a client may publish one content twice.
	Payloads uint8
)

// The modes, from the most lenient.
const (
	Monitor Mode = iota + 1
	RepairMode
	Enforce
	Strict
)

// The actions, from the most lenient.
const (
	Off Action = iota + 1
	Flag
	Repair
	Kill
)

// The policies for a second CONNECT, from the standard's own.
const (
	AllowNone Allow = iota + 1
	AllowSameClientID
	AllowAny
)

// What an operator knows of a client's payloads.
const (
	PayloadsMayRepeat Payloads = iota + 1
	PayloadsUnique
)

// Setting changes one rule. A zero field leaves that part as it is.
type Setting struct {
	Action       Action
	After        *time.Duration
	Count        int
	Within       time.Duration
	Allow        Allow
	Payloads     Payloads
	UniqueTopics *[]string
}

// Settings changes the mode and some rules, by their IDs.
type Settings struct {
	Mode  Mode
	Rules map[string]Setting
}

// Override is Settings for the connections that match every list that is not empty.
type Override struct {
	Settings
	ClientIDs, Usernames []string
	Networks             []netip.Prefix
	Listeners            []string
}

// Snapshot is a compiled policy, with the rules that it covers. It never changes.
type Snapshot struct {
	rules     catalog.Set
	base      *profile
	overrides []override
	// listenerNames has those that differ from what a connection says.
	listenerNames map[string]string
	dryRun        bool
	custom        any
}

// profile is the policy for the connections that one override matches, or that none does.
type profile struct {
	snapshot *Snapshot
	mode     Mode
	allow    Allow
	unique   topicFilters
	// copies is what becomes of a copy that could be repaired: Repaired, WouldRepair, or Ignored for neither.
	copies Outcome
	// actions, waits and thresholds are indexed by Rule.Index.
	actions    []Action
	waits      []time.Duration
	thresholds []Threshold
	// noKills is the same profile with Flag for Kill.
	noKills *profile
}

type override struct {
	clientIDs, usernames *regexp.Regexp
	networks             []netip.Prefix
	listeners            []string
	profile              *profile
}

// Compile fails at the first unknown rule, or setting that its rule does not have. custom is kept for the caller.
func Compile(rules catalog.Set, custom any, base Settings, overrides []Override, listenerNames map[string]string, dryRun bool) (*Snapshot, error) {
	s := &Snapshot{rules: rules, custom: custom, listenerNames: maps.Clone(listenerNames), dryRun: dryRun}
	defaults := &profile{snapshot: s, mode: Monitor, allow: AllowNone}
	for r := range rules.All() {
		defaults.actions = append(defaults.actions, DefaultAction(r))
		defaults.waits = append(defaults.waits, r.After)
		defaults.thresholds = append(defaults.thresholds, Threshold{r.Count, r.Within})
	}
	var err error
	if s.base, err = defaults.with(base.Mode, base.Rules); err != nil {
		return nil, err
	}
	for i := range overrides {
		compiled, err := compileOverride(&overrides[i], s.base)
		if err != nil {
			return nil, fmt.Errorf("override %d: %w", i+1, err)
		}
		s.overrides = append(s.overrides, compiled)
	}
	return s, nil
}

// DefaultAction is a rule's action where no setting changes it.
func DefaultAction(r *catalog.Rule) Action {
	switch {
	case r.Kills:
		return Kill
	case r.Off:
		return Off
	default:
		return Flag
	}
}

func compileOverride(o *Override, base *profile) (compiled override, err error) {
	compiled = override{networks: slices.Clone(o.Networks), listeners: slices.Clone(o.Listeners)}
	if compiled.clientIDs, err = compileGlobs(o.ClientIDs); err != nil {
		return compiled, err
	}
	if compiled.usernames, err = compileGlobs(o.Usernames); err != nil {
		return compiled, err
	}
	compiled.profile, err = base.with(o.Mode, o.Rules)
	return compiled, err
}

func (p *profile) with(mode Mode, settings map[string]Setting) (*profile, error) {
	next := new(*p)
	next.actions, next.waits, next.thresholds = slices.Clone(p.actions), slices.Clone(p.waits), slices.Clone(p.thresholds)
	if mode > Strict {
		return nil, fmt.Errorf("unknown mode %d", mode)
	}
	if mode != 0 {
		next.mode = mode
	}
	for _, id := range slices.Sorted(maps.Keys(settings)) {
		if err := next.set(id, settings[id]); err != nil {
			return nil, err
		}
	}
	next.deriveCopies()
	next.deriveNoKills()
	return next, nil
}

func (p *profile) deriveNoKills() {
	lenient := new(*p)
	lenient.actions = slices.Clone(p.actions)
	for i, action := range lenient.actions {
		if action == Kill {
			lenient.actions[i] = Flag
		}
	}
	p.noKills, lenient.noKills = lenient, lenient
}

func (p *profile) set(id string, s Setting) error {
	r := p.snapshot.rules.Lookup(id)
	switch {
	case r == nil:
		return fmt.Errorf("unknown rule %q", id)
	case s.Action > Kill || s.Allow > AllowAny || s.Payloads > PayloadsUnique:
		return fmt.Errorf("rule %q has an unknown action, allow or payloads", id)
	case s.Action == Kill && r.OnlyFlags:
		return fmt.Errorf(`rule %q cannot kill: its action is "flag" or "off"`, id)
	case s.After != nil && r.After == 0:
		return fmt.Errorf(`rule %q does not wait, so it has no "after"`, id)
	case s.After != nil && (*s.After < 0 || *s.After > longestWait):
		return fmt.Errorf(`rule %q: "after" must be between 0s and %s`, id, longestWait)
	case s.Allow != 0 && r.Settings&catalog.Allow == 0:
		return fmt.Errorf(`rule %q has no "allow"; only %q has`, id, p.snapshot.ruleWith(catalog.Allow))
	}
	if err := cmp.Or(p.setCopies(r, s), p.setThreshold(r, s)); err != nil {
		return err
	}
	p.actions[r.Index()] = cmp.Or(s.Action, p.actions[r.Index()])
	p.allow = cmp.Or(s.Allow, p.allow)
	if s.After != nil {
		p.waits[r.Index()] = *s.After
	}
	return nil
}

// ruleWith returns the ID of the rule that has a setting.
func (s *Snapshot) ruleWith(setting catalog.Setting) string {
	for r := range s.rules.All() {
		if r.Settings&setting != 0 {
			return r.ID
		}
	}
	return ""
}

// longestWait keeps sums of times far from overflow.
const longestWait = 10_000 * time.Hour

// compileGlobs returns nil for no globs. path.Match would not do: its * stops at a slash.
func compileGlobs(globs []string) (*regexp.Regexp, error) {
	if len(globs) == 0 {
		return nil, nil
	}
	var choices []string
	for _, glob := range globs {
		var pattern strings.Builder
		escaped := false
		for _, r := range glob {
			switch {
			case !escaped && r == '\\':
				escaped = true
				continue
			case !escaped && r == '*':
				pattern.WriteString(".*")
			case !escaped && r == '?':
				pattern.WriteString(".")
			default:
				pattern.WriteString(regexp.QuoteMeta(string(r)))
			}
			escaped = false
		}
		if escaped {
			return nil, fmt.Errorf("the glob %q ends in a lone backslash", glob)
		}
		choices = append(choices, pattern.String())
	}
	return regexp.Compile(`(?s)^(?:` + strings.Join(choices, "|") + `)$`)
}
