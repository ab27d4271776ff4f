package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/app/database"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
)

const (
	// batchRows bounds the devices of a batch, and its findings.
	batchRows = 500
	// saveInterval is the wait after a batch that was not full, and after a failure.
	saveInterval = time.Second
	// restFactor is how many times as long as a batch took the saver rests, so it takes a quarter of a core at most.
	restFactor = 3
	// A change in counts alone is saved every countsInterval for countedDevices, or in a large fleet for
	// as many as give each its turn within countsRound.
	countsInterval, countsRound, countedDevices = 5 * time.Second, 15 * time.Minute, 100
	// expiryInterval is also the longest time without a write, which tells when a crash was.
	expiryInterval = time.Minute
)

// saver runs the database.
type saver struct {
	fleet   *Fleet
	options database.Options
	// db is nil until it has been read.
	db atomic.Pointer[database.DB]
	// free is closed once it may be opened, tried after the first attempt to read it, and done once the saver has
	// ended with finalErr.
	free, tried, stop, done chan struct{}
	finalErr                error
	giveUp                  context.CancelFunc
	// leaving says that traffic goes on, so the last batches must not wait for the counts to stand still.
	leaving atomic.Bool
	// damage is what a reader has found.
	damage           atomic.Pointer[error]
	health           health
	lossLog, readLog zerolog.Logger

	// The saver's goroutine owns the rest. batch stays until it is written.
	batch database.Batch
	// restored has the devices that an upgrade or an unfinished load has added, and from when on the table has their
	// past. It is nil once the load is over.
	restored         map[string]time.Time
	counted, expired time.Time
	lost             uint64
}

func startSaver(f *Fleet, options database.Options) *saver {
	log := f.options.Log.With().Str("path", options.Path).Logger()
	onceAMinute := func() zerolog.Logger { return log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}) }
	s := &saver{
		fleet: f, options: options, restored: map[string]time.Time{}, counted: options.Started,
		free: make(chan struct{}), tried: make(chan struct{}), stop: make(chan struct{}), done: make(chan struct{}),
		health: health{log: log}, lossLog: onceAMinute(), readLog: onceAMinute(),
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.giveUp = cancel
	if !f.options.Inherits {
		close(s.free)
	}
	go s.run(ctx)
	return s
}

func (s *saver) run(ctx context.Context) {
	defer close(s.done)
	defer s.closeDB()
	if !s.awaitFree() {
		return
	}
	markTried := sync.OnceFunc(func() { close(s.tried) })
	for {
		began := time.Now()
		full, err := s.attempt(ctx, false)
		markTried()
		rest := min(restFactor*time.Since(began), 10*saveInterval)
		if !full || err != nil {
			rest = max(rest, saveInterval)
		}
		select {
		case <-time.After(rest):
		case <-s.stop:
			for full = true; full && s.finalErr == nil; {
				full, s.finalErr = s.attempt(ctx, true)
			}
			return
		}
	}
}

// awaitFree reports false if the saver is stopped while another process has the database.
func (s *saver) awaitFree() bool {
	select {
	case <-s.free:
	case <-s.stop:
	}
	select {
	case <-s.free:
		return true
	default:
		return false
	}
}

// attempt opens the database if need be, and writes one batch. full says that more is waiting.
func (s *saver) attempt(ctx context.Context, last bool) (full bool, err error) {
	defer func() {
		// A damaged file is input like any other, and none is worth the proxy's connections.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a bug: %v", cause)
		}
		if ctx.Err() == nil { // if not, close has given up, and says so
			s.health.note(err)
		}
	}()
	if damage := s.damage.Swap(nil); damage != nil {
		err = *damage
	} else {
		full, err = s.save(ctx, last)
	}
	if errors.Is(err, database.ErrDamaged) {
		if err = s.startAnew(err); err == nil {
			full, err = s.save(ctx, last)
		}
	}
	return full, err
}

func (s *saver) startAnew(damage error) error {
	s.closeDB()
	aside, err := database.SetAside(s.options.Path)
	if err != nil {
		return errors.Join(damage, err)
	}
	s.health.noteDamage(damage, aside)
	s.fleet.table.SaveAll()
	s.fleet.findings.saveAll()
	return nil
}

func (s *saver) closeDB() {
	if db := s.db.Swap(nil); db != nil {
		db.Close()
	}
}

func (s *saver) save(ctx context.Context, last bool) (full bool, err error) {
	now := time.Now()
	if s.db.Load() == nil {
		if err := s.open(ctx, now); err != nil {
			return false, err
		}
	}
	defer s.health.watch("a write", slowWrite)()
	db, expiring := s.db.Load(), now.Sub(s.expired) >= expiryInterval
	// First, so that whatever the time does not allow for is not taken for a crash.
	if last {
		if err := db.MarkStopped(ctx, now); err != nil {
			return false, err
		}
	}
	// Before the write, since it may be what makes room on a full disk.
	if expiring {
		if err := db.Expire(ctx, now); err != nil {
			return false, err
		}
	}
	whole := last && !s.leaving.Load()
	if s.batch.Len() == 0 {
		s.collect(now, whole, expiring || last)
	}
	if s.batch.Len() == 0 && !expiring {
		return false, nil
	}
	if err := db.Write(ctx, &s.batch, now); err != nil {
		return false, err
	}
	if expiring {
		s.expired = now
	}
	full, s.batch = whole && s.batch.Len() > 0 || max(len(s.batch.Devices), len(s.batch.Findings)) >= batchRows, database.Batch{}
	size, err := db.Shrink(ctx)
	s.health.size.Store(size)
	return full, err
}

func (s *saver) collect(now time.Time, allCounts, samples bool) {
	f, b := s.fleet, &s.batch
	b.Findings, b.Devices = f.findings.takeUnsaved(batchRows), f.table.Changes(batchRows)
	switch {
	case allCounts:
		b.Devices = append(b.Devices, f.table.CountChanges(batchRows-len(b.Devices))...)
	case now.Sub(s.counted) >= countsInterval:
		share := max(countedDevices, f.table.Online()/int(countsRound/countsInterval))
		b.Devices, s.counted = append(b.Devices, f.table.CountChanges(share)...), now
	}
	// An idle proxy leaves the disk alone.
	if b.Len() > 0 || samples {
		b.Samples = f.series.takeUnsaved()
	}
	if lost := f.lost(); lost > s.lost {
		s.lossLog.Warn().Uint64("dropped", lost-s.lost).
			Msg("findings or connections came faster than the database took them, so it lacks some; this is logged once a minute")
		s.lost = lost
	}
}

func (s *saver) open(ctx context.Context, now time.Time) error {
	defer s.health.watch("reading it", slowLoad)()
	db, err := database.Open(ctx, s.options)
	if err != nil {
		return err
	}
	// Nothing is written before all is read, or a device that is back would replace its own past.
	if s.restored != nil {
		if err := s.load(ctx, db, now); err != nil {
			db.Close()
			return err
		}
	}
	s.db.Store(db)
	return nil
}

func (s *saver) load(ctx context.Context, db *database.DB, now time.Time) error {
	f, oldest := s.fleet, now.Add(-s.options.Keep)
	findings, err := db.Findings(ctx, database.FindingQuery{Limit: f.options.RecentFindings})
	if err != nil {
		return err
	}
	f.findings.restore(findings)
	f.findings.expire(oldest)
	err = db.Devices(ctx, oldest, func(d *devices.Device) {
		if since, known := s.restored[d.ID]; !known || d.FirstSeen.Before(since) {
			s.restored[d.ID] = time.Time{}
			f.table.Restore(d)
		}
	})
	if err != nil {
		return err
	}
	samples, err := db.Samples(ctx, now.Add(-database.SampleAge))
	if err == nil {
		f.series.restore(samples)
		s.restored = nil
	}
	return err
}

func (s *saver) close(ctx context.Context) error {
	defer s.giveUp()
	close(s.stop)
	select {
	case <-s.done:
		return s.finalErr
	case <-ctx.Done():
		return errors.New("the database did not take the latest counts within shutdown_timeout")
	}
}

// read asks the database, if there is one. When that fails the answer is what could be read, and the failure is told.
func read[T any](ctx context.Context, s *saver, ask func(context.Context, *database.DB) ([]T, error)) []T {
	const patience = 2 * time.Second
	if s == nil {
		return nil
	}
	db := s.db.Load()
	if db == nil {
		return nil
	}
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	list, err := ask(bounded, db)
	switch {
	case err == nil || ctx.Err() != nil || s.db.Load() != db:
	case errors.Is(err, database.ErrDamaged):
		s.damage.Store(&err)
	default:
		s.readLog.Error().Err(err).Msg("the database could not be read, so an answer has only what is in memory")
	}
	return list
}
