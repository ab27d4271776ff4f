package config

import (
	"errors"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

var (
	// secretURL finds what can only be a URL with a query or a password.
	secretURL = regexp.MustCompile(`(?s)://.*[?@]|\?[\w-]+=`)
	// mistypedURL also finds one whose scheme is wrong or missing. A drive letter is no scheme.
	mistypedURL = regexp.MustCompile(secretURL.String() + `|^[^/\\]{2,}:.*[?@]|:[^/\\]*@`)
	// freeKey finds the keys whose values may be such a URL, or may look like one. None is shown whole,
	// but for the texts of a custom rule, which are written to be shown and may link to a page.
	freeKey = regexp.MustCompile(`(?:^|\.)(?:url|listen|client_id|username|token|password|prefix|upstream\.name)(?:\[\d+\])?$|\.headers\.|^(?:custom_rules|lists)\b`)
)

// checkNoSecretURL refuses a URL under the wrong key. As a name or a path, its query or password would
// show in the log, in findings or on disk.
func checkNoSecretURL(f field, key, text string) error {
	pattern := secretURL
	switch {
	case f.value.Kind() != reflect.String:
		return nil
	case namesFile(key) || key == "admin.listen":
		pattern = mistypedURL
	case freeKey.MatchString(key):
		return nil
	}
	if pattern.MatchString(text) {
		return errors.New("this looks like a URL with a query or a password, which does not belong here")
	}
	return nil
}

// HideSecrets returns err without the query or password of any of the inputs that is a URL, however
// mistyped. The error may come from anywhere, and may have quoted an input or cleaned it as a path.
func HideSecrets(err error, inputs []string) error {
	var pairs []string
	hide := func(secret, shown string) {
		for _, form := range []string{secret, strings.ToLower(secret), filepath.Clean(secret)} {
			quoted := strconv.Quote(form)
			pairs = append(pairs, form, shown, quoted[1:len(quoted)-1], shown)
		}
	}
	// A replacer tries its pairs in order, and one secret may be the start of another.
	for _, input := range slices.SortedFunc(slices.Values(inputs), func(a, b string) int { return len(b) - len(a) }) {
		if mistypedURL.MatchString(input) {
			eachSecret(strings.TrimSpace(input), hide)
		}
	}
	if err == nil || pairs == nil {
		return err
	}
	replacer, hints := strings.NewReplacer(pairs...), hint.Of(err)
	for i := range hints {
		hints[i] = replacer.Replace(hints[i])
	}
	return hint.With(errors.New(replacer.Replace(err.Error())), hints...)
}

// eachSecret gives hide the secret parts of a URL, each with what stands in for it.
func eachSecret(url string, hide func(secret, shown string)) {
	_, rest, hasScheme := strings.Cut(url, "://")
	if !hasScheme {
		rest = url[max(strings.IndexAny(url, ":?"), 0):]
	}
	at, query := strings.LastIndex(rest, "@"), strings.Index(url, "?")
	switch {
	case at > 0 && strings.Contains(rest[:at], "?"):
		hide(rest, "…") // the ? is part of a password, or else the @ is part of a query
	case at > 0:
		hide(rest[:at+1], "…@")
	}
	if query >= 0 && query < len(url)-1 {
		hide(url[query:], "?…")
	}
}

// appendTexts appends every key and value under a node, but for conditions, whose "a ? b : c" is no URL.
func appendTexts(texts []string, node *yaml.Node) []string {
	texts = append(texts, node.Value)
	when := valueOf(node, "when")
	for _, child := range node.Content {
		if child != when {
			texts = appendTexts(texts, child)
		}
	}
	return texts
}
