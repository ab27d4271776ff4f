package packet

import "unicode/utf8"

// MaxText is the most bytes of a text from the wire that a finding holds.
const MaxText = 256

// CutMark ends a text that was cut.
const CutMark = "…"

// Cut returns text as it is or, if it is over size bytes, the whole characters that fit and CutMark.
func Cut[T string | []byte](text T, size int) string {
	if len(text) <= size {
		return string(text)
	}
	end := size
	for end > size-utf8.UTFMax+1 && !utf8.RuneStart(text[end]) {
		end--
	}
	return string(text[:end]) + CutMark
}
