package proxy

import (
	"io"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mqttwarden/mqttwarden/rules"
)

const noDescriptor descriptor = -1

// loopEnd is one socket of a loopConn.
type loopEnd struct {
	// written counts the bytes behind any handshake, and the FIN, given to the socket. It grows before each write.
	written atomic.Int64
	backlog *backlog
	fd      descriptor
	// readable says that epoll has reported input, and not all of it has been read. A short read shows
	// that it has, which saves the read that would return EAGAIN. That does not hold after a FIN, an error
	// or urgent data, which set readUntilEmpty.
	readable, readUntilEmpty bool
	watchesOutput            bool
	// connected says that other goroutines may ask fd what has arrived, under the loop's connectedMu.
	connected bool
}

// loopConn is the transport of an event loop. Idle, it holds no goroutine and no buffer.
type loopConn struct {
	relay
	loop *loop
	ends [2]loopEnd
	// carriers is nil while both sides are plain.
	carriers *carriers
	// dialling is nil unless the broker is being dialled.
	dialling                 *dialling
	slot, serial, timerIndex int32
	// queued says that the connection is in loop.readQueue, and hasUnread that an end is in loop.unread.
	queued    bool
	hasUnread [2]bool
	// wrapped says that an end has a carrier.
	wrapped [2]bool
}

// handle acts on the events of one socket, and gives each side a turn at reading.
func (c *loopConn) handle(side rules.Side, events uint32) {
	defer c.afterEvent()
	if c.done {
		return
	}
	const failed = unix.EPOLLERR | unix.EPOLLHUP
	end := &c.ends[side]
	end.readUntilEmpty = end.readUntilEmpty || events&(failed|unix.EPOLLRDHUP|unix.EPOLLPRI) != 0
	end.readable = end.readable || events&(failed|unix.EPOLLIN) != 0
	if events&(failed|unix.EPOLLOUT) != 0 {
		c.writable(side)
	}
	// A connection in readQueue is read from there, and gets no second turn here.
	if !c.queued {
		c.read(side)
		c.read(side.Peer())
	}
}

// afterEvent is deferred by each entry point of a connection. It makes a panic end this connection only,
// and queues another turn if input is left, since edge-triggered epoll will not report that again.
func (c *loopConn) afterEvent() {
	if cause := recover(); cause != nil {
		c.closeAfterPanic(cause)
	}
	if !c.queued && (c.wantsRead(rules.Client) || c.wantsRead(rules.Broker)) {
		c.queued = true
		c.loop.readQueue = append(c.loop.readQueue, c)
	}
}

func (c *loopConn) guarded(f func()) {
	defer c.afterEvent()
	f()
}

func (c *loopConn) wantsRead(from rules.Side) bool {
	if c.wrapped[from] {
		return c.ends[from].connected && c.wantsCarrierRead(from)
	}
	return (c.ends[from].readable || c.hasUnread[from]) && c.ends[from].connected && c.mayRead(from)
}

func (c *loopConn) read(from rules.Side) {
	switch {
	case !c.wantsRead(from):
	case c.hasUnread[from]:
		c.forwardUnread(from)
	case c.wrapped[from]:
		c.readCarrier(from)
	default:
		if data, err := c.receive(from, c.loop.buffer[:c.loop.readSize()]); err != nil {
			c.ended(from, err)
		} else if len(data) > 0 {
			c.received(from, data)
		}
	}
}

// receive returns nothing, and no error, if there is no input yet.
func (c *loopConn) receive(from rules.Side, buffer []byte) ([]byte, error) {
	end := &c.ends[from]
	for {
		switch n, errno := receive(int(end.fd), buffer); {
		case errno == unix.EINTR:
		case errno == unix.EAGAIN:
			end.readable = false
			return nil, nil
		case errno != 0:
			return nil, errno
		case n == 0:
			return nil, io.EOF
		default:
			end.readable = end.readUntilEmpty || n == len(buffer)
			return buffer[:n], nil
		}
	}
}

func (c *loopConn) received(from rules.Side, data []byte) {
	if c.inspector == nil {
		// The engine orders connections by when they opened, across loops.
		c.loop.readClock()
		if c.awaitingHeader() {
			if data = c.takeHeader(data); len(data) == 0 {
				return
			}
		}
	}
	if rest := c.forward(from, c.loop.clock, data); len(rest) > 0 && !c.done {
		c.keepUnread(from, rest)
	}
}

func (c *loopConn) keepUnread(from rules.Side, data []byte) {
	c.loop.unread[&c.ends[from]], c.hasUnread[from] = c.loop.newBacklog(data, false), true
}

func (c *loopConn) forwardUnread(from rules.Side) {
	kept := c.takeUnread(from)
	if kept.data = c.forward(from, c.loop.clock, kept.data); len(kept.data) > 0 && !c.done {
		c.loop.unread[&c.ends[from]], c.hasUnread[from] = kept, true
	} else {
		c.loop.freeBacklog(kept)
	}
}

func (c *loopConn) takeUnread(from rules.Side) *backlog {
	kept := c.loop.unread[&c.ends[from]]
	delete(c.loop.unread, &c.ends[from])
	c.hasUnread[from] = false
	return kept
}

func (c *loopConn) now() time.Time { return c.loop.clock }

func (c *loopConn) skipLoopPause(now time.Time, pause time.Duration) {
	c.skipPause(now, pause)
	if d := c.dialling; d != nil && d.deadline != never {
		d.deadline += pause
	}
}

func (c *loopConn) write(to rules.Side, data []byte) { c.enqueue(to, data, false) }

func (c *loopConn) enqueue(to rules.Side, data []byte, last bool) {
	switch {
	case c.done:
	case !c.ends[to].connected:
		c.startDial(data)
	case c.wrapped[to]:
		c.writeCarrier(to, data, last)
	default:
		rest, err := c.send(to, data)
		c.sent(to, rest, last, err)
	}
}

// send writes what fits, and returns the rest.
func (c *loopConn) send(to rules.Side, data []byte) ([]byte, error) {
	if len(data) == 0 {
		return nil, nil
	}
	end := &c.ends[to]
	end.written.Add(int64(len(data)))
	n, err := transmit(int(end.fd), data)
	if n < len(data) {
		end.written.Add(int64(n - len(data)))
	}
	return data[n:], err
}

// sent ends a write, or keeps its rest until the socket has room.
func (c *loopConn) sent(to rules.Side, rest []byte, last bool, err error) {
	end := &c.ends[to]
	if err == nil && len(rest) > 0 {
		end.backlog = c.loop.newBacklog(rest, last)
		if end.watchesOutput || c.rewatch(to) {
			c.stalled(to)
		}
		return
	}
	// If the other direction is over, the close that follows sends the FIN.
	if err == nil && last && (!c.directions[to].finished() || !c.directions[to.Peer()].eof) {
		end.written.Add(1)
		end.fd.closeWrite()
	}
	c.wrote(to, err)
}

func (c *loopConn) writable(to rules.Side) {
	end := &c.ends[to]
	if to == rules.Broker && c.dialling != nil {
		if end.fd != noDescriptor && !c.tryFirstWrite() {
			c.dial()
		}
		return
	}
	kept := end.backlog
	if kept == nil {
		return
	}
	var err error
	if kept.data, err = c.send(to, kept.data); err == nil && len(kept.data) > 0 {
		return
	}
	if c.loop.dropBacklog(end); !kept.replies {
		c.sent(to, nil, kept.last, err)
	} else {
		c.replyFailed(to, err)
	}
	if c.wrapped[to] {
		c.sendReplies(to)
	}
}

// watch adds a socket to the poller. Room for output is watched only once it has been lacking, since
// a new socket would report it at once. If it fails it closes the connection.
func (c *loopConn) watch(side rules.Side, output bool) bool {
	return c.subscribe(unix.EPOLL_CTL_ADD, side, output)
}

func (c *loopConn) rewatch(side rules.Side) bool { return c.subscribe(unix.EPOLL_CTL_MOD, side, true) }

func (c *loopConn) subscribe(op int, side rules.Side, output bool) bool {
	event := unix.EpollEvent{
		Events: unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLPRI | unix.EPOLLET,
		Fd:     c.slot<<1 | int32(side), Pad: c.serial,
	}
	if c.ends[side].watchesOutput = output; output {
		event.Events |= unix.EPOLLOUT
	}
	err := c.loop.poller.control(op, c.ends[side].fd, event)
	if err != nil {
		c.warn("cannot watch a socket; see fs.epoll.max_user_watches", withError(err))
		c.abort("a socket could not be watched")
	}
	return err == nil
}

func (c *loopConn) schedule() { c.loop.timers.place(c) }

func (c *loopConn) onTimer() {
	defer c.afterEvent()
	c.loop.timers.drop(c)
	c.tick()
	if d := c.dialling; d != nil && d.deadline <= d.now() {
		c.abandonAttempt(os.ErrDeadlineExceeded)
		c.dial()
	} else if d != nil {
		c.wakeBy(d.deadline)
	}
}

func (c *loopConn) wake() { c.loop.post(c.onTimer) }

func (c *loopConn) visit(f func()) { c.loop.post(func() { c.guarded(f) }) }

// acked reads the send queue before the count, which grows before each write. So a race with a write can
// only overstate what has arrived, which makes no false finding of a lost ack.
func (c *loopConn) acked(to rules.Side) (uint64, bool) {
	end := &c.ends[to]
	c.loop.connectedMu.Lock()
	defer c.loop.connectedMu.Unlock()
	if !end.connected {
		return 0, false
	}
	queued, err := unacknowledged(int(end.fd))
	acked := uint64(max(end.written.Load()-int64(queued), 0))
	if c.wrapped[to] {
		offsets := &c.carriers.of[to].offsets
		acked = offsets.delivered(offsets.wire - min(acked, offsets.wire))
	}
	return acked, err == nil
}

func (c *loopConn) hungUp(side rules.Side) bool { return peerHasLeft(int(c.ends[side].fd)) }

func (c *loopConn) release() {
	c.loop.connectedMu.Lock()
	c.ends[rules.Client].connected, c.ends[rules.Broker].connected = false, false
	c.loop.connectedMu.Unlock()
	for side := range c.ends {
		end := &c.ends[side]
		if end.fd != noDescriptor {
			end.fd.close()
		}
		c.loop.dropBacklog(end)
		if c.hasUnread[side] {
			c.loop.freeBacklog(c.takeUnread(rules.Side(side)))
		}
	}
	if d := c.dialling; d != nil && d.cancel != nil {
		d.cancel()
	}
	c.dialling = nil
	c.loop.remove(c)
}
