// Package terminal writes findings for people to read.
package terminal

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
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

// longestValue keeps a 64 KiB topic from filling the screen. The machine formats hold all of it.
const longestValue = 200

// Value is Safe for a name or topic among other words: it is shortened if it is very long, and
// quoted if it could be taken for more than one value.
func Value(text string) string {
	suffix := ""
	if utf8.RuneCountInString(text) > longestValue {
		suffix = fmt.Sprintf("... (%d bytes)", len(text))
		text = fmt.Sprintf("%.*s", longestValue, text)
	}
	if text == "" || strings.ContainsAny(text, ` ",\`) || Safe(text) != text {
		text = strconv.Quote(text)
	}
	return text + suffix
}
