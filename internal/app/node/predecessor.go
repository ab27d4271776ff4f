package node

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/mqttwarden/mqttwarden/internal/app/fleet"
	"github.com/mqttwarden/mqttwarden/internal/app/upgrade"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/rules"
)

// This file is the new process's side of an upgrade.

// spoolPatience is how long findings wait for an old process that does not let go of the spool.
const spoolPatience = 15 * time.Second

// predecessor is the process that a Node has taken over from. The methods that others call allow for nil.
type predecessor struct {
	*upgrade.Predecessor
	node   *Node
	bugLog zerolog.Logger
	// sessions is nil if either process has a store, and devices if this one has no admin server.
	sessions *rules.Import
	devices  *devices.Inherited

	// settled is closed once the data folder is this process's, and gone once the link has ended.
	settled, gone            chan struct{}
	spoolLeft, databaseTaken func()
	hasDatabase              bool
	// outdated says that the settings may have changed since this process read them.
	outdated bool
	listed   atomic.Pointer[[]upgrade.Process]
	// orders are sent by a goroutine, since the old process may not read.
	orders chan upgrade.FromNew
}

// takeOver is the last step of a start. It waits until the old process has stopped accepting.
func (n *Node) takeOver() error {
	if n.options.Predecessor == nil {
		return nil
	}
	p := &predecessor{
		Predecessor: n.options.Predecessor, node: n, bugLog: n.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}),
		settled: make(chan struct{}), gone: make(chan struct{}), orders: make(chan upgrade.FromNew, 64),
	}
	// The sessions of a broker that nobody is taken to would go stale, and be trusted again after a rollback.
	served := n.server.SessionScopes()
	if p.HasSessions && n.store == nil && !slices.ContainsFunc(p.Scopes, func(scope string) bool { return !slices.Contains(served, scope) }) {
		p.sessions = n.engine.Import(p.Seed)
	}
	err := p.Send(upgrade.FromNew{Ready: &upgrade.Ready{
		Version: n.options.Version, WantsSessions: p.sessions != nil, WantsDevices: n.fleet != nil,
		WantsSpool: n.output.AwaitsSpool(), Database: n.databasePath,
	}})
	var message upgrade.FromOld
	for err == nil && message.Commit == nil {
		if message, err = p.Receive(); p.sessions != nil {
			p.sessions.Add(message.Sessions)
		}
	}
	if err == nil {
		err = p.Send(upgrade.FromNew{Serving: true})
	}
	if err != nil {
		return fmt.Errorf("the old process has given up the upgrade: %w", err)
	}
	n.predecessor, p.outdated = p, message.Commit.Reload
	return nil
}

func (p *predecessor) start() {
	n := p.node
	if n.fleet != nil {
		p.devices = n.fleet.Table().Inherit()
	}
	var settling sync.WaitGroup
	spoolLeft := make(chan struct{})
	p.spoolLeft = sync.OnceFunc(func() { close(spoolLeft) })
	settling.Go(func() { p.takeSpool(spoolLeft) })
	settling.Add(1)
	p.databaseTaken = settling.Done
	go func() {
		settling.Wait()
		close(p.settled)
	}()
	go p.receive()
	go p.sendOrders()
	go p.endWaits()
	if p.outdated {
		go n.Reload()
	} else {
		p.tell(upgrade.FromNew{Follow: &upgrade.Follow{DryRun: n.initial.DryRun}})
	}
}

func (p *predecessor) takeSpool(left <-chan struct{}) {
	n := p.node
	select {
	case <-left:
	case <-time.After(spoolPatience):
	}
	if err := n.output.TakeSpool(n.current.Load().Config); err != nil {
		n.log.Error().Err(err).Msg("cannot take over the spool, so findings that are undelivered at the exit are lost; the next start tries again")
	}
}

func (p *predecessor) takeDatabase(saved fleet.Saved) {
	if p.hasDatabase {
		return
	}
	if p.hasDatabase = true; p.devices != nil {
		p.node.fleet.TakeDatabase(saved, p.devices.TakeDevices())
	}
	p.databaseTaken()
}

func (p *predecessor) receive() {
	defer close(p.gone)
	n, orderly := p.node, false
	for message, err := p.Receive(); err == nil; message, err = p.Receive() {
		p.apply(&message)
		orderly = orderly || message.Goodbye
	}
	p.Close()
	p.spoolLeft()
	// The devices that have come are in the database too, if they are in any.
	p.takeDatabase(fleet.Saved{Path: n.databasePath})
	if p.sessions != nil {
		p.sessions.Close()
	}
	if p.devices != nil {
		p.devices.Close(time.Now(), orderly)
	}
	p.listed.Store(nil)
	if orderly {
		n.log.Info().Int("old_pid", p.PID).Msg("the old process has ended")
	} else {
		n.log.Error().Int("old_pid", p.PID).Msg("the old process has gone without signing off")
	}
}

func (p *predecessor) apply(m *upgrade.FromOld) {
	n := p.node
	// It comes from another release, and no message is worth this process's connections.
	defer func() {
		if cause := recover(); cause != nil {
			p.bugLog.Error().Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).Msg("a bug lost a message of the old process")
		}
	}()
	switch {
	case m.Sessions != nil && p.sessions != nil:
		p.sessions.Add(m.Sessions)
	case m.SpoolLeft:
		p.spoolLeft()
	case m.Devices != nil && p.devices != nil:
		for i := range m.Devices {
			p.devices.Device(&m.Devices[i])
		}
	case m.DevicesSent && p.devices != nil:
		p.devices.Complete()
	case m.DatabaseLeft != nil:
		p.takeDatabase(*m.DatabaseLeft)
	case m.Finding != nil:
		if p.devices != nil {
			p.devices.Finding(m.Finding)
		}
		n.output.Report(*m.Finding)
	case m.Activity != nil:
		if p.devices != nil {
			p.devices.Activity(*m.Activity)
		}
		n.output.Inherited(*m.Activity)
	case m.Processes != nil:
		p.listed.Store(&m.Processes)
	case m.Reload:
		go n.Reload()
	}
}

func (p *predecessor) endWaits() {
	for p.sessions != nil {
		select {
		case now := <-time.After(reportInterval / 2):
			p.sessions.Tick(rules.Moment{Time: now})
		case <-p.gone:
			return
		}
	}
}

func (p *predecessor) sendOrders() {
	for {
		select {
		case order := <-p.orders:
			_ = p.Send(order) // receive notices a link that has ended
		case <-p.gone:
			return
		}
	}
}

// tell never blocks. A process that has left so many orders unread would not follow this one either.
func (p *predecessor) tell(order upgrade.FromNew) {
	if p != nil {
		select {
		case p.orders <- order:
		default:
		}
	}
}

// processes lists the old ones, the newest first.
func (p *predecessor) processes() []upgrade.Process {
	if p == nil {
		return nil
	}
	if list := p.listed.Load(); list != nil {
		return *list
	}
	return nil
}

// awaitEnd waits until the old processes have sent their last findings. Once hurried, it gives them only patience.
func (p *predecessor) awaitEnd(hurried context.Context, patience time.Duration) {
	if p == nil {
		return
	}
	select {
	case <-p.gone:
	case <-hurried.Done():
		defer time.AfterFunc(patience, p.Close).Stop()
		<-p.gone
	}
	select {
	case <-p.settled:
	case <-time.After(patience):
	}
}
