package proxy

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mqttwarden/mqttwarden/internal/wire/sharing"
	"github.com/mqttwarden/mqttwarden/rules"
)

// maxAccepts bounds the connections accepted in one turn, so that a storm does not starve the rest.
const maxAccepts = 64

// acceptor is a listening socket in a loop.
type acceptor struct {
	listener *listener
	fd       descriptor
	index    int32
	// burst is how many accepts to try. It grows only while they succeed: one that finds nothing is costly.
	burst int
	// resumeAt is never, unless accepting has been paused.
	resumeAt instant
}

// serve takes a listener's socket away from the net package, and gives it to a loop.
func (g *loops) serve(ln *listener) error {
	raw, err := ln.socket.SyscallConn()
	if err != nil {
		return err
	}
	var fd int
	if err := control(raw, func(shared int) (err error) {
		if err = setInherited(shared, ln.keepAlive); err == nil {
			fd, err = unix.FcntlInt(uintptr(shared), unix.F_DUPFD_CLOEXEC, 0)
		}
		return err
	}); err != nil {
		return err
	}
	l := g.all[g.listeners%len(g.all)]
	g.listeners++
	l.post(func() {
		l.acceptors = append(l.acceptors, &acceptor{listener: ln, fd: descriptor(fd), index: int32(len(l.acceptors)), burst: 1, resumeAt: never})
	})
	return ln.socket.Close()
}

func (g *loops) startAccepting() {
	g.each(func(l *loop) {
		for _, a := range l.acceptors {
			l.resume(a)
		}
	})
}

func (g *loops) pauseAccepting() {
	g.each(func(l *loop) {
		for _, a := range l.acceptors {
			l.pause(a)
			a.resumeAt = never
		}
	})
}

// share returns a copy of the socket that a loop has taken from a listener.
func (g *loops) share(ln *listener) (file *os.File, err error) {
	err = net.ErrClosed
	g.each(func(l *loop) {
		for _, a := range l.acceptors {
			if a.listener == ln {
				file, err = sharing.Copy(uintptr(a.fd))
			}
		}
	})
	return file, err
}

// setInherited sets on a listening socket what each accepted one would need a system call for.
func setInherited(fd int, keepAlive time.Duration) error {
	err := unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	if keepAlive > 0 {
		const longest = 32767 // the most seconds that Linux takes
		seconds := int(min((keepAlive+time.Second-1)/time.Second, longest))
		err = errors.Join(err,
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, seconds),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, seconds),
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keepAliveProbes))
	}
	return os.NewSyscallError("setsockopt", err)
}

// clearInherited undoes the probes that another process has set with setInherited.
func clearInherited(fd int) error {
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0))
}

func (g *loops) stopAccepting() {
	g.each(func(l *loop) {
		for _, a := range l.acceptors {
			l.pause(a)
			a.fd.close()
		}
		l.acceptors = nil
	})
}

func (l *loop) resume(a *acceptor) {
	a.resumeAt = never
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: acceptorToken, Pad: a.index}
	if err := l.poller.control(unix.EPOLL_CTL_ADD, a.fd, event); err != nil {
		a.listener.acceptFailed(err)
		l.pause(a)
	}
}

func (l *loop) pause(a *acceptor) {
	a.resumeAt = l.server.since(l.clock) + acceptPause
	_ = l.poller.control(unix.EPOLL_CTL_DEL, a.fd, unix.EpollEvent{}) // fails if it is paused already
}

func (l *loop) accept(a *acceptor) {
	for range a.burst {
		switch fd, peer, errno := a.fd.accept(); errno {
		case 0:
			l.assign(a.listener, fd, peer)
		case unix.EAGAIN:
			a.burst = 1
			return
		case unix.ECONNABORTED, unix.EINTR:
		default:
			a.listener.acceptFailed(os.NewSyscallError("accept", errno))
			l.pause(a)
			return
		}
	}
	a.burst = min(2*a.burst, maxAccepts)
}

// assign keeps a new connection unless another loop has clearly fewer, since handing it over costs.
func (l *loop) assign(ln *listener, fd descriptor, peer netip.AddrPort) {
	if !ln.admit(peer) {
		fd.close()
		return
	}
	owner := l.group.leastLoaded(l)
	owner.load.Add(1)
	if owner == l {
		l.adopt(ln, fd, peer)
	} else {
		// No loop stops before all have stopped accepting.
		owner.post(func() { owner.adopt(ln, fd, peer) })
	}
}

func (l *loop) adopt(ln *listener, fd descriptor, peer netip.AddrPort) {
	c := l.newConn(fd)
	c.start(c, ln, l.index, peer)
	l.add(c)
	defer c.afterEvent()
	c.ends[rules.Client].connected = true
	if !c.readAddresses(fd) {
		c.close()
	} else if c.watch(rules.Client, false) {
		c.armTimer(l.clock)
	}
}
