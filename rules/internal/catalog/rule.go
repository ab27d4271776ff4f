// Package catalog says what a rule, a set of rules and a violation are, and holds the statements of the
// standards. It declares no rule: each stands beside the code that detects its fault.
package catalog

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Severity has the values of rules.Severity.
type Severity uint8

// The severities.
const (
	Low Severity = iota + 1
	Medium
	High
	Critical
)

// Setting is a set of the settings that only some rules have.
type Setting uint8

// The settings, named as the fields of rules.Setting.
const (
	Allow Setting = 1 << iota
	Payloads
)

// Kind has the values of rules.Kind.
type Kind uint8

// The kinds.
const (
	Standard Kind = iota
	Health
	Custom
)

// Rule declares one kind of fault. It takes effect once it is in a Set.
type Rule struct {
	ID       string
	Kind     Kind
	Severity Severity
	// Kills makes kill the default action, and Off makes it off, in place of flag.
	Kills, Off bool
	// OnlyFlags says that its action cannot be kill.
	OnlyFlags bool
	// Count and Within are the default threshold, as in rules.Rule.
	Count  int
	Within time.Duration
	// After is the default wait, or 0 if the rule does not wait.
	After    time.Duration
	Settings Setting
	// These are as in rules.Rule.
	Summary, Why, Cause, Fix string
	// Cites lists all that a violation of the rule may cite.
	Cites []Clause
	// ReasonCode is what a killed MQTT 5 client is told. The default is Protocol Error.
	ReasonCode uint8
	// RowsOf picks the row of statements.tsv where a section has one for each side.
	RowsOf packet.Side
	// OnlyRow is set if the rows of the other sections that it cites are about other faults.
	OnlyRow string

	// place counts from 1, so that a rule that is in no Set has no valid Index.
	place int
}

// Index is the rule's place in its Set.
func (r *Rule) Index() int { return r.place - 1 }

// Set is an ordered set of rules. It never changes. The zero value is empty.
type Set struct {
	list []*Rule
	byID map[string]*Rule
}

// With returns the set with more rules at its end. A rule has one Index, so sets may share only their start.
func (s Set) With(rules ...*Rule) Set {
	next := Set{list: slices.Clone(s.list), byID: map[string]*Rule{}}
	maps.Copy(next.byID, s.byID)
	for _, r := range rules {
		next.list = append(next.list, r)
		if next.byID[r.ID] != nil || r.place != 0 && r.place != len(next.list) {
			panic("rules: " + r.ID + " is listed twice")
		}
		next.byID[r.ID], r.place = r, len(next.list)
	}
	return next
}

// All yields the rules in their order.
func (s Set) All() iter.Seq[*Rule] { return slices.Values(s.list) }

// Lookup returns the rule with this ID, or nil.
func (s Set) Lookup(id string) *Rule { return s.byID[id] }
