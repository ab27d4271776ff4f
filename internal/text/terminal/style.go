package terminal

import (
	"io"
	"os"

	"golang.org/x/term"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Style says how text is set. The zero value is plain, and 100 columns wide.
type Style struct {
	Color bool
	Width int
}

const defaultWidth, narrowestWidth = 100, 60

// IsTerminal reports whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// StyleFor returns the style that suits w: colour only on a terminal, and never with NO_COLOR set.
func StyleFor(w io.Writer) Style {
	if !IsTerminal(w) {
		return Style{}
	}
	file := w.(*os.File)
	style := Style{Color: os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && enableEscapes(file)}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		style.Width = min(max(width, narrowestWidth), defaultWidth)
	}
	return style
}

// Columns returns the width to fill.
func (s Style) Columns() int {
	if s.Width == 0 {
		return defaultWidth
	}
	return s.Width
}

// Bold sets text off as a heading.
func (s Style) Bold(text string) string { return s.paint("1", text) }

// Dim sets text back, as for a label.
func (s Style) Dim(text string) string { return s.paint("2", text) }

// Alarm sets text off as bad news.
func (s Style) Alarm(text string) string { return s.paint("1;31", text) }

// Severity gives text the colour of a severity.
func (s Style) Severity(severity rules.Severity, text string) string {
	switch severity {
	case rules.Critical:
		return s.paint("1;35", text)
	case rules.High:
		return s.Alarm(text)
	case rules.Medium:
		return s.paint("1;33", text)
	default:
		return s.paint("1;36", text)
	}
}

func (s Style) paint(code, text string) string {
	if !s.Color || text == "" {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}
