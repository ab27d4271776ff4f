package fleet

import (
	"context"
	"time"
)

// This file passes the database on in an upgrade. The devices go ahead of it, through devices.Inherited.

// Saved says what a database has of the devices that an old process has sent.
type Saved struct {
	// Path is that of the database whose past they include, or "" if they include none.
	Path string
	// Whole says that it has their latest too.
	Whole bool
}

// LeaveDatabase saves the findings and connections that wait, and unlocks the database. The table goes on. The
// counts of the devices that are online are for the new process to save.
func (f *Fleet) LeaveDatabase() (saved Saved) {
	const patience = 3 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if f.saver != nil {
		f.saver.leaving.Store(true)
	}
	if saved.Whole = f.Close(ctx) == nil; f.saver == nil {
		return saved
	}
	select {
	case <-f.saver.done: // a write that was given up has the lock until then
	case <-time.After(patience):
	}
	h := &f.saver.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.worked {
		saved.Path = f.options.Path
	}
	return saved
}

// TakeDatabase starts to read and write it, given the IDs of the devices that the old process has sent. Call it
// once, and only with Options.Inherits.
func (f *Fleet) TakeDatabase(saved Saved, sent map[string]bool) {
	if f.saver == nil {
		return
	}
	same := saved.Path == f.options.Path
	if same {
		f.saver.restored = sent
	}
	if !same || !saved.Whole {
		f.table.SaveAll()
	}
	close(f.saver.free)
}
