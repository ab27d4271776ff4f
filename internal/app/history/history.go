// Package history counts what a running proxy has found and whom it has killed, for its metrics and admin pages.
package history

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// A device is killed repeatedly if it was killed RepeatKills times within repeatWindow.
const (
	RepeatKills  = 5
	repeatWindow = 10 * time.Minute
)

// killGeneration bounds each of the two tables of killed devices.
const killGeneration = 10_000

// Class is what findings are counted by. None of it comes from the wire.
type Class struct {
	Rule       string
	Severity   rules.Severity
	Confidence rules.Confidence
}

// Tally counts findings, and those of them that killed or would have.
type Tally struct{ Findings, Kills, WouldKill uint64 }

// KilledDevice is a device that was killed repeatedly, as of its latest kill.
type KilledDevice struct {
	ClientID   string    `json:"client_id,omitempty"`
	Username   string    `json:"username,omitempty"`
	ClientAddr string    `json:"client_addr"`
	Rule       string    `json:"rule"`
	Time       time.Time `json:"time"`
	Kills      uint64    `json:"kills"`

	// latest is a ring of the times of its last kills.
	latest [RepeatKills]time.Time
}

type deviceKey struct{ clientID, username, address string }

// History counts findings, and remembers the devices that were killed. It is
// bounded, and safe for concurrent use.
type History struct {
	mu      sync.Mutex
	tallies map[Class]Tally
	// When killed is full it becomes killedBefore, so a device that keeps returning is never forgotten.
	killed, killedBefore map[deviceKey]*KilledDevice
}

// New returns an empty History.
func New() *History {
	h := &History{tallies: map[Class]Tally{}, killed: map[deviceKey]*KilledDevice{}}
	// A count that is absent until its first finding would hide that finding from a rate.
	for _, rule := range rules.All() {
		h.tallies[Class{rule.ID, rule.Severity, rules.Certain}] = Tally{}
		h.tallies[Class{rule.ID, rule.Severity, rules.Suspected}] = Tally{}
	}
	return h
}

// Add records a finding, whose texts the engine has cut.
func (h *History) Add(finding *rules.Finding) {
	faults := uint64(finding.Faults())
	class := Class{finding.Rule, finding.Severity, finding.Confidence}
	h.mu.Lock()
	defer h.mu.Unlock()
	tally := h.tallies[class]
	tally.Findings += faults
	if finding.WouldKill {
		tally.WouldKill += faults
	}
	if finding.Killed() {
		tally.Kills += faults
		h.addKill(finding)
	}
	h.tallies[class] = tally
}

func (h *History) addKill(f *rules.Finding) {
	key := deviceKey{clientID: f.ClientID, username: f.Username}
	if f.ClientID == "" {
		key.address = f.ClientAddr.Addr().String()
	}
	device := h.killed[key]
	if device == nil {
		device = cmp.Or(h.killedBefore[key], &KilledDevice{ClientID: f.ClientID, Username: f.Username})
		delete(h.killedBefore, key)
		if len(h.killed) >= killGeneration {
			h.killedBefore, h.killed = h.killed, map[deviceKey]*KilledDevice{}
		}
		h.killed[key] = device
	}
	device.ClientAddr, device.Rule, device.Time = f.ClientAddr.String(), f.Rule, f.Time.UTC()
	device.latest[device.Kills%RepeatKills] = f.Time
	device.Kills++
}

// Tallies returns the counts so far.
func (h *History) Tallies() map[Class]Tally {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.tallies)
}

// RepeatedlyKilled returns the devices that are being killed again and again, the worst first.
func (h *History) RepeatedlyKilled(now time.Time) []KilledDevice {
	devices := []KilledDevice{}
	h.mu.Lock()
	for _, table := range []map[deviceKey]*KilledDevice{h.killed, h.killedBefore} {
		for _, device := range table {
			if oldest := device.latest[device.Kills%RepeatKills]; now.Sub(oldest) <= repeatWindow {
				devices = append(devices, *device)
			}
		}
	}
	h.mu.Unlock()
	slices.SortFunc(devices, func(a, b KilledDevice) int {
		return cmp.Or(cmp.Compare(b.Kills, a.Kills), cmp.Compare(a.ClientID, b.ClientID))
	})
	return devices
}
