package proxy

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// poller is an epoll instance.
type poller struct {
	fd     descriptor
	events [eventBatch]unix.EpollEvent
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	return &poller{fd: descriptor(fd)}, nil
}

func (p *poller) control(op int, fd descriptor, event unix.EpollEvent) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(int(p.fd), op, int(fd), &event))
}

// wait returns the next events, which last until it is called again. It may return early with none.
func (p *poller) wait(timeout time.Duration) []unix.EpollEvent {
	n, _ := unix.EpollWait(int(p.fd), p.events[:], int((timeout+time.Millisecond-1)/time.Millisecond))
	return p.events[:max(n, 0)]
}

func (p *poller) close() { p.fd.close() }
