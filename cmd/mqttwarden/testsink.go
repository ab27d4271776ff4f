package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/siem/sink"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

func testSinkCommand() *cli.Command {
	others := func(s setting) bool { return !slices.Contains([]string{"config", "sink", "sensor"}, s.flag) }
	return &cli.Command{
		Name:      "test-sink",
		Usage:     "send a marked test event to each sink",
		UsageText: "mqttwarden test-sink --config FILE\nmqttwarden test-sink --sink URL...",
		Description: `The event has the rule "test-sink" and passes every filter. Each sink gets one attempt, and the spool ` +
			"is left alone, so this can run beside a proxy. The exit status is 2 if a sink failed.",
		Flags:  settingFlags(settingGroup{settings: slices.DeleteFunc(allSettings(), others)}),
		Action: testSinks,
	}
}

func testSinks(c *cli.Context) error {
	if c.Args().Present() {
		return hint.With(errors.New("test-sink takes no arguments"), "give a URL as --sink URL, or a file as --config FILE")
	}
	cfg, err := loadConfigWithoutLists(c)
	if err != nil {
		return err
	}
	if len(cfg.Sinks) == 0 {
		return hint.With(errors.New("there is no sink to test"), `give --sink URL, or a --config FILE that has "sinks"`)
	}
	results, err := sink.Probe(c.Context, cfg.SinkOptions(c.App.Version, newLogger(c, cfg)))
	if err != nil {
		return err
	}
	failures := 0
	for _, result := range results {
		if result.Err != nil {
			failures++
		}
		if _, err := io.WriteString(c.App.Writer, terminal.Safe(describeProbe(result))+"\n"); err != nil {
			return err
		}
	}
	if failures > 0 {
		return fmt.Errorf("%d of %d sinks failed", failures, len(results))
	}
	return nil
}

func describeProbe(r sink.Result) string {
	switch {
	case r.Err != nil:
		return fmt.Sprintf("FAILED  %s: %v", r.Sink, r.Err)
	case r.Confirmed:
		return fmt.Sprintf("ok      %s: took %s event %s in %s", r.Sink, r.Format, r.EventID, r.Took.Round(time.Millisecond))
	default:
		return fmt.Sprintf("sent    %s: %s event %s; syslog gives no receipt, so look for it there", r.Sink, r.Format, r.EventID)
	}
}
