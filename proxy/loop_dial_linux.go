package proxy

import (
	"context"
	"fmt"
	"os"

	"github.com/mqttwarden/mqttwarden/rules"
)

// dialling is the state of a loopConn while it dials a broker.
type dialling struct {
	route
	// first is the PROXY header, if any, and the client's first bytes.
	first      []byte
	headerSize int
	deadline   instant
	secure     brokerTLS
	// cancel ends the latest attempt that has a handshake, if there was one.
	cancel context.CancelFunc
}

func (c *loopConn) startDial(data []byte) {
	if c.closeIfRevoked(); c.done {
		return
	}
	header, err := c.outgoingHeader()
	if err != nil {
		c.failHandshake("cannot write the PROXY header", withError(err))
		return
	}
	c.ends[rules.Broker].written.Store(int64(-len(header)))
	d := c.loop.spareDialling
	if c.loop.spareDialling = nil; d == nil {
		d = new(dialling)
	}
	d.route, d.first, d.headerSize = c.newRoute(), append(append(d.first[:0], header...), data...), len(header)
	c.dialling, d.deadline = d, never
	if settings := c.listener.tls.Load(); settings.issuer != nil {
		c.issueAndDial(d, settings)
	} else {
		d.secure.shared = settings.brokers
		c.dial()
	}
}

// dial follows the route until it has to wait, or has ended.
func (c *loopConn) dial() {
	for d := c.dialling; ; {
		d.deadline = never
		switch d.next() {
		case stepGiveUp:
			return
		case stepLookUp:
			c.stalled(rules.Broker)
			c.lookUp(d)
			return
		case stepDial:
			if !d.broker().plain() {
				c.stalled(rules.Broker)
				c.startHandshakes(d)
				return
			}
			if c.connect(d) {
				return
			}
		}
	}
}

func (c *loopConn) lookUp(d *dialling) {
	var addrs []*brokerAddr
	var err error
	s, b := c.server(), d.broker()
	c.aside(func() { addrs, err = b.lookUp(s) }, func() {
		if !c.done {
			d.lookedUp(addrs, err)
			c.dial()
		}
	})
}

// aside runs work, which may block until the server closes, in a goroutine. The loop then runs after, even if
// the connection has ended meanwhile. A panic in work ends the connection first.
func (c *loopConn) aside(work, after func()) {
	l := c.loop
	l.load.Add(1) // which keeps the loop running
	l.server.tasks.Go(func() {
		defer func() {
			cause := recover()
			if cause != nil {
				c.notePanic(cause)
			}
			c.visit(func() {
				if l.load.Add(-1); cause != nil {
					c.abort(causeBug)
				}
				after()
			})
		}()
		work()
	})
}

// connect reports false if the attempt has failed already.
func (c *loopConn) connect(d *dialling) bool {
	fd, err := startConnect(&d.route)
	if err != nil {
		d.failed(err)
		return false
	}
	c.ends[rules.Broker].fd = fd
	if c.listener.intercept == Redirect {
		c.noteOutgoing(fd.localAddr(), d.addr())
	}
	return c.tryFirstWrite()
}

// tryFirstWrite finds out whether the connect has finished by writing, which to a broker on this machine
// succeeds at once. It returns false if the attempt has failed.
func (c *loopConn) tryFirstWrite() bool {
	d, end := c.dialling, &c.ends[rules.Broker]
	rest, err := c.send(rules.Broker, d.first)
	if err != nil {
		c.abandonAttempt(os.NewSyscallError("connect", err))
		return false
	}
	connecting := len(rest) == len(d.first)
	if !end.watchesOutput && !c.watch(rules.Broker, len(rest) > 0) {
		return true
	}
	if connecting {
		if d.deadline == never {
			d.deadline = d.now() + c.server().limits.DialTimeout
			c.wakeBy(d.deadline)
			c.stalled(rules.Broker)
		}
		return true
	}
	c.reached(d)
	c.sent(rules.Broker, rest, false, nil)
	c.loop.spare(d)
	return true
}

// reached ends the dialling.
func (c *loopConn) reached(d *dialling) {
	end := &c.ends[rules.Broker]
	if c.dialling = nil; c.carriers != nil {
		c.carriers.request = nil
	}
	c.loop.connectedMu.Lock()
	end.connected = true
	c.loop.connectedMu.Unlock()
	d.succeeded(end.fd.localAddr())
}

func (l *loop) spare(d *dialling) { *d, l.spareDialling = dialling{first: d.first}, d }

func (c *loopConn) abandonAttempt(err error) {
	end := &c.ends[rules.Broker]
	c.forgetOutgoing()
	end.fd.close()
	end.fd, end.readable, end.readUntilEmpty, end.watchesOutput = noDescriptor, false, false, false
	c.dialling.failed(fmt.Errorf("dial tcp %s: %w", c.dialling.addr(), err))
}
