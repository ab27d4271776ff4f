// Package node runs one proxy with all that belongs to it: it starts the parts in order, reloads
// their settings, and stops them without losing a finding.
package node

import (
	"cmp"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/app/admin"
	"github.com/mqttwarden/mqttwarden/internal/app/history"
	"github.com/mqttwarden/mqttwarden/internal/app/logging"
	"github.com/mqttwarden/mqttwarden/internal/app/output"
	"github.com/mqttwarden/mqttwarden/internal/cluster/store"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/text/terminal"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	logQueueBytes = 1 << 20
	// logPatience is how long the exit waits for standard error, after the shutdown timeout.
	logPatience = 300 * time.Millisecond
	// signOffPatience is how long a failed start has to leave the store. Other nodes would trust no
	// record until its lease ran out.
	signOffPatience = time.Second
)

// Options describes a Node.
type Options struct {
	// Load returns the settings, at the start and at each Reload.
	Load           func() (*config.Config, error)
	Version        string
	Stdout, Stderr io.Writer
}

// Node is a running proxy.
type Node struct {
	options Options
	// initial holds the settings that only a restart changes, and current all others.
	initial *settings
	current atomic.Pointer[settings]

	log      zerolog.Logger
	logQueue *output.Queue
	output   *output.Output
	history  *history.History
	engine   *rules.Engine
	server   *proxy.Server
	// store and admin are nil if they are off.
	store *store.Store
	admin *admin.Server
}

// Start loads the settings and serves devices until Stop. On an error nothing stays running.
func Start(options Options) (*Node, error) {
	n := &Node{options: options}
	var err error
	if n.initial, err = n.load(); err != nil {
		return nil, err
	}
	n.initial.review = n.initial.Review()
	n.current.Store(n.initial)
	n.startLog()
	for _, step := range []func() error{n.bindAdmin, n.openOutput, n.startEngine, n.startServer} {
		if err := step(); err != nil {
			n.release(signOffPatience)
			return nil, err
		}
	}
	if n.admin != nil {
		n.admin.Serve(n)
	}
	n.log.Info().Str("version", options.Version).Stringer("mode", n.initial.Mode).Bool("dry_run", n.initial.DryRun).
		Str("sensor", n.initial.Sensor).Msg("started")
	n.warnOfRisks(n.initial)
	return n, nil
}

// formatFor returns text for a person at a terminal, and JSON for a program.
func formatFor(w io.Writer) string {
	if terminal.IsTerminal(w) {
		return "text"
	}
	return "json"
}

func (n *Node) startLog() {
	cfg, stderr := n.initial.Config, n.options.Stderr
	n.logQueue = output.NewQueue(stderr, logQueueBytes, func(dropped uint64) {
		n.log.Warn().Uint64("dropped", dropped).Msg("standard error has caught up; it missed some lines of this log")
	})
	settings := config.Log{Level: cfg.Log.Level, Format: cmp.Or(cfg.Log.Format, formatFor(stderr))}
	n.log = logging.New(n.logQueue, settings, output.StyleFor(cfg, stderr))
}

func (n *Node) bindAdmin() (err error) {
	if address := n.initial.Admin.Listen; address != "" {
		n.history = history.New(n.initial.Limits.RecentFindings)
		n.admin, err = admin.Listen(address, n.log)
	}
	return err
}

func (n *Node) openOutput() (err error) {
	n.output, err = output.Open(output.Options{
		Config: n.initial.Config, Stdout: n.options.Stdout, Log: n.log, Version: n.options.Version, History: n.history,
		DefaultSpool: true,
	})
	return err
}

func (n *Node) startEngine() (err error) {
	options := n.output.EngineOptions()
	if n.initial.Store.URL == "" {
		n.engine, err = rules.New(options)
		return err
	}
	storeOptions, err := n.initial.StoreOptions()
	if err != nil {
		return err
	}
	storeOptions.Log = n.log
	shared, err := store.New(storeOptions)
	if err != nil {
		return err
	}
	options.Store = shared
	if n.engine, err = rules.New(options); err != nil {
		return err
	}
	n.store = shared
	shared.Start(n.engine.SetSeed)
	return nil
}

func (n *Node) startServer() (err error) {
	n.server, err = proxy.Start(proxy.Config{
		Engine: n.engine, Log: n.log, Listeners: n.initial.listeners,
		Limits: n.initial.Limits.ProxyLimits, Portable: n.initial.Portable,
	})
	return err
}

// Stop drains for as long as the settings and ctx allow, ends every connection, and then writes
// what is left within the shutdown timeout.
func (n *Node) Stop(ctx context.Context) {
	cfg := n.current.Load()
	if cfg.Drain > 0 {
		n.log.Info().Stringer("up_to", cfg.Drain).Msg("draining: no new devices are accepted; a second signal ends the wait")
		ctx, cancel := context.WithTimeout(ctx, cfg.Drain)
		defer cancel()
		if err := n.server.Drain(ctx); err != nil {
			n.log.Info().Msg("closing the connections that remain")
		}
	}
	deadline := time.Now().Add(cfg.ShutdownTimeout)
	n.server.Close()
	n.release(time.Until(deadline))
}

// release closes whichever parts were started, other than the server.
func (n *Node) release(timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if n.store != nil {
		// Its answers bring the last findings, and the output needs time to write them.
		firstHalf, cancel := context.WithTimeout(ctx, timeout/2)
		defer cancel()
		n.store.AwaitAnswers(firstHalf)
	}
	var closing sync.WaitGroup
	closeWithin := func(closePart func(context.Context) error, failure string) {
		closing.Go(func() {
			// If the server never started, nothing was lost, and the cause is the error to show.
			if err := closePart(ctx); err != nil && n.server != nil {
				n.log.Error().Err(err).Msg(failure)
			}
		})
	}
	if n.output != nil {
		closeWithin(n.output.Close, "some findings were not delivered")
	}
	if n.store != nil {
		closeWithin(n.store.Close, "some sessions were not stored")
	}
	closing.Wait()
	if n.admin != nil {
		n.admin.Close()
	}
	if n.server != nil {
		n.log.Info().Msg("stopped")
	}
	lastWords, cancel := context.WithTimeout(context.Background(), logPatience)
	defer cancel()
	n.logQueue.Close(lastWords)
}
