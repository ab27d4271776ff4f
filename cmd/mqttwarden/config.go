package main

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

func configCommand() *cli.Command {
	return &cli.Command{
		Name:   "config",
		Usage:  "check a config file",
		Action: chooseCommand,
		Subcommands: []*cli.Command{{
			Name:      "check",
			Usage:     "validate a config file, and the lists, certificates and secrets that it names",
			ArgsUsage: "FILE",
			Description: "Prints what the file sets and exits 0, or names the line at fault and exits 2. " +
				"It opens no port and contacts nothing, so it is safe beside a running proxy. " +
				"It also takes the flags and variables of the proxy command, to check them with the file.",
			Flags: append(settingFlags(settingGroup{settings: allSettings(), hidden: true}),
				boolFlag{&cli.BoolFlag{Name: "skip-files", Usage: "do not read the files that it names, as on a build machine"}}),
			Action: checkConfig,
		}},
	}
}

func checkConfig(c *cli.Context) error {
	paths := c.Args().Slice()
	if path := configPath(c); len(paths) == 0 && path != "" {
		paths = []string{path}
	}
	if len(paths) == 0 || slices.Contains(paths, "") {
		return hint.With(errors.New("no file to check"), `run "mqttwarden config check FILE"`)
	}
	for _, path := range paths {
		cfg, err := config.LoadWithoutLists(path, assignments(c)...)
		if err != nil {
			return err
		}
		var warnings []string
		if err = cfg.CheckTLS(); err == nil && !c.Bool("skip-files") {
			warnings, err = cfg.CheckFiles(time.Now())
		}
		if err != nil {
			return err
		}
		if _, err := io.WriteString(c.App.Writer, describeConfig(path, cfg, slices.Concat(cfg.Review().Warnings, warnings, strayVariables(cfg)))); err != nil {
			return err
		}
	}
	return nil
}

// describeConfig shows how the file was understood, so that a value in the wrong place is noticed.
func describeConfig(path string, cfg *config.Config, warnings []string) string {
	var page terminal.Page
	page.Line(terminal.Safe(path) + " is valid")
	row := func(label, value string) { page.Row(label, terminal.Safe(value)) }
	row("mode", cfg.Mode.String())
	if cfg.DryRun {
		row("dry run", "nothing is killed or repaired, under any override")
	}
	for _, line := range cfg.DescribeLists() {
		row("list", line)
	}
	for _, line := range cfg.DescribeCustomRules() {
		row("custom rule", line)
	}
	for _, line := range cfg.Rules.Describe() {
		row("rule", line)
	}
	for _, override := range cfg.Overrides {
		row("override", override.String())
	}
	for _, listener := range cfg.Listeners {
		row("listener", listener.String())
	}
	row("events", strings.Join(cfg.Events, ", "))
	if len(cfg.Sinks) > 0 {
		row("sinks", strconv.Itoa(len(cfg.Sinks))+`; "mqttwarden test-sink" tries them`)
	}
	row("spool", cfg.Spool.Dir)
	if dirs, _ := cfg.DefaultSpools(); len(dirs) > 0 && cfg.HasNetworkSink() {
		row("spool", dirs[0])
	}
	row("evidence", cfg.Evidence.Dir)
	row("admin", cfg.Admin.Listen)
	if path, _ := cfg.DatabasePath(); cfg.Admin.Listen != "" {
		row("database", path)
	}
	for _, warning := range warnings {
		row("warning", warning)
	}
	return page.String()
}
