// Package output takes findings to wherever the config sends them: standard output, sinks and
// evidence files. It also makes the log.
package output

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Options configures an Output.
type Options struct {
	Config *config.Config
	Stdout io.Writer
	Log    zerolog.Logger
	// Version is the program's, for the formats that name their producer.
	Version string
	// Lossless makes Report wait for a slow reader. Without it Report never blocks, and what does
	// not fit in a queue is dropped, counted and logged.
	Lossless bool
}

// Output receives what an engine reports. It is safe for concurrent use.
type Output struct {
	options Options
	printer *printer
	// limitLogs holds a rate-limited zerolog.Logger for each rules.Limit that was reached.
	limitLogs sync.Map
}

// Open starts an Output. The caller must Close it.
func Open(options Options) (*Output, error) {
	return &Output{options: options, printer: newPrinter(options)}, nil
}

// EngineOptions returns the options of an engine that has the config's policy and reports here.
func (o *Output) EngineOptions() rules.Options {
	cfg := o.options.Config
	options := rules.Options{
		Policy: cfg.Policy(), Limits: cfg.Limits.EngineLimits, Sensor: cfg.Sensor,
		Report: o.Report, LimitReached: o.limitReached,
	}
	if cfg.Verbose {
		options.Trail = cfg.Limits.Trail
	}
	return options
}

// Report hands a finding to every destination.
func (o *Output) Report(finding rules.Finding) {
	o.printer.print(&finding)
}

// Close writes what is left, or gives up when ctx ends. Its error says what was not delivered.
func (o *Output) Close(ctx context.Context) error {
	return errors.Join(o.printer.close(ctx))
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
