package rules

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Validate reports the first unknown rule, or setting that its rule does not have.
func (p *Policy) Validate() error {
	_, err := compile(p)
	return err
}

// profile is a policy as it applies to one connection.
type profile struct {
	mode     Mode
	allow    Allow
	payloads Payloads
	// actions and waits are indexed by rule.index.
	actions []Action
	waits   []time.Duration
}

// policySet is a compiled Policy. It never changes.
type policySet struct {
	base      *profile
	overrides []override
	dryRun    bool
}

type override struct {
	clientIDs, usernames *regexp.Regexp
	networks             []netip.Prefix
	listeners            []string
	profile              *profile
}

func compile(policy *Policy) (*policySet, error) {
	defaults := &profile{mode: Monitor, allow: AllowNone, payloads: PayloadsMayRepeat}
	for _, r := range allRules {
		defaults.actions = append(defaults.actions, r.Action)
		defaults.waits = append(defaults.waits, r.After)
	}
	base, err := defaults.with(policy.Mode, policy.Rules)
	if err != nil {
		return nil, err
	}
	set := &policySet{base: base, dryRun: policy.DryRun}
	for i := range policy.Overrides {
		compiled, err := compileOverride(&policy.Overrides[i], base)
		if err != nil {
			return nil, fmt.Errorf("override %d: %w", i+1, err)
		}
		set.overrides = append(set.overrides, compiled)
	}
	return set, nil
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
	next.actions, next.waits = slices.Clone(p.actions), slices.Clone(p.waits)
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
	return next, nil
}

func (p *profile) set(id string, s Setting) error {
	r := rulesByID[id]
	switch {
	case r == nil:
		return fmt.Errorf("unknown rule %q", id)
	case s.Action > Kill || s.Allow > AllowAny || s.Payloads > PayloadsUnique:
		return fmt.Errorf("rule %q has an unknown action, allow or payloads", id)
	case s.After != nil && r.After == 0:
		return fmt.Errorf(`rule %q does not wait, so it has no "after"`, id)
	case s.After != nil && (*s.After < 0 || *s.After > longestWait):
		return fmt.Errorf(`rule %q: "after" must be between 0s and %s`, id, longestWait)
	case s.Allow != 0 && r != secondConnect:
		return fmt.Errorf(`rule %q has no "allow"; only %q has`, id, secondConnect.ID)
	case s.Payloads != 0 && r != resendNewID:
		return fmt.Errorf(`rule %q has no "payloads"; only %q has`, id, resendNewID.ID)
	}
	p.actions[r.index] = cmp.Or(s.Action, p.actions[r.index])
	p.allow, p.payloads = cmp.Or(s.Allow, p.allow), cmp.Or(s.Payloads, p.payloads)
	if s.After != nil {
		p.waits[r.index] = *s.After
	}
	return nil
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

// match returns the profile for a connection. With no names, overrides by name are passed over.
func (s *policySet) match(info *origin, names *hello) *profile {
	for i := range s.overrides {
		if o := &s.overrides[i]; o.matchesOrigin(info) && o.matchesNames(names) {
			return o.profile
		}
	}
	return s.base
}

func (o *override) matchesOrigin(info *origin) bool {
	addr := info.ClientAddr.Addr().Unmap().WithZone("")
	return (len(o.listeners) == 0 || slices.Contains(o.listeners, info.venue.Value().listener)) &&
		(len(o.networks) == 0 || slices.ContainsFunc(o.networks, func(n netip.Prefix) bool { return n.Contains(addr) }))
}

func (o *override) matchesNames(names *hello) bool {
	if names == nil {
		return o.clientIDs == nil && o.usernames == nil
	}
	return (o.clientIDs == nil || o.clientIDs.MatchString(names.clientID)) &&
		(o.usernames == nil || names.flags.Username() && o.usernames.MatchString(names.username))
}

// ruling is what a profile does about one charge. A higher value is harsher.
type ruling uint8

const (
	ignored ruling = iota
	flagged
	spared // Monitor lets live what Enforce would kill
	killed
)

func (p *profile) rule(r *rule, confidence Confidence) ruling {
	switch action := p.actions[r.index]; {
	case action == Off:
		return ignored
	case action == Flag || confidence == Suspected && p.mode != Strict:
		return flagged
	case p.mode == Monitor:
		return spared
	default:
		return killed
	}
}

// applyPolicy chooses the connection's two profiles. They differ only while the client's name is a
// mere claim, and the harsher one then decides.
func (c *Conn) applyPolicy(set *policySet) {
	var names *hello
	if c.hello.readable {
		names = &c.hello
	}
	c.policies, c.claimed = set, set.match(&c.info, names)
	c.profile = c.claimed
	if c.phase != accepted {
		c.profile = set.match(&c.info, nil)
	}
}

// dryRun reports whether kills are only marked.
func (c *Conn) dryRun() bool { return c.engine.options.DryRun || c.policies.dryRun }

func (c *Conn) ruling(r *rule, confidence Confidence) ruling {
	ruling := max(c.profile.rule(r, confidence), c.claimed.rule(r, confidence))
	if c.is(nameLost) {
		return min(ruling, flagged) // an override may exempt it
	}
	return ruling
}

// kills reports whether a client's fault would really end the connection.
func (c *Conn) kills(r *rule, confidence Confidence) bool {
	return !c.dryRun() && c.ruling(r, confidence) == killed
}

// hidesKill reports whether naming a packet by one rule would spare it the kill of another that fits too.
func (c *Conn) hidesKill(named *rule, namedAs Confidence, other *rule, otherAs Confidence) bool {
	return c.ruling(other, otherAs) > max(flagged, c.ruling(named, namedAs))
}

func (c *Conn) wait(r *rule) time.Duration {
	return min(c.profile.waits[r.index], c.claimed.waits[r.index])
}
