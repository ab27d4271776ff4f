package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/checks"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/join"
	"github.com/mqttwarden/mqttwarden/rules/internal/lifecycle"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
)

// Rule describes one kind of fault.
type Rule struct {
	ID       string
	Severity Severity
	// Action is the default.
	Action Action
	// After is the default wait, or 0 if the rule does not wait.
	After time.Duration
	// Summary names the fault in a sentence. Why says why it matters, Cause what usually lies
	// behind it, and Fix what to change.
	Summary, Why, Cause, Fix string
	// Statements lists all that the rule may cite.
	Statements []Statement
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
var builtIn = catalog.Set{}.With(slices.Concat(lifecycle.Rules, join.Rules, delivery.Rules, checks.Rules())...)

// All returns every rule, ordered by ID.
func All() []Rule {
	var all []Rule
	for r := range builtIn.All() {
		all = append(all, describe(r))
	}
	slices.SortFunc(all, func(a, b Rule) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// Lookup returns the rule with this ID.
func Lookup(id string) (Rule, bool) {
	if r := builtIn.Lookup(id); r != nil {
		return describe(r), true
	}
	return Rule{}, false
}

func describe(r *catalog.Rule) Rule {
	described := Rule{
		ID: r.ID, Severity: Severity(r.Severity), Action: Action(policy.DefaultAction(r)), After: r.After,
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
