// Mqttwarden finds the MQTT devices and brokers that break the protocol, live or in a capture.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
)

const programName = "mqttwarden"

// exitStatus is an error that sets the exit status and prints nothing.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// statusFailed is the exit status of any other error.
const statusFailed = 2

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// If the orderly end hangs, as on a reader that has stopped, another Ctrl-C must still work.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })
	status := run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	os.Exit(status)
}

// run is the whole program. It stops early when ctx ends.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	app := newApp()
	app.Reader, app.Writer, app.ErrWriter = stdin, stdout, stderr
	err := app.RunContext(ctx, append([]string{programName}, flagsFirst(app.Commands, helpAsFlag(args))...))
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	printError(stderr, config.HideSecrets(err, slices.Concat(args, variableValues())))
	return statusFailed
}

func newApp() *cli.App {
	app := &cli.App{
		Name:    programName,
		Usage:   "find the MQTT devices and brokers that break the protocol",
		Version: buildVersion(),
		UsageText: "mqttwarden proxy --listen 127.0.0.1:1884 --upstream broker:1883 [--mode enforce]\n" +
			"mqttwarden proxy --upstream broker:1883 --mode repair --unique 'meters/+/kwh'\n" +
			"mqttwarden analyze CAPTURE...\n" +
			"mqttwarden devices CAPTURE...\n" +
			"mqttwarden rules [RULE]",
		Description: "Run \"mqttwarden COMMAND --help\" for a command's flags. A flag that sets a key of the config has a variable too: " +
			"--tls-cert is MQTTWARDEN_TLS_CERT. A flag beats its variable, which beats the file.",
		Action:                    chooseCommand,
		HideHelpCommand:           true,
		OnUsageError:              usageError,
		ExitErrHandler:            func(*cli.Context, error) {}, // run decides the status
		DisableSliceFlagSeparator: true,                         // a sink's URL may hold commas
		Commands: []*cli.Command{
			proxyCommand(), analyzeCommand(), devicesCommand(), traceCommand(), rulesCommand(), configCommand(), testSinkCommand(),
			completionCommand(), manCommand(), versionCommand(),
		},
	}
	explainUsageErrors(app.Commands)
	return app
}

func printError(w io.Writer, err error) {
	var text strings.Builder
	for line := range strings.SplitSeq(err.Error(), "\n") {
		if !strings.HasPrefix(line, " ") { // an indented line quotes the input
			text.WriteString(programName + ": ")
		}
		text.WriteString(terminal.Safe(line) + "\n")
	}
	for _, next := range hint.Of(err) {
		fmt.Fprintf(&text, "  hint: %s\n", terminal.Safe(next))
	}
	_, _ = io.WriteString(w, text.String()) // there is nowhere left to say so
}
