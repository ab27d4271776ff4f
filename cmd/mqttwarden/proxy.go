package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mqttwarden/mqttwarden/internal/app/node"
	"github.com/mqttwarden/mqttwarden/internal/app/upgrade"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

func proxyCommand() *cli.Command {
	return &cli.Command{
		Name:      "proxy",
		Usage:     "stand between devices and their broker, and flag faults, repair duplicates or kill the faulty",
		UsageText: "mqttwarden proxy --upstream HOST:PORT [--listen HOST:PORT] [--mode MODE] [--unique FILTER] [flags]",
		Description: "Findings go to standard output: as text on a terminal, and else as JSON lines. The log goes to standard error. " +
			"SIGHUP reloads the mode, dry_run, rules, custom rules, lists, overrides, sinks and certificates. " +
			"SIGUSR2 starts the binary anew and hands over to it, with no connection dropped. SIGTERM and SIGINT write what is left and exit 0.",
		Flags:  settingFlags(proxySettings...),
		Before: noArguments,
		Action: runProxy,
	}
}

// proxyGCPercent is below Go's 100, since handshakes would otherwise double the memory of idle connections with
// their garbage. Forwarding makes next to none, and so does not pay for it.
const proxyGCPercent = 25

func runProxy(c *cli.Context) error {
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(proxyGCPercent))
	}
	// A reader of our output that goes away must not take the fleet's connections with it.
	signal.Ignore(syscall.SIGPIPE)
	reloads, upgrades, stops := make(chan os.Signal, 1), make(chan os.Signal, 1), make(chan os.Signal, 2)
	signal.Notify(reloads, syscall.SIGHUP)
	upgrade.Notify(upgrades)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(reloads)
	defer signal.Stop(upgrades)
	defer signal.Stop(stops)

	running, err := startNode(c)
	if err != nil {
		return err
	}
	// A reload reads files, which can hang. That must not hold up the exit, nor an upgrade the emergency stop.
	go onEach(c.Context, reloads, running.Reload)
	go onEach(c.Context, upgrades, running.Upgrade)
	select {
	case <-c.Done():
	case <-running.Done():
	}

	patience, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	go onSecondSignal(patience, stops, giveUp)
	running.Stop(patience)
	return nil
}

func startNode(c *cli.Context) (*node.Node, error) {
	predecessor, err := upgrade.Inherit()
	if err != nil {
		return nil, err
	}
	file := &proxyConfig{c: c}
	if predecessor != nil {
		file.inherited = predecessor.Config
	}
	running, err := node.Start(node.Options{
		Load: proxyLoader(c, file.read), ConfigFile: file.describe, Command: upgrade.OwnCommand(), Predecessor: predecessor,
		Version: c.App.Version, Stdout: c.App.Writer, Stderr: c.App.ErrWriter,
	})
	switch {
	case err == nil:
		return running, nil
	case predecessor == nil:
		return nil, hint.With(err, listenHint(err))
	}
	// The old process logs it. A caret under a quoted line means nothing there.
	cause, _, _ := strings.Cut(config.HideSecrets(err, slices.Concat(os.Args, variableValues())).Error(), "\n ")
	if errors.Is(err, syscall.EADDRINUSE) {
		cause += "; an address that keeps its port and changes its host needs a restart"
	}
	if predecessor.Fail(errors.New(cause)) {
		return nil, exitStatus(statusFailed)
	}
	return nil, err
}

func onEach(ctx context.Context, signals <-chan os.Signal, act func()) {
	for {
		select {
		case <-signals:
			act()
		case <-ctx.Done():
			return
		}
	}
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
