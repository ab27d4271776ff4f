package rules

import (
	"maps"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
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

// rule is a declaration. One with checks needs nothing else; one without is charged by the state
// machine in the file that declares it.
type rule struct {
	// Rule leaves Statements to cites. A zero Action means Flag.
	Rule
	cites  []clause
	checks []check
	// reasonCode is what a killed MQTT 5 client is told. The default is Protocol Error.
	reasonCode uint8
	// rowsOf picks the row where a section has one for each side.
	rowsOf Side
	// onlyRow is set if the rows of the other sections that it cites are about other faults.
	onlyRow string
	index   int
}

var (
	allRules  []*rule
	rulesByID = map[string]*rule{}
)

func register(r rule) *rule {
	if rulesByID[r.ID] != nil {
		panic("rules: " + r.ID + " is declared twice")
	}
	if r.Action == 0 {
		r.Action = Flag
	}
	r.index = len(allRules)
	allRules = append(allRules, &r)
	rulesByID[r.ID] = &r
	return &r
}

// All returns every rule, ordered by ID.
func All() []Rule {
	var all []Rule
	for _, id := range slices.Sorted(maps.Keys(rulesByID)) {
		all = append(all, rulesByID[id].describe())
	}
	return all
}

// Lookup returns the rule with this ID.
func Lookup(id string) (Rule, bool) {
	if r := rulesByID[id]; r != nil {
		return r.describe(), true
	}
	return Rule{}, false
}

func (r *rule) describe() Rule {
	described := r.Rule
	for _, version := range []decode.Version{decode.V311, decode.V5} {
		for _, cited := range r.cites {
			for _, id := range cited.ids(version) {
				if s := r.statement(version, id); !slices.Contains(described.Statements, s) {
					described.Statements = append(described.Statements, s)
				}
			}
		}
	}
	return described
}
