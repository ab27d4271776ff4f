package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/app/analyze"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/pcap"
	"github.com/mqttwarden/mqttwarden/rules"
)

const statusFindings = exitStatus(1)

func analyzeCommand() *cli.Command {
	const results, limits = "Results", "Limits"
	defaults := pcap.DefaultLimits()
	return &cli.Command{
		Name:      "analyze",
		Usage:     "judge the MQTT connections in packet captures, or on a mirror port",
		UsageText: "mqttwarden analyze [flags] CAPTURE...\nmqttwarden analyze [flags] --interface NAME",
		Description: "A CAPTURE is a pcap or pcapng file (plain, gzip, zstd or bzip2), a folder of them, or - for standard input. " +
			"Several are read as one capture, in order of time. With --mode enforce or strict, findings say what would be killed, " +
			"and with --mode repair and --unique, which duplicates would be stopped. " +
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

func runAnalyze(c *cli.Context) error {
	if err := checkAnalyzeArguments(c); err != nil {
		return err
	}
	failOn := rules.Low
	if c.IsSet("fail-on") {
		if err := failOn.UnmarshalText([]byte(c.String("fail-on"))); err != nil {
			return fmt.Errorf("--fail-on: %w", err)
		}
	}
	cfg, err := loadConfig(c)
	if err != nil {
		return err
	}
	failed, err := analyze.Run(c.Context, analyze.Options{
		Config: cfg, ConfigPath: configPath(c),
		Captures: c.Args().Slice(), Live: c.IsSet("interface"), Interface: c.String("interface"), KeyLog: c.String("keylog"),
		Limits:  pcap.Limits{Connections: c.Int("max-open"), OtherFlows: c.Int("max-other-flows"), HeldBytes: c.Int("max-held-mib") << 20},
		Summary: c.String("summary"), Report: c.String("report"), JUnit: c.String("junit"), FailOn: failOn,
		Stdin: c.App.Reader, Stdout: c.App.Writer, Stderr: c.App.ErrWriter, Log: newLogger(c, cfg), Version: c.App.Version,
	})
	if failed {
		return statusFindings
	}
	return err
}

func checkAnalyzeArguments(c *cli.Context) error {
	const largestLimit = 1<<31 - 1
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
	return nil
}
