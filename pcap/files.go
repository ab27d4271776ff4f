package pcap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/capture"
)

const (
	// maxMerged bounds the files that are open at once because their times overlap.
	maxMerged = 64
	// maxRotationPause is the longest silence between two files that is not taken for a hole.
	maxRotationPause = int64(time.Second)
	// A Moment's Frame holds the index of its file above the frame's number in it.
	frameBits = 40
)

// ErrNotCapture is wrapped by the error for input that is neither pcap nor pcapng.
var ErrNotCapture = capture.ErrNotCapture

// Read judges one capture, which may be compressed with gzip, zstd or bzip2. Each call continues the
// connections of the one before, as rotated files do. A capture that is cut short gives a warning.
// After any error, that of ctx too, what was read so far stands.
func (a *Analyzer) Read(ctx context.Context, name string, r io.Reader) error {
	return a.readAll(ctx, []*file{{name: name, stream: r}})
}

// ReadFiles judges files, and the captures in folders, as one capture. "-" is standard input. Their
// timestamps order them, whatever their names, and files that overlap in time are merged. The evidence
// files that mqttwarden writes are judged last, each by itself.
//
// It reads nothing if a named file is missing or is no capture. Damage inside a file ends that file
// only, and is in the error. Regular files are read ahead on other goroutines, which end before it returns.
func (a *Analyzer) ReadFiles(ctx context.Context, paths ...string) error {
	var files []*file
	for _, path := range paths {
		listed, err := listFiles(path)
		if err != nil {
			return err
		}
		files = append(files, listed...)
	}
	slices.SortStableFunc(files, func(x, y *file) int { return compareNames(x.name, y.name) })
	return a.readAll(ctx, slices.CompactFunc(files, func(x, y *file) bool { return x.name == y.name }))
}

// reading is one call of Read or ReadFiles.
type reading struct {
	*Analyzer
	ctx         context.Context
	open        []*file
	done, total int64
	errs        []error
	buffers     [maxFilesAhead][batchesAhead]batch
	// warnedOfOverlap says that the warning about more than maxMerged files was given.
	warnedOfOverlap bool
}

func (a *Analyzer) readAll(ctx context.Context, files []*file) error {
	r := &reading{Analyzer: a, ctx: ctx}
	defer func() {
		for _, f := range files {
			f.close()
		}
	}()
	waiting, err := r.sortByFirstFrame(files)
	if err != nil {
		return err
	}
	for ctx.Err() == nil && len(waiting)+len(r.open) > 0 {
		if len(waiting) > 0 && r.due(waiting[0]) {
			r.begin(waiting[0])
			waiting = waiting[1:]
			continue
		}
		f := r.earliest()
		a.judge(f.frame)
		if err := f.advance(); err != nil {
			r.finish(f, err)
		}
	}
	return errors.Join(append(r.errs, ctx.Err())...)
}

// sortByFirstFrame looks at each file's first frame, and returns the files in order of time.
func (r *reading) sortByFirstFrame(files []*file) ([]*file, error) {
	var usable []*file
	for _, f := range files {
		var to listener = r
		if f.stream == nil {
			to = secretsOnly{r}
		}
		err := f.start(r.ctx, to)
		if err == nil {
			f.first = f.frame.at.time
		}
		if f.stream == nil || err != nil {
			f.close()
		}
		switch {
		case err == nil:
			usable, r.total = append(usable, f), r.total+f.size
		case errors.Is(err, ErrNotCapture) && (f.inFolder || errors.Is(err, capture.ErrEmpty) && len(files) > 1):
			r.omit(skippedFiles, 1)
			r.warn(fmt.Sprintf("%s was skipped: %v", f.name, err))
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			r.summary.Files = append(r.summary.Files, f.name)
			r.finish(f, err)
		case f.inFolder:
			r.finish(f, err)
		default:
			return nil, fmt.Errorf("%s: %w", f.name, withoutPath(err))
		}
	}
	slices.SortStableFunc(usable, func(x, y *file) int { return cmp.Compare(x.first, y.first) })
	recorded := slices.DeleteFunc(slices.Clone(usable), func(f *file) bool { return f.evidence })
	return append(recorded, slices.DeleteFunc(usable, func(f *file) bool { return !f.evidence })...), nil
}

// due reports whether a file's first frame precedes what the open ones offer. Files that start at
// the very same instant are not parts of one capture, and are read in turn.
func (r *reading) due(f *file) bool {
	if len(r.open) == 0 || f.evidence {
		return len(r.open) == 0
	}
	overlaps := f.first < r.earliest().frame.at.time && f.first != r.open[len(r.open)-1].first
	if overlaps && len(r.open) == maxMerged && !r.warnedOfOverlap {
		r.warnedOfOverlap = true
		r.warn(fmt.Sprintf("more than %d files overlap in time, so some are read late: join them with mergecap", maxMerged))
	}
	return overlaps && len(r.open) < maxMerged
}

func (r *reading) earliest() *file {
	best := r.open[0]
	for _, f := range r.open[1:] {
		if f.frame.at.time < best.frame.at.time {
			best = f
		}
	}
	return best
}

func (r *reading) begin(f *file) {
	if len(r.open) == 0 && r.summary.Frames > 0 {
		switch {
		case f.evidence, r.unrelated, f.first < r.clock.frame && f.first <= r.fileStart:
			r.startOver()
		case f.first-r.clock.frame > maxRotationPause:
			r.pause(f.first)
		}
	}
	r.fileStart, r.unrelated, f.index = f.first, f.evidence, uint64(len(r.summary.Files))
	r.summary.Files = append(r.summary.Files, f.name)
	r.open = append(r.open, f)
	if f.stream != nil {
		f.frame.at.frame |= f.index << frameBits // The first look did not know the index.
		return
	}
	f.buffers = r.freeBuffers()
	if err := f.start(r.ctx, r); err != nil {
		r.finish(f, err)
	}
}

// freeBuffers returns batches that no open file has, or nil.
func (r *reading) freeBuffers() *[batchesAhead]batch {
	for i := range r.buffers {
		if !slices.ContainsFunc(r.open, func(f *file) bool { return f.buffers == &r.buffers[i] }) {
			return &r.buffers[i]
		}
	}
	return nil
}

// finish closes a file, and accounts for the error that ended it.
func (r *reading) finish(f *file, err error) {
	f.close()
	r.open = slices.DeleteFunc(r.open, func(other *file) bool { return other == f })
	switch {
	case errors.Is(err, io.EOF), r.ctx.Err() != nil:
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, capture.ErrZeroEnd) && f.count > 0:
		r.omit(cutFiles, 1)
		r.warn(fmt.Sprintf("%s is cut short after frame %d", f.name, f.count))
	default:
		// Whole connections may be missing, so what is known of their sessions is out of date.
		r.unrelated = true
		r.omit(damagedFiles, 1)
		r.errs = append(r.errs, fmt.Errorf("%s cannot be read past frame %d: %w", f.name, f.count, withoutPath(err)))
	}
}
