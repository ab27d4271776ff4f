package spool

import (
	"errors"
	"io/fs"
	"os"
)

// activityName is the subfolder of a queue that holds its activity events. It is made at first use, and a
// release that knows no activity passes it over.
const activityName = "activity"

// Activity returns the second queue of a sink, which goes with the first.
func (q *Queue) Activity() *Queue { return q.activity }

// LimitSegments makes new segments small enough that a queue of this size can give its room back in steps.
func (q *Queue) LimitSegments(queueBytes int64) {
	const steps = 32
	q.segmentBytes.Store(max(1, min(queueBytes/steps, maxSegmentBytes)))
}

// DropNewest removes whole segments until the queue is within maxBytes, and returns how many records they had.
// It spares those that Peek has read from, since their records may be under way, and stops at one that it
// cannot remove.
func (q *Queue) DropNewest(maxBytes int64) (dropped int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for last := len(q.segments) - 1; last >= 0 && !q.closed.Load() && q.size.Load() > maxBytes && q.segments[last].number > q.peeked; last-- {
		s := q.segments[last]
		if err := os.Remove(q.segmentPath(s.number)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			break
		}
		q.segments, q.writable, dropped = q.segments[:last], false, dropped+s.records
		q.records.Add(-int64(s.records))
		q.size.Add(-s.size)
	}
	return dropped
}

// makeFolder does not make the parent, whose loss must show as an error.
func (q *Queue) makeFolder() error {
	if !q.noFolder {
		return nil
	}
	if err := os.Mkdir(q.path, folderMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// As in Create, the cursor gets its disk block now.
	q.noFolder = false
	return q.saveCursor()
}
