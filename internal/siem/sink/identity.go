package sink

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// identity says whom a backlog is for, so that it finds its sink after a reload or a restart. It is
// the label of a spool's queue, and holds digests because a URL may be a secret.
type identity struct {
	Name string `json:"name"`
	// Destination covers where the events go.
	Destination string `json:"destination"`
	// Account covers whose credentials they go under: where these come from, not their values.
	Account string `json:"account"`
	// Selection covers which events go there, and in what format.
	Selection string `json:"selection"`
	// named says that the operator chose the Name.
	named bool
}

func (t *target) identity() identity {
	where := t.where.String()
	if t.is("file") {
		where, _ = filepath.Abs(t.where.Path)
	} else if t.is("bulk") {
		where = t.indexURL().String()
	}
	index := ""
	if t.is("hec") {
		index = t.Index
	}
	protocol, _, _ := strings.Cut(t.traits, " ")
	return identity{
		Name: t.title, named: t.Name != "",
		Destination: fingerprint(protocol, t.is("udp"), where, index),
		Account:     fingerprint(t.TokenFile, t.TokenEnv, t.Username, t.Headers, t.Cert),
		Selection: fingerprint(t.Format, t.MinSeverity, slices.Sorted(slices.Values(t.Rules)),
			slices.Sorted(slices.Values(t.ExcludeRules)), enabled(t.Fold)),
	}
}

func fingerprint(parts ...any) string {
	text, _ := json.Marshal(parts)
	return fmt.Sprintf("%.16x", sha256.Sum256(text))
}

func (id identity) label() []byte {
	text, _ := json.Marshal(id)
	return append(text, '\n')
}

// parseLabel gives the queue of a damaged label its folder's name, so that a sink can still claim it.
func parseLabel(label []byte, folder string) (id identity) {
	if err := json.Unmarshal(label, &id); err != nil {
		return identity{Name: filepath.Base(folder)}
	}
	return id
}

// likenesses are the ways in which a sink can be the heir of a backlog, surest first.
var likenesses = []func(sink, owner identity) bool{
	func(s, o identity) bool { return s.sameAs(o) && s.Name == o.Name },
	identity.sameAs,
	func(s, o identity) bool { return s.Destination == o.Destination && s.Account == o.Account },
	func(s, o identity) bool { return s.Destination == o.Destination && s.named && s.Name == o.Name },
	func(s, o identity) bool { return s.Destination == o.Destination },
	func(s, o identity) bool { return s.named && s.Name == o.Name },
}

func (id identity) sameAs(other identity) bool {
	return id.Destination == other.Destination && id.Account == other.Account && id.Selection == other.Selection
}

// inherit returns, for each sink, the index of the owner whose backlog it takes over, or -1. A
// sink's place in the list plays no part, and where a likeness fits two ways it decides nothing.
func inherit(sinks, owners []identity) []int {
	heirs := slices.Repeat([]int{-1}, len(sinks))
	for _, alike := range likenesses {
		var pairs [][2]int
		sinkFits, ownerFits := map[int]int{}, map[int]int{}
		for s, sink := range sinks {
			for o, owner := range owners {
				if heirs[s] < 0 && !slices.Contains(heirs, o) && alike(sink, owner) {
					pairs = append(pairs, [2]int{s, o})
					sinkFits[s]++
					ownerFits[o]++
				}
			}
		}
		for _, pair := range pairs {
			if sinkFits[pair[0]] == 1 && ownerFits[pair[1]] == 1 {
				heirs[pair[0]] = pair[1]
			}
		}
	}
	return heirs
}
