package explain

import (
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Text returns a table for each kind of rule, with one line for each rule, so that grep finds all of it.
func (l *List) Text(style terminal.Style) string {
	idWidth, actionWidth := 0, len("would kill")
	for _, rule := range l.rules {
		idWidth, actionWidth = max(idWidth, len(rule.ID)), max(actionWidth, len(rule.listedAction()))
	}
	page := terminal.Page{Style: style}
	for kind, heading := range kindHeadings {
		listed := false
		for _, rule := range l.rules {
			if rule.kind != rules.Kind(kind) {
				continue
			}
			if !listed {
				page.Line(style.Dim(fmt.Sprintf("%-*s  %-8s  %-*s  %s", idWidth, "RULE", "SEVERITY", actionWidth, "ACTION", heading)))
			}
			listed = true
			page.Line(style.Bold(fmt.Sprintf("%-*s", idWidth, rule.ID)), style.Severity(rule.severity, fmt.Sprintf("%-8s", rule.Severity)),
				fmt.Sprintf("%-*s", actionWidth, rule.listedAction()), terminal.Safe(oneLine(rule.Summary)))
		}
		if listed {
			page.Line()
		}
	}
	page.Line(modeMeanings[l.mode])
	if l.overrides > 0 {
		page.Line("The config's overrides change this for some devices.")
	}
	if l.dryRun {
		page.Line("This is a dry run: each kill and each repair is only marked, under any override.")
	}
	page.Line(`Run "mqttwarden rules RULE" for the cause and the fix.`)
	return page.String()
}

var kindHeadings = [...]string{
	rules.StandardKind: "BREACH OF THE STANDARD",
	rules.HealthKind:   "TROUBLE THAT BREAKS NO STATEMENT",
	rules.CustomKind:   "THIS SITE'S OWN RULE",
}

var kindMeanings = [...]string{
	rules.HealthKind: "It breaks no statement of the standard. It is always suspected, and only flags.",
	rules.CustomKind: "It is one of this site's own rules, from custom_rules.",
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func (r *Rule) listedAction() string {
	if r.WouldKill || r.WouldRepair {
		return "would " + r.Action
	}
	return r.Action
}

var modeMeanings = map[rules.Mode]string{
	rules.Monitor:    `The mode is monitor: nothing is killed, and "would kill" flags what enforce would kill.`,
	rules.RepairMode: `The mode is repair: nothing is killed, "repair" keeps a copy from subscribers, and "would kill" flags what enforce would kill.`,
	rules.Enforce:    `The mode is enforce: "kill" cuts off a device for a certain finding. All else is flagged.`,
	rules.Strict:     `The mode is strict: "kill" cuts off a device for a certain or a suspected finding.`,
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
	for _, row := range [][2]string{{"fault", r.Summary}, {"why", r.Why}, {"cause", r.Cause}, {"fix", r.Fix}, {"kind", kindMeanings[r.kind]}} {
		if row[1] != "" {
			page.Prose(row[0], terminal.Safe(oneLine(row[1])))
		}
	}
	page.Line()
	if len(r.Packets) > 0 {
		page.Row("packet", strings.Join(r.Packets, " or ")+" from the "+r.From)
	}
	page.Row("when", terminal.Safe(oneLine(r.When)))
	page.Row("action", r.explainedAction())
	page.Row("after", r.After)
	page.Row("count", r.threshold())
	page.Row("allow", r.Allow)
	page.Row("payloads", r.Payloads)
	page.Row("unique", terminal.Safe(strings.Join(r.UniqueTopics, ", ")))
	for _, override := range r.Overrides {
		page.Row("override", terminal.Safe(override))
	}
	page.Line()
}

func (r *Rule) explainedAction() string {
	action := r.Action
	switch {
	case r.DryRun && (r.WouldKill || r.WouldRepair):
		action = r.listedAction() + ", but this is a dry run"
	case r.WouldKill:
		action = "flag in " + r.Mode + " mode; kill in enforce and strict"
	case r.WouldRepair:
		action = "flag in monitor mode; repair in any other"
	case r.byMode:
		action = "repair in repair mode; kill in enforce and strict"
	}
	if r.Action != r.DefaultAction && !r.byMode {
		action += " (the default is " + r.DefaultAction + ")"
	}
	return action
}

func (r *Rule) threshold() string {
	switch {
	case r.Count == 0:
		return ""
	case r.Within == "":
		return fmt.Sprintf("%d connections in a row", r.Count)
	case r.Per == "":
		return fmt.Sprintf("%d within %s", r.Count, r.Within)
	default:
		return fmt.Sprintf("%d within %s, for each %s", r.Count, r.Within, r.Per)
	}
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
