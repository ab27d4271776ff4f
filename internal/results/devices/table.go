package devices

import (
	"cmp"
	"container/list"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// DefaultMemory is the bound where Options sets none.
const DefaultMemory = 256 << 20

// Options configures a Table.
type Options struct {
	// Memory bounds it, in bytes. An eighth is for those whom no broker has accepted, so they push no device
	// out. A device with an open connection is never forgotten, but lists no new topic while there is no room.
	Memory int
	// Saved promises that the caller collects the Changes.
	Saved bool
	// Findings, if set, is told whose each finding is.
	Findings FindingKeeper
}

// FindingKeeper is called under the terms of rules.Options.Report.
type FindingKeeper interface {
	// Add must not keep f. accepted says that a broker has accepted its connection.
	Add(f *rules.Finding, deviceID string, accepted bool)
	// Accept says that the connection of an earlier finding has since been accepted, as this device.
	Accept(findingID, deviceID string)
}

// Table is a rules.Observer that remembers devices. It is safe for concurrent use.
type Table struct {
	options Options
	traces  atomic.Pointer[[]*trace]
	online  atomic.Int64
	// unsavedLost counts the connections that came faster than Changes took them.
	unsavedLost atomic.Uint64

	mu   sync.Mutex
	byID map[string]*record
	all  []*record
	// unaccepted also holds the connections that wait for their CONNACK.
	accepted, unaccepted pool
	forgotten            uint64
	// urgent holds the records with a change beyond their counts, the first in front.
	urgent list.List
	// sweep is the place in all from which Changes looks for changed counts.
	sweep int
}

// New returns an empty Table.
func New(options Options) *Table {
	t := &Table{options: options, byID: map[string]*record{}}
	memory := int64(cmp.Or(options.Memory, DefaultMemory))
	t.unaccepted.limit = memory / 8
	t.accepted.limit = memory - t.unaccepted.limit
	return t
}

// Attach adds the table to the observers of an engine.
func (t *Table) Attach(options *rules.Options) {
	options.Observer = rules.Observers(options.Observer, t)
}

// Online counts the devices with an open connection.
func (t *Table) Online() int { return int(t.online.Load()) }

// Forgotten counts the devices that were dropped for want of memory.
func (t *Table) Forgotten() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.forgotten
}

// Device returns the one with this ID.
func (t *Table) Device(id string) (d Device, found bool) {
	t.mu.Lock()
	r := t.byID[id]
	t.mu.Unlock()
	if r == nil {
		return d, false
	}
	return r.lockedSnapshot(), true
}

// All returns every device, by name.
func (t *Table) All() []Device {
	all, _ := t.List(Query{})
	return all
}

// Expire forgets the devices that have been offline since before a time.
func (t *Table) Expire(before time.Time) {
	for _, r := range t.records() {
		r.mu.Lock()
		old := !r.online() && r.lastSeen < before.UnixNano()
		r.mu.Unlock()
		if old {
			t.mu.Lock()
			if r.idle != nil {
				t.remove(r)
			}
			t.mu.Unlock()
		}
	}
}

// records returns a copy of the list, so that a search holds up no connection.
func (t *Table) records() []*record {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.all)
}

func (t *Table) poolOf(accepted bool) *pool {
	if accepted {
		return &t.accepted
	}
	return &t.unaccepted
}

// The methods below need the table's lock, and that of no record.

func (t *Table) insert(r *record) {
	t.byID[r.id], r.place = r, len(t.all)
	t.all = append(t.all, r)
}

// replace lists an accepted record in place of one under its name that never was.
func (t *Table) replace(unaccepted, r *record) {
	unaccepted.mu.Lock()
	r.mergeRefusals(unaccepted)
	r.unsaved = append(r.unsaved, copies(unaccepted.unsaved)...)
	unaccepted.mu.Unlock()
	t.remove(unaccepted)
	t.insert(r)
}

func (t *Table) remove(r *record) {
	last := t.all[len(t.all)-1]
	t.all[r.place], last.place = last, r.place
	t.all[len(t.all)-1] = nil
	t.all = t.all[:len(t.all)-1]
	delete(t.byID, r.id)
	t.markBusy(r)
	if r.urgent != nil {
		t.urgent.Remove(r.urgent)
		r.urgent = nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	t.unsavedLost.Add(uint64(len(r.unsaved)))
	r.release()
}

func (t *Table) markBusy(r *record) {
	if r.idle != nil {
		t.poolOf(r.accepted).idle.Remove(r.idle)
		r.idle = nil
	}
}

func (t *Table) markIdle(r *record) {
	t.markBusy(r)
	r.idle = t.poolOf(r.accepted).idle.PushFront(r)
}

func (t *Table) saveSoon(r *record) {
	if t.options.Saved && r.urgent == nil && t.byID[r.id] == r {
		r.urgent = t.urgent.PushBack(r)
	}
}

// noteChange has a record saved soon, and makes room for what it has gained.
func (t *Table) noteChange(r *record) {
	t.saveSoon(r)
	// The slack is for new topics, which cannot make room for themselves.
	for p := t.poolOf(r.accepted); p.used.Load() > p.limit/16*15 && p.idle.Len() > 0; t.forgotten++ {
		longestIdle, _ := p.idle.Back().Value.(*record)
		t.remove(longestIdle)
	}
}

func (t *Table) lockAndNoteChange(r *record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.noteChange(r)
}
