// Package terminal writes findings and activity for people to read.
package terminal

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Safe returns text from the wire in a form that a terminal can only display. Control characters,
// line breaks, bidirectional and invisible marks and invalid UTF-8 become escapes such as \x1b.
func Safe(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&safe, `\x%02x`, text[0])
		case unicode.IsPrint(r):
			safe.WriteRune(r)
		default:
			quoted := strconv.QuoteRuneToASCII(r)
			safe.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return safe.String()
}

// SafeJSON escapes what JSON lets stand and a terminal obeys, such as C1 controls and bidi marks.
func SafeJSON(document []byte) []byte {
	safe := make([]byte, 0, len(document))
	for _, r := range string(document) {
		if r == '\n' || unicode.IsPrint(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}

// Cut returns text as it is, or if it has more than size bytes, its start and then "…".
func Cut(text string, size int) string {
	if len(text) <= size {
		return text
	}
	end := 0
	for at := range text {
		if at > size {
			break
		}
		end = at
	}
	return text[:end] + "…"
}

// Value is Safe for a name or topic among other words: it is cut as in a finding, and quoted if it
// could be taken for more than one value.
func Value(text string) string {
	text = rules.CutText(text)
	if text == "" || strings.ContainsAny(text, ` ",\`) || Safe(text) != text {
		return strconv.Quote(text)
	}
	return text
}
