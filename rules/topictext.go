package rules

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"
)

// traits says what one pass over a string met.
type traits uint8

const (
	hasNUL traits = 1 << iota
	hasWildcard
	// badUTF8 stands in byteTraits for any byte outside ASCII.
	badUTF8
)

var byteTraits = func() (table [256]traits) {
	table[0], table['+'], table['#'] = hasNUL, hasWildcard, hasWildcard
	for b := utf8.RuneSelf; b < len(table); b++ {
		table[b] = badUTF8
	}
	return table
}()

func traitsOf(text []byte) traits {
	var found traits
	rest := text
	for len(rest) >= 8 && ordinary(binary.LittleEndian.Uint64(rest)) {
		rest = rest[8:]
	}
	for _, b := range rest {
		found |= byteTraits[b]
	}
	if found&badUTF8 != 0 && utf8.Valid(text) {
		found &^= badUTF8
	}
	return found
}

// ordinary reports whether eight bytes are all ASCII from "," up, and so have no traits.
func ordinary(word uint64) bool {
	const each = 0x0101010101010101
	return (word|(word-each*','))&(each*0x80) == 0
}

var (
	levelSeparator = []byte("/")
	sharePrefix    = []byte("$share/")
)

// misplacedWildcard returns the first wildcard that stands where a filter may not have it, or 0.
func misplacedWildcard(filter []byte) byte {
	for i, b := range filter {
		if byteTraits[b] != hasWildcard {
			continue
		}
		startsLevel, last := i == 0 || filter[i-1] == '/', i == len(filter)-1
		if !startsLevel || !last && (b == '#' || filter[i+1] != '/') {
			return b
		}
	}
	return 0
}

// splitShared takes "$share/name/filter" apart. Any other filter is returned as it is.
func splitShared(full []byte) (name, filter []byte, shared bool) {
	rest, shared := bytes.CutPrefix(full, sharePrefix)
	if !shared {
		return nil, full, false
	}
	name, filter, _ = bytes.Cut(rest, levelSeparator)
	return name, filter, true
}
