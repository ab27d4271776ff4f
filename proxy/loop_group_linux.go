package proxy

import (
	"runtime"
	"sync"
)

const hasLoops = true

// loops serves connections with one epoll loop for each core.
type loops struct {
	all []*loop
	// listeners counts those served. Each has one loop accept for it, so a connection wakes only that.
	listeners int
}

func (g *loops) start(s *Server) error {
	all := make([]*loop, 0, runtime.GOMAXPROCS(0))
	for index := range cap(all) {
		l, err := newLoop(s, g, index)
		if err != nil {
			for _, made := range all {
				made.poller.close()
				made.inboxSignal.close()
			}
			return err
		}
		all = append(all, l)
	}
	g.all = all
	for _, l := range all {
		s.tasks.Go(l.run)
	}
	return nil
}

// leastLoaded returns a loop that has clearly fewer connections than the given one, or else that.
func (g *loops) leastLoaded(l *loop) *loop {
	for _, other := range g.all {
		if load := other.load.Load(); load+load/8 < l.load.Load() {
			l = other
		}
	}
	return l
}

// each runs f in every loop, and waits for it.
func (g *loops) each(f func(*loop)) {
	var done sync.WaitGroup
	for _, l := range g.all {
		done.Add(1)
		if !l.post(func() { defer done.Done(); f(l) }) {
			done.Done()
		}
	}
	done.Wait()
}

// stop has each loop end its connections, and then itself.
func (g *loops) stop() {
	g.each(func(l *loop) {
		l.stopping = true
		for _, c := range l.conns {
			if c != nil {
				c.guarded(c.shutDown)
			}
		}
	})
}
