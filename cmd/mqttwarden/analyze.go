package main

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
	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/app/output"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/results/summary"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/pcap"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	statusFindings = exitStatus(1)
	// interruptedDelivery is how long the sinks still get after Ctrl-C.
	interruptedDelivery = 3 * time.Second
	// gcPercent keeps the heap near what is live. That costs little, since a frame allocates nothing.
	gcPercent = 40
)

func analyzeCommand() *cli.Command {
	const results, limits = "Results", "Limits"
	defaults := pcap.DefaultLimits()
	return &cli.Command{
		Name:      "analyze",
		Usage:     "judge the MQTT connections in packet captures, or on a mirror port",
		UsageText: "mqttwarden analyze [flags] CAPTURE...\nmqttwarden analyze [flags] --interface NAME",
		Description: "A CAPTURE is a pcap or pcapng file (plain, gzip, zstd or bzip2), a folder of them, or - for standard input. " +
			"Several are read as one capture, in order of time. With --mode enforce or strict, findings say what would be killed. " +
			"The exit status is 0 for no findings, 1 for findings, and 2 if the job could not be done or there was no MQTT.",
		Flags: append(settingFlags(judgeSettings, sinkSettings, logSettings),
			&cli.StringFlag{Name: "interface", Aliases: []string{"i"}, Usage: "watch the network interface `NAME`, or any, until Ctrl-C (Linux)"},
			&cli.StringFlag{Name: "keylog", Usage: "decrypt TLS with the secrets in `FILE`, as SSLKEYLOGFILE writes them"},
			&cli.StringFlag{Name: "summary", Category: results, Usage: "write the counts, and what was not inspected, as JSON to `FILE`"},
			&cli.StringFlag{Name: "report", Category: results, Usage: "write one self-contained HTML page to `FILE`"},
			&cli.StringFlag{Name: "junit", Category: results, Usage: "write a test case for each rule as JUnit XML to `FILE`"},
			&cli.StringFlag{Name: "fail-on", Category: results, Usage: "exit 1 only from `SEVERITY` up: low (the default), medium, high or critical"},
			&cli.IntFlag{Name: "max-open", Category: limits, Value: defaults.Connections, Usage: "follow at most `N` open MQTT connections"},
			&cli.IntFlag{Name: "max-other-flows", Category: limits, Value: defaults.OtherFlows, Usage: "remember at most `N` TCP flows that are not known to be MQTT"},
			&cli.IntFlag{Name: "max-held-mib", Category: limits, Value: defaults.HeldBytes >> 20, Usage: "let at most `N` MiB wait behind holes"},
		),
		Action: runAnalyze,
	}
}

// analysis is one run of the command.
type analysis struct {
	c       *cli.Context
	cfg     *config.Config
	log     zerolog.Logger
	failOn  rules.Severity
	results *results
	bar     *progressBar
	summary *summary.Run
}

func runAnalyze(c *cli.Context) error {
	a := &analysis{c: c, failOn: rules.Low, summary: summary.New()}
	err := a.checkArguments()
	if err != nil {
		return err
	}
	if a.cfg, err = loadConfig(c); err != nil {
		return err
	}
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(gcPercent))
	}
	a.log, a.bar = newLogger(c, a.cfg), newProgressBar(c.App.ErrWriter)
	options := pcap.Options{
		Limits:     pcap.Limits{Connections: c.Int("max-open"), OtherFlows: c.Int("max-other-flows"), HeldBytes: c.Int("max-held-mib") << 20},
		BrokerName: brokerName(a.cfg),
		Warn:       a.warn,
		Progress:   a.bar.show,
	}
	if path := c.String("keylog"); path != "" {
		keyLog, err := openKeyLog(path)
		if err != nil {
			return err
		}
		defer func() { _ = keyLog.Close() }()
		options.KeyLog = keyLog
	}
	if a.results, err = openResults(c, a.failOn); err != nil {
		return err
	}
	defer a.results.close()
	return a.run(options)
}

func (a *analysis) checkArguments() error {
	const largestLimit = 1<<31 - 1
	c := a.c
	switch live := c.IsSet("interface"); {
	case live && c.NArg() > 0:
		return errors.New("give either captures or --interface, not both")
	case !live && c.NArg() == 0:
		return hint.With(errors.New("no capture was given"),
			"name a file or a folder, or - for standard input", "record one with: tcpdump -i any -w site.pcap tcp port 1883")
	}
	for flag, most := range map[string]int{"max-open": largestLimit, "max-other-flows": largestLimit, "max-held-mib": largestLimit >> 20} {
		if n := c.Int(flag); n < 1 || n > most {
			return fmt.Errorf("--%s: %d is not between 1 and %d", flag, n, most)
		}
	}
	if c.IsSet("fail-on") {
		if err := a.failOn.UnmarshalText([]byte(c.String("fail-on"))); err != nil {
			return fmt.Errorf("--fail-on: %w", err)
		}
	}
	return nil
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

func (a *analysis) run(options pcap.Options) error {
	out, err := output.Open(output.Options{
		Config: a.cfg, Stdout: a.c.App.Writer, Log: a.log, Version: a.c.App.Version,
		// A live interface cannot be made to wait.
		Lossless: !a.c.IsSet("interface"), Interrupted: a.c.Context,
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
	a.results.askForTrails(&options.Rules, a.cfg.Limits.Trail)
	analyzer, err := pcap.New(options)
	if err != nil {
		return errors.Join(err, a.deliver(out))
	}
	problem := a.read(analyzer)
	a.summary.Summary = analyzer.Close()
	a.bar.clear()
	if problem == nil && a.summary.Packets == 0 && a.summary.Findings == 0 {
		problem = a.summary.NoMQTT()
	}
	return a.conclude(errors.Join(problem, a.deliver(out)))
}

func (a *analysis) read(analyzer *pcap.Analyzer) error {
	ctx, paths := a.c.Context, a.c.Args().Slice()
	if name := a.c.String("interface"); a.c.IsSet("interface") {
		return analyzer.Watch(ctx, name, func() { a.log.Info().Str("interface", name).Msg("watching; Ctrl-C ends with the summary") })
	}
	var err error
	piped := slices.Equal(paths, []string{"-"})
	if piped {
		err = analyzer.Read(ctx, "-", a.c.App.Reader)
	} else {
		err = analyzer.ReadFiles(ctx, paths...)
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
func (a *analysis) deliver(out *output.Output) error {
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	defer context.AfterFunc(a.c.Context, func() { time.AfterFunc(interruptedDelivery, giveUp) })()
	return out.Close(ctx)
}

func (a *analysis) conclude(problem error) error {
	if problem != nil {
		a.summary.Problem = config.HideSecrets(problem, a.c.Args().Slice()).Error()
	}
	if len(a.summary.Files) > 0 {
		a.printSummary()
	}
	if err := errors.Join(problem, a.results.write(a.cfg, a.summary)); err != nil {
		return err
	}
	if a.summary.Worst >= a.failOn {
		return statusFindings
	}
	return nil
}

// printSummary follows the findings if they are text. A machine format has standard output to itself.
func (a *analysis) printSummary() {
	w, s := a.c.App.Writer, a.summary
	if a.cfg.Format != "" && a.cfg.Format != "text" {
		if w = a.c.App.ErrWriter; a.cfg.Log.Format == "json" {
			a.log.Info().Uint64("frames", s.Frames).Uint64("connections", s.Connections).Uint64("packets", s.Packets).
				Uint64("findings", s.Findings).Strs("not_inspected", s.Omissions()).Msg("summary")
			return
		}
	}
	_, _ = io.WriteString(w, s.Text(output.StyleFor(a.cfg, w))) // A failing standard output is reported with the findings.
}

func (a *analysis) warn(message string) {
	a.bar.clear()
	a.summary.Warnings = append(a.summary.Warnings, message)
	a.log.Warn().Msg(message)
}
