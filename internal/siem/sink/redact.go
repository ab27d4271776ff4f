package sink

import (
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	hiddenMark = "[hidden]"
	// Shorter text is struck only together with its key: alone it would garble every message.
	shortestHiddenWord = 4
)

var (
	// Percent, JSON and HTML escapes all leave a run of letters and digits as it is.
	words = regexp.MustCompile(`[0-9A-Za-z]+`)
	// These find a query and credentials in any URL, such as the one that a login page leads to.
	urlQuery       = regexp.MustCompile(`\?[^\s"'<>?]\S*`)
	urlCredentials = regexp.MustCompile(`(:\\?/\\?/)[^\s/@]+@`)
)

// redactor strikes secrets from all that an error repeats, since receivers echo requests.
type redactor struct{ secrets []string }

// hideExactly strikes each text, as it is and as Go or a URL would write it.
func (r *redactor) hideExactly(texts ...string) {
	for _, text := range texts {
		if quoted := strconv.Quote(text); text != "" {
			r.secrets = append(r.secrets, text, quoted[1:len(quoted)-1], url.QueryEscape(text))
		}
	}
	// The longest first, so that no part of a secret hides the whole from the search.
	slices.SortFunc(r.secrets, func(a, b string) int { return len(b) - len(a) })
}

// hideSecret also strikes its words, which show through any escaping.
func (r *redactor) hideSecret(secret string) {
	r.hideExactly(secret)
	r.hideFrom(shortestHiddenWord, words.FindAllString(secret, -1)...)
}

// hideIfLong strikes each text that is long enough to be a secret.
func (r *redactor) hideIfLong(texts ...string) { r.hideFrom(8, texts...) }

func (r *redactor) hideFrom(size int, texts ...string) {
	r.hideExactly(slices.DeleteFunc(texts, func(text string) bool { return len(text) < size })...)
}

func (r *redactor) hideQuery(query string) {
	for pair := range strings.SplitSeq(query, "&") {
		r.hideFrom(shortestHiddenWord, pair)
		// With no value the key is the secret, maybe in Base64.
		if _, value, _ := strings.Cut(pair, "="); strings.Trim(value, "=") != "" {
			pair = value
		}
		plain, _ := url.QueryUnescape(pair)
		for _, form := range []string{pair, plain} {
			if len(form) >= shortestHiddenWord {
				r.hideSecret(form)
			}
		}
	}
}

func (r *redactor) redact(text string) string {
	var pairs []string
	for _, secret := range r.secrets {
		pairs = append(pairs, secret, hiddenMark)
	}
	text = strings.NewReplacer(pairs...).Replace(text)
	text = urlQuery.ReplaceAllLiteralString(text, "?"+hiddenMark)
	return urlCredentials.ReplaceAllString(text, "${1}"+hiddenMark+"@")
}

// reworded is an error under another text. It still answers errors.Is and errors.As.
type reworded struct {
	error
	text string
}

func (e reworded) Error() string { return e.text }

func (e reworded) Unwrap() error { return e.error }
