package config

import (
	"fmt"
	"slices"
	"strings"
)

// The steps of a glob that are not a literal character.
const (
	anyRun rune = -1 - iota
	anyOne
	globEnd
	// otherCharacter stands for every character that no glob names.
	otherCharacter
)

// maxGlobStates bounds the search of globsCover, which some globs would make exponential.
const maxGlobStates = 4096

// glob is a pattern of rules.Override, taken apart.
type glob struct {
	steps []rune
	// prefix is the text ahead of the first wildcard.
	prefix string
}

func parseGlobs(texts ...string) []glob {
	var globs []glob
	for _, text := range texts {
		var steps []rune
		escaped := false
		for _, r := range text {
			switch {
			case escaped:
				steps, escaped = append(steps, r), false
			case r == '\\':
				escaped = true
			case r == '*':
				steps = append(steps, anyRun)
			case r == '?':
				steps = append(steps, anyOne)
			default:
				steps = append(steps, r)
			}
		}
		steps = append(steps, globEnd)
		globs = append(globs, glob{steps, string(steps[:slices.IndexFunc(steps, func(r rune) bool { return r < 0 })])})
	}
	return globs
}

// globsCover reports whether each name that inner matches is matched by one of outer. It looks for a
// name that is not, one character at a time, and answers false if the search grows too large.
func globsCover(outer []glob, inner glob) bool {
	var wide globSteps
	var starts []int
	for _, g := range outer {
		if strings.HasPrefix(inner.prefix, g.prefix) || strings.HasPrefix(g.prefix, inner.prefix) {
			starts = append(starts, len(wide))
			wide = append(wide, g.steps...)
		}
	}
	if wide == nil {
		return false
	}
	type state struct{ inner, outer []int }
	narrow, seen := globSteps(inner.steps), map[string]bool{}
	for todo := []state{{narrow.skipRuns([]int{0}), wide.skipRuns(starts)}}; len(todo) > 0; todo = todo[1:] {
		s := todo[0]
		if len(s.outer) == 0 || narrow.ends(s.inner) && !wide.ends(s.outer) || len(seen) > maxGlobStates {
			return false
		}
		for _, r := range slices.Concat([]rune{otherCharacter}, narrow.literals(s.inner), wide.literals(s.outer)) {
			next := state{narrow.after(s.inner, r), wide.after(s.outer, r)}
			if key := fmt.Sprint(next); len(next.inner) > 0 && !seen[key] {
				seen[key], todo = true, append(todo, next)
			}
		}
	}
	return true
}

// globSteps holds globs end to end. Its methods take the positions that the start of a name has reached.
type globSteps []rune

func (g globSteps) after(positions []int, r rune) []int {
	var next []int
	for _, at := range positions {
		switch g[at] {
		case anyRun:
			next = append(next, at)
		case anyOne, r:
			next = append(next, at+1)
		}
	}
	return g.skipRuns(next)
}

// skipRuns adds the positions behind each *, which may match nothing.
func (g globSteps) skipRuns(positions []int) []int {
	for i := 0; i < len(positions); i++ {
		if g[positions[i]] == anyRun {
			positions = append(positions, positions[i]+1)
		}
	}
	slices.Sort(positions)
	return slices.Compact(positions)
}

func (g globSteps) ends(positions []int) bool {
	return slices.ContainsFunc(positions, func(at int) bool { return g[at] == globEnd })
}

func (g globSteps) literals(positions []int) []rune {
	var literals []rune
	for _, at := range positions {
		if g[at] >= 0 && !slices.Contains(literals, g[at]) {
			literals = append(literals, g[at])
		}
	}
	return literals
}
