// Package fleet keeps what the admin server shows of a proxy's devices: their table, the latest findings and
// the traffic over time. It saves them to a database from a goroutine of its own, and works without one.
package fleet

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/app/database"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Options describes a Fleet.
type Options struct {
	// Path is that of the database, or "" for none.
	Path string
	// Keep bounds the age of what is remembered, Size the database, and Memory the table of devices.
	Keep   time.Duration
	Size   int64
	Memory int
	// RecentFindings is how many findings stay in memory, and Trail how many packets lead to each.
	RecentFindings, Trail int
	// Inherits leaves the database alone until TakeDatabase, since the process before an upgrade has it.
	Inherits bool
	Log      zerolog.Logger
}

// Fleet is safe for concurrent use.
type Fleet struct {
	options  Options
	started  time.Time
	table    *devices.Table
	findings *findings
	series   series
	// saver is nil if there is no database.
	saver *saver

	stop    chan struct{}
	running sync.WaitGroup
	closing sync.Once
}

// New returns a Fleet, and starts to read its database. The caller must Close it.
func New(options Options) *Fleet {
	saved := options.Path != ""
	f := &Fleet{options: options, started: time.Now().UTC(), findings: newFindings(options.RecentFindings, saved), stop: make(chan struct{})}
	f.table = devices.New(devices.Options{Memory: options.Memory, Saved: saved, Findings: f.findings})
	if saved {
		f.saver = startSaver(f, database.Options{Path: options.Path, Keep: options.Keep, Size: options.Size, Started: f.started})
	}
	return f
}

// Attach has an engine tell the fleet of its traffic and its findings.
func (f *Fleet) Attach(options *rules.Options) {
	f.table.Attach(options)
	options.ThinTrail = options.Trail == 0 // whoever else has asked for trails wants them whole
	options.Trail, options.Sequel = max(options.Trail, f.options.Trail), f.findings.addSequel
}

// Measure samples a running proxy's counts until Close.
func (f *Fleet) Measure(engine func() rules.Stats, server func() proxy.Stats) {
	f.running.Go(func() {
		for expired := time.Now(); ; {
			end := time.Now().Truncate(sampleInterval).Add(sampleInterval)
			select {
			case <-time.After(time.Until(end)):
			case <-f.stop:
				f.sample(end, engine(), server())
				return
			}
			if f.sample(end, engine(), server()); time.Since(expired) >= expiryInterval {
				expired = time.Now()
				f.table.Expire(expired.Add(-f.options.Keep))
				f.findings.expire(expired.Add(-f.options.Keep))
			}
		}
	})
}

// Table has the devices.
func (f *Fleet) Table() *devices.Table { return f.table }

// Started is when this run began.
func (f *Fleet) Started() time.Time { return f.started }

// AwaitLoad waits a moment for the database to be read, so that an answer right after a restart is whole.
func (f *Fleet) AwaitLoad(ctx context.Context) {
	const patience = 2 * time.Second
	if f.saver == nil {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, f.started.Add(patience))
	defer cancel()
	select {
	case <-f.saver.tried:
	case <-ctx.Done():
	}
}

// Close saves what is left, or gives up when ctx ends. Call it once the engine has no connections. It does
// nothing after LeaveDatabase.
func (f *Fleet) Close(ctx context.Context) (err error) {
	f.closing.Do(func() {
		close(f.stop)
		if f.running.Wait(); f.saver != nil {
			err = f.saver.close(ctx)
		}
	})
	return err
}
