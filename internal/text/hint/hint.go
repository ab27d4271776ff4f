// Package hint attaches next steps to errors, for the command line to print under them.
package hint

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

type hinted struct {
	error
	hints []string
}

func (h hinted) Unwrap() error { return h.error }

// With returns err with hints that say what to do next. Empty hints are left out, and nil stays nil.
func With(err error, hints ...string) error {
	if err == nil {
		return nil
	}
	wrapped := hinted{error: err}
	for _, text := range hints {
		if text != "" {
			wrapped.hints = append(wrapped.hints, text)
		}
	}
	return wrapped
}

// Of returns the hints of err, the innermost first.
func Of(err error) []string {
	var h hinted
	if !errors.As(err, &h) {
		return nil
	}
	return append(Of(h.error), h.hints...)
}

// Closest returns a hint that names the candidate most like name, or "" if none is like it.
func Closest(name string, candidates []string) string {
	if best := MostLike(name, candidates); best != "" {
		return fmt.Sprintf("the closest name is %q", best)
	}
	return ""
}

// MostLike returns the candidate most like name, or "" if none is like it.
func MostLike(name string, candidates []string) string {
	name = strings.ToLower(name)
	best, bestDistance := "", len(name)/2+1
	for _, candidate := range candidates {
		if d := distance(name, strings.ToLower(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// distance counts edits, but takes a name that was cut short or padded for a near miss.
func distance(name, candidate string) int {
	const shortestStem, nearMiss = 3, 2
	edits := levenshtein.ComputeDistance(name, candidate)
	if edits == 2 && slices.Equal(slices.Sorted(strings.SplitSeq(name, "")), slices.Sorted(strings.SplitSeq(candidate, ""))) {
		return 1 // two letters have changed places
	}
	if min(len(name), len(candidate)) >= shortestStem && (strings.Contains(candidate, name) || strings.Contains(name, candidate)) {
		return min(edits, nearMiss)
	}
	return edits
}
