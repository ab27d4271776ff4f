package proxy

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The calls on the path of every packet are raw. None can block, so the scheduler need not hear of
// them, and recvfrom and sendto skip the file layer that read and write go through.

func receive(fd int, p []byte) (int, syscall.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	return int(n), errno
}

// transmit writes what the socket has room for, which may be nothing.
func transmit(fd int, p []byte) (int, error) {
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0)
		switch errno {
		case 0:
			return int(n), nil
		case unix.EAGAIN:
			return 0, nil
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

// nonblockingWriter writes to a net.Conn without waiting. It keeps its state here so as not to allocate.
type nonblockingWriter struct {
	attempt func(fd uintptr) bool
	data    []byte
	n       int
	err     error
}

func (w *nonblockingWriter) write(raw syscall.RawConn, data []byte) (int, error) {
	if len(data) == 0 {
		return 0, nil
	}
	if w.attempt == nil {
		w.attempt = func(fd uintptr) bool {
			w.n, w.err = transmit(int(fd), w.data)
			return true
		}
	}
	w.data = data
	err := raw.Write(w.attempt)
	if w.data = nil; err != nil {
		return 0, err
	}
	return w.n, w.err
}

// inputWaiter reads from a net.Conn, and borrows a buffer only once there is something to read.
type inputWaiter struct {
	attempt func(fd uintptr) bool
	buffer  *[streamBuffer]byte
	n       int
	errno   syscall.Errno
}

func (w *inputWaiter) try(fd uintptr) (done bool) {
	buffer := borrowBuffer()
	for w.errno = unix.EINTR; w.errno == unix.EINTR; {
		w.n, w.errno = receive(int(fd), buffer[:])
	}
	if w.errno == 0 && w.n > 0 {
		w.buffer = buffer
	} else {
		streamBuffers.Put(buffer)
	}
	return w.errno != unix.EAGAIN
}

func (w *inputWaiter) await(s *socket) (data []byte, borrowed *[streamBuffer]byte, err error) {
	if w.attempt == nil {
		w.attempt = w.try
	}
	switch err := s.raw.Read(w.attempt); {
	case err != nil:
		return nil, nil, err
	case w.errno != 0:
		return nil, nil, w.errno
	case w.n == 0:
		return nil, nil, io.EOF
	}
	borrowed, w.buffer = w.buffer, nil
	return borrowed[:w.n], borrowed, nil
}

// unacknowledged counts the bytes written to a socket, and its FIN, that the peer has not
// acknowledged. A reset leaves the count as it was.
func unacknowledged(fd int) (int, error) {
	var queued int32
	_, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCOUTQ, uintptr(unsafe.Pointer(&queued)))
	return int(queued), syscallError("ioctl", errno)
}

func peerHasLeft(fd int) bool { return polls(fd, unix.POLLRDHUP) }

// dead reports whether a socket can carry nothing more, in either direction.
func dead(fd int) bool { return polls(fd, unix.POLLHUP) }

func polls(fd int, events int16) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
	return err == nil && n > 0
}

func setTransparent(fd int, v6 bool) error {
	if v6 {
		return descriptor(fd).setOption(unix.SOL_IPV6, unix.IPV6_TRANSPARENT)
	}
	return descriptor(fd).setOption(unix.SOL_IP, unix.IP_TRANSPARENT)
}

// prepareSource readies a socket for binding to a source address. Leaving the port to connect lets one
// port serve several brokers; a kernel that cannot still works.
func prepareSource(fd int, v6, transparent bool) error {
	_ = descriptor(fd).setOption(unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT)
	if transparent {
		return setTransparent(fd, v6)
	}
	return nil
}

// originalDestination asks connection tracking where a redirected connection was going. The two
// getsockopt wrappers are borrowed for the size of their buffers.
func originalDestination(fd int, v6 bool) netip.AddrPort {
	if v6 {
		info, err := unix.GetsockoptIPv6MTUInfo(fd, unix.SOL_IPV6, unix.SO_ORIGINAL_DST)
		if err != nil {
			return netip.AddrPort{}
		}
		return (*sockaddr)(&info.Addr).addrPort()
	}
	info, err := unix.GetsockoptIPv6Mreq(fd, unix.SOL_IP, unix.SO_ORIGINAL_DST)
	if err != nil {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(info.Multiaddr[4:8])), binary.BigEndian.Uint16(info.Multiaddr[2:]))
}

func ephemeralPorts() int {
	low, high := 32768, 60999
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"); err == nil {
		_, _ = fmt.Sscan(string(text), &low, &high)
	}
	return high - low + 1
}
