// Package junit writes the findings of a run as JUnit XML, with a test case for each rule.
package junit

import (
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// maxQuoted bounds the findings that one outcome of a case spells out. The rest are counted.
	maxQuoted = 50
	// maxField bounds one text, in bytes.
	maxField = 500
)

// Run describes what was analysed.
type Run struct {
	// Sources names the captures, or the interface.
	Sources []string
	// Rules has a case for each.
	Rules []rules.Rule
	// Off lists the rules that the config turned off. Their cases are skipped.
	Off []string
	// Repairs has sentences on what would be repaired.
	Repairs []string
	// NotInspected has a sentence for each kind of traffic that was missed, and for each warning.
	NotInspected []string
	// Problem says why the job was not done: an error, an interrupt, or no MQTT found.
	Problem string
}

// Suite collects findings. It is safe for concurrent use.
type Suite struct {
	failOn rules.Severity

	mu sync.Mutex
	// failing and tolerated are keyed by rule.
	failing, tolerated map[string]quotes
}

// quotes holds the first findings of a kind as text, and counts them all.
type quotes struct {
	lines []string
	// quoted is how much of count the lines stand for.
	count, quoted int
}

// New returns a Suite in which a finding of this severity or a higher one fails its rule's case.
func New(failOn rules.Severity) *Suite {
	return &Suite{failOn: failOn, failing: map[string]quotes{}, tolerated: map[string]quotes{}}
}

// Add records a finding.
func (s *Suite) Add(finding rules.Finding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	byRule := s.failing
	if finding.Severity < s.failOn {
		byRule = s.tolerated
	}
	q := byRule[finding.Rule]
	if q.count += finding.Faults(); len(q.lines) < maxQuoted {
		q.lines, q.quoted = append(q.lines, describe(&finding)), q.count
	}
	byRule[finding.Rule] = q
}

// Write writes the XML, once all findings are in.
func (s *Suite) Write(w io.Writer, run Run) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	suite := testSuite{Name: "mqttwarden"}
	for _, source := range run.Sources {
		suite.Properties = append(suite.Properties, property{"source", clean(source)})
	}
	suite.add(analysisCase(run))
	for _, rule := range run.Rules {
		suite.add(s.ruleCase(rule, run))
	}
	document, err := xml.MarshalIndent(testSuites{counts: suite.counts, Suite: suite}, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, document)
	}
	if err != nil {
		return fmt.Errorf("writing the JUnit file: %w", err)
	}
	return nil
}

// analysisCase keeps a run that inspected nothing from passing.
func analysisCase(run Run) testCase {
	c := testCase{Class: "mqttwarden", Name: "analysis"}
	if run.Problem != "" {
		c.Error = &outcome{Message: clean(run.Problem)}
	}
	for _, missed := range run.NotInspected {
		c.Output += "not inspected: " + clean(missed) + "\n"
	}
	for _, sentence := range run.Repairs {
		c.Output += "repair: " + sentence + "\n"
	}
	return c
}

func (s *Suite) ruleCase(rule rules.Rule, run Run) testCase {
	failing, tolerated := s.failing[rule.ID], s.tolerated[rule.ID]
	c := testCase{Class: "mqttwarden.rules", Name: rule.ID, Output: tolerated.String()}
	switch {
	case failing.count > 0:
		c.Failure = &outcome{
			Message: fmt.Sprintf("%s. Findings: %d.", strings.TrimSuffix(clean(rule.Summary), "."), failing.count),
			Type:    rule.ID,
			Text:    failing.String(),
		}
		if rule.Fix != "" {
			c.Failure.Text += "\nFix: " + rule.Fix + "\n"
		}
	case tolerated.count > 0:
	case slices.Contains(run.Off, rule.ID):
		c.Skipped = &outcome{Message: "The rule is turned off."}
	case run.Problem != "":
		c.Skipped = &outcome{Message: "The analysis did not finish."}
	}
	return c
}

func (q quotes) String() string {
	text := strings.Join(q.lines, "")
	if more := q.count - q.quoted; more > 0 {
		text += fmt.Sprintf("and %d more\n", more)
	}
	return text
}

// describe gives a finding one line.
func describe(f *rules.Finding) string {
	var line strings.Builder
	fmt.Fprintf(&line, "%s %s %s: %s [sent by the %s", f.Time.UTC().Format(time.RFC3339Nano), f.Severity, f.Confidence, clean(f.Message), f.Sender)
	if f.Count > 0 {
		fmt.Fprintf(&line, "; %s since %s", terminal.Count(f.Count, "such fault"), f.FirstTime.UTC().Format(time.RFC3339Nano))
	}
	if f.ClientID != "" {
		fmt.Fprintf(&line, "; client %s", clean(f.ClientID))
	}
	if f.ClientAddr.IsValid() {
		fmt.Fprintf(&line, "; %s", f.ClientAddr)
	}
	if f.Frame != 0 {
		fmt.Fprintf(&line, "; %s frame %d", clean(f.File), f.Frame)
	}
	for _, statement := range f.Spec {
		fmt.Fprintf(&line, "; %s", statement)
	}
	return line.String() + "]\n"
}

// clean shortens a text and spells out what XML cannot hold, or what would forge a line.
func clean(text string) string {
	return terminal.Safe(terminal.Cut(text, maxField))
}
