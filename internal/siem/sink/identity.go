package sink

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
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
	address, index := t.address.String(), ""
	if t.scheme.destination != nil {
		address, index = t.scheme.destination(t)
	}
	selection := []any{t.Format, t.MinSeverity, slices.Sorted(slices.Values(t.Rules)), slices.Sorted(slices.Values(t.ExcludeRules)), enabled(t.Fold)}
	// The label of a sink with no activity has no place for it.
	if t.events != 0 {
		selection = append(selection, t.events)
	}
	return identity{
		Name: t.displayName, named: t.Name != "",
		Destination: fingerprint(t.scheme.protocol, t.scheme.udp, address, index),
		Account:     fingerprint(t.TokenFile, t.TokenEnv, t.Username, t.Headers, t.Cert),
		Selection:   fingerprint(selection...),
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

// matchers are the ways to match a sink to the owner of a backlog, surest first. The first two only
// tell apart sinks that share a destination.
var matchers = []func(sink, owner identity) bool{
	identity.sameSettings,
	func(s, o identity) bool { return s.Destination == o.Destination && s.Account == o.Account },
	func(s, o identity) bool { return s.Destination == o.Destination },
	func(s, o identity) bool { return s.named && s.Name == o.Name },
}

func (id identity) sameSettings(other identity) bool {
	return id.Destination == other.Destination && id.Account == other.Account && id.Selection == other.Selection
}

// matchBacklogs returns, for each sink, the index of the owner whose backlog it takes over, or -1. A
// sink's place in the list plays no part, and a matcher that fits more than one pair is passed over.
func matchBacklogs(sinks, owners []identity) []int {
	assignments := slices.Repeat([]int{-1}, len(sinks))
	for _, matches := range matchers {
		var pairs [][2]int
		sinkMatches, ownerMatches := map[int]int{}, map[int]int{}
		for s, sink := range sinks {
			for o, owner := range owners {
				if assignments[s] < 0 && !slices.Contains(assignments, o) && matches(sink, owner) {
					pairs = append(pairs, [2]int{s, o})
					sinkMatches[s]++
					ownerMatches[o]++
				}
			}
		}
		for _, pair := range pairs {
			if sinkMatches[pair[0]] == 1 && ownerMatches[pair[1]] == 1 {
				assignments[pair[0]] = pair[1]
			}
		}
	}
	return assignments
}
