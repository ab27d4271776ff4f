package fleet

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// slowWrite and slowLoad are how long a batch and the first reading may take before the database counts as failing.
const slowWrite, slowLoad = 10 * time.Second, time.Minute

// The states of the database.
const (
	DatabaseOff     = "off"
	DatabaseLoading = "loading"
	DatabaseOK      = "ok"
	DatabaseFailing = "failing"
)

// DatabaseStatus tells how the database is doing.
type DatabaseStatus struct {
	State string `json:"state"`
	// Error says why it is failing, or else that it was damaged and has started anew.
	Error string `json:"error,omitempty"`
	Bytes int64  `json:"bytes"`
	// Dropped counts the findings and connections that came faster than it took them.
	Dropped uint64 `json:"dropped"`
}

// Database returns its status.
func (f *Fleet) Database() DatabaseStatus {
	if f.saver == nil {
		return DatabaseStatus{State: DatabaseOff}
	}
	h := &f.saver.health
	h.mu.Lock()
	defer h.mu.Unlock()
	status := DatabaseStatus{State: DatabaseOK, Error: h.damage, Bytes: h.size.Load(), Dropped: f.lost()}
	if h.err != nil {
		status.State, status.Error = DatabaseFailing, h.err.Error()
	} else if !h.worked {
		status.State = DatabaseLoading
	}
	return status
}

func (f *Fleet) lost() uint64 { return f.findings.lost.Load() + f.table.UnsavedLost() }

// health logs each change in how the database is doing, and a lasting failure once a minute.
type health struct {
	log  zerolog.Logger
	size atomic.Int64

	mu     sync.Mutex
	err    error
	worked bool
	damage string
	logged time.Time
	// told says that the log has err, so it must have the recovery too.
	told bool
}

func (h *health) note(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch h.err, h.worked = err, h.worked || err == nil; {
	case err == nil && h.told:
		h.log.Info().Msg("the database works again")
		h.told = false
	case err != nil && time.Since(h.logged) >= time.Minute:
		h.log.Error().Err(err).Msg("the database fails, so a restart would lose what is new; traffic and the admin server go on, and it is tried again")
		h.logged, h.told = time.Now(), true
	}
}

// watch tells of work that hangs. Call its result when the work is over.
func (h *health) watch(work string, patience time.Duration) (over func() bool) {
	return time.AfterFunc(patience, func() { h.note(fmt.Errorf("%s has taken over %s", work, patience)) }).Stop
}

func (h *health) noteDamage(err error, aside string) {
	h.log.Error().Err(err).Str("moved_to", aside).Msg("the database is damaged; a new one starts with what is in memory")
	h.mu.Lock()
	defer h.mu.Unlock()
	h.damage = fmt.Sprintf("%v; it was moved to %s, and a new one started", err, aside)
}
