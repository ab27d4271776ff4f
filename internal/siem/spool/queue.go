package spool

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	labelName     = "label"
	segmentSuffix = ".log"
	// maxSegmentBytes is the size at which a segment is full. Space comes back a segment at a time.
	maxSegmentBytes = 1 << 20
)

type segment struct {
	number, size int64
	// records counts those from the cursor on.
	records int
}

// Queue is a sequence of records on disk. One goroutine may append while another reads.
type Queue struct {
	path string
	// records and size are atomic, so that asking for them never waits for the disk.
	records, size atomic.Int64
	segmentBytes  atomic.Int64
	// activity is nil in the queue that is itself one.
	activity *Queue
	closed   *atomic.Bool

	mu       sync.Mutex
	label    []byte
	cursor   cursor
	segments []segment
	// writable says that the last segment is of this run, and so ends with a whole record.
	writable bool
	next     int64
	unsynced map[string]bool
	// peeked is the last segment that Peek has read from.
	peeked   int64
	noFolder bool
	// labelUnsaved says that the disk still has an earlier label.
	labelUnsaved bool
}

func openQueue(path string, closed *atomic.Bool) (*Queue, error) {
	q, err := openFolder(path, closed)
	if err == nil {
		q.activity, err = openFolder(filepath.Join(path, activityName), closed)
	}
	return q, err
}

func openFolder(path string, closed *atomic.Bool) (*Queue, error) {
	q := &Queue{path: path, closed: closed, cursor: loadCursor(path), unsynced: map[string]bool{}}
	q.next = q.cursor.segment + 1
	q.segmentBytes.Store(maxSegmentBytes)
	entries, err := os.ReadDir(path)
	if q.noFolder = errors.Is(err, fs.ErrNotExist); err != nil && !q.noFolder {
		return nil, err
	}
	if q.label, err = os.ReadFile(filepath.Join(path, labelName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		digits, isSegment := strings.CutSuffix(entry.Name(), segmentSuffix)
		if number, err := strconv.ParseInt(digits, 10, 64); isSegment && err == nil {
			if err := q.load(number); err != nil {
				return nil, err
			}
		}
	}
	return q, nil
}

// load adds a segment of an earlier run, or removes it if it was delivered.
func (q *Queue) load(number int64) error {
	path := q.segmentPath(number)
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	s := segment{number: number, size: info.Size()}
	if number < q.cursor.segment || q.start(s) >= s.size {
		return os.Remove(path)
	}
	err = scanLines(path, q.start(s), s.size, func([]byte) bool { s.records++; return true })
	q.segments = append(q.segments, s)
	q.next = number + 1
	q.records.Add(int64(s.records))
	q.size.Add(s.size)
	return err
}

func (q *Queue) segmentPath(number int64) string {
	return filepath.Join(q.path, fmt.Sprintf("%016d%s", number, segmentSuffix))
}

// start returns where the undelivered part of a segment begins.
func (q *Queue) start(s segment) int64 {
	if s.number == q.cursor.segment {
		return q.cursor.offset
	}
	return 0
}

// Path returns the queue's folder.
func (q *Queue) Path() string { return q.path }

// Len returns how many records wait.
func (q *Queue) Len() int64 { return q.records.Load() }

// Size returns the bytes that the segments take.
func (q *Queue) Size() int64 { return q.size.Load() }

// Label returns what SetLabel stored.
func (q *Queue) Label() []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.label
}

// SetLabel stores a description of the sink that the records are for. A full disk must not keep out the sink that
// would empty it, so there an earlier label stays until Sync can replace it.
func (q *Queue) SetLabel(label []byte) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if bytes.Equal(label, q.label) {
		return nil
	}
	err := q.saveLabel(label)
	if err != nil && (len(q.label) == 0 || !errors.Is(err, syscall.ENOSPC)) {
		return fmt.Errorf("spool: %w", err)
	}
	q.label, q.labelUnsaved = label, err != nil
	return nil
}

func (q *Queue) saveLabel(label []byte) error {
	return replaceFile(filepath.Join(q.path, labelName), label)
}

// Append writes records, which must hold no line break, and returns how many it wrote. They then
// outlive the process, and after Sync the machine too.
func (q *Queue) Append(records [][]byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.makeFolder(); err != nil {
		return 0, err
	}
	var lines []byte
	for written := 0; written < len(records); {
		count := 0
		for lines = lines[:0]; written+count < len(records) && int64(len(lines)) <= q.segmentBytes.Load()/4; count++ {
			lines = appendRecord(lines, records[written+count])
		}
		if err := q.write(lines, count); err != nil {
			return written, err
		}
		written += count
	}
	return len(records), nil
}

func (q *Queue) write(lines []byte, count int) error {
	if q.closed.Load() {
		return fs.ErrClosed
	}
	extend := q.writable && q.segments[len(q.segments)-1].size < q.segmentBytes.Load()
	s := segment{number: q.next}
	if extend {
		s = q.segments[len(q.segments)-1]
	}
	path := q.segmentPath(s.number)
	if err := writeAt(path, lines, s.size); err != nil {
		// The segment may be gone or end in a partial record, so the next try starts another.
		q.writable = false
		return err
	}
	s.size, s.records = s.size+int64(len(lines)), s.records+count
	if extend {
		q.segments[len(q.segments)-1] = s
	} else {
		q.segments, q.writable = append(q.segments, s), true
		q.next++
	}
	q.unsynced[path] = true
	q.records.Add(int64(count))
	q.size.Add(int64(len(lines)))
	return nil
}

// writeAt writes all of lines at the end of a file, or takes back what it wrote.
func writeAt(path string, lines []byte, end int64) error {
	flags := os.O_WRONLY
	if end == 0 {
		flags |= os.O_CREATE | os.O_TRUNC
	}
	file, err := os.OpenFile(path, flags, fileMode)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(lines, end); err != nil {
		_ = file.Truncate(end)
	}
	return errors.Join(err, file.Close())
}

// Batch is a run of records in a queue.
type Batch struct {
	Records [][]byte
	// Damaged counts the records that were torn, altered or deleted.
	Damaged int
	// It ends at the offset end of this segment.
	segment, end int64
}

// Len counts the records, damaged ones too.
func (b *Batch) Len() int { return len(b.Records) + b.Damaged }

// Peek returns the oldest records after the batches that the caller holds and has not committed: up
// to maxRecords, and no more once they reach maxBytes.
func (q *Queue) Peek(maxRecords, maxBytes int, held ...Batch) (Batch, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, s := range q.segments {
		start := q.start(s)
		for _, batch := range held {
			if batch.segment == s.number {
				start, s.records = batch.end, s.records-batch.Len()
			}
		}
		if s.records > 0 {
			q.peeked = max(q.peeked, s.number)
			return q.read(s, start, maxRecords, maxBytes)
		}
	}
	return Batch{}, nil
}

// read returns a batch from the offset start. s.records must count only the records from there on.
func (q *Queue) read(s segment, start int64, maxRecords, maxBytes int) (Batch, error) {
	batch := Batch{segment: s.number, end: start}
	wantsMore := func() bool {
		return batch.Len() < min(maxRecords, s.records) && batch.end-start < int64(maxBytes)
	}
	err := scanLines(q.segmentPath(s.number), batch.end, s.size, func(line []byte) bool {
		if record, intact := parseRecord(line); intact {
			batch.Records = append(batch.Records, record)
		} else {
			batch.Damaged++
		}
		batch.end += int64(len(line))
		return wantsMore()
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Batch{}, err
	}
	if wantsMore() {
		// The file ended early, so the records that it should still hold are gone.
		batch.Damaged = s.records - len(batch.Records)
	}
	return batch, nil
}

// Commit removes the oldest batch that Peek has returned. After an error it may come again in the next run.
func (q *Queue) Commit(batch Batch) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if batch.Len() == 0 {
		return nil
	}
	s := &q.segments[0]
	s.records -= batch.Len()
	q.records.Add(-int64(batch.Len()))
	q.cursor.segment, q.cursor.offset = s.number, batch.end
	err := q.saveCursor()
	if s.records > 0 || q.closed.Load() {
		return err
	}
	if removal := os.Remove(q.segmentPath(s.number)); !errors.Is(removal, fs.ErrNotExist) {
		err = errors.Join(err, removal)
	}
	q.size.Add(-s.size)
	q.segments = q.segments[1:]
	q.writable = q.writable && len(q.segments) > 0
	return err
}

// Sync makes all that was written durable. It holds up neither Append nor Peek.
func (q *Queue) Sync() error {
	q.mu.Lock()
	if q.labelUnsaved && !q.closed.Load() {
		q.labelUnsaved = q.saveLabel(q.label) != nil
	}
	paths := q.unsynced
	q.unsynced = map[string]bool{}
	q.mu.Unlock()
	var failure error
	for path := range paths {
		if err := syncFile(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			failure = err
		}
	}
	if len(paths) > 0 {
		syncFolder(q.path)
	}
	return failure
}

// Remove deletes the queue with all that it holds.
func (q *Queue) Remove() error { return os.RemoveAll(q.path) }
