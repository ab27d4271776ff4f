package proxy

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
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

// eagerWriter writes to a net.Conn without waiting. It keeps its state here so as not to allocate.
type eagerWriter struct {
	attempt func(fd uintptr) bool
	data    []byte
	n       int
	err     error
}

func (w *eagerWriter) write(raw syscall.RawConn, data []byte) (int, error) {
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
	queued, err := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	return int(queued), err
}

func setTransparent(fd int, v6 bool) error {
	if v6 {
		return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_TRANSPARENT, 1))
	}
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1))
}

// prepareSource readies a socket for binding to a source address. Leaving the port to connect lets one
// port serve several brokers; a kernel that cannot still works.
func prepareSource(fd int, v6, transparent bool) error {
	_ = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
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
		port := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, info.Addr.Port))
		return addrPortFrom(&unix.SockaddrInet6{Addr: info.Addr.Addr, Port: int(port), ZoneId: info.Addr.Scope_id})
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

func addrPortFrom(addr unix.Sockaddr) netip.AddrPort {
	switch addr := addr.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(addr.Addr), uint16(addr.Port))
	case *unix.SockaddrInet6:
		ip := netip.AddrFrom16(addr.Addr).Unmap()
		if addr.ZoneId != 0 {
			ip = ip.WithZone(strconv.Itoa(int(addr.ZoneId)))
		}
		return netip.AddrPortFrom(ip, uint16(addr.Port))
	}
	return netip.AddrPort{}
}

func sockaddrFrom(addr netip.AddrPort) unix.Sockaddr {
	ip := addr.Addr()
	if ip.Is4() {
		return &unix.SockaddrInet4{Addr: ip.As4(), Port: int(addr.Port())}
	}
	var zone int
	if ip.Zone() != "" {
		if device, err := net.InterfaceByName(ip.Zone()); err == nil {
			zone = device.Index
		} else {
			zone, _ = strconv.Atoi(ip.Zone())
		}
	}
	return &unix.SockaddrInet6{Addr: ip.As16(), Port: int(addr.Port()), ZoneId: uint32(zone)}
}

// descriptor is a socket that the net package does not know.
type descriptor int32

func (d descriptor) localAddr() netip.AddrPort {
	addr, _ := unix.Getsockname(int(d))
	return addrPortFrom(addr)
}

func (d descriptor) originalDestination() netip.AddrPort {
	return originalDestination(int(d), d.localAddr().Addr().Is6())
}

// close cannot block, since no socket of ours lingers.
func (d descriptor) close() { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(d), 0, 0) }

// startConnect returns a socket that is connecting along a route.
func startConnect(way *route) (descriptor, error) {
	family := unix.AF_INET6
	if way.addr().Addr().Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	err = os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
	if err == nil && way.source.IsValid() {
		if err = prepareSource(fd, way.source.Is6(), way.transparent); err == nil {
			err = os.NewSyscallError("bind", unix.Bind(fd, sockaddrFrom(netip.AddrPortFrom(way.source, 0))))
		}
	}
	if err == nil {
		if err = unix.Connect(fd, sockaddrFrom(way.addr())); err == nil || err == unix.EINPROGRESS { //nolint:errorlint // a bare Errno
			return descriptor(fd), nil
		}
		err = os.NewSyscallError("connect", err)
	}
	descriptor(fd).close()
	return -1, err
}
