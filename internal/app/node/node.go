// Package node runs one proxy with all that belongs to it: it starts the parts in order, reloads
// their settings, and stops them without losing a finding.
package node

import (
	"cmp"
	"context"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/app/admin"
	"github.com/mqttwarden/mqttwarden/internal/app/fleet"
	"github.com/mqttwarden/mqttwarden/internal/app/history"
	"github.com/mqttwarden/mqttwarden/internal/app/logging"
	"github.com/mqttwarden/mqttwarden/internal/app/output"
	"github.com/mqttwarden/mqttwarden/internal/app/upgrade"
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

	// Command starts the new process of an Upgrade, which has UpgradePatience to get ready: by default 30s.
	Command         upgrade.Command
	UpgradePatience time.Duration
	// ConfigFile, if set, describes what Load has read.
	ConfigFile func() upgrade.ConfigFile
	// Predecessor is the process to take over from, or nil.
	Predecessor *upgrade.Predecessor
}

// Node is a running proxy.
type Node struct {
	options Options
	// initial holds the settings that only a restart changes, and current all others.
	initial *settings
	current atomic.Pointer[settings]
	// reloading is held while current is replaced.
	reloading sync.Mutex

	log      zerolog.Logger
	logQueue *output.Queue
	output   *output.Output
	history  *history.History
	engine   *rules.Engine
	server   *proxy.Server
	// store and admin are nil if they are off, and fleet goes with admin.
	store        *store.Store
	admin        *admin.Server
	fleet        *fleet.Fleet
	databasePath string

	upgrades upgrades
	// predecessor is nil unless the Node began with an upgrade.
	predecessor *predecessor
	// finished ends when an upgraded Node should stop, stopping when Stop begins, and hurried to cut a drain short.
	finished, stopping, hurried context.Context
	finish, beginStop, hurry    context.CancelFunc
	// orderedDrain is that of the new process, once it has been told to stop.
	orderedDrain atomic.Pointer[time.Duration]
	served       bool
}

// Start loads the settings and serves devices until Stop. On an error nothing stays running.
func Start(options Options) (*Node, error) {
	n := &Node{options: options}
	n.finished, n.finish = context.WithCancel(context.Background())
	n.stopping, n.beginStop = context.WithCancel(context.Background())
	n.hurried, n.hurry = context.WithCancel(context.Background())
	if options.Predecessor != nil {
		defer options.Predecessor.CloseSockets()
	}
	var err error
	if n.initial, err = n.load(); err != nil {
		return nil, err
	}
	if p := options.Predecessor; p != nil {
		if err := n.initial.CheckListsRemain(p.FilledLists); err != nil {
			return nil, err
		}
	}
	n.initial.review = n.initial.Review()
	n.current.Store(n.initial)
	n.startLog()
	for _, step := range []func() error{n.bindAdmin, n.openFleet, n.openOutput, n.startEngine, n.bindServer, n.takeOver} {
		if err := step(); err != nil {
			if n.server != nil {
				n.server.Close()
			}
			n.release(signOffPatience)
			return nil, err
		}
	}
	n.served = true
	if n.server.Serve(); n.predecessor != nil {
		n.predecessor.start()
	} else {
		n.noteNotify(upgrade.NotifyReady(options.Version))
	}
	if n.admin != nil {
		n.fleet.Measure(n.engine.Stats, n.server.Stats)
		n.admin.Serve(n)
	}
	n.log.Info().Str("version", options.Version).Func(n.initial.logPolicy).Str("sensor", n.initial.Sensor).Int("pid", os.Getpid()).Msg("started")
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
	n.log = logging.New(n.logQueue, settings, output.StyleFor(cfg, stderr)).Hook(zerolog.HookFunc(func(line *zerolog.Event, _ zerolog.Level, _ string) {
		// The processes of an upgrade share one log.
		if n.upgrades.successor.Load() != nil {
			line.Int("old_process", os.Getpid())
		}
	}))
}

func (n *Node) bindAdmin() (err error) {
	address := n.initial.Admin.Listen
	if address == "" {
		return nil
	}
	n.history = history.New()
	if p := n.options.Predecessor; p != nil && p.Admin == address {
		n.admin, err = admin.Inherit(p.AdminSocket, n.log)
	} else {
		n.admin, err = admin.Listen(address, n.log)
	}
	return err
}

func (n *Node) openOutput() (err error) {
	options := output.Options{
		Config: n.initial.Config, Stdout: n.options.Stdout, Log: n.log, Version: n.options.Version, History: n.history, DefaultSpool: true,
	}
	if p := n.options.Predecessor; p != nil {
		options.Inherits, options.InheritedSpool = true, p.Spool
	}
	n.output, err = output.Open(options)
	return err
}

func (n *Node) startEngine() (err error) {
	options := n.output.EngineOptions()
	options.Edits, options.RuleFailed = true, logging.RuleFailures(n.log)
	if n.fleet != nil {
		n.fleet.Attach(&options)
	}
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

func (n *Node) bindServer() (err error) {
	var inherited []proxy.Socket
	if p := n.options.Predecessor; p != nil {
		inherited = p.Sockets
	}
	n.server, err = proxy.Bind(proxy.Config{
		Engine: n.engine, Log: n.log, Listeners: n.initial.listeners,
		Limits: n.initial.Limits.ProxyLimits, Portable: n.initial.Portable,
	}, inherited)
	return err
}
