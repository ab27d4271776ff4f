package terminal

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	indent     = "  "
	labelWidth = 12
	termWidth  = 25
)

// Page collects lines and labelled rows. It takes its text as it is: make it Safe first.
type Page struct {
	Style
	text []byte
}

// String returns all that was written.
func (p *Page) String() string { return string(p.text) }

// Line writes parts on one line, two spaces apart.
func (p *Page) Line(parts ...string) {
	p.text = append(append(p.text, strings.Join(parts, "  ")...), '\n')
}

// Row writes lines beside a label. Without a line that holds something, it writes nothing.
func (p *Page) Row(label string, lines ...string) {
	for _, line := range lines {
		if line != "" {
			p.Line(indent + p.Dim(fmt.Sprintf("%-*s", labelWidth, label)) + line)
			label = ""
		}
	}
}

// Prose writes a Row of text that is wrapped to fit.
func (p *Page) Prose(label, text string) { p.Row(label, Wrap(text, p.rowWidth())...) }

// Term writes a term that may be long, such as a flag, with its meaning beside or under it.
func (p *Page) Term(term, meaning string) {
	if len(term) > termWidth {
		p.Line(indent + term)
		term = ""
	}
	for _, line := range Wrap(meaning, p.Columns()-termWidth-2*len(indent)) {
		p.Line(fmt.Sprintf("%s%-*s", indent, termWidth, term), line)
		term = ""
	}
}

func (p *Page) rowWidth() int { return p.Columns() - len(indent) - labelWidth }

// list writes a Row of items with commas between them, and breaks lines only there.
func (p *Page) list(label string, items []string) {
	var lines []string
	for _, item := range items {
		last := len(lines) - 1
		switch {
		case last < 0:
			lines = append(lines, item)
		case len(lines[last])+len(item)+len(", ,") > p.rowWidth():
			lines[last] += ","
			lines = append(lines, item)
		default:
			lines[last] += ", " + item
		}
	}
	p.Row(label, lines...)
}

// Wrap breaks text between words into lines of at most width characters. A longer word stays whole.
func Wrap(text string, width int) []string {
	var lines []string
	line := ""
	for _, word := range strings.Fields(text) {
		switch {
		case line == "":
			line = word
		case utf8.RuneCountInString(line)+1+utf8.RuneCountInString(word) > width:
			lines, line = append(lines, line), word
		default:
			line += " " + word
		}
	}
	return append(lines, line)
}
