package rules

import (
	_ "embed" // for the table of statements
	"strings"
	"sync"

	"github.com/mqttwarden/mqttwarden/decode"
)

// Statement is one requirement of a standard.
type Statement struct {
	Version decode.Version
	// ID is a statement ID such as "MQTT-3.1.0-2", or a section number.
	ID string
	// Text is the requirement in our words.
	Text string
}

// clause is what a finding cites: for each version, IDs or section numbers with spaces between.
type clause struct{ v311, v5 string }

func (c clause) ids(version decode.Version) []string {
	switch version {
	case decode.V31:
		return []string{}
	case decode.V5:
		return strings.Fields(c.v5)
	default:
		return strings.Fields(c.v311)
	}
}

// bySender holds a clause for each Side, where the standard words their duties apart.
type bySender [2]clause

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

// statement looks up what a rule cites. A few section numbers stand for one duty of each side, and
// others have no row, so that the rule's summary speaks for them.
func (r *rule) statement(version decode.Version, id string) Statement {
	if r.onlyRow != "" && id != r.onlyRow {
		return Statement{version, id, r.Summary}
	}
	senders := []string{"client", "both", "server"}
	if r.rowsOf == Broker {
		senders = []string{"server", "both", "client"}
	}
	for _, name := range senders {
		if text, ok := statementTexts()[statementKey{version.String(), id, name}]; ok {
			return Statement{version, id, text}
		}
	}
	return Statement{version, id, r.Summary}
}

// Cited returns the statements behind a finding's Spec.
func (f *Finding) Cited() []Statement {
	r := rulesByID[f.Rule]
	if r == nil {
		return nil
	}
	version := f.Protocol
	if version == decode.UnknownVersion {
		version = decode.V311
	}
	var cited []Statement
	for _, id := range f.Spec {
		cited = append(cited, r.statement(version, id))
	}
	return cited
}
