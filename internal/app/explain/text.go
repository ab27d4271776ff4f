package explain

import (
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Text returns a table with one line for each rule, so that grep finds all of it.
func (l *List) Text(style terminal.Style) string {
	width := 0
	for _, rule := range l.rules {
		width = max(width, len(rule.ID))
	}
	page := terminal.Page{Style: style}
	page.Line(style.Dim(fmt.Sprintf("%-*s  %-8s  %-10s  %s", width, "RULE", "SEVERITY", "ACTION", "FAULT")))
	for _, rule := range l.rules {
		action := rule.Action
		if rule.WouldKill {
			action = "would kill"
		}
		page.Line(style.Bold(fmt.Sprintf("%-*s", width, rule.ID)), style.Severity(rule.severity, fmt.Sprintf("%-8s", rule.Severity)),
			fmt.Sprintf("%-10s", action), rule.Summary)
	}
	page.Line()
	page.Line(modeMeanings[l.mode])
	if l.overrides > 0 {
		page.Line("The config's overrides change this for some devices.")
	}
	if l.dryRun {
		page.Line("This is a dry run: each kill is only marked, under any override.")
	}
	page.Line(`Run "mqttwarden rules RULE" for the cause and the fix.`)
	return page.String()
}

var modeMeanings = map[rules.Mode]string{
	rules.Monitor: `The mode is monitor: nothing is killed, and "would kill" flags what enforce would kill.`,
	rules.Enforce: `The mode is enforce: "kill" cuts off a device for a certain finding. All else is flagged.`,
	rules.Strict:  `The mode is strict: "kill" cuts off a device for a certain or a suspected finding.`,
}

// Text explains the rule.
func (r *Rule) Text(style terminal.Style) string {
	page := terminal.Page{Style: style}
	r.write(&page)
	for _, s := range r.Statements {
		page.Prose("MQTT "+s.Protocol, terminal.StatementName(s.ID)+": "+s.Text)
	}
	return page.String()
}

func (r *Rule) write(page *terminal.Page) {
	page.Line(page.Bold(r.ID), page.Severity(r.severity, strings.ToUpper(r.Severity)))
	page.Prose("fault", r.Summary)
	page.Prose("why", r.Why)
	page.Prose("cause", r.Cause)
	page.Prose("fix", r.Fix)
	page.Line()
	action := r.Action
	switch {
	case r.WouldKill && r.DryRun:
		action = "would kill, but this is a dry run"
	case r.WouldKill:
		action = "flag in monitor mode; kill in enforce and strict"
	}
	if r.Action != r.DefaultAction {
		action += " (the default is " + r.DefaultAction + ")"
	}
	page.Row("action", action)
	page.Row("after", r.After)
	page.Row("allow", r.Allow)
	page.Row("payloads", r.Payloads)
	for _, override := range r.Overrides {
		page.Row("override", terminal.Safe(override))
	}
	page.Line()
}

// Text gives the statement's meaning in each version, and explains the rules that check it.
func (s *Statement) Text(style terminal.Style) string {
	page := terminal.Page{Style: style}
	page.Line(style.Bold(terminal.StatementName(s.ID)))
	for _, meaning := range s.Meanings {
		page.Prose("MQTT "+meaning.Protocol, fmt.Sprintf("%s (checked by %s)", meaning.Text, strings.Join(meaning.Rules, ", ")))
	}
	page.Line()
	for _, rule := range s.Rules {
		rule.write(&page)
	}
	return strings.TrimSuffix(page.String(), "\n")
}
