// Package evidence writes a small pcapng for a second CONNECT or a re-send, to open in Wireshark.
//
// A file is rebuilt from the finding's trail of summaries, so it cannot hold a real payload or
// password. It is analysed before it is written, and written only if it shows the same fault.
package evidence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// Trail is the least rules.Options.Trail that suits evidence.
	Trail = 32
	// DefaultBudget is the Budget of zero Options.
	DefaultBudget = 100 << 20

	secondConnect = "second-connect"
	suffix        = ".pcapng"
	// queueLength bounds the findings that wait for their file.
	queueLength = 1024
	// recountInterval is how often a full folder is measured again, in case it has been cleared.
	recountInterval = 10 * time.Second
)

var errBudget = errors.New("the folder has reached its size budget: move files out, or raise evidence.size")

// Options configures a Writer.
type Options struct {
	Dir string
	// Budget bounds the bytes of all pcapng files in Dir. None is ever deleted to make room.
	Budget int64
	// Version is the program's.
	Version string
	// Log must not block in a proxy.
	Log zerolog.Logger
}

// Stats counts the findings that got a file, and those that should have and did not.
type Stats struct{ Written, Skipped uint64 }

// Writer turns findings into files. It is safe for concurrent use.
type Writer struct {
	options Options
	// warnings is sampled, since a fault loop would repeat them.
	warnings         zerolog.Logger
	written, skipped atomic.Uint64

	queue         chan rules.Finding
	closing, done chan struct{}
	closeOnce     sync.Once

	// The fields below belong to the writing goroutine.
	used    int64
	full    bool
	counted time.Time
	failure error
}

// Open creates the folder if need be, and checks that it can be written.
func Open(options Options) (*Writer, error) {
	options.Budget = cmp.Or(options.Budget, DefaultBudget)
	w := &Writer{
		options: options, warnings: options.Log.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute}),
		queue: make(chan rules.Finding, queueLength), closing: make(chan struct{}), done: make(chan struct{}),
	}
	if err := os.MkdirAll(options.Dir, 0o750); err != nil {
		return nil, fmt.Errorf("evidence: %w", err)
	}
	probe, err := os.CreateTemp(options.Dir, ".probe")
	if err != nil {
		return nil, fmt.Errorf("evidence: %w", err)
	}
	if err := errors.Join(probe.Close(), os.Remove(probe.Name())); err != nil {
		return nil, fmt.Errorf("evidence: %w", err)
	}
	w.count()
	go w.run()
	return w, nil
}

// covers reports whether a finding is of a kind that gets a file.
func covers(finding *rules.Finding) bool {
	switch finding.Rule {
	case secondConnect, "resend-new-id", "resend-without-dup", "resend-in-connection", "publish-after-pubrel", "duplicate-message":
		return finding.Count == 0 // A count has no trail.
	default:
		return false
	}
}

// Offer queues a finding and never blocks. If the queue is full, the finding gets no file.
func (w *Writer) Offer(finding rules.Finding) {
	if !covers(&finding) {
		return
	}
	select {
	case w.queue <- finding:
	default:
		w.skip(&finding, errors.New("findings come faster than their files can be written"))
	}
}

// Send queues a finding, and waits for room.
func (w *Writer) Send(finding rules.Finding) {
	if !covers(&finding) {
		return
	}
	select {
	case w.queue <- finding:
	case <-w.closing:
	}
}

// Stats returns the counts so far.
func (w *Writer) Stats() Stats { return Stats{w.written.Load(), w.skipped.Load()} }

// Close waits for the queued files until ctx ends. It fails if a file could not be stored, but not
// for one that the budget or a short trail ruled out.
func (w *Writer) Close(ctx context.Context) error {
	w.closeOnce.Do(func() { close(w.closing) })
	select {
	case <-w.done:
	case <-ctx.Done():
		if waiting := len(w.queue); waiting > 0 {
			return fmt.Errorf("evidence: stopped with %d files unwritten", waiting)
		}
		select {
		case <-w.done:
		case <-time.After(lastFileTime):
			return errors.New("evidence: stopped with a file unwritten")
		}
	}
	if stats := w.Stats(); stats.Skipped > 0 {
		w.options.Log.Warn().Uint64("written", stats.Written).Uint64("skipped", stats.Skipped).Msg("some findings have no evidence file")
	}
	return w.failure
}

// lastFileTime is what the file under way gets when the time to close has run out.
const lastFileTime = 200 * time.Millisecond

func (w *Writer) run() {
	defer close(w.done)
	for {
		select {
		case finding := <-w.queue:
			if err := w.write(&finding); err != nil {
				w.skip(&finding, err)
			} else {
				w.written.Add(1)
			}
		case <-w.closing:
			if len(w.queue) == 0 {
				return
			}
		}
	}
}

func (w *Writer) skip(finding *rules.Finding, cause error) {
	w.skipped.Add(1)
	w.warnings.Warn().Err(cause).Str("finding", finding.ID).Msg("no evidence file")
}

func (w *Writer) write(finding *rules.Finding) (err error) {
	// A file is built from what a device sent, and none is worth the proxy's other connections.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a bug in mqttwarden: %v", cause)
		}
	}()
	path := filepath.Join(w.options.Dir, finding.Rule+"-"+finding.ID+suffix)
	if _, err := os.Stat(path); err == nil {
		// An earlier analysis of the same capture wrote it.
		return nil
	}
	if w.full && time.Since(w.counted) >= recountInterval {
		w.count()
	}
	if w.full {
		return errBudget
	}
	capture, err := build(finding, w.options.Version)
	if err != nil {
		return err
	}
	if w.full = w.used+int64(len(capture)) > w.options.Budget; w.full {
		return errBudget
	}
	if err := storeWhole(path, capture); err != nil {
		w.failure = fmt.Errorf("evidence: %w", err)
		return err
	}
	w.used += int64(len(capture))
	return nil
}

// storeWhole never shows a part of the file under its name.
func storeWhole(path string, content []byte) error {
	temporary := path + ".part"
	err := os.WriteFile(temporary, content, 0o640)
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary)
	}
	return err
}

func (w *Writer) count() {
	w.used, w.full, w.counted = 0, false, time.Now()
	entries, _ := os.ReadDir(w.options.Dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasSuffix(entry.Name(), suffix) {
			w.used += info.Size()
		}
	}
}
