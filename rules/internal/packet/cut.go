package packet

import (
	"strings"
	"unicode/utf8"
)

// MaxText is the most bytes of a text from the wire that a finding holds.
const MaxText = 256

// CutMark ends a text that was cut.
const CutMark = "…"

// Cut is Shorten for a name or a topic, which also ends behind its first NUL, unless only more follow. None may
// hold one, and what follows is often another packet or a stale buffer, with a payload or a password in it.
func Cut[T string | []byte](text T, size int) string {
	short := Shorten(text, size)
	if end := strings.IndexByte(short, 0) + 1; end > 0 && strings.Trim(short[end:], "\x00") != "" {
		return short[:end] + CutMark
	}
	return short
}

// Shorten returns text as it is or, if it is over size bytes, the whole characters that fit and CutMark.
func Shorten[T string | []byte](text T, size int) string {
	if len(text) <= size {
		return string(text)
	}
	end := size
	for end > size-utf8.UTFMax+1 && !utf8.RuneStart(text[end]) {
		end--
	}
	return string(text[:end]) + CutMark
}
