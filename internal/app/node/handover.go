package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/admin"
	"github.com/mqttwarden/mqttwarden/internal/app/upgrade"
	"github.com/mqttwarden/mqttwarden/proxy"
	"github.com/mqttwarden/mqttwarden/rules"
)

// This file is the old process's side of an upgrade, up to the moment when the new one accepts.

const (
	defaultUpgradePatience = 30 * time.Second
	// commitPatience is how long connects may wait for a new process that has said it is ready.
	commitPatience = 5 * time.Second
)

var errStopping = errors.New("this process was told to stop")

// upgrades is what a Node knows of its own.
type upgrades struct {
	// running is held through an Upgrade.
	running sync.Mutex
	// reloaded says that a SIGHUP has come which the new process may not have seen.
	reloaded  atomic.Bool
	successor atomic.Pointer[successor]
	failure   atomic.Pointer[error]
	failures  atomic.Uint64
}

// Upgrade starts the binary anew and hands over to it. The open connections stay, and Done is closed when they
// have ended. If the new process does not take over, the Node goes on as before.
func (n *Node) Upgrade() {
	u := &n.upgrades
	u.running.Lock()
	defer u.running.Unlock()
	if s := u.successor.Load(); s != nil {
		n.log.Warn().Int("new_pid", s.PID()).Msg("this process has been upgraded already; signal the newest, whose pid is in /status")
		return
	}
	if n.stopping.Err() != nil {
		return
	}
	n.log.Info().Str("binary", n.options.Command.Path).Msg("upgrading")
	s, err := n.startSuccessor()
	if err != nil {
		u.failure.Store(&err)
		n.noteNotify(upgrade.NotifyFailure(n.options.Version, u.failures.Add(1), err))
		n.log.Error().Err(err).Msg("the upgrade failed; this process goes on")
		return
	}
	n.noteNotify(upgrade.NotifySuccessor(s.PID(), s.Version))
	n.server.StopAccepting()
	n.log.Info().Int("new_pid", s.PID()).Str("new_version", s.Version).Int("connections", n.openConnections()).
		Stringer("up_to", n.current.Load().UpgradeWait).Msg("upgraded: the new process accepts, and this one keeps its connections")
	u.successor.Store(s)
	if u.reloaded.Swap(false) {
		_ = s.Send(upgrade.FromOld{Reload: true}) // obey notices a link that has ended
	}
	s.start()
}

func (n *Node) noteNotify(err error) {
	if err != nil {
		n.log.Error().Err(err).Msg("cannot tell systemd")
	}
}

// startSuccessor returns a new process that accepts, and leaves the server paused. On an error nothing has changed.
func (n *Node) startSuccessor() (*successor, error) {
	if p := n.predecessor; p != nil {
		select {
		case <-p.settled:
		case <-n.stopping.Done():
			return nil, errStopping
		case <-time.After(defaultUpgradePatience):
			return nil, fmt.Errorf("process %d has yet to hand over the data folder from the last upgrade", p.PID)
		}
	}
	n.upgrades.reloaded.Store(false)
	sockets, err := n.server.Sockets()
	var adminSocket *os.File
	if err == nil && n.admin != nil {
		adminSocket, err = n.admin.Socket()
	}
	defer upgrade.CloseSockets(sockets, adminSocket)
	if err != nil {
		return nil, err
	}
	process, err := upgrade.Start(n.options.Command, sockets, adminSocket)
	if err != nil {
		return nil, err
	}
	s := &successor{Successor: process, node: n}
	if n.store == nil {
		s.sessions = n.engine.Export()
	}
	keep := context.AfterFunc(n.stopping, s.Close)
	err = s.negotiate(sockets)
	if !keep() {
		err = errStopping
	}
	if err != nil {
		s.stopSessions()
		return nil, s.Abandon(err)
	}
	return s, nil
}

func (s *successor) negotiate(sockets []proxy.Socket) (err error) {
	n := s.node
	offer := upgrade.Offer{
		Admin: n.initial.Admin.Listen, Config: n.configFile(), Spool: n.output.DefaultSpool(),
		HasSessions: s.sessions != nil, FilledLists: n.current.Load().FilledLists(),
	}
	for _, socket := range sockets {
		offer.Listeners = append(offer.Listeners, socket.Address)
	}
	if offer.HasSessions {
		offer.Seed, offer.Scopes = s.sessions.Seed(), n.server.SessionScopes()
	}
	patience := cmp.Or(n.options.UpgradePatience, defaultUpgradePatience)
	s.Allow(patience)
	if s.Ready, err = s.Offer(offer); err != nil {
		return err
	}
	if !s.WantsSessions {
		s.stopSessions()
	}
	// The bulk goes while this process still accepts, so the pause has only the latest to send.
	s.Allow(4 * patience)
	if err = s.sendSessions(); err == nil {
		err = s.commit()
	}
	if err != nil {
		return fmt.Errorf("%w: %w", upgrade.ErrSilent, err)
	}
	s.Allow(0)
	return nil
}

// commit pauses first: a device that went back and forth between two processes would be judged by half its past.
func (s *successor) commit() (err error) {
	n := s.node
	n.server.Pause()
	s.Allow(commitPatience)
	if err = s.sendSessions(); err == nil {
		err = s.Send(upgrade.FromOld{Commit: &upgrade.Commit{Reload: n.upgrades.reloaded.Swap(false)}})
	}
	for answer := (upgrade.FromNew{}); err == nil && !answer.Serving; {
		answer, err = s.Receive()
	}
	if err != nil {
		n.server.Serve()
	}
	return err
}

// sendSessions sends what is due.
func (s *successor) sendSessions() error {
	for s.sessions != nil {
		states := s.sessions.Next(rules.Moment{Time: time.Now()})
		if len(states) == 0 {
			break
		}
		if err := s.Send(upgrade.FromOld{Sessions: states}); err != nil {
			return err
		}
	}
	return nil
}

func (s *successor) stopSessions() {
	if s.sessions != nil {
		s.sessions.Close()
		s.sessions = nil
	}
}

func (n *Node) configFile() upgrade.ConfigFile {
	if n.options.ConfigFile == nil {
		return upgrade.ConfigFile{}
	}
	return n.options.ConfigFile()
}

func (n *Node) openConnections() int { return admin.OpenConnections(n.server.Stats()) }
