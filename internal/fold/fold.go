// Package fold keeps a device in a fault loop from flooding a receiver. For each rule and device,
// the first findings pass, and the rest become one count for each interval.
//
// It reads no clock, so a capture folds in its own time, and the same way each time.
package fold

import (
	"cmp"
	"container/list"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// The defaults of a Config.
const (
	defaultFirst    = 5
	defaultInterval = time.Minute
	defaultDevices  = 50_000
)

// Config tunes folding. A zero field takes its default.
type Config struct {
	// First is how many findings of a rule and device pass before folding starts.
	First int `yaml:"first"`
	// Interval is the time between counts. After one with no finding, the first ones pass again.
	Interval time.Duration `yaml:"interval"`
	// Devices bounds the pairs of rule and device that are followed. One more ends the oldest early.
	Devices int `yaml:"devices"`
}

// Validate reports a negative setting.
func (c Config) Validate() error {
	if c.First < 0 || c.Interval < 0 || c.Devices < 0 {
		return errors.New("fold: first, interval and devices must not be negative")
	}
	return nil
}

// key is a digest, so an entry's size does not follow the names that a device chooses.
type key [16]byte

type entry struct {
	key key
	// due is the end of the current interval.
	due    time.Time
	passed int
	// active says that the current interval has had a finding.
	active bool
	tally  *tally
}

// Folder folds a stream of findings. It is not safe for concurrent use.
type Folder struct {
	config  Config
	emit    func(*format.Event)
	entries map[key]*list.Element
	// order holds the entries by due time.
	order list.List
	now   time.Time
}

// New returns a Folder that gives each count to emit, during the call that ends its interval.
func New(config Config, emit func(*format.Event)) *Folder {
	f := &Folder{emit: emit, entries: map[key]*list.Element{}}
	f.Configure(config)
	return f
}

// Configure changes the settings. If they differ, what is counted so far is emitted first.
func (f *Folder) Configure(config Config) {
	config = Config{
		First:    cmp.Or(config.First, defaultFirst),
		Interval: cmp.Or(config.Interval, defaultInterval),
		Devices:  cmp.Or(config.Devices, defaultDevices),
	}
	if config != f.config {
		f.Flush()
		f.config = config
	}
}

// Add reports whether a finding passes. If not, it is part of a later count.
func (f *Folder) Add(finding *rules.Finding) (pass bool) {
	f.Advance(finding.Time)
	e := f.entryFor(keyOf(finding))
	e.active = true
	if e.passed < f.config.First {
		e.passed++
		return true
	}
	if e.tally == nil {
		e.tally = &tally{}
	}
	e.tally.add(finding)
	return false
}

// Advance tells the time, and ends the intervals that are over.
func (f *Folder) Advance(now time.Time) {
	if f.now.Sub(now) > max(f.config.Interval, time.Minute) {
		// This is no late finding. The clock was set back, and no interval would end for that long.
		f.Flush()
	}
	if len(f.entries) == 0 || now.After(f.now) {
		f.now = now
	}
	for front := f.order.Front(); front != nil; front = f.order.Front() {
		e := front.Value.(*entry)
		switch next := e.due.Add(f.config.Interval); {
		case e.due.After(f.now):
			return
		case e.active && next.After(f.now):
			f.report(e)
			e.due, e.active = next, false
			// Every other entry is due sooner, since Advance runs before an entry is made.
			f.order.MoveToBack(front)
		default:
			f.remove(front)
		}
	}
}

// Flush emits every count, and forgets all devices.
func (f *Folder) Flush() {
	for f.order.Len() > 0 {
		f.remove(f.order.Front())
	}
}

func (f *Folder) entryFor(k key) *entry {
	if element, ok := f.entries[k]; ok {
		return element.Value.(*entry)
	}
	if len(f.entries) >= f.config.Devices {
		f.remove(f.order.Front())
	}
	e := &entry{key: k, due: f.now.Add(f.config.Interval)}
	f.entries[k] = f.order.PushBack(e)
	return e
}

func (f *Folder) remove(element *list.Element) {
	e := f.order.Remove(element).(*entry)
	delete(f.entries, e.key)
	f.report(e)
}

func (f *Folder) report(e *entry) {
	if e.tally != nil {
		f.emit(e.tally.event())
		e.tally = nil
	}
}

func keyOf(finding *rules.Finding) key {
	address := ""
	if finding.ClientID == "" {
		address = finding.ClientAddr.Addr().Unmap().String()
	}
	return digest(finding.Rule, finding.Username, finding.ClientID, address)
}

// digest is collision resistant, or a device could hide its findings in another's count.
func digest(parts ...string) key {
	var room [256]byte
	input := room[:0]
	for _, part := range parts {
		input = append(binary.AppendUvarint(input, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(input)
	return key(sum[:])
}
