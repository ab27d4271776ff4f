package config

import (
	"errors"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

var (
	listItem    = regexp.MustCompile(`[^,\s\pZ]+`)
	addressLike = regexp.MustCompile(`^\w+://|^[\w.:\[\]-]*:\d+$`)
)

// SplitList splits the value of a flag or variable at commas and spaces, but not within a password or
// a query. A piece of one would be shown as an address.
func SplitList(text string) []string {
	var items []string
	start := 0
	for _, at := range listItem.FindAllStringIndex(text, -1) {
		last, item := len(items)-1, text[at[0]:at[1]]
		switch {
		case last >= 0 && strings.Contains(items[last], "?") && !addressLike.MatchString(item):
			items[last] = text[start:at[1]]
		case strings.Contains(item, "@") && !strings.Contains(item, "?"):
			return []string{text} // no list takes a password
		default:
			items, start = append(items, item), at[0]
		}
	}
	return items
}

// checkURLIsWhole refuses two items of a list in brackets that are one URL with a comma in its password.
func checkURLIsWhole(first, second *yaml.Node) error {
	touching := first.Line == second.Line && second.Column == first.Column+utf8.RuneCountInString(first.Value)+1
	if touching && strings.Contains(second.Value, "@") {
		return hint.With(errors.New("a comma splits this URL in two"), "put it in quotes")
	}
	return nil
}

func holdsAddresses(key string) bool {
	return strings.HasSuffix(key, "url") || strings.HasSuffix(key, "listen") || key == "listeners"
}
