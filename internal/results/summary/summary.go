// Package summary holds what analyze ends with, and writes it as text and as JSON.
package summary

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/pcap"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Run is the outcome of one analysis, and the document of --summary.
type Run struct {
	pcap.Summary
	ByRule     map[string]uint64 `json:"findings_by_rule"`
	BySeverity map[string]uint64 `json:"findings_by_severity"`
	Suspected  uint64            `json:"suspected"`
	WouldKill  uint64            `json:"would_kill"`
	// Repair is nil unless the policy repairs.
	Repair   *Repair  `json:"repair,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Problem says why the exit status is 2.
	Problem string `json:"problem,omitempty"`

	// Worst is the highest severity of any finding.
	Worst rules.Severity `json:"-"`
	// UniqueTopics lists the filters that are set to be unique, so that the advice asks only for others.
	UniqueTopics []string `json:"-"`

	copied               copiedTopics
	severities           map[string]rules.Severity
	ruleErrors, unjudged map[string]uint64
}

// New returns a Run with no findings.
func New() *Run {
	return &Run{
		ByRule: map[string]uint64{}, BySeverity: map[string]uint64{},
		copied: copiedTopics{}, severities: map[string]rules.Severity{}, ruleErrors: map[string]uint64{}, unjudged: map[string]uint64{},
	}
}

// WriteJSON writes the document of --summary.
func (r *Run) WriteJSON(w io.Writer) error {
	document, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		_, err = w.Write(append(terminal.SafeJSON(document), '\n'))
	}
	return err
}

// Add counts a finding.
func (r *Run) Add(f *rules.Finding) {
	faults := uint64(f.Faults())
	r.ByRule[f.Rule] += faults
	r.BySeverity[f.Severity.String()] += faults
	r.Worst, r.severities[f.Rule] = max(r.Worst, f.Severity), max(r.severities[f.Rule], f.Severity)
	r.copied.add(f)
	if f.Confidence == rules.Suspected {
		r.Suspected += faults
	}
	if f.WouldKill {
		r.WouldKill += faults
	}
}

// AddRuleError counts a packet on which the condition of a custom rule failed.
func (r *Run) AddRuleError(ruleID string) { r.ruleErrors[ruleID]++ }

// AddUnjudged counts a packet for which a custom rule needs what the capture does not show.
func (r *Run) AddUnjudged(ruleID string) { r.unjudged[ruleID]++ }

// Finish takes what the analyzer has counted.
func (r *Run) Finish(counted pcap.Summary) {
	r.Summary = counted
	for _, id := range byCount(r.ruleErrors) {
		r.NotInspected = append(r.NotInspected, pcap.Omission{
			Kind: "rule_errors", Count: r.ruleErrors[id], Advice: "the log has the cause",
			Text: fmt.Sprintf("%s on which the condition of %s failed", terminal.Count(r.ruleErrors[id], "packet"), id),
		})
	}
	for _, id := range byCount(r.unjudged) {
		r.NotInspected = append(r.NotInspected, pcap.Omission{
			Kind: "rule_unjudged", Count: r.unjudged[id], Advice: "try the rule in a proxy with --dry-run",
			Text: fmt.Sprintf("%s for which %s needs the listener or the subject", terminal.Count(r.unjudged[id], "packet"), id),
		})
	}
}

// Omissions returns a phrase for each kind of thing that was not inspected, and each warning.
func (r *Run) Omissions() []string {
	var lines []string
	for _, o := range r.NotInspected {
		lines = append(lines, o.Text)
	}
	return append(lines, r.Warnings...)
}
