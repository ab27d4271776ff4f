package sink

import (
	"net"

	"golang.org/x/sys/unix"
)

// unacknowledged returns how many written bytes the peer's TCP has not acknowledged.
func unacknowledged(conn *net.TCPConn) (bytes int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { bytes, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	}
	return bytes
}
