package packet

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"

	"github.com/mqttwarden/mqttwarden/decode"
)

// Traits says what one pass over a string met.
type Traits uint8

// The traits.
const (
	HasNUL Traits = 1 << iota
	HasWildcard
	// BadUTF8 stands in byteTraits for any byte outside ASCII.
	BadUTF8
)

var byteTraits = func() (table [256]Traits) {
	table[0], table['+'], table['#'] = HasNUL, HasWildcard, HasWildcard
	for b := utf8.RuneSelf; b < len(table); b++ {
		table[b] = BadUTF8
	}
	return table
}()

// TraitsOf scans a string.
func TraitsOf(text []byte) Traits {
	var found Traits
	rest := text
	for len(rest) >= 8 && ordinary(binary.LittleEndian.Uint64(rest)) {
		rest = rest[8:]
	}
	for _, b := range rest {
		found |= byteTraits[b]
	}
	if found&BadUTF8 != 0 && utf8.Valid(text) {
		found &^= BadUTF8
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
		if byteTraits[b] != HasWildcard {
			continue
		}
		startsLevel, last := i == 0 || filter[i-1] == '/', i == len(filter)-1
		if !startsLevel || !last && (b == '#' || filter[i+1] != '/') {
			return b
		}
	}
	return 0
}

// SplitShared takes "$share/name/filter" apart. Any other filter is returned as it is.
func SplitShared(full []byte) (name, filter []byte, shared bool) {
	rest, shared := bytes.CutPrefix(full, sharePrefix)
	if !shared {
		return nil, full, false
	}
	name, filter, _ = bytes.Cut(rest, levelSeparator)
	return name, filter, true
}

// IsLiteral reports whether a byte of a filter matches only itself.
func IsLiteral(b byte) bool { return byteTraits[b]&(HasWildcard|HasNUL) == 0 }

// FilterFlaw is a set of faults in the syntax of a topic filter.
type FilterFlaw uint8

// The flaws of a filter.
const (
	NoShareName FilterFlaw = 1 << iota
	WildcardInShareName
	NothingShared
	MisplacedMultiLevel
	MisplacedSingleLevel
)

// FilterFlaws returns what is wrong with the syntax of a filter.
func FilterFlaws(filter []byte, version decode.Version) (found FilterFlaw) {
	if name, rest, shared := SplitShared(filter); shared && version == decode.V5 {
		filter = rest
		switch {
		case len(name) == 0:
			found = NoShareName
		case TraitsOf(name)&HasWildcard != 0:
			found = WildcardInShareName
		case len(rest) == 0:
			found = NothingShared
		}
	}
	switch misplacedWildcard(filter) {
	case '#':
		found |= MisplacedMultiLevel
	case '+':
		found |= MisplacedSingleLevel
	}
	return found
}
