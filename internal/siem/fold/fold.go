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

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/rules"
)

// The defaults of a Config.
const (
	defaultFirst    = 5
	defaultInterval = time.Minute
	defaultDevices  = 50_000
)

// maxTallyBytes bounds the open counts together, whatever names the devices choose. It has room for
// the default number of devices with ordinary names.
const maxTallyBytes = 48 << 20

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
	// tallyBytes is what the open counts hold.
	tallyBytes, maxTallyBytes int
}

// New returns a Folder that gives each count to emit, during the call that ends its interval.
func New(config Config, emit func(*format.Event)) *Folder {
	f := &Folder{emit: emit, entries: map[key]*list.Element{}, maxTallyBytes: maxTallyBytes}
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

// Add reports whether a finding passes. If not, it is part of a later count. Findings come out of
// order, since many are dated when a wait ran out: a late one joins the interval that is under way.
func (f *Folder) Add(finding *rules.Finding) (pass bool) {
	f.advanceTo(finding.Time)
	e := f.entryFor(keyOf(finding))
	e.active = true
	if e.passed < f.config.First {
		e.passed++
		return true
	}
	f.tallyBytes -= e.tally.memory()
	if e.tally == nil {
		e.tally = newTally(finding)
	}
	e.tally.add(finding)
	for f.tallyBytes += e.tally.memory(); f.tallyBytes > f.maxTallyBytes; {
		f.remove(f.order.Front())
	}
	return false
}

// Advance takes the wall clock's time, and ends the intervals that are over.
func (f *Folder) Advance(now time.Time) {
	// Findings go by the wall clock, so the monotonic reading is dropped.
	if now = now.Round(0); f.now.Sub(now) > max(f.config.Interval, time.Minute) {
		// The clock was set back, and no interval would end for that long.
		f.Flush()
		f.now = now
	}
	f.advanceTo(now)
}

// advanceTo ends the intervals that are over by now. It ignores a time earlier than the latest seen.
func (f *Folder) advanceTo(now time.Time) {
	if now.After(f.now) {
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
			// Every other entry is due sooner, since this runs before an entry is made.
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
		f.tallyBytes -= e.tally.memory()
		f.emit(e.tally.event())
		e.tally = nil
	}
}

// keyOf includes every field that a filter or a total may use. So a device's first kills pass even if
// its flagged findings are being folded, and a count of kills holds only kills.
func keyOf(finding *rules.Finding) key {
	address := ""
	if finding.ClientID == "" {
		address = finding.ClientAddr.Addr().Unmap().String()
	}
	verdict := []byte{byte(finding.Severity), byte(finding.Confidence), byte(finding.Sender), byte(finding.Action), 0, 0}
	if finding.WouldKill {
		verdict[4] = 1
	}
	if finding.WouldRepair {
		verdict[5] = 1
	}
	// A count shows one remedy or cause for all its findings.
	remedy, _ := finding.Details["repair"].(string)
	cause, _ := finding.Details["not_repaired"].(string)
	return digest(finding.Rule, string(verdict), remedy, cause, finding.Username, finding.ClientID, address)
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
