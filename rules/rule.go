package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/checks"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/health"
	"github.com/mqttwarden/mqttwarden/rules/internal/join"
	"github.com/mqttwarden/mqttwarden/rules/internal/lifecycle"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/repair"
)

// Kind says what a rule's findings mean.
type Kind uint8

// The kinds.
const (
	// StandardKind is a breach of the standard.
	StandardKind Kind = iota
	// HealthKind is trouble that breaks no statement. It is always Suspected, and cannot kill.
	HealthKind
	// CustomKind is one of Policy.Custom.
	CustomKind
)

// String returns "standard", "health" or "custom".
func (k Kind) String() string { return nameOf([]string{"standard", "health", "custom"}, k) }

// Rule describes one kind of fault.
type Rule struct {
	ID       string
	Kind     Kind
	Severity Severity
	// Action is the default.
	Action Action
	// After is the default wait, or 0 if the rule does not wait.
	After time.Duration
	// Count and Within are the default threshold, or 0 if the rule has none. One that counts connections in a
	// row has no Within.
	Count  int
	Within time.Duration
	// Summary names the fault in a sentence. Why says why it matters, Cause what usually lies
	// behind it, and Fix what to change. A custom rule may lack all but Summary.
	Summary, Why, Cause, Fix string
	// Statements lists all that the rule may cite.
	Statements []Statement

	// These are as in CustomRule, and zero for a built-in rule.
	Packets    []decode.Type
	From       Side
	Expression string
	Per        Per
}

// Statement is one requirement of a standard.
type Statement struct {
	Version decode.Version
	// ID is a statement ID such as "MQTT-3.1.0-2", or a section number.
	ID string
	// Text is the requirement in our words.
	Text string
}

// builtIn is the set of rules that every policy is compiled against.
var builtIn = catalog.Set{}.With(slices.Concat(lifecycle.Rules, join.Rules, delivery.Rules, health.Rules, repair.Rules, checks.Rules())...)

// All returns every built-in rule, ordered by ID.
func All() []Rule {
	var all []Rule
	for r := range builtIn.All() {
		all = append(all, describe(r))
	}
	slices.SortFunc(all, func(a, b Rule) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// Lookup returns the built-in rule with this ID.
func Lookup(id string) (Rule, bool) {
	if r := builtIn.Lookup(id); r != nil {
		return describe(r), true
	}
	return Rule{}, false
}

// All returns every built-in rule, ordered by ID, and then the custom ones in their order.
func (p *Policy) All() []Rule {
	all := All()
	for i := range p.Custom {
		all = append(all, p.Custom[i].describe())
	}
	return all
}

// Lookup returns the built-in or custom rule with this ID.
func (p *Policy) Lookup(id string) (Rule, bool) {
	if i := slices.IndexFunc(p.Custom, func(r CustomRule) bool { return r.ID == id }); i >= 0 {
		return p.Custom[i].describe(), true
	}
	return Lookup(id)
}

// Describe returns the finding's rule, built-in or custom, as it was when the finding was made.
func (f *Finding) Describe() (Rule, bool) {
	if f.Custom != nil {
		return *f.Custom, true
	}
	return Lookup(f.Rule)
}

func describe(r *catalog.Rule) Rule {
	described := Rule{
		ID: r.ID, Severity: Severity(r.Severity), Action: publicAction(policy.DefaultAction(r)), After: r.After,
		Kind: Kind(r.Kind), Count: r.Count, Within: r.Within,
		Summary: r.Summary, Why: r.Why, Cause: r.Cause, Fix: r.Fix,
	}
	for _, version := range []decode.Version{decode.V311, decode.V5} {
		for _, cited := range r.Cites {
			for _, id := range cited.IDs(version) {
				if s := (Statement{version, id, r.Statement(version, id)}); !slices.Contains(described.Statements, s) {
					described.Statements = append(described.Statements, s)
				}
			}
		}
	}
	return described
}

// Cited returns the statements behind a finding's Spec.
func (f *Finding) Cited() []Statement {
	r := builtIn.Lookup(f.Rule)
	if r == nil {
		return nil
	}
	version := f.Protocol
	if version == decode.UnknownVersion {
		version = decode.V311
	}
	var cited []Statement
	for _, id := range f.Spec {
		cited = append(cited, Statement{version, id, r.Statement(version, id)})
	}
	return cited
}
