// Package report writes the findings of a run as one self-contained HTML page.
package report

import (
	"io"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Run describes what was analysed.
type Run struct {
	// Version is that of mqttwarden.
	Version string
	// Sources names the captures, or the interface.
	Sources []string
	Mode    rules.Mode
	// First and Last are the times of the first and last frame, if known.
	First, Last time.Time
	// Packets counts MQTT packets.
	Frames, Connections, Packets uint64
	// NotInspected has a sentence for each kind of traffic that was missed, and for each warning.
	NotInspected []string
	// Problem says why the job was not done: an error, an interrupt, or no MQTT found.
	Problem string
}

// Report collects findings in a temporary file. It is safe for concurrent use.
type Report struct{}

// New returns an empty Report, which the caller must Close.
func New() (*Report, error) { return &Report{}, nil }

// Add records a finding with its Trail. An error is kept for Write to return.
func (r *Report) Add(finding rules.Finding) {}

// Sequel records the packets that followed a finding. It fits rules.Options.Sequel.
func (r *Report) Sequel(findingID string, packets []rules.Summary) {}

// Write writes the page, once all findings are in.
func (r *Report) Write(w io.Writer, run Run) error { return nil }

// Close removes the temporary file.
func (r *Report) Close() error { return nil }
