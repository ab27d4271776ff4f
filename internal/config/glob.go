package config

import (
	"fmt"
	"slices"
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
type glob []rune

func parseGlobs(texts ...string) []glob {
	var globs []glob
	for _, text := range texts {
		var steps glob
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
		globs = append(globs, append(steps, globEnd))
	}
	return globs
}

// globsCover reports whether each name that inner matches is matched by one of outer. It looks for a
// name that is not, one character at a time, and answers false if the search grows too large.
func globsCover(outer []glob, inner glob) bool {
	// One name settles most cases, at no cost.
	if !slices.ContainsFunc(outer, func(g glob) bool { return g.matchesSample(inner) }) {
		return false
	}
	var wide globSteps
	var starts []int
	for _, g := range outer {
		if g.mayOverlap(inner) {
			starts = append(starts, len(wide))
			wide = append(wide, g...)
		}
	}
	type state struct{ inner, outer []int }
	narrow, seen := globSteps(inner), map[string]bool{}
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

// matchesSample reports whether g matches the name that has, for each wildcard of other, one character
// that no glob names.
func (g glob) matchesSample(other glob) bool {
	run, runEnd := -1, 0
	for i, j := 0, 0; ; {
		switch {
		case g[i] == anyRun:
			run, runEnd, i = i, j, i+1
		case other[j] == globEnd:
			return g[i] == globEnd
		case g[i] == anyOne || g[i] == other[j]:
			i, j = i+1, j+1
		case run < 0:
			return false
		default:
			runEnd++
			i, j = run+1, runEnd
		}
	}
}

// mayOverlap compares the characters ahead of the first wildcard.
func (g glob) mayOverlap(other glob) bool {
	for i := 0; g[i] >= 0 && other[i] >= 0; i++ {
		if g[i] != other[i] {
			return false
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
