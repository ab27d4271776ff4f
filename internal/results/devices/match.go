package devices

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mqttwarden/mqttwarden/rules"
)

// SameName reports whether a name that is asked for, whole or as it is shown, is one that was cut.
func SameName(asked, cut string) bool {
	cut = asInJSON(cut)
	return asInJSON(asked) == cut || asInJSON(rules.CutText(asked)) == cut
}

// asInJSON replaces each byte that is no UTF-8. So a name is shown by the routes, and read from the database.
func asInJSON(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	return string([]rune(name))
}

func (r *record) isNamed(name string) bool { return SameName(name, r.name) || name == r.id }

// Words splits a search, for HasWord.
func Words(search string) []string {
	words := strings.Fields(strings.ToLower(search))
	slices.Sort(words)
	return slices.Compact(words)
}

// HasWord reports whether any of the texts holds a word, in any case.
func HasWord(word string, texts ...string) bool {
	isASCII := utf8.RuneCountInString(word) == len(word)
	for _, text := range texts {
		if isASCII && hasASCII(text, word) || !isASCII && strings.Contains(strings.ToLower(text), word) {
			return true
		}
	}
	return false
}

// hasASCII needs no copy of the text in lower case, which would be most of the cost of a search.
func hasASCII(text, word string) bool {
	const lower = 'a' - 'A'
	for i := range len(text) - len(word) + 1 {
		if word == "" || text[i]|lower == word[0]|lower && strings.EqualFold(text[i:i+len(word)], word) {
			return true
		}
	}
	return false
}

func (r *record) hasAll(words []string) bool {
	for _, word := range words {
		inTopic := func(t *topic) bool { return HasWord(word, t.name) }
		inRule := func(f fault) bool { return HasWord(word, f.rule) }
		if !HasWord(word, r.name, r.username, r.subject) && !HasWord(word, r.addresses...) &&
			!slices.ContainsFunc(r.faults[rules.Client], inRule) && !slices.ContainsFunc(r.refusalFaults, inRule) &&
			!slices.ContainsFunc(r.topics[rules.Client].list, inTopic) && !slices.ContainsFunc(r.topics[rules.Broker].list, inTopic) {
			return false
		}
	}
	return true
}
