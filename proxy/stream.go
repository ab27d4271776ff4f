package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// duplex is one side's MQTT stream: a socket, or TLS or WebSocket over one.
type duplex interface {
	io.ReadWriter
	CloseWrite() error
}

// stream is the portable transport: a goroutine reads each side, and blocks in writing to the other.
type stream struct {
	relay
	// mu guards the relay. It is never held while waiting.
	mu sync.Mutex
	// changed wakes a reader that relay.mayRead has stopped.
	changed sync.Cond
	timer   *time.Timer
	detach  func() bool
	ends    [2]duplex
	sockets [2]atomic.Pointer[socket]
	// request is what a WebSocket client asked for, until the broker has been asked the same.
	request *upgradeRequest
	// skipped is the sum of the process's pauses that the relay knows of.
	skipped time.Duration
}

func serveStream(l *listener, shard int, conn *net.TCPConn) {
	s := &stream{}
	s.changed.L = &s.mu
	s.start(s, l, shard, addrPortOf(conn.RemoteAddr()))
	client := s.adopt(rules.Client, conn)
	s.guarded(func() {
		s.detach = context.AfterFunc(l.server.ctx, func() { s.guarded(s.shutDown) })
		s.armTimer(s.now())
		if l.keepAlive > 0 {
			_ = conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: l.keepAlive, Interval: l.keepAlive, Count: keepAliveProbes})
		}
		if !s.readAddresses(client) {
			s.close()
		} else if s.acceptHandshakes(client) && !l.server.loops.takeOver(s) {
			// A new goroutine leaves behind the stack that a TLS handshake has grown.
			s.spawn(func() { s.readLoop(rules.Client) })
		}
	})
}

func (s *stream) adopt(side rules.Side, conn *net.TCPConn) *socket {
	sock := newSocket(conn, func() { s.guarded(func() { s.stalled(side) }) })
	s.sockets[side].Store(sock)
	return sock
}

// guarded runs f under the lock, and makes a panic end this connection only.
func (s *stream) guarded(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Broadcast()
	defer func() {
		if cause := recover(); cause != nil {
			s.closeAfterPanic(cause)
		}
	}()
	f()
}

// unlocked runs f, which may block, without the lock. Anything may have changed when it returns.
func (s *stream) unlocked(f func()) {
	s.changed.Broadcast()
	s.mu.Unlock()
	defer s.mu.Lock()
	f()
}

func (s *stream) spawn(f func()) { s.server().tasks.Go(func() { s.guarded(f) }) }

// readLoop reads a side to its end. It then waits until the connection is closed, so that Server.Close
// need only wait for goroutines.
func (s *stream) readLoop(from rules.Side) {
	end, sock := s.ends[from], s.sockets[from].Load()
	sock.polled = true
	sock.keepsError.Store(true)
	for !s.done && !s.directions[from].eof {
		if !s.mayRead(from) {
			s.changed.Wait()
			continue
		}
		var buffer *[streamBuffer]byte
		var n int
		var err error
		s.unlocked(func() { buffer, n, err = nextBatch(end, sock) })
		s.forwardBatch(from, buffer[:n])
		streamBuffers.Put(buffer)
		if err != nil {
			s.awaitFailingWrite(from)
			s.replyFailed(from, sock.keptError())
			s.ended(from, err)
		}
	}
	// What follows a TLS or WebSocket close would, left unread, turn our own close into a reset.
	s.unlocked(func() { _, _ = io.Copy(io.Discard, sock.tcp) })
	for !s.done {
		s.changed.Wait()
	}
}

func (s *stream) forwardBatch(from rules.Side, data []byte) {
	for len(data) > 0 && !s.done {
		// A write of held bytes, or of the engine's output, may have begun during the read.
		if s.directions[from].busy {
			s.changed.Wait()
		} else if data = s.forward(from, s.now(), data); len(data) > 0 {
			s.unlocked(runtime.Gosched)
		}
	}
}

// awaitFailingWrite lets a write to a dead socket end ahead of the read, since its error may be all that
// tells of a reset.
func (s *stream) awaitFailingWrite(to rules.Side) {
	for d := &s.directions[to.Peer()]; d.busy && !d.closed() && !s.done && s.sockets[to].Load().is(dead); {
		s.changed.Wait()
	}
}

// nextBatch waits for input, and returns it in a borrowed buffer.
func nextBatch(end duplex, sock *socket) (*[streamBuffer]byte, int, error) {
	for {
		buffer := borrowBuffer()
		n, err := end.Read(buffer[:])
		if !errors.Is(err, errWouldBlock) {
			return buffer, n, err
		}
		if n > 0 {
			return buffer, n, nil
		}
		streamBuffers.Put(buffer)
		sock.await()
	}
}

func (s *stream) now() time.Time {
	now, paused := s.server().clock.read()
	if pause := paused - s.skipped; pause > 0 {
		s.skipped = paused
		s.skipPause(now, pause)
	}
	return now
}

func (s *stream) write(to rules.Side, data []byte) { s.send(to, data, false) }

func (s *stream) enqueue(to rules.Side, data []byte, last bool) {
	s.spawn(func() { s.send(to, data, last) })
}

func (s *stream) send(to rules.Side, data []byte, last bool) {
	if s.done || s.ends[to] == nil && !s.dial() {
		return
	}
	end, sock := s.ends[to], s.sockets[to].Load()
	if sock.blocked.Load() {
		// The write will wait behind a pong.
		s.stalled(to)
	}
	var err error
	s.unlocked(func() {
		if len(data) > 0 {
			sock.countMQTT(len(data))
			if _, err = end.Write(data); err == nil {
				err = sock.keptError()
			}
		}
		if last && err == nil {
			if err = end.CloseWrite(); err != nil {
				err = cmp.Or(sock.keptError(), err)
			}
		}
	})
	s.wrote(to, err)
}

func (s *stream) schedule() {
	wait := s.due - s.instant()
	if s.timer == nil {
		s.timer = time.AfterFunc(wait, s.onTimer)
	} else {
		s.timer.Reset(wait)
	}
}

func (s *stream) onTimer() { s.guarded(s.tick) }

func (s *stream) visit(f func()) { s.guarded(f) }

func (s *stream) wake() { go s.onTimer() }

func (s *stream) acked(to rules.Side) (uint64, bool) {
	if sock := s.sockets[to].Load(); sock != nil {
		return sock.acked()
	}
	return 0, false
}

func (s *stream) hungUp(side rules.Side) bool { return s.sockets[side].Load().is(peerHasLeft) }

func (s *stream) release() {
	if s.timer != nil {
		s.timer.Stop()
	}
	s.detach()
	for side := range s.sockets {
		if sock := s.sockets[side].Load(); sock != nil {
			_ = sock.Close()
		}
	}
}
