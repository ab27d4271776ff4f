package condition

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/textfile"
)

// maxListBytes stops a wrong name from filling memory.
const maxListBytes = 256 << 20

// ReadList reads a file with a name on each line. It passes over space around a name, empty lines and comments.
// A name in double quotes is taken as it is, with "" for a quote.
func ReadList(path string) (*List, error) {
	text, err := textfile.ReadUpTo(path, maxListBytes)
	if err != nil {
		return nil, err
	}
	// Elsewhere a comma is part of a name, as in a certificate's subject.
	separators := "\t"
	if strings.EqualFold(filepath.Ext(path), ".csv") {
		separators = "\t,;"
	}
	b := listBuilder{text: make([]byte, 0, len(text)+1)}
	number := 0
	for line := range strings.Lines(text) {
		number++
		if line = strings.TrimFunc(line, isBlank); line == "" || line[0] == '#' && line != "#" {
			continue
		}
		name, err := nameOn(line, separators)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, number, err)
		}
		b.add(name)
	}
	list := b.list()
	list.blank = strings.TrimFunc(text, isBlank) == ""
	return list, nil
}

// Blank reports whether the list is from a file with neither a name nor a comment.
func (l *List) Blank() bool { return l != nil && l.blank }

// isBlank includes the byte-order mark, which files that were joined have in the middle.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' }

var (
	quotedName = regexp.MustCompile(`^"((?:[^"]|"")*)"(?:\s+#.*)?$`)
	// A comment behind a name has space on both sides of its #, so "a/#" and "pump #2" are names.
	trailingComment = regexp.MustCompile(`\s#\s.*`)
)

// nameOn refuses a row of a table. As a name it would match no client, and a rule would take that one for a stranger.
func nameOn(line, separators string) (string, error) {
	if !utf8.ValidString(line) {
		return "", hint.With(errors.New("the name is not UTF-8, so no client could have it"), "save the file as UTF-8")
	}
	if line[0] == '"' {
		if match := quotedName.FindStringSubmatch(line); match != nil {
			return strings.ReplaceAll(match[1], `""`, `"`), nil
		}
		return "", hint.With(errors.New("the quotes do not enclose the whole line"), `keep one name on each line, and write "" for a quote in it`)
	}
	if strings.Contains(line, "#") {
		line = strings.TrimFunc(trailingComment.ReplaceAllString(line, ""), isBlank)
	}
	if i := strings.IndexAny(line, separators); i >= 0 {
		return "", hint.With(fmt.Errorf("%q starts a second column, and a list has one name on each line", line[i:i+1]),
			"save only the column of names, or put a name that holds this character in double quotes")
	}
	return line, nil
}
