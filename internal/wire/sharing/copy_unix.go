//go:build unix

package sharing

import (
	"os"

	"golang.org/x/sys/unix"
)

// Copy is File for a descriptor.
func Copy(fd uintptr) (*os.File, error) {
	copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(copied), "listener"), nil
}
