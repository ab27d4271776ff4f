// Package junit writes the findings of a run as JUnit XML, with a test case for each rule.
package junit

import (
	"io"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Run describes what was analysed.
type Run struct {
	// Sources names the captures, or the interface.
	Sources []string
	// Off lists the rules that the config turned off. Their cases are skipped.
	Off []string
	// NotInspected has a sentence for each kind of traffic that was missed, and for each warning.
	NotInspected []string
	// Problem says why the job was not done: an error, an interrupt, or no MQTT found.
	Problem string
}

// Suite collects findings. It is safe for concurrent use.
type Suite struct{}

// New returns a Suite in which a finding of this severity or a higher one fails its rule's case.
func New(failOn rules.Severity) *Suite { return &Suite{} }

// Add records a finding.
func (s *Suite) Add(finding rules.Finding) {}

// Write writes the XML, once all findings are in.
func (s *Suite) Write(w io.Writer, run Run) error { return nil }
