package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/app/node"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

func proxyCommand() *cli.Command {
	return &cli.Command{
		Name:      "proxy",
		Usage:     "stand between devices and their broker, and flag or kill the faulty ones",
		UsageText: "mqttwarden proxy --upstream HOST:PORT [--listen HOST:PORT] [--mode MODE] [flags]",
		Description: "Findings go to standard output: as text on a terminal, and else as JSON lines. The log goes to standard error. " +
			"SIGHUP reloads the mode, dry_run, rules, overrides, sinks and certificates. SIGTERM and SIGINT write what is left and exit 0.",
		Flags:  settingFlags(proxySettings...),
		Before: noArguments,
		Action: runProxy,
	}
}

func runProxy(c *cli.Context) error {
	// A reader of our output that goes away must not take the fleet's connections with it.
	signal.Ignore(syscall.SIGPIPE)
	reloads, stops := make(chan os.Signal, 1), make(chan os.Signal, 2)
	signal.Notify(reloads, syscall.SIGHUP)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(reloads)
	defer signal.Stop(stops)

	running, err := node.Start(node.Options{
		Load:    proxyLoader(c),
		Version: c.App.Version, Stdout: c.App.Writer, Stderr: c.App.ErrWriter,
	})
	if err != nil {
		return hint.With(err, listenHint(err))
	}
	// A reload reads files, which can hang. That must not hold up the exit.
	go func() {
		for {
			select {
			case <-reloads:
				running.Reload()
			case <-c.Done():
				return
			}
		}
	}()
	<-c.Done()

	patience, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	go onSecondSignal(patience, stops, giveUp)
	running.Stop(patience)
	return nil
}

// onSecondSignal lets a second Ctrl-C cut a drain short. Signals close together count as one, since
// wrappers such as timeout(1) send theirs twice.
func onSecondSignal(ctx context.Context, signals <-chan os.Signal, act func()) {
	const together = 100 * time.Millisecond
	for first := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			if time.Since(first) > together {
				act()
			}
		}
	}
}

func listenHint(err error) string {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return "stop what has the port, or choose another"
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return "that address is not one of this host's: listen on one that is, or on 0.0.0.0 for all"
	default:
		return ""
	}
}
