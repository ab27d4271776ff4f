package summary

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

// Text returns the summary for people to read.
func (r *Run) Text(style terminal.Style) string {
	page := terminal.Page{Style: style}
	page.Line(r.headline(style))
	page.Prose("read", r.extent())
	page.Row("rules", r.ruleLines(style)...)
	page.Prose("proxy", r.secondLegs())
	page.Prose("refused", strings.Join(r.refusals(), ", "))
	page.Prose("other", strings.Join(r.otherTraffic(), ", "))
	r.writeRepair(&page)
	if len(r.NotInspected) > 0 {
		page.Line(page.Bold("Not inspected"))
	}
	for _, o := range r.NotInspected {
		if advice := adviceOn(o); advice != "" && r.Packets > 0 {
			o.Text += ": " + advice
		}
		page.Line("", "- "+strings.Join(terminal.Wrap(o.Text, page.Columns()-4), "\n    "))
	}
	return page.String()
}

func (r *Run) headline(style terminal.Style) string {
	scope := fmt.Sprintf(" in %s of %s", terminal.Count(r.Packets, "MQTT packet"), terminal.Count(r.Connections, "connection"))
	switch {
	case r.Findings == 0 && r.Packets == 0:
		return style.Bold("No MQTT was inspected")
	case r.Findings == 0:
		return style.Bold("No findings") + scope
	}
	line := style.Alarm(terminal.Count(r.Findings, "finding")) + scope
	line += fmt.Sprintf(": %s certain, %s suspected", terminal.Number(r.Findings-r.Suspected), terminal.Number(r.Suspected))
	if r.WouldKill > 0 {
		line += fmt.Sprintf("; %s would kill", terminal.Number(r.WouldKill))
	}
	return line
}

func (r *Run) extent() string {
	source := terminal.Count(len(r.Files), "file")
	if len(r.Files) == 1 {
		source = terminal.Value(r.Files[0])
	}
	if source == "-" {
		source = "standard input"
	}
	text := fmt.Sprintf("%s: %s, %s", source, terminal.Count(r.Frames, "frame"), humanize.Bytes(r.Bytes))
	switch span := r.Last.Sub(r.First); {
	case r.Frames == 0:
	case span < time.Minute:
		text += fmt.Sprintf(", %s from %s", span.Round(time.Millisecond), r.First.Format(time.RFC3339))
	default:
		text += fmt.Sprintf(", %s to %s", r.First.Format(time.RFC3339), r.Last.Format(time.RFC3339))
	}
	if r.Decrypted > 0 {
		text += "; " + terminal.Count(r.Decrypted, "TLS connection") + " decrypted"
	}
	return text
}

func (r *Run) ruleLines(style terminal.Style) []string {
	var lines []string
	ids := byCount(r.ByRule)
	for _, id := range ids {
		width := len(terminal.Number(r.ByRule[ids[0]]))
		lines = append(lines, fmt.Sprintf("%*s %s", width, terminal.Number(r.ByRule[id]), style.Severity(r.severities[id], id)))
	}
	return lines
}

func (r *Run) secondLegs() string {
	if r.SecondLegs == 0 {
		return ""
	}
	return fmt.Sprintf("the capture holds both legs of a proxy or NAT, for %s: a fault shows on both, and on the second as suspected",
		terminal.Count(r.SecondLegs, "connection"))
}

func (r *Run) refusals() []string {
	var parts []string
	for _, address := range byCount(r.Refused) {
		parts = append(parts, terminal.Count(r.Refused[address], "connection")+" to "+address)
	}
	return parts
}

func (r *Run) otherTraffic() []string {
	var parts []string
	for _, name := range byCount(r.Other) {
		count := r.Other[name]
		if count == 1 {
			name = strings.NewReplacer("frames", "frame", "connections", "connection").Replace(name)
		}
		parts = append(parts, terminal.Number(count)+" "+name)
	}
	return parts
}

// byCount returns the keys, the most frequent first.
func byCount(counts map[string]uint64) []string {
	return slices.SortedFunc(maps.Keys(counts), func(x, y string) int { return cmp.Or(cmp.Compare(counts[y], counts[x]), cmp.Compare(x, y)) })
}
