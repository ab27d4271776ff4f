package catalog

import (
	_ "embed" // for the table of statements
	"strings"
	"sync"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Clause is what a violation cites: for each version, IDs or section numbers with spaces between.
type Clause struct{ V311, V5 string }

// BySender holds a Clause for each side, where the standard words their duties apart.
type BySender [2]Clause

// Both cites an ID that the two standards share.
func Both(ids string) Clause { return Clause{ids, ids} }

// And returns a clause that cites all of c and of other.
func (c Clause) And(other Clause) Clause {
	return Clause{c.V311 + " " + other.V311, c.V5 + " " + other.V5}
}

// IDs lists what the clause cites of a version.
func (c Clause) IDs(version decode.Version) []string {
	switch version {
	case decode.V31:
		return []string{}
	case decode.V5:
		return strings.Fields(c.V5)
	default:
		return strings.Fields(c.V311)
	}
}

// Flatten lists the clauses of both sides.
func Flatten(groups ...BySender) (all []Clause) {
	for _, group := range groups {
		all = append(all, group[:]...)
	}
	return all
}

// InTypeOrder lists the clauses of a table in a fixed order.
func InTypeOrder(table map[decode.Type]Clause) (all []Clause) {
	for t := decode.Connect; t <= decode.Auth; t++ {
		all = append(all, table[t])
	}
	return all
}

// The columns are version, ID, sender, how it can be observed (model-labelled) and the requirement.
//
//go:embed statements.tsv
var statementTable string

type statementKey struct {
	version, id, sender string
}

var statementTexts = sync.OnceValue(func() map[statementKey]string {
	texts := map[statementKey]string{}
	for line := range strings.Lines(statementTable) {
		if f := strings.Split(strings.TrimRight(line, "\r\n"), "\t"); len(f) == 5 {
			texts[statementKey{f[0], f[1], f[2]}] = f[4]
		}
	}
	return texts
})

// Statement words what a rule cites. A few section numbers stand for one duty of each side, and
// others have no row, so that the rule's summary speaks for them.
func (r *Rule) Statement(version decode.Version, id string) string {
	if r.OnlyRow != "" && id != r.OnlyRow {
		return r.Summary
	}
	senders := []string{"client", "both", "server"}
	if r.RowsOf == packet.Broker {
		senders = []string{"server", "both", "client"}
	}
	for _, name := range senders {
		if text, ok := statementTexts()[statementKey{version.String(), id, name}]; ok {
			return text
		}
	}
	return r.Summary
}
