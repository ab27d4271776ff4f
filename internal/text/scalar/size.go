package scalar

import (
	"bytes"
	"fmt"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes, written as 4096, 100MB or 1GiB.
type Size int64

// UnmarshalText reads a number with an optional unit.
func (s *Size) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	// The library drops commas, and would read 1,5GB as 15GB.
	if err != nil || size > 1<<60 || bytes.ContainsRune(text, ',') {
		return fmt.Errorf("%q is no size: want a number of bytes, or one with a unit such as 100MB or 1GiB", text)
	}
	*s = Size(size)
	return nil
}

// String rounds the size for a person to read.
func (s Size) String() string { return humanize.IBytes(uint64(s)) }
