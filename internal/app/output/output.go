// Package output takes findings to wherever the config sends them: standard output, sinks and
// evidence files.
package output

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/app/history"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/results/evidence"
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
	var err error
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
	o.printer = newPrinter(options)
	if !options.Lossless {
		log := onceAMinute(options.Log)
		o.dispatcher = startDispatcher(dispatchBytes, o.offer, func(faults uint64) {
			log.Error().Uint64("findings", faults).Msg("findings come faster than they can be written, so some are counted without their devices; this is logged once a minute")
		})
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

// offer renders a finding into the queue of each destination, and waits for none.
func (o *Output) offer(finding *rules.Finding) {
	// A finding is built from what a device sent, and none is worth the proxy's connections.
	defer func() {
		if cause := recover(); cause != nil {
			o.lossLog.Error().Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).Str("finding", finding.ID).Msg("a bug lost a finding")
		}
	}()
	o.printer.print(finding)
	o.sinks.offer(finding)
	if o.evidence != nil && finding.Count == 0 {
		o.evidence.Offer(*finding)
	}
}

// Reload replaces the sinks and their folding with those of cfg. On an error the old ones stay.
func (o *Output) Reload(cfg *config.Config) error { return o.sinks.reload(cfg) }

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
	if o.dispatcher != nil {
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
