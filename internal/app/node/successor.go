package node

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/fleet"
	"github.com/mqttwarden/mqttwarden/internal/app/upgrade"
	"github.com/mqttwarden/mqttwarden/internal/config"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/rules"
)

// This file is the life of an old process: it serves its connections, and reports to the new one.

const (
	reportInterval = 250 * time.Millisecond
	devicesAtOnce  = 64
	// After upgrade_wait the closes are closeInterval apart, unless that takes over longestClose, or drain is longer.
	closeInterval, longestClose = 10 * time.Millisecond, 10 * time.Minute
)

// successor is the process that has taken over from a Node.
type successor struct {
	*upgrade.Successor
	*upgrade.Ready
	node *Node
	// sessions is nil if the new process needs none.
	sessions *rules.Export

	// handedOver is closed once the data folder has gone over, finishing when the last connection has closed, and
	// finished when the last session is sent.
	handedOver, finishing, finished chan struct{}
	// closing has the goroutines that use the server or the admin server.
	closing sync.WaitGroup
}

func (s *successor) start() {
	n := s.node
	s.handedOver, s.finishing, s.finished = make(chan struct{}), make(chan struct{}), make(chan struct{})
	waiting, spoolLeft := context.WithTimeout(context.Background(), 2*time.Second)
	n.output.Divert(func(f *rules.Finding, a *rules.Activity) bool {
		<-waiting.Done() // until it has the spool, the new process could only queue them, in the room that its own need
		return s.Send(upgrade.FromOld{Finding: f, Activity: a}) == nil
	})
	if n.admin != nil {
		s.closing.Go(n.admin.Leave)
	}
	s.closing.Go(s.keepConnections)
	go s.handOverData(spoolLeft)
	go s.report()
	go s.obey()
}

// handOverData ignores a link that has ended, which obey notices.
func (s *successor) handOverData(spoolLeft func()) {
	defer close(s.handedOver)
	n := s.node
	var leaving sync.WaitGroup
	defer leaving.Wait()
	leaving.Go(func() {
		defer spoolLeft()
		if err := n.output.LeaveSpool(n.current.Load().Config, s.WantsSpool); err != nil {
			n.log.Warn().Err(err).Msg("should the new process end first, findings of this one will reach no sink")
		}
		_ = s.Send(upgrade.FromOld{SpoolLeft: true})
	})
	if n.fleet != nil && s.WantsDevices {
		s.sendDevices(n.fleet.Table())
	}
	_ = s.Send(upgrade.FromOld{DevicesSent: true})
	var saved fleet.Saved
	if n.fleet != nil {
		saved = n.fleet.LeaveDatabase(s.Database, config.ShouldMove(n.databasePath, s.Database))
	}
	_ = s.Send(upgrade.FromOld{DatabaseLeft: &saved})
}

func (s *successor) sendDevices(table *devices.Table) {
	var batch []devices.Device
	for d := range table.Snapshots {
		if batch = append(batch, d); len(batch) == devicesAtOnce {
			if s.Send(upgrade.FromOld{Devices: batch}) != nil {
				return
			}
			batch = batch[:0]
		}
	}
	_ = s.Send(upgrade.FromOld{Devices: batch})
}

// report sends the sessions as they change, and what /status shows of this process.
func (s *successor) report() {
	defer close(s.finished)
	defer s.stopSessions()
	var due <-chan struct{}
	if s.sessions != nil {
		due = s.sessions.Due()
	}
	ticks := time.NewTicker(reportInterval)
	defer ticks.Stop()
	for err := s.sendProcesses(); err == nil; {
		select {
		case <-due:
			err = s.sendSessions()
		case <-ticks.C:
			err = s.sendProcesses()
		case <-s.finishing:
			_ = s.sendSessions() // without them the new process is lenient
			return
		}
	}
}

func (s *successor) sendProcesses() error {
	n := s.node
	own := upgrade.Process{PID: os.Getpid(), Version: n.options.Version, Connections: n.openConnections(), DryRun: n.current.Load().DryRun}
	return s.Send(upgrade.FromOld{Processes: append([]upgrade.Process{own}, n.predecessor.processes()...)})
}

// obey does what the signals to the new process ask for.
func (s *successor) obey() {
	n := s.node
	// A reload reads files, which can hang. That must not hold up the exit.
	orders := make(chan upgrade.Follow, 1)
	defer close(orders)
	go func() {
		for order := range orders {
			n.follow(order)
		}
	}()
	for {
		switch message, err := s.Receive(); {
		case err != nil:
			if s.Close(); n.stopping.Err() == nil {
				n.log.Error().Int("new_pid", s.PID()).
					Msg("the new process has ended; this one accepts nobody, keeps its connections, and delivers its own findings with no spool")
			}
			return
		case message.Follow != nil:
			n.predecessor.tell(message)
			select {
			case <-orders: // the later one counts
			default:
			}
			orders <- *message.Follow
		case message.Stop != nil:
			n.orderedDrain.Store(&message.Stop.Drain)
			if n.finish(); message.Stop.Drain == 0 {
				n.hurry()
			}
		}
	}
}

// keepConnections waits for the connections to end, and for the sinks that have no spool, until upgrade_wait is over.
func (s *successor) keepConnections() {
	n := s.node
	defer n.finish()
	since := time.Now()
	n.awaitUnlessStopped(func() bool {
		return isClosed(s.handedOver) && n.openConnections() == 0 && !n.output.Undelivered() || time.Since(since) >= n.current.Load().UpgradeWait
	})
	if open := n.openConnections(); open > 0 && n.stopping.Err() == nil {
		over := max(n.current.Load().Drain, min(time.Duration(open)*closeInterval, longestClose))
		n.log.Info().Int("connections", open).Stringer("over", over).Msg("upgrade_wait is over: closing the connections gradually")
		if n.server.CloseGradually(n.stopping, over); n.stopping.Err() == nil {
			n.server.Close()
		}
	}
	// An older process reaches the newest through this one.
	n.awaitUnlessStopped(func() bool { return n.predecessor == nil || isClosed(n.predecessor.gone) })
}

func (n *Node) awaitUnlessStopped(done func() bool) {
	for !done() {
		select {
		case <-time.After(reportInterval / 5):
		case <-n.stopping.Done():
			return
		}
	}
}

// closeOutput sends the last sessions and findings, and signs off. What the new process has not taken when ctx
// ends goes to this one's own destinations.
func (s *successor) closeOutput(ctx context.Context) error {
	defer s.Close()
	defer context.AfterFunc(ctx, s.Close)()
	close(s.finishing)
	<-s.finished
	select {
	case <-s.handedOver:
	case <-ctx.Done():
	}
	err := s.node.output.Close(ctx)
	_ = s.Send(upgrade.FromOld{Goodbye: true}) // nobody is left to tell of the failure
	return err
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
