package fleet

import (
	"context"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/database"
)

// This file passes the database on in an upgrade. The devices go ahead of it, through devices.Inherited.

// Saved says what a database has of the devices that an old process has sent.
type Saved struct {
	// Path is that of the database whose past they include, or "" if they include none.
	Path string
	// Whole says that it has their latest too.
	Whole bool
	// Findings, the newest first, and Samples are those in memory, unless the new process's database has them.
	Findings []Finding
	Samples  []database.Sample
}

// LeaveDatabase saves the findings and connections that wait, and unlocks the database. The table goes on. The
// counts of the devices that are online are for the new process to save, in the database at next.
func (f *Fleet) LeaveDatabase(next string, move bool) (saved Saved) {
	const patience = 3 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if f.saver != nil {
		f.saver.leaving.Store(true)
	}
	if saved.Whole = f.Close(ctx) == nil; f.saver != nil && f.saver.awaitEnd(patience) {
		saved.Path = f.options.Path
	}
	if move && saved.Whole && saved.Path != "" {
		if err := database.Move(saved.Path, next); err != nil {
			f.options.Log.Warn().Err(err).Msg("cannot move the database to the folder of the new first listener, so older connections and findings stay behind")
		} else {
			saved.Path = next
		}
	}
	if !saved.Whole || saved.Path != next || next == "" {
		saved.Findings, saved.Samples = f.findings.newestFirst(), f.series.all()
	}
	return saved
}

// awaitEnd reports whether the database has ever worked.
func (s *saver) awaitEnd(patience time.Duration) (worked bool) {
	select {
	case <-s.done: // a write that was given up has the lock until then
	case <-time.After(patience):
	}
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	return s.health.worked
}

// TakeDatabase starts to read and write it, given when each device that the old process has sent was first seen.
// Call it once, and only with Options.Inherits.
func (f *Fleet) TakeDatabase(saved Saved, sent map[string]time.Time) {
	f.findings.restore(saved.Findings)
	f.series.inherit(saved.Samples)
	if f.saver == nil {
		return
	}
	same := saved.Path == f.options.Path
	if same {
		for id := range sent {
			sent[id] = time.Time{}
		}
	}
	if f.saver.restored = sent; !same || !saved.Whole {
		f.table.SaveAll()
		f.findings.saveAll()
	}
	close(f.saver.free)
}
