package spool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const cursorName = "cursor"

// cursor says where the undelivered records start, and how many losses are still to be announced.
type cursor struct {
	segment, offset, lost int64
}

// loadCursor returns the zero cursor for a missing or damaged one, which repeats records and loses none.
func loadCursor(folder string) (c cursor) {
	line, _ := os.ReadFile(filepath.Join(folder, cursorName))
	record, intact := parseRecord(line)
	if !intact {
		return cursor{}
	}
	if _, err := fmt.Sscanf(string(record), "%d %d %d", &c.segment, &c.offset, &c.lost); err != nil || c.offset < 0 {
		return cursor{}
	}
	return c
}

// saveCursor overwrites a line of fixed length in place, which needs no free space.
func (q *Queue) saveCursor() error {
	if q.closed.Load() {
		return fs.ErrClosed
	}
	if err := q.makeFolder(); err != nil {
		return err
	}
	path := filepath.Join(q.path, cursorName)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, fileMode)
	if err != nil {
		return err
	}
	c := q.cursor
	_, err = file.Write(appendRecord(nil, fmt.Appendf(nil, "%019d %019d %019d", c.segment, c.offset, c.lost)))
	q.unsynced[path] = true
	return errors.Join(err, file.Close())
}

// Lost returns the count that SetLost stored.
func (q *Queue) Lost() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.cursor.lost
}

// SetLost stores how many records were dropped and not yet announced.
func (q *Queue) SetLost(count int64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if count == q.cursor.lost {
		return nil
	}
	q.cursor.lost = count
	return q.saveCursor()
}
