// Package analyze is the body of the analyze command. It reads captures or an interface, sends the
// findings where the config says, and ends with the summary and the result files.
package analyze

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/app/logging"
	"github.com/mqttwarden/mqttwarden/internal/app/output"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/results/summary"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/pcap"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// interruptedDelivery is how long the sinks still get after Ctrl-C.
	interruptedDelivery = 3 * time.Second
	// gcPercent keeps the heap near what is live. That costs little, since a frame allocates nothing.
	gcPercent = 40
)

// Options describes one run. Errors name each path by its flag.
type Options struct {
	Config *config.Config
	// ConfigPath is where Config came from, if anywhere, so that no result overwrites it.
	ConfigPath string
	// Captures names files and folders, or "-" for Stdin. If Live is set, Interface is watched instead.
	Captures  []string
	Live      bool
	Interface string
	// KeyLog is the path of a file of TLS secrets.
	KeyLog string
	Limits pcap.Limits

	// Summary, Report and JUnit are the paths of the result files that are wanted, or "-" for Stdout.
	Summary, Report, JUnit string
	// FailOn is the lowest severity that fails the run.
	FailOn rules.Severity

	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Log            zerolog.Logger
	Version        string
}

// analysis is one call of Run.
type analysis struct {
	Options
	results *results
	bar     *progressBar
	summary *summary.Run
}

// Run reads to the end of the input or of ctx, and reports whether a finding reached FailOn. Input with
// no MQTT in it is an error.
func Run(ctx context.Context, options Options) (failed bool, err error) {
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(gcPercent))
	}
	a, reading, done, err := newAnalysis(options)
	if err != nil {
		return false, err
	}
	defer done()
	if a.results, err = openResults(&a.Options); err != nil {
		return false, err
	}
	defer a.results.close()
	for _, warning := range a.Config.RuleWarnings() {
		a.Log.Warn().Msg(warning)
	}
	if slices.ContainsFunc(a.Config.Overrides, func(o config.Override) bool { return len(o.Listener) > 0 }) {
		a.Log.Warn().Msg("a capture has no listeners, so the overrides that name one do not apply")
	}
	if err := a.run(ctx, reading); err != nil {
		return false, err
	}
	return a.summary.Worst >= a.FailOn, nil
}

// newAnalysis also returns how to read the input, but for the engine's options. done closes the key log.
func newAnalysis(options Options) (a *analysis, reading pcap.Options, done func(), err error) {
	a = &analysis{Options: options, bar: newProgressBar(options.Stderr), summary: summary.New()}
	reading = pcap.Options{Limits: a.Limits, BrokerName: brokerName(a.Config), Warn: a.warn, Progress: a.bar.show}
	if a.KeyLog == "" {
		return a, reading, func() {}, nil
	}
	keyLog, err := openKeyLog(a.KeyLog)
	if err != nil {
		return nil, reading, nil, err
	}
	reading.KeyLog = keyLog
	return a, reading, func() { _ = keyLog.Close() }, nil
}

// brokerName returns upstream.name, unless the config's listeners lead to different brokers.
func brokerName(cfg *config.Config) string {
	name := cfg.Upstream.Name
	for i, l := range cfg.Listeners {
		if i > 0 && l.Upstream.Name != name {
			return ""
		}
		name = l.Upstream.Name
	}
	return name
}

func openKeyLog(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("--keylog: %s is a folder", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--keylog: %w", err)
	}
	return file, nil
}

func (a *analysis) run(ctx context.Context, options pcap.Options) error {
	out, err := output.Open(output.Options{
		Config: a.Config, Stdout: a.Stdout, Log: a.Log, Version: a.Version,
		// A live interface cannot be made to wait.
		Lossless: !a.Live, Interrupted: ctx,
	})
	if err != nil {
		return err
	}
	options.Rules = out.EngineOptions()
	options.Rules.Report = func(finding rules.Finding) {
		a.bar.clear()
		a.summary.Add(&finding)
		a.results.add(finding)
		out.Report(finding)
	}
	logFailure := logging.RuleFailures(a.Log)
	options.Rules.RuleFailed = func(ruleID, connID string, err error) {
		if errors.Is(err, rules.ErrNotCaptured) {
			a.summary.AddUnjudged(ruleID)
			return
		}
		a.bar.clear()
		a.summary.AddRuleError(ruleID)
		logFailure(ruleID, connID, err)
	}
	a.results.attach(&options.Rules, &a.Config.Limits)
	analyzer, err := pcap.New(options)
	if err != nil {
		return errors.Join(err, deliver(ctx, out))
	}
	problem := a.read(ctx, analyzer)
	a.summary.Finish(analyzer.Close())
	a.summary.UniqueTopics = a.Config.UniqueTopics()
	if a.Config.Repairs() {
		a.summary.Repair = summary.NewRepair(a.summary.Repairs)
	}
	a.bar.clear()
	if problem == nil && a.summary.Packets == 0 && a.summary.Findings == 0 {
		problem = a.summary.NoMQTT()
	}
	return a.conclude(errors.Join(problem, deliver(ctx, out)))
}

func (a *analysis) read(ctx context.Context, analyzer *pcap.Analyzer) error {
	if name := a.Interface; a.Live {
		return analyzer.Watch(ctx, name, func() { a.Log.Info().Str("interface", name).Msg("watching; Ctrl-C ends with the summary") })
	}
	var err error
	piped := slices.Equal(a.Captures, []string{"-"})
	if piped {
		err = analyzer.Read(ctx, "-", a.Stdin)
	} else {
		err = analyzer.ReadFiles(ctx, a.Captures...)
	}
	switch {
	case errors.Is(err, pcap.ErrNotCapture):
		return hint.With(err, "give a file as tcpdump -w or Wireshark saves it")
	case !errors.Is(err, context.Canceled):
		return err
	case piped:
		return nil // That is how a live pipe is ended.
	}
	return errors.New("interrupted: the rest of the capture was not read")
}

// deliver waits for standard output and the sinks.
func deliver(interrupted context.Context, out *output.Output) error {
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	defer context.AfterFunc(interrupted, func() { time.AfterFunc(interruptedDelivery, giveUp) })()
	return out.Close(ctx)
}

func (a *analysis) conclude(problem error) error {
	if problem != nil {
		a.summary.Problem = config.HideSecrets(problem, append([]string{a.Interface}, a.Captures...)).Error()
	}
	if len(a.summary.Files) > 0 {
		a.printSummary()
	}
	return errors.Join(problem, a.results.write(a.summary))
}

// printSummary follows the findings if they are text. A machine format has standard output to itself.
func (a *analysis) printSummary() {
	w, s := a.Stdout, a.summary
	if a.Config.Format != "" && a.Config.Format != "text" {
		if w = a.Stderr; a.Config.Log.Format == "json" {
			line := a.Log.Info().Uint64("frames", s.Frames).Uint64("connections", s.Connections).Uint64("packets", s.Packets).
				Uint64("findings", s.Findings).Strs("not_inspected", s.Omissions())
			if s.Repair != nil {
				line.Interface("repair", s.Repair)
			}
			line.Msg("summary")
			return
		}
	}
	_, _ = io.WriteString(w, s.Text(output.StyleFor(a.Config, w))) // A failing standard output is reported with the findings.
}

func (a *analysis) warn(message string) {
	a.bar.clear()
	a.summary.Warnings = append(a.summary.Warnings, message)
	a.Log.Warn().Msg(message)
}
