package terminal

import "github.com/dustin/go-humanize"

// Number writes a count with commas between its thousands.
func Number[T int | uint64](n T) string { return humanize.Comma(int64(n)) }

// Count writes a Number with its noun, which gains an s unless there is one of it.
func Count[T int | uint64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}
