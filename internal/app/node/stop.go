package node

import (
	"context"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/app/upgrade"
)

// Done is closed when the Node has been upgraded and should Stop: it has nothing left to do, or the new process stops.
func (n *Node) Done() <-chan struct{} { return n.finished.Done() }

// Stop drains for as long as the settings and ctx allow, ends every connection, and then writes what is left
// within the shutdown timeout. The processes from before an upgrade stop with it.
func (n *Node) Stop(ctx context.Context) {
	defer context.AfterFunc(ctx, n.hurry)()
	n.beginStop()
	n.upgrades.running.Lock()
	s := n.upgrades.successor.Load()
	n.upgrades.running.Unlock()
	if s != nil {
		s.closing.Wait()
	}
	cfg := n.current.Load()
	drain := cfg.Drain
	if ordered := n.orderedDrain.Load(); ordered != nil {
		drain = *ordered
	}
	n.predecessor.tell(upgrade.FromNew{Stop: &upgrade.Stop{Drain: drain}})
	defer context.AfterFunc(n.hurried, func() { n.predecessor.tell(upgrade.FromNew{Stop: new(upgrade.Stop)}) })()
	draining, cancel := context.WithTimeout(n.hurried, drain)
	defer cancel()
	if drain > 0 && (s == nil || n.openConnections() > 0) {
		n.log.Info().Stringer("up_to", drain).Msg("draining: no new devices are accepted, and the connections are closed gradually; a second signal closes all")
		if n.server.CloseGradually(n.hurried, drain); n.hurried.Err() != nil {
			n.log.Info().Msg("closing the connections that remain")
		}
	}
	began := time.Now()
	n.server.Close()
	left := cfg.ShutdownTimeout - time.Since(began)
	n.predecessor.awaitEnd(draining, cfg.ShutdownTimeout)
	n.release(left)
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
			if err := closePart(ctx); err != nil && n.served {
				n.log.Error().Err(err).Msg(failure)
			}
		})
	}
	if s := n.upgrades.successor.Load(); s != nil {
		closeWithin(s.closeOutput, "some findings were not delivered")
	} else if n.output != nil {
		closeWithin(n.output.Close, "some findings were not delivered")
	}
	if n.store != nil {
		closeWithin(n.store.Close, "some sessions were not stored")
	}
	if n.fleet != nil {
		closeWithin(n.fleet.Close, "some devices were not saved")
	}
	closing.Wait()
	if n.admin != nil {
		n.admin.Close()
	}
	if n.served {
		n.log.Info().Msg("stopped")
	}
	lastWords, cancel := context.WithTimeout(context.Background(), logPatience)
	defer cancel()
	n.logQueue.Close(lastWords)
}
