package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/mqttwarden/mqttwarden/internal/hint"
	"github.com/mqttwarden/mqttwarden/internal/output"
	"github.com/mqttwarden/mqttwarden/internal/terminal"
	"github.com/mqttwarden/mqttwarden/pcap"
	"github.com/mqttwarden/mqttwarden/rules"
)

// verdict is what analyze ends with, and the document of --summary.
type verdict struct {
	pcap.Summary
	ByRule     map[string]uint64 `json:"findings_by_rule"`
	BySeverity map[string]uint64 `json:"findings_by_severity"`
	Suspected  uint64            `json:"suspected"`
	WouldKill  uint64            `json:"would_kill"`
	Warnings   []string          `json:"warnings,omitempty"`
	// Problem says why the exit status is 2.
	Problem string `json:"problem,omitempty"`

	worst rules.Severity
}

// complete makes the maps, so that an empty one is no null.
func (v *verdict) complete() *verdict {
	if v.ByRule == nil {
		v.ByRule, v.BySeverity = map[string]uint64{}, map[string]uint64{}
	}
	return v
}

func (v *verdict) add(f *rules.Finding) {
	v.complete()
	v.ByRule[f.Rule]++
	v.BySeverity[f.Severity.String()]++
	v.worst = max(v.worst, f.Severity)
	if f.Confidence == rules.Suspected {
		v.Suspected++
	}
	if f.WouldKill {
		v.WouldKill++
	}
}

func (v *verdict) omissions() []string {
	var lines []string
	for _, o := range v.NotInspected {
		lines = append(lines, o.Text)
	}
	return append(lines, v.Warnings...)
}

// flagAdvice replaces the library's advice where a flag helps.
var flagAdvice = map[string]string{
	"encrypted_flows":   "give the TLS secrets with --keylog FILE, and capture each connection from its start",
	"limit_connections": "raise --max-open",
	"limit_other_flows": "raise --max-other-flows",
	"limit_held_bytes":  "raise --max-held-mib",
}

func adviceOn(o pcap.Omission) string {
	if limit, ok := strings.CutPrefix(o.Kind, "limit_"); ok {
		return cmp.Or(flagAdvice[o.Kind], "raise limits."+limit+" in the config")
	}
	return cmp.Or(flagAdvice[o.Kind], o.Advice)
}

// noMQTT says what was there instead, and what to try.
func (v *verdict) noMQTT() error {
	const recapture = "capture on the path between the device and its broker, while the device connects"
	if v.Frames == 0 {
		return hint.With(errors.New("found no MQTT: the capture holds no frames"), recapture)
	}
	held := v.otherTraffic()
	var advice []string
	for _, o := range v.NotInspected {
		held = append(held, o.Text)
		advice = append(advice, adviceOn(o))
	}
	if advice = slices.DeleteFunc(advice, func(s string) bool { return s == "" }); len(advice) == 0 {
		advice = []string{recapture}
	}
	if len(held) == 0 {
		held = []string{"TCP with no data"}
	}
	return hint.With(fmt.Errorf("found no MQTT in %s; what was there: %s", counted(v.Frames, "frame"), strings.Join(held, ", ")), advice...)
}

func (v *verdict) otherTraffic() []string {
	var parts []string
	for _, name := range byCount(v.Other) {
		count := v.Other[name]
		if count == 1 {
			name = strings.NewReplacer("frames", "frame", "connections", "connection").Replace(name)
		}
		parts = append(parts, humanize.Comma(int64(count))+" "+name)
	}
	return parts
}

// byCount returns the keys, the most frequent first.
func byCount(counts map[string]uint64) []string {
	return slices.SortedFunc(maps.Keys(counts), func(x, y string) int { return cmp.Or(cmp.Compare(counts[y], counts[x]), cmp.Compare(x, y)) })
}

func counted(count uint64, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(count)) + " " + noun
}

// printSummary follows the findings if they are text. A machine format has standard output to itself.
func (a *analysis) printSummary() {
	w, v := a.c.App.Writer, &a.verdict
	if a.cfg.Format != "" && a.cfg.Format != "text" {
		if w = a.c.App.ErrWriter; a.cfg.Log.Format == "json" {
			a.log.Info().Uint64("frames", v.Frames).Uint64("connections", v.Connections).Uint64("packets", v.Packets).
				Uint64("findings", v.Findings).Strs("not_inspected", v.omissions()).Msg("summary")
			return
		}
	}
	page := terminal.Page{Style: output.StyleFor(a.cfg, w)}
	page.Line(v.headline(page.Style))
	page.Prose("read", v.extent())
	page.Row("rules", v.ruleLines(page.Style)...)
	page.Prose("other", strings.Join(v.otherTraffic(), ", "))
	if len(v.NotInspected) > 0 {
		page.Line(page.Bold("Not inspected"))
	}
	for _, o := range v.NotInspected {
		if advice := adviceOn(o); advice != "" && v.Packets > 0 {
			o.Text += ": " + advice
		}
		page.Line("", "- "+strings.Join(terminal.Wrap(o.Text, page.Columns()-4), "\n    "))
	}
	_, _ = io.WriteString(w, page.String()) // A failing standard output is reported with the findings.
}

func (v *verdict) headline(style terminal.Style) string {
	scope := fmt.Sprintf(" in %s of %s", counted(v.Packets, "MQTT packet"), counted(v.Connections, "connection"))
	switch {
	case v.Findings == 0 && v.Packets == 0:
		return style.Bold("No MQTT was inspected")
	case v.Findings == 0:
		return style.Bold("No findings") + scope
	}
	line := style.Alarm(counted(v.Findings, "finding")) + scope
	line += fmt.Sprintf(": %s certain, %s suspected", humanize.Comma(int64(v.Findings-v.Suspected)), humanize.Comma(int64(v.Suspected)))
	if v.WouldKill > 0 {
		line += fmt.Sprintf("; %s would kill", humanize.Comma(int64(v.WouldKill)))
	}
	return line
}

func (v *verdict) extent() string {
	source := counted(uint64(len(v.Files)), "file")
	if len(v.Files) == 1 {
		source = terminal.Value(v.Files[0])
	}
	if source == "-" {
		source = "standard input"
	}
	text := fmt.Sprintf("%s: %s, %s", source, counted(v.Frames, "frame"), humanize.Bytes(v.Bytes))
	switch span := v.Last.Sub(v.First); {
	case v.Frames == 0:
	case span < time.Minute:
		text += fmt.Sprintf(", %s from %s", span.Round(time.Millisecond), v.First.Format(time.RFC3339))
	default:
		text += fmt.Sprintf(", %s to %s", v.First.Format(time.RFC3339), v.Last.Format(time.RFC3339))
	}
	if v.Decrypted > 0 {
		text += "; " + counted(v.Decrypted, "TLS connection") + " decrypted"
	}
	return text
}

func (v *verdict) ruleLines(style terminal.Style) []string {
	var lines []string
	ids := byCount(v.ByRule)
	for _, id := range ids {
		rule, _ := rules.Lookup(id)
		width := len(humanize.Comma(int64(v.ByRule[ids[0]])))
		lines = append(lines, fmt.Sprintf("%*s %s", width, humanize.Comma(int64(v.ByRule[id])), style.Severity(rule.Severity, id)))
	}
	return lines
}
