package proxy

import (
	"context"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Handshakes block, so they run in goroutines on sockets of the net package. The loop then gets a copy of the
// descriptor, and the original is closed.

func copyDescriptor(sock *socket) (descriptor, error) {
	var fd int
	err := control(sock.raw, func(original int) (err error) {
		fd, err = unix.FcntlInt(uintptr(original), unix.F_DUPFD_CLOEXEC, 0)
		return os.NewSyscallError("fcntl", err)
	})
	return descriptor(fd), err
}

// takeOver moves a stream to a loop, after the client's handshakes and before the engine knows of it. If it
// reports false, the stream goes on by itself.
func (g *loops) takeOver(s *stream) bool {
	if g.all == nil {
		return false
	}
	sock := s.sockets[rules.Client].Load()
	fd, err := copyDescriptor(sock)
	if err != nil {
		return false
	}
	l := g.leastLoaded(g.all[int(s.shard)%len(g.all)])
	c := l.newConn(fd)
	c.setCarrier(rules.Client, newCarrier(s.ends[rules.Client], sock))
	c.carriers.request = s.request
	s.now() // takes any pause out of the timers
	s.moveTo(&c.relay, c, l.index)
	s.release()
	l.load.Add(1)
	if !l.post(c.join) {
		// The server is closing.
		l.load.Add(-1)
		fd.close()
		c.server().releaseAdmission(&c.relay)
	}
	return true
}

func (c *loopConn) join() {
	c.loop.add(c)
	defer c.afterEvent()
	c.ends[rules.Client].connected = true
	if c.loop.stopping {
		c.close()
	} else if c.watch(rules.Client, false) {
		c.armTimer(c.loop.clock)
	}
}

// issueAndDial is dial for a device that may need a certificate first.
func (c *loopConn) issueAndDial(d *dialling, settings *tlsSettings) {
	var err error
	c.stalled(rules.Broker)
	c.aside(func() { d.secure, err = settings.towardsBrokers(c.info) }, func() {
		if err != nil {
			c.failHandshake(cannotIssue, withError(err))
		} else if !c.done {
			c.dial()
		}
	})
}

// startHandshakes makes one attempt at a broker that speaks TLS or WebSocket.
func (c *loopConn) startHandshakes(d *dialling) {
	s := c.server()
	ctx, cancel := s.clock.withTimeout(s.ctx, s.limits.DialTimeout)
	d.cancel = cancel
	var conn *net.TCPConn
	var err error
	c.aside(func() { conn, err = dialTCP(ctx, &d.route) }, func() {
		switch {
		case conn == nil:
			c.handshakesFailed(d, err)
		case c.done:
			_ = conn.Close()
		default:
			c.shakeHands(ctx, d, newSocket(conn, func() {}))
		}
	})
}

func (c *loopConn) shakeHands(ctx context.Context, d *dialling, sock *socket) {
	if c.listener.intercept == Redirect {
		c.noteOutgoing(sock.localAddr(), d.addr())
	}
	var request *upgradeRequest
	if c.carriers != nil {
		request = c.carriers.request
	}
	var top duplex
	var fd descriptor
	err := net.ErrClosed
	c.aside(func() {
		defer func() { _ = sock.Close() }()
		stop := interruptAtEnd(ctx, sock)
		var failure error
		top, failure = c.brokerHandshakes(sock, d.broker(), d.first[:d.headerSize], &d.secure, request)
		if !stop() && failure == nil {
			failure = context.Cause(ctx)
		}
		if err = failure; err == nil {
			fd, err = copyDescriptor(sock)
		}
	}, func() {
		switch {
		case err != nil:
			c.handshakesFailed(d, err)
		case c.done:
			fd.close()
		default:
			c.handshakesDone(d, fd, newCarrier(top, sock))
		}
	})
}

func (c *loopConn) handshakesFailed(d *dialling, err error) {
	if d.cancel(); c.server().ctx.Err() != nil {
		c.close()
	}
	if !c.done {
		c.forgetOutgoing()
		d.failed(err)
	}
	if !c.done {
		c.dial()
	}
}

func (c *loopConn) handshakesDone(d *dialling, fd descriptor, k *carrier) {
	d.cancel()
	end := &c.ends[rules.Broker]
	end.fd = fd
	end.written.Store(0)
	if c.setCarrier(rules.Broker, k); !c.watch(rules.Broker, false) {
		return
	}
	c.warnIfUnasked(&d.secure, d.broker())
	if c.reached(d); k.websocket != nil && k.websocket.wrongSubprotocol {
		c.carrierFault(rules.Broker, rules.WrongSubprotocol)
	}
	c.write(rules.Broker, d.first[d.headerSize:])
	c.loop.spare(d)
}
