package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/app/analyze"
	"github.com/mqttwarden/mqttwarden/internal/app/inventory"
	"github.com/mqttwarden/mqttwarden/internal/app/output"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

const deviceNameHelp = "NAME is a client identifier, or the address of a device that has none. A CAPTURE is as for analyze. "

func devicesCommand() *cli.Command {
	return &cli.Command{
		Name:      "devices",
		Usage:     "list the devices in captures or behind a running proxy, or show one",
		UsageText: "mqttwarden devices [flags] [NAME] CAPTURE...\nmqttwarden devices [flags] --admin ADDRESS [NAME]",
		Description: deviceNameHelp + "A device's page has its connections and why each ended, its topics and whether " +
			"their payloads repeat, its subscriptions and its findings.",
		Flags: append(sourceFlags(),
			&cli.StringFlag{Name: "search", Usage: "list those with these `WORDS` in their name, user, address, topics or rules"},
			&cli.StringFlag{Name: "state", Usage: "list those in `STATE`: " + strings.Join(devices.States(), ", ")},
			&cli.StringFlag{Name: "sort", Usage: "list them by `KEY`: " + strings.Join(devices.Sorts(), ", ")},
		),
		Action: func(c *cli.Context) error {
			for flag, allowed := range map[string][]string{"state": devices.States(), "sort": devices.Sorts()} {
				if value := c.String(flag); c.IsSet(flag) && !slices.Contains(allowed, value) {
					return hint.With(fmt.Errorf("--%s: unknown value %q", flag, value), "it is one of "+strings.Join(allowed, ", "))
				}
			}
			options, name, err := chooseSource(c, false)
			if err != nil {
				return err
			}
			return inventory.Devices(c.Context, options, devices.Query{Name: name, Search: c.String("search"), State: c.String("state"), Sort: c.String("sort")})
		},
	}
}

func traceCommand() *cli.Command {
	return &cli.Command{
		Name:      "trace",
		Usage:     "follow one device's packets, in captures or as they pass a running proxy",
		UsageText: "mqttwarden trace [flags] NAME CAPTURE...\nmqttwarden trace [flags] --admin ADDRESS NAME",
		Description: deviceNameHelp + "No payload or password is shown. A live trace waits for a device that is offline, " +
			"never holds up its packets, and says how many lines it missed.",
		Flags: sourceFlags(),
		Action: func(c *cli.Context) error {
			options, name, err := chooseSource(c, true)
			if err != nil {
				return err
			}
			return inventory.Trace(c.Context, options, name)
		},
	}
}

var captureFlags = []string{"mode", "unique", "broker-name", "keylog"}

func sourceFlags() []cli.Flag {
	judging := slices.DeleteFunc(allSettings(), func(s setting) bool { return !slices.Contains(captureFlags, s.flag) })
	return append(settingFlags(
		settingGroup{settings: []setting{configFile, rulesFormat, {flag: "color", usage: "`WHEN` to use colour: auto, always or never"}}},
		settingGroup{title: "A running proxy", settings: []setting{
			{flag: "admin", usage: "ask the admin server at `ADDRESS`, or at a URL"},
			{flag: "admin-token-file", usage: "show it the bearer token in `FILE`"},
		}},
		settingGroup{title: "Captures", settings: judging},
	), &cli.StringFlag{Name: "keylog", Category: "Captures", Usage: "decrypt TLS with the secrets in `FILE`, as SSLKEYLOGFILE writes them"})
}

// chooseSource reads the arguments and the flags that devices and trace share.
func chooseSource(c *cli.Context, needsName bool) (options inventory.Options, name string, err error) {
	// Here --admin may be a URL, and the file's format is that of findings.
	cfg, err := config.Load(configPath(c), slices.DeleteFunc(assignments(c), func(a config.Assignment) bool {
		return a.Key == "format" || a.Key == "admin.listen"
	})...)
	if err != nil {
		return options, "", err
	}
	format := strings.ToLower(cmp.Or(rulesFormat.assignment(c).Values...))
	if c.IsSet("format") && !slices.Contains(rulesFormats, format) {
		return options, "", fmt.Errorf("--format: %s writes text or json, not %q", c.Command.Name, format)
	}
	options = inventory.Options{JSON: format == "json", Style: output.StyleFor(cfg, c.App.Writer), Options: analyze.Options{
		Config: cfg, KeyLog: c.String("keylog"), Stdin: c.App.Reader, Stdout: c.App.Writer, Stderr: c.App.ErrWriter, Log: newLogger(c, cfg),
	}}
	args, address := c.Args().Slice(), cmp.Or(cmp.Or(setting{flag: "admin"}.assignment(c).Values...), cfg.Admin.Listen)
	// An address from the config or a variable gives way to a capture.
	if !c.IsSet("admin") && (address == "" || len(args) > 1 || !needsName && slices.ContainsFunc(args, isCapture)) {
		name, options.Captures = splitName(args, needsName)
		if len(options.Captures) == 0 {
			return options, "", hint.With(errors.New("no capture was given"), "name a file or a folder, or a running proxy with --admin ADDRESS", helpHint(c))
		}
	} else {
		if len(args) > 1 {
			return options, "", hint.With(errors.New("with --admin, give one device's name and no capture"), helpHint(c))
		}
		if i := slices.IndexFunc(captureFlags, c.IsSet); i >= 0 {
			return options, "", hint.With(fmt.Errorf("--%s is for captures: a running proxy has its own settings", captureFlags[i]), helpHint(c))
		}
		token, err := cfg.AdminToken()
		if err != nil {
			return options, "", err
		}
		if options.Proxy, err = inventory.NewProxy(address, token); err != nil {
			return options, "", err
		}
		name = c.Args().First()
	}
	if needsName && name == "" {
		return options, "", hint.With(errors.New("no device was named"), `"mqttwarden devices" lists them`, helpHint(c))
	}
	return options, name, nil
}

func isCapture(arg string) bool {
	_, err := os.Stat(arg)
	return arg == "-" || err == nil || errors.Is(err, fs.ErrPermission)
}

// splitName takes the first or the last argument for the name, if no file has it. A lone one is a capture.
func splitName(args []string, needsName bool) (name string, captures []string) {
	switch last := len(args) - 1; {
	case last < 0 || last == 0 && (!needsName || isCapture(args[0])):
		return "", args
	case isCapture(args[0]) && !isCapture(args[last]):
		return args[last], args[:last]
	case needsName || !isCapture(args[0]):
		return args[0], args[1:]
	default:
		return "", args
	}
}
