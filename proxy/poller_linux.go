package proxy

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// poller is an epoll instance. It sleeps in Go's own poller and not in a system call, which would
// have the scheduler take the core away and hand it back at each wait.
type poller struct {
	fd   descriptor
	file *os.File
	raw  syscall.RawConn
	// deadline is the one that file has, which may be earlier than need be.
	deadline time.Time
	attempt  func(uintptr) bool
	ready    int
	events   [eventBatch]unix.EpollEvent
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = unix.SetNonblock(fd, true) // which is what makes os.NewFile poll it
	p := &poller{fd: descriptor(fd), file: os.NewFile(uintptr(fd), "epoll")}
	p.attempt = func(uintptr) bool { return len(p.poll()) > 0 }
	p.raw, _ = p.file.SyscallConn() // fails only for a nil file
	if err = errors.Join(err, p.file.SetReadDeadline(p.deadline)); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *poller) control(op int, fd descriptor, event unix.EpollEvent) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(int(p.fd), op, int(fd), &event))
}

// poll returns the events that are ready. They last until the next call to the poller.
func (p *poller) poll() []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd), uintptr(unsafe.Pointer(&p.events[0])), eventBatch, 0, 0, 0)
	if p.ready = int(n); errno != 0 {
		p.ready = 0
	}
	return p.events[:p.ready]
}

// wait is like poll, but waits for events until a deadline. It may return early with none.
func (p *poller) wait(deadline time.Time) []unix.EpollEvent {
	if p.deadline.IsZero() || deadline.Before(p.deadline) {
		p.deadline = deadline
		_ = p.file.SetReadDeadline(deadline) // newPoller has seen it work
	}
	if err := p.raw.Read(p.attempt); err != nil {
		p.deadline = time.Time{}
		return p.poll()
	}
	return p.events[:p.ready]
}

func (p *poller) close() { _ = p.file.Close() }
