package proxy

import (
	"encoding/binary"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	eventBatch = 256
	// loopBuffer takes a batch of small packets, or a large piece of one, in one read.
	loopBuffer = 128 << 10
)

// An event's Fd field holds a connection's slot and side, or one of these. Its Pad field holds the
// connection's serial number, or an acceptor's index.
const (
	inboxToken    = -1
	acceptorToken = -2
)

// loop owns its connections: but for the last group of fields, only its goroutine touches it.
type loop struct {
	server *Server
	group  *loops
	index  int
	poller *poller
	// clock is read once for each batch of events.
	clock  time.Time
	buffer []byte
	// wire is where carriers put what they write.
	wire []byte

	conns     []*loopConn
	freeSlots []int32
	serial    int32
	timers    timerHeap
	// readQueue holds the connections that had more to read than one turn takes.
	readQueue, spareQueue []*loopConn
	acceptors             []*acceptor
	// unread holds the rest of each read that took more than its share of a turn.
	unread map[*loopEnd]*backlog
	// backlogged counts the bytes kept there, and for slow readers.
	backlogged int
	// spareDialling is reused to avoid garbage, which would stay resident beside idle connections.
	spareDialling *dialling
	stopping      bool

	load        atomic.Int32
	connectedMu sync.Mutex
	inboxSignal descriptor
	inboxMu     sync.Mutex
	inbox       []func()
	stopped     bool
}

func newLoop(s *Server, group *loops, index int) (*loop, error) {
	p, err := newPoller()
	if err != nil {
		return nil, err
	}
	signal, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		p.close()
		return nil, os.NewSyscallError("eventfd", err)
	}
	l := &loop{server: s, group: group, index: index, poller: p, inboxSignal: descriptor(signal), buffer: make([]byte, loopBuffer)}
	l.unread = map[*loopEnd]*backlog{}
	// Edge-triggered, each write wakes the loop, so the count need never be read.
	if err := p.control(unix.EPOLL_CTL_ADD, l.inboxSignal, unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: inboxToken}); err != nil {
		p.close()
		l.inboxSignal.close()
		return nil, err
	}
	return l, nil
}

func (l *loop) run() {
	l.clock = time.Now()
	for !l.stopping || l.load.Load() > 0 {
		events := l.nextEvents()
		l.readClock()
		unfinished := l.readQueue
		l.readQueue = l.spareQueue[:0]
		for i := range events {
			l.dispatch(&events[i])
		}
		for i, c := range unfinished {
			c.queued, unfinished[i] = false, nil
			c.handle(rules.Client, 0)
		}
		l.spareQueue = unfinished
		l.runTimers()
	}
	l.emptyInbox(true)
	l.inboxSignal.close()
	l.poller.close()
}

// readClock sets clock, and notices if the loop has been paused, alone or with the process.
func (l *loop) readClock() {
	now := time.Now()
	if pause := pauseIn(now.Sub(l.clock)); pause > 0 && len(l.freeSlots) < len(l.conns) {
		for _, c := range l.conns {
			if c != nil {
				c.guarded(func() { c.skipLoopPause(now, pause) })
			}
		}
		// With very many connections that loop takes long, and must not look like the next pause.
		now = time.Now()
	}
	l.clock = now
}

func (l *loop) nextEvents() []unix.EpollEvent {
	if len(l.readQueue) > 0 {
		return l.poller.poll()
	}
	due := l.server.since(l.clock) + time.Hour
	if l.load.Load() > 0 {
		due = l.server.since(l.clock) + heartbeat
	}
	if len(l.timers) > 0 {
		due = min(due, l.timers[0].due)
	}
	for _, a := range l.acceptors {
		due = min(due, a.resumeAt)
	}
	return l.poller.wait(l.server.clock.epoch.Add(due))
}

func (l *loop) dispatch(event *unix.EpollEvent) {
	switch event.Fd {
	case inboxToken:
		l.emptyInbox(false)
	case acceptorToken:
		if int(event.Pad) < len(l.acceptors) {
			l.accept(l.acceptors[event.Pad])
		}
	default:
		// An earlier event of this batch may have closed the connection and given its slot away.
		if c := l.conns[event.Fd>>1]; c != nil && c.serial == event.Pad {
			c.handle(rules.Side(event.Fd&1), event.Events)
		}
	}
}

func (l *loop) runTimers() {
	now := l.server.since(l.clock)
	for len(l.timers) > 0 && l.timers[0].due <= now {
		l.timers[0].onTimer()
	}
	for _, a := range l.acceptors {
		if a.resumeAt <= now {
			l.resume(a)
		}
	}
}

// post has the loop run f soon, and reports false if it has stopped. It does not block.
func (l *loop) post(f func()) bool {
	l.inboxMu.Lock()
	defer l.inboxMu.Unlock()
	if l.stopped {
		return false
	}
	if l.inbox = append(l.inbox, f); len(l.inbox) == 1 {
		_, _ = unix.Write(int(l.inboxSignal), binary.NativeEndian.AppendUint64(nil, 1))
	}
	return true
}

func (l *loop) emptyInbox(last bool) {
	l.inboxMu.Lock()
	posted := l.inbox
	l.inbox, l.stopped = nil, last
	l.inboxMu.Unlock()
	for _, f := range posted {
		f()
	}
}

func (l *loop) newConn(client descriptor) *loopConn {
	c := &loopConn{loop: l, timerIndex: unscheduled}
	c.ends[rules.Client].fd, c.ends[rules.Broker].fd = client, noDescriptor
	return c
}

func (l *loop) add(c *loopConn) {
	l.serial++
	c.serial = l.serial
	if last := len(l.freeSlots) - 1; last >= 0 {
		c.slot, l.freeSlots = l.freeSlots[last], l.freeSlots[:last]
		l.conns[c.slot] = c
		return
	}
	c.slot = int32(len(l.conns))
	l.conns = appendDoubling(l.conns, c)
}

// appendDoubling leaves a quarter of the garbage that append does on the way to a long list.
func appendDoubling(list []*loopConn, c *loopConn) []*loopConn {
	if len(list) == cap(list) {
		list = append(make([]*loopConn, 0, 2*len(list)+1), list...)
	}
	return append(list, c)
}

func (l *loop) remove(c *loopConn) {
	l.timers.drop(c)
	l.conns[c.slot] = nil
	l.freeSlots = append(l.freeSlots, c.slot)
	l.load.Add(-1)
}
