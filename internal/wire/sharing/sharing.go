// Package sharing copies a listening socket for another process.
package sharing

import (
	"os"
	"syscall"
)

// File returns a copy of a listener's socket. Unlike the one from the listener's own File method, it stays
// non-blocking when os/exec passes it on. The copies share that flag, so an accept would otherwise hang.
func File(listener syscall.Conn) (file *os.File, err error) {
	raw, err := listener.SyscallConn()
	if err != nil {
		return nil, err
	}
	if closed := raw.Control(func(fd uintptr) { file, err = Copy(fd) }); closed != nil {
		return nil, closed
	}
	return file, err
}
