// Package output takes findings and activity to wherever the config sends them: standard output, sinks and
// evidence files.
package output

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/app/history"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/results/evidence"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Options configures an Output.
type Options struct {
	Config *config.Config
	Stdout io.Writer
	Log    zerolog.Logger
	// Version is the program's, for the formats that name their producer.
	Version string
	// Lossless makes Report wait for a slow reader or receiver. Without it Report only queues, and
	// what does not fit in a queue is counted and logged.
	Lossless bool
	// Interrupted, with Lossless, ends the waiting for receivers when it is done. It may be nil.
	Interrupted context.Context
	// DefaultSpool gives network sinks a spool in the data folder, unless the config sets one.
	DefaultSpool bool
	// Inherits says that the process before an upgrade may still have the spool. Findings then wait for TakeSpool.
	Inherits bool
	// InheritedSpool is that process's DefaultSpool.
	InheritedSpool string
	// History, if not nil, is told of every finding.
	History *history.History
}

// Output receives what an engine reports. It is safe for concurrent use.
type Output struct {
	options Options
	// dispatcher is nil if the output is lossless.
	dispatcher *dispatcher
	printer    *printer
	sinks      *sinks
	// evidence is nil if it is off.
	evidence *evidence.Writer
	lossLog  *zerolog.Logger
	// limitLogs holds a rate-limited zerolog.Logger for each rules.Limit that was reached.
	limitLogs sync.Map
	// events is the format.EventSet that any destination wants.
	events atomic.Uint32
	// spoolTaken is closed by endWait, once nothing waits for the spool.
	spoolTaken chan struct{}
	endWait    func()
	successor  atomic.Pointer[Successor]
}

// Stats describes each destination.
type Stats struct {
	// Overflow counts the findings that came faster than they could be rendered, and went out as counts.
	Overflow uint64
	Stdout   QueueStats
	Sinks    []sink.Stats
	// Evidence is nil if it is off.
	Evidence *evidence.Stats
}

// Open starts an Output. The caller must Close it.
func Open(options Options) (*Output, error) {
	if options.Interrupted == nil {
		options.Interrupted = context.Background()
	}
	o, cfg := &Output{options: options, lossLog: onceAMinute(options.Log)}, options.Config
	events, err := format.ParseEvents(cfg.Events)
	if err != nil {
		return nil, err
	}
	if cfg.Evidence.Dir != "" {
		o.evidence, err = evidence.Open(evidence.Options{
			Dir: cfg.Evidence.Dir, Budget: int64(cfg.Evidence.Size), Version: options.Version, Log: options.Log,
		})
		if err != nil {
			return nil, err
		}
	}
	if o.sinks, err = openSinks(&o.options); err != nil {
		return nil, errors.Join(err, o.closeEvidence(context.Background()))
	}
	o.spoolTaken = make(chan struct{})
	if o.endWait = sync.OnceFunc(func() { close(o.spoolTaken) }); !o.sinks.spoolElsewhere {
		o.endWait()
	}
	o.printer = newPrinter(options, events)
	o.updateEvents()
	if !options.Lossless {
		log, activityLog := onceAMinute(options.Log), onceAMinute(options.Log)
		o.dispatcher = startDispatcher(dispatchBytes, receivers{
			deliver: o.route,
			overflowed: func(faults uint64) {
				log.Error().Uint64("findings", faults).Msg("findings come faster than they can be written, so some are counted without their devices; this is logged once a minute")
			},
			activityDropped: func(event rules.Event, count int) {
				activityLog.Warn().Msg("activity events come faster than they can be written, so some are dropped; this is logged once a minute")
				o.dropActivity(event, count)
			},
		})
		if o.sinks.spoolElsewhere {
			o.dispatcher.setBound(upgradeBytes)
		}
	}
	return o, nil
}

// EngineOptions returns the options of an engine that has the config's policy and reports here.
func (o *Output) EngineOptions() rules.Options {
	cfg := o.options.Config
	options := rules.Options{
		Policy: cfg.Policy(), Limits: cfg.Limits.EngineLimits, Sensor: cfg.Sensor,
		Report: o.Report, LimitReached: o.limitReached,
	}
	// A reload may give a proxy's sink its first events.
	if o.wanted() != 0 || !o.options.Lossless {
		options.Observer = (*observer)(o)
	}
	switch {
	case o.evidence != nil:
		options.Trail = max(cfg.Limits.Trail, evidence.Trail)
	case cfg.Verbose && isText(cfg):
		options.Trail = cfg.Limits.Trail
	}
	return options
}

// Report hands a finding to every destination.
func (o *Output) Report(finding rules.Finding) {
	if o.options.History != nil {
		o.options.History.Add(&finding)
	}
	if o.dispatcher != nil {
		o.dispatcher.offer(&finding)
		return
	}
	o.printer.print(&finding)
	o.sinks.current().Send(o.options.Interrupted, finding)
	if o.evidence != nil && finding.Count == 0 {
		o.evidence.Send(finding)
	}
}

// offer renders an item into the queue of each destination, and waits for none.
func (o *Output) offer(it item) {
	if it.activity != nil {
		defer o.survive("event", it.activity.ID, "a bug lost an activity event")
		o.printer.printActivity(it.activity)
		o.sinks.offerActivity(it.activity)
		return
	}
	finding := it.finding
	defer o.survive("finding", finding.ID, "a bug lost a finding")
	o.printer.print(finding)
	o.sinks.offer(finding)
	if o.evidence != nil && finding.Count == 0 {
		o.evidence.Offer(*finding)
	}
}

// survive is deferred. An event is built from what a device sent, and none is worth the proxy's connections.
func (o *Output) survive(key, id, message string) {
	if cause := recover(); cause != nil {
		o.lossLog.Error().Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).Str(key, id).Msg(message)
	}
}

// Reload replaces the sinks and their folding with those of cfg. On an error the old ones stay.
func (o *Output) Reload(cfg *config.Config) error {
	defer o.updateEvents()
	return o.sinks.reload(cfg)
}

// Reopen makes each file sink open its path anew.
func (o *Output) Reopen() { o.sinks.current().Reopen() }

// Stats returns the counts so far.
func (o *Output) Stats() Stats {
	stats := Stats{Sinks: o.sinks.current().Stats()}
	if o.dispatcher != nil {
		stats.Overflow, stats.Stdout = o.dispatcher.overflow(), o.printer.queue.Stats()
	}
	if o.evidence != nil {
		stats.Evidence = new(o.evidence.Stats())
	}
	return stats
}

// Close writes what is left, or gives up when ctx ends. Its error says what was not delivered.
func (o *Output) Close(ctx context.Context) error {
	if o.endWait(); o.dispatcher != nil {
		o.dispatcher.close()
	}
	// The other queues work on while the sinks are waited for.
	return errors.Join(o.sinks.close(ctx), o.closeEvidence(ctx), o.printer.close(ctx))
}

func (o *Output) closeEvidence(ctx context.Context) error {
	if o.evidence == nil {
		return nil
	}
	return o.evidence.Close(ctx)
}

func (o *Output) limitReached(limit rules.Limit) {
	stored, known := o.limitLogs.Load(limit)
	if !known {
		stored, _ = o.limitLogs.LoadOrStore(limit, onceAMinute(o.options.Log))
	}
	stored.(*zerolog.Logger).Warn().Str("setting", "limits."+string(limit)).
		Msg("reached a limit of our own, so some traffic is judged less closely; this is logged once a minute")
}

func onceAMinute(log zerolog.Logger) *zerolog.Logger {
	return new(log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}))
}
