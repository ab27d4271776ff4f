//go:build unix

package upgrade

import (
	"errors"
	"net"
	"os"
	"os/signal"
	"syscall"
)

// Notify sends the signal that asks for an upgrade to a channel.
func Notify(signals chan<- os.Signal) { signal.Notify(signals, syscall.SIGUSR2) }

func socketPair() (ours net.Conn, theirs *os.File, err error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	// Nothing else in the proxy starts a program, so none can get them in between.
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	file, theirs := os.NewFile(uintptr(fds[0]), "link"), os.NewFile(uintptr(fds[1]), "link")
	defer func() { _ = file.Close() }()
	if ours, err = net.FileConn(file); err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}
