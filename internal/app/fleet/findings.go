package fleet

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/database"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// maxUnsavedFindings bounds those that wait for the database, and those in memory that have their trails.
const maxUnsavedFindings = 4096

// Finding is a finding with its device, and the packets that followed it. Its Event must not be changed.
type Finding = database.Finding

// findings is a devices.FindingKeeper.
type findings struct {
	size  int
	saved bool
	total atomic.Int64
	// lost counts those that came faster than they could be saved.
	lost atomic.Uint64

	mu sync.Mutex
	// recent and unsaved have the oldest first. byID has those of recent.
	recent, unsaved []*keptFinding
	byID            map[string]*keptFinding
}

type keptFinding struct {
	Finding
	// queued says that it is in unsaved.
	queued bool
}

func newFindings(size int, saved bool) *findings {
	return &findings{size: size, saved: saved, byID: map[string]*keptFinding{}}
}

func (fs *findings) Add(f *rules.Finding, deviceID string, accepted bool) {
	fs.total.Add(int64(f.Faults()))
	kept := &keptFinding{Finding: Finding{Event: format.NewEvent(f), Device: deviceID, Accepted: accepted}}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.byID[f.ID] != nil {
		return // the process before an upgrade has saved it, and sent it too
	}
	fs.recent, fs.byID[f.ID] = append(fs.recent, kept), kept
	if old := len(fs.recent) - 1 - maxUnsavedFindings; old >= 0 {
		event := *fs.recent[old].Event
		event.Trail = nil
		fs.recent[old].Event, fs.recent[old].Sequel = &event, nil
	}
	fs.forget(len(fs.recent) - fs.size)
	if !fs.queue(kept) {
		fs.lost.Add(1)
	}
}

// forget drops the oldest n.
func (fs *findings) forget(n int) {
	for ; n > 0; n-- {
		delete(fs.byID, fs.recent[0].ID)
		fs.recent[0], fs.recent = nil, fs.recent[1:]
	}
}

// queue reports false if there is no room. Those whom no broker has accepted get only half of it.
func (fs *findings) queue(kept *keptFinding) bool {
	switch {
	case !fs.saved || kept.queued:
	case len(fs.unsaved) >= maxUnsavedFindings || !kept.Accepted && len(fs.unsaved) >= maxUnsavedFindings/2:
		return false
	default:
		fs.unsaved, kept.queued = append(fs.unsaved, kept), true
	}
	return true
}

func (fs *findings) Accept(findingID, deviceID string) {
	fs.change(findingID, func(f *Finding) { f.Device, f.Accepted = deviceID, true })
}

func (fs *findings) addSequel(findingID string, packets []rules.Summary) {
	fs.change(findingID, func(f *Finding) { f.Sequel = packets })
}

func (fs *findings) change(findingID string, edit func(*Finding)) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if kept := fs.byID[findingID]; kept != nil {
		// Saved again without its trail, it would lose more than it gains.
		if edit(&kept.Finding); len(kept.Trail) > 0 || len(fs.recent) <= maxUnsavedFindings {
			fs.queue(kept)
		}
	}
}

func (fs *findings) takeUnsaved(limit int) (list []Finding) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	taken := fs.unsaved[:min(limit, len(fs.unsaved))]
	for _, kept := range taken {
		list, kept.queued = append(list, kept.Finding), false
	}
	fs.unsaved = slices.Delete(fs.unsaved, 0, len(taken))
	return list
}

// saveAll is for a database that has started anew.
func (fs *findings) saveAll() {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, kept := range slices.Backward(fs.recent) {
		fs.queue(kept)
	}
}

// restore takes those of an earlier run, the newest first.
func (fs *findings) restore(earlier []Finding) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	var list []*keptFinding
	for _, f := range slices.Backward(earlier) {
		if fs.byID[f.ID] == nil {
			kept := &keptFinding{Finding: f}
			list, fs.byID[f.ID] = append(list, kept), kept
		}
	}
	fs.recent = append(list, fs.recent...)
	fs.forget(len(fs.recent) - fs.size)
}

func (fs *findings) expire(before time.Time) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for len(fs.recent) > 0 && fs.recent[0].Time.Before(before) {
		fs.forget(1)
	}
}

func (fs *findings) newestFirst() []Finding {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	list := make([]Finding, len(fs.recent))
	for i, kept := range fs.recent {
		list[len(list)-1-i] = kept.Finding
	}
	return list
}

func (fs *findings) find(id string) (f Finding, found bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if kept := fs.byID[id]; kept != nil {
		return kept.Finding, true
	}
	return f, false
}
