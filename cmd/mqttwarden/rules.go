package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/app/explain"
	"github.com/mqttwarden/mqttwarden/internal/app/output"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

var (
	rulesFormat  = setting{flag: "format", key: "format", usage: "write `FORMAT`: text (the default) or json"}
	rulesFormats = []string{"text", "json"}
)

func rulesCommand() *cli.Command {
	return &cli.Command{
		Name:      "rules",
		Usage:     "list the rules with the action in force, or explain one",
		ArgsUsage: "[RULE | STATEMENT]",
		Description: "RULE is an ID such as second-connect. STATEMENT is one of the standard's, such as MQTT-3.1.0-2, " +
			"or a section number as a finding cites it. The action shown is the one under --config and --mode.",
		Flags:  settingFlags(settingGroup{settings: []setting{configFile, modeFlag, uniqueFlag, dryRunFlag, rulesFormat}}),
		Action: showRules,
	}
}

func showRules(c *cli.Context) error {
	if c.NArg() > 1 {
		return hint.With(errors.New("name one rule or statement at a time"), helpHint(c))
	}
	cfg, err := loadConfigWithoutLists(c)
	if err != nil {
		return err
	}
	// The file's format is that of findings, and says nothing about this list.
	format := strings.ToLower(cmp.Or(rulesFormat.assignment(c).Values...))
	if c.IsSet("format") && !slices.Contains(rulesFormats, format) {
		return fmt.Errorf("--format: rules are listed as text or json, not %q", format)
	}
	page, err := rulesPage(cfg, c.Args().First())
	if err != nil {
		return err
	}
	if format == "json" {
		encoder := json.NewEncoder(c.App.Writer)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(page)
	}
	_, err = io.WriteString(c.App.Writer, page.Text(output.StyleFor(cfg, c.App.Writer)))
	return err
}

// statementID matches "MQTT-3.1.0-2" and "3.1.2.11", also as they are pasted from the standard.
var statementID = regexp.MustCompile(`(?i)^\[?(?:MQTT-|§ ?|section )?(\d+(?:\.\d+)*(?:-\d+)?)\]?$`)

func rulesPage(cfg *config.Config, name string) (explain.Page, error) {
	list := explain.Rules(cfg)
	if name == "" {
		return list, nil
	}
	if number := statementID.FindStringSubmatch(name); number != nil {
		return list.Statement(number[1])
	}
	rule, err := cfg.RuleNamed(name)
	if err != nil {
		return nil, err
	}
	return list.Rule(rule.ID), nil
}
