// Package report writes the findings of a run as one self-contained HTML page.
//
// Findings go to a temporary file in batches as they arrive, so memory does not follow their
// number. The page reads every batch's index, and unpacks a batch's evidence only to show it.
package report

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/results/web"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// maxListed bounds the findings that a page lists. Later ones are only counted.
	maxListed = 200_000
	// listedPerRule findings of each rule are listed even past maxListed, so a flood hides no rule.
	listedPerRule = 100
	batchSize     = 400
)

// Run describes what was analysed.
type Run struct {
	// Version is that of mqttwarden.
	Version string
	// Sources names the captures, or the interface.
	Sources []string
	// Live says that the frames came from an interface, so no file has their numbers.
	Live   bool
	Policy rules.Policy
	// First and Last are the times of the first and last frame, if known.
	First, Last time.Time
	// Packets counts MQTT packets.
	Frames, Connections, Packets uint64
	// NotInspected has a sentence for each kind of traffic that was missed, and for each warning.
	NotInspected []string
	// Remarks has a sentence for each thing that was seen and needs no inspection, such as other protocols.
	Remarks []string
	// Repairs says what a proxy would have done about the duplicates, if the policy repairs.
	Repairs []string
	// Devices is sorted by name, and ForgottenDevices counts those that it had no room for.
	Devices          []devices.Device
	ForgottenDevices uint64
	// Problem says why the job was not done: an error, an interrupt, or no MQTT found.
	Problem string
}

// Report collects findings in a temporary file. It is safe for concurrent use.
type Report struct {
	mu      sync.Mutex
	file    *os.File
	batches batchWriter
	tally   tally
	// rows is how many findings are listed, and limit its bound.
	rows, limit int
	// awaiting maps the ID of a listed finding to its position, until its sequel comes.
	awaiting map[string]int
}

// New returns an empty Report, which the caller must Close.
func New() (*Report, error) {
	file, err := os.CreateTemp("", "mqttwarden-report-")
	if err != nil {
		return nil, fmt.Errorf("making the report's temporary file: %w", err)
	}
	// Where an open file can be unlinked, not even a crash leaves it behind.
	_ = os.Remove(file.Name())
	return &Report{
		file:     file,
		batches:  batchWriter{elementWriter: elementWriter{out: bufio.NewWriter(file)}, records: batchSize},
		tally:    newTally(),
		limit:    maxListed,
		awaiting: map[string]int{},
	}, nil
}

// Add records a finding with its Trail. An error is kept for Write to return.
func (r *Report) Add(finding rules.Finding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ofRule := r.tally.count(&finding)
	if r.rows >= r.limit && ofRule > listedPerRule {
		return
	}
	if finding.Count == 0 {
		r.awaiting[finding.ID] = r.rows
	}
	r.rows++
	r.tally.Listed += finding.Faults()
	r.batches.addFinding(web.NewRow(&finding), web.NewEvidence(&finding))
}

// Sequel records the packets that followed a finding. It fits rules.Options.Sequel.
func (r *Report) Sequel(findingID string, packets []rules.Summary) {
	r.mu.Lock()
	defer r.mu.Unlock()
	position, listed := r.awaiting[findingID]
	delete(r.awaiting, findingID)
	if listed && len(packets) > 0 {
		r.batches.addSequel(position, web.NewSequel(packets))
	}
}

// Write writes the page, once all findings are in.
func (r *Report) Write(w io.Writer, run Run) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.batches.finish(); err != nil {
		return fmt.Errorf("writing the report's temporary file: %w", err)
	}
	if err := writePage(w, run, &r.tally, io.NewSectionReader(r.file, 0, r.batches.size)); err != nil {
		return fmt.Errorf("writing the report: %w", err)
	}
	return nil
}

// Close removes the temporary file.
func (r *Report) Close() error {
	err := r.file.Close()
	if removal := os.Remove(r.file.Name()); !errors.Is(removal, os.ErrNotExist) {
		return errors.Join(err, removal)
	}
	return err
}
