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
	// Shorter text is hidden only together with its key: alone it would garble every message.
	shortestHiddenWord = 4
)

var (
	// Percent, JSON and HTML escapes all leave a run of letters and digits as it is.
	alphanumericRuns = regexp.MustCompile(`[0-9A-Za-z]+`)
	// These find a query and credentials in any URL, such as the one that a login page leads to.
	urlQuery       = regexp.MustCompile(`\?[^\s"'<>?]\S*`)
	urlCredentials = regexp.MustCompile(`(:\\?/\\?/)[^\s/@]+@`)
)

// redactor hides secrets in the text of errors, since receivers echo requests.
type redactor struct{ secrets []string }

// hideExactly hides each text, as it is and as Go or a URL would write it.
func (r *redactor) hideExactly(texts ...string) {
	for _, text := range texts {
		if quoted := strconv.Quote(text); text != "" {
			r.secrets = append(r.secrets, text, quoted[1:len(quoted)-1], url.QueryEscape(text))
		}
	}
	// Longest first, or replacing a part of a secret would leave the rest of it visible.
	slices.SortFunc(r.secrets, func(a, b string) int { return len(b) - len(a) })
}

// hideSecret also hides its alphanumeric runs, which survive any escaping.
func (r *redactor) hideSecret(secret string) {
	r.hideExactly(secret)
	r.hideIfAtLeast(shortestHiddenWord, alphanumericRuns.FindAllString(secret, -1)...)
}

// hideToken is hideSecret for generated text. Its short runs give little away, and may be common words.
func (r *redactor) hideToken(token string) {
	r.hideExactly(token)
	r.hideIfLong(alphanumericRuns.FindAllString(token, -1)...)
}

// hideIfLong hides each text that is long enough to be a secret.
func (r *redactor) hideIfLong(texts ...string) { r.hideIfAtLeast(8, texts...) }

func (r *redactor) hideIfAtLeast(size int, texts ...string) {
	r.hideExactly(slices.DeleteFunc(texts, func(text string) bool { return len(text) < size })...)
}

func (r *redactor) hideQuery(query string) {
	for pair := range strings.SplitSeq(query, "&") {
		r.hideIfAtLeast(shortestHiddenWord, pair)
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

// redactedError replaces the text of an error. It still answers errors.Is and errors.As.
type redactedError struct {
	error
	text string
}

func (e redactedError) Error() string { return e.text }

func (e redactedError) Unwrap() error { return e.error }
