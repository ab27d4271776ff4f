// Package explain describes the rules as a config leaves them, as text and as JSON.
package explain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Page is a List, a Rule or a Statement. Each can also be given to package json.
type Page interface {
	Text(terminal.Style) string
}

// Rule is a rule with the settings in force.
type Rule struct {
	ID       string `json:"id"`
	Kind     string `json:"kind"`
	Severity string `json:"severity"`
	// Action is as the config leaves it. WouldKill and WouldRepair mark what the mode or a dry run does not carry out.
	Action        string   `json:"action"`
	WouldKill     bool     `json:"would_kill,omitempty"`
	WouldRepair   bool     `json:"would_repair,omitempty"`
	DefaultAction string   `json:"default_action"`
	Mode          string   `json:"mode"`
	DryRun        bool     `json:"dry_run,omitempty"`
	After         string   `json:"after,omitempty"`
	Count         int      `json:"count,omitempty"`
	Within        string   `json:"within,omitempty"`
	Allow         string   `json:"allow,omitempty"`
	Payloads      string   `json:"payloads,omitempty"`
	UniqueTopics  []string `json:"unique_topics,omitempty"`
	// Packets, From, When and Per are those of a custom rule.
	Packets    []string   `json:"packets,omitempty"`
	From       string     `json:"from,omitempty"`
	When       string     `json:"when,omitempty"`
	Per        string     `json:"per,omitempty"`
	Overrides  []string   `json:"overrides,omitempty"`
	Summary    string     `json:"summary"`
	Why        string     `json:"why"`
	Cause      string     `json:"cause"`
	Fix        string     `json:"fix"`
	Statements []Citation `json:"statements"`

	kind     rules.Kind
	severity rules.Severity
	// byMode says that the mode repair has changed the action.
	byMode bool
}

// Citation is a statement of one version of the standard.
type Citation struct {
	ID       string `json:"id"`
	Protocol string `json:"protocol"`
	Text     string `json:"text"`
}

// List holds every rule.
type List struct {
	rules     []Rule
	mode      rules.Mode
	dryRun    bool
	overrides int
}

// MarshalJSON writes an array of the rules.
func (l *List) MarshalJSON() ([]byte, error) { return json.Marshal(l.rules) }

// Rules returns every rule as cfg leaves it.
func Rules(cfg *config.Config) *List {
	list := &List{mode: cfg.Mode, dryRun: cfg.DryRun, overrides: len(cfg.Overrides)}
	for _, rule := range cfg.AllRules() {
		list.rules = append(list.rules, inForce(rule, cfg))
	}
	return list
}

func inForce(rule rules.Rule, cfg *config.Config) Rule {
	id := config.RuleID(rule.ID)
	setting := cfg.Rules[id]
	action := cmp.Or(setting.Action, rule.Action)
	byMode := cfg.Mode == rules.RepairMode && action == rules.Kill && takes(rule.ID, rules.Setting{Action: rules.Repair})
	if byMode {
		action = rules.Repair
	}
	r := Rule{
		ID: rule.ID, Kind: rule.Kind.String(), Severity: rule.Severity.String(), Mode: cfg.Mode.String(), DryRun: cfg.DryRun,
		Action: action.String(), DefaultAction: rule.Action.String(), Count: cmp.Or(setting.Count, rule.Count),
		When: rule.Expression, Per: rule.Per.String(),
		Summary: rule.Summary, Why: rule.Why, Cause: rule.Cause, Fix: rule.Fix, Statements: []Citation{},
		kind: rule.Kind, severity: rule.Severity, byMode: byMode,
	}
	r.WouldKill = action == rules.Kill && (cfg.Mode == rules.Monitor || cfg.Mode == rules.RepairMode || cfg.DryRun)
	r.WouldRepair = action == rules.Repair && (cfg.Mode == rules.Monitor || cfg.DryRun)
	for _, t := range rule.Packets {
		r.Packets, r.From = append(r.Packets, t.String()), rule.From.String()
	}
	if rule.Within != 0 {
		r.Within = cmp.Or(setting.Within, rule.Within).String()
	}
	if setting.UniqueTopics != nil {
		for _, filter := range *setting.UniqueTopics {
			r.UniqueTopics = append(r.UniqueTopics, string(filter))
		}
	}
	if rule.After != 0 {
		r.After = cmp.Or(setting.After, &rule.After).String()
	}
	if takes(rule.ID, rules.Setting{Allow: rules.AllowAny}) {
		r.Allow = cmp.Or(setting.Allow, rules.AllowNone).String()
	}
	if takes(rule.ID, rules.Setting{Payloads: rules.PayloadsUnique}) {
		r.Payloads = cmp.Or(setting.Payloads, rules.PayloadsMayRepeat).String()
	}
	for _, override := range cfg.Overrides {
		own, changed := override.Rules[id]
		if override.Rules = (config.RuleSettings{id: own}); changed || override.Mode != 0 && (action == rules.Kill || action == rules.Repair) {
			r.Overrides = append(r.Overrides, override.String())
		}
	}
	for _, s := range rule.Statements {
		r.Statements = append(r.Statements, Citation{ID: s.ID, Protocol: s.Version.String(), Text: s.Text})
	}
	return r
}

// takes reports whether a built-in rule has a setting.
func takes(id string, setting rules.Setting) bool {
	policy := rules.Policy{Rules: map[string]rules.Setting{id: setting}}
	return policy.Validate() == nil
}

// Rule returns the rule with this ID, which must exist.
func (l *List) Rule(id string) *Rule {
	return &l.rules[slices.IndexFunc(l.rules, func(r Rule) bool { return r.ID == id })]
}

// Statement is a statement ID with what it means in each version, and the rules that check it.
type Statement struct {
	ID       string    `json:"statement"`
	Meanings []Meaning `json:"meanings"`
	Rules    []Rule    `json:"rules"`
}

// Meaning is a statement of one version. The two standards give many IDs to different requirements.
type Meaning struct {
	Protocol string   `json:"protocol"`
	Text     string   `json:"text"`
	Rules    []string `json:"rules"`
}

// Statement explains a statement or section, given by its number, such as "3.1.0-2".
func (l *List) Statement(number string) (*Statement, error) {
	s := &Statement{ID: number}
	if strings.Contains(number, "-") {
		s.ID = "MQTT-" + number
	}
	var known []string
	for _, rule := range l.rules {
		for _, citation := range rule.Statements {
			if known = append(known, citation.ID); citation.ID == s.ID {
				s.add(rule, citation)
			}
		}
	}
	if len(s.Rules) == 0 {
		return nil, hint.With(fmt.Errorf("no rule cites %s", s.ID), hint.Closest(s.ID, known),
			"many statements cannot be checked from the wire; docs/statements.md says which")
	}
	slices.SortStableFunc(s.Meanings, func(a, b Meaning) int { return cmp.Compare(a.Protocol, b.Protocol) })
	return s, nil
}

func (s *Statement) add(rule Rule, citation Citation) {
	i := slices.IndexFunc(s.Meanings, func(m Meaning) bool { return m.Protocol == citation.Protocol && m.Text == citation.Text })
	if i < 0 {
		i, s.Meanings = len(s.Meanings), append(s.Meanings, Meaning{Protocol: citation.Protocol, Text: citation.Text})
	}
	s.Meanings[i].Rules = append(s.Meanings[i].Rules, rule.ID)
	if !slices.ContainsFunc(s.Rules, func(r Rule) bool { return r.ID == rule.ID }) {
		s.Rules = append(s.Rules, rule)
	}
}
