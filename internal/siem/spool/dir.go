// Package spool keeps queues of records on disk, across a restart or a crash.
//
// A spool is a folder with a VERSION file, a lock, and a subfolder for each queue. That holds a
// label, a cursor, and numbered segments with one checksummed record on each line. A subfolder
// with a cursor and segments of its own holds the queue's activity events.
package spool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/gofrs/flock"
)

const (
	version     = "mqttwarden spool 1"
	queuePrefix = "queue-"

	// Findings name devices and users, so they are for the owner alone.
	folderMode = 0o700
	fileMode   = 0o600
)

// ErrLocked says that another process has the spool open.
var ErrLocked = errors.New("in use by another process: give each process a folder of its own")

// Dir is an open spool.
type Dir struct {
	path string
	lock *flock.Flock
	// closed is shared with the queues.
	closed atomic.Bool
}

// Open locks the spool at path, and creates it if need be.
func Open(path string) (*Dir, error) {
	d := &Dir{path: path, lock: flock.New(filepath.Join(path, "lock"))}
	if err := d.open(); err != nil {
		_ = d.Close()
		return nil, fmt.Errorf("spool %s: %w", path, err)
	}
	return d, nil
}

func (d *Dir) open() error {
	if err := os.MkdirAll(d.path, folderMode); err != nil {
		return err
	}
	locked, err := d.lock.TryLock()
	if err != nil {
		return fmt.Errorf("locking: %w", err)
	}
	path := filepath.Join(d.path, "VERSION")
	text, err := os.ReadFile(path)
	switch found := strings.TrimSpace(string(text)); {
	case err == nil && found != version: // ahead of the lock, for which an upgrade would wait in vain
		return fmt.Errorf("its format is %.40q and this release reads %q: empty it with the release that wrote it, or use another folder", found, version)
	case !locked:
		return ErrLocked
	case errors.Is(err, fs.ErrNotExist):
		return replaceFile(path, []byte(version+"\n"))
	}
	return err
}

// Move renames a spool that no process has open.
func Move(from, to string) error {
	d, err := Open(from)
	if err != nil {
		return err
	}
	if err = os.MkdirAll(filepath.Dir(to), folderMode); err == nil {
		err = os.Rename(from, to)
	}
	return errors.Join(err, d.Close())
}

// Queues opens every queue in the spool. Call it once.
func (d *Dir) Queues() ([]*Queue, error) {
	entries, err := os.ReadDir(d.path)
	if err != nil {
		return nil, fmt.Errorf("spool: %w", err)
	}
	var queues []*Queue
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), queuePrefix) {
			continue
		}
		queue, err := openQueue(filepath.Join(d.path, entry.Name()), &d.closed)
		if err != nil {
			return nil, fmt.Errorf("spool: %w", err)
		}
		queues = append(queues, queue)
	}
	return queues, nil
}

// Create adds an empty queue.
func (d *Dir) Create() (*Queue, error) {
	path, err := os.MkdirTemp(d.path, queuePrefix)
	if err != nil {
		return nil, fmt.Errorf("spool: %w", err)
	}
	queue, err := openQueue(path, &d.closed)
	if err == nil {
		// The cursor's disk block is allocated now, so that it can still be written on a full disk.
		err = queue.saveCursor()
	}
	if err != nil {
		return nil, fmt.Errorf("spool: %w", errors.Join(err, os.RemoveAll(path)))
	}
	return queue, nil
}

// Close releases the lock. Its queues then change nothing, since another process may have them while a write of
// this one is still stuck.
func (d *Dir) Close() error {
	d.closed.Store(true)
	return d.lock.Close()
}

// replaceFile leaves the old content or the new, whenever the machine stops.
func replaceFile(path string, content []byte) error {
	temporary := path + ".new"
	if err := os.WriteFile(temporary, content, fileMode); err != nil {
		return err
	}
	if err := syncFile(temporary); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

func syncFile(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// syncFolder makes new names durable, where the system can: Windows cannot, and needs no such step.
func syncFolder(path string) {
	if folder, err := os.Open(path); err == nil {
		_ = folder.Sync()
		_ = folder.Close()
	}
}
