package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/width"

	"github.com/mqttwarden/mqttwarden/internal/config/condition"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

// Expression is the text of a condition, with its place in the file.
type Expression struct {
	text, file string
	// source holds the file's lines from where the text starts, which is on the line firstLine.
	source    []string
	firstLine int
}

const quoteCondition = `put the whole condition in single quotes, as in: when: '!tls && topic == "a"'`

var startsWithTag = regexp.MustCompile(`^(?:&\S+ +)?!`)

func (d *decoder) decodeExpression(node *yaml.Node, e *Expression, key string) error {
	*e = Expression{text: node.Value, file: d.file, firstLine: node.Line}
	written := ""
	if node.Line > 0 && node.Line <= len(d.lines) {
		line := []rune(d.lines[node.Line-1])
		written = string(line[min(node.Column-1, len(line)):])
		e.source = append([]string{written}, d.lines[node.Line:]...)
	}
	switch {
	case node.Style&yaml.TaggedStyle != 0 || startsWithTag.MatchString(written):
		// The parser takes the "!" and the word behind it for a tag, and what is left may mean the opposite.
		return d.origin(node).wrap(key, hint.With(errors.New(`YAML drops the "!" at the start of this condition`), quoteCondition))
	case node.Kind != yaml.ScalarNode:
		return d.origin(node).wrap(key, hint.With(errors.New("want one condition here, not a list or a section"), quoteCondition, "join several with && or ||"))
	case strings.TrimSpace(node.Value) == "":
		return d.origin(node).wrap(key, hint.With(errors.New("this condition is empty"), "remove the key to match every packet"))
	case node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 && e.source != nil:
		e.source[0] = "" // it holds only the | or >
	}
	return nil
}

// locate gives a mistake its line in the file, and shows it with a caret.
func (e *Expression) locate(key string, err error) error {
	mistake, ok := errors.AsType[*condition.Error](err)
	if !ok {
		return fmt.Errorf("%s:%d: %s: %w", e.file, e.lineOf(0), key, err)
	}
	offset := min(max(mistake.Offset, 0), len(strings.TrimRightFunc(e.text, unicode.IsSpace)))
	located := fmt.Errorf("%s:%d: %s: %s\n%s", e.file, e.lineOf(offset), key, mistake.Message, withCaret(e.text, offset))
	return hint.With(located, hint.Of(err)...)
}

// lineOf finds the text's characters in the source, one by one. YAML may have folded its lines, and removed
// quotes and escapes between them.
func (e *Expression) lineOf(offset int) int {
	if len(e.source) == 0 {
		return e.firstLine
	}
	line, rest := 0, e.source[0]
	for at, r := range e.text {
		if at > offset {
			break
		}
		if unicode.IsSpace(r) {
			continue
		}
		for !strings.ContainsRune(rest, r) {
			if line++; line == len(e.source) || strings.Contains(rest, `\u`) {
				return e.firstLine // an escape has hidden a character
			}
			rest = e.source[line]
		}
		_, rest, _ = strings.Cut(rest, string(r))
	}
	return e.firstLine + line
}

// withCaret returns the line of text that holds the offset, cut to fit a terminal, and a caret under it.
func withCaret(text string, offset int) string {
	const reach, margin = 48, "    "
	before := []rune(strings.TrimLeft(text[strings.LastIndex(text[:offset], "\n")+1:offset], " \t"))
	after, _, _ := strings.Cut(text[offset:], "\n")
	if len(before) > reach {
		before = append([]rune("…"), before[len(before)-reach:]...)
	}
	shown := func(part string) string { return terminal.Safe(strings.ReplaceAll(part, "\t", " ")) }
	start := shown(string(before))
	return margin + start + shown(terminal.Cut(after, reach)) + "\n" + margin + strings.Repeat(" ", columns(start)) + "^"
}

// columns returns how wide a terminal shows a text.
func columns(text string) (n int) {
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			n += 2
		case !unicode.Is(unicode.Mn, r):
			n++
		}
	}
	return n
}
