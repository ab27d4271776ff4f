package proxy

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// descriptor is a non-blocking socket that the net package does not know. Its calls are raw: the
// wrappers would allocate, and wake the scheduler's monitor, for each connection.
type descriptor int32

// sockaddr has room for an address of either family. In IPv4 the address lies where Flowinfo does.
type sockaddr unix.RawSockaddrInet6

func swapBytes(port uint16) uint16 {
	var b [2]byte
	binary.NativeEndian.PutUint16(b[:], port)
	return binary.BigEndian.Uint16(b[:])
}

func sockaddrFrom(addr netip.AddrPort) sockaddr {
	ip := addr.Addr()
	if ip.Is4() {
		return sockaddr{Family: unix.AF_INET, Port: swapBytes(addr.Port()), Flowinfo: binary.NativeEndian.Uint32(ip.AsSlice())}
	}
	var zone int
	if ip.Zone() != "" {
		if device, err := net.InterfaceByName(ip.Zone()); err == nil {
			zone = device.Index
		} else {
			zone, _ = strconv.Atoi(ip.Zone())
		}
	}
	return sockaddr{Family: unix.AF_INET6, Port: swapBytes(addr.Port()), Addr: ip.As16(), Scope_id: uint32(zone)}
}

func (a *sockaddr) addrPort() netip.AddrPort {
	var ip netip.Addr
	switch a.Family {
	case unix.AF_INET:
		var b [4]byte
		binary.NativeEndian.PutUint32(b[:], a.Flowinfo)
		ip = netip.AddrFrom4(b)
	case unix.AF_INET6:
		if ip = netip.AddrFrom16(a.Addr).Unmap(); a.Scope_id != 0 {
			ip = ip.WithZone(strconv.Itoa(int(a.Scope_id)))
		}
	}
	return netip.AddrPortFrom(ip, swapBytes(a.Port))
}

func syscallError(name string, errno syscall.Errno) error {
	if errno == 0 {
		return nil
	}
	return os.NewSyscallError(name, errno)
}

func (d descriptor) accept() (descriptor, netip.AddrPort, syscall.Errno) {
	var peer sockaddr
	size := uint32(unsafe.Sizeof(peer))
	fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(d), uintptr(unsafe.Pointer(&peer)), uintptr(unsafe.Pointer(&size)),
		unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	return descriptor(fd), peer.addrPort(), errno
}

func (d descriptor) localAddr() netip.AddrPort {
	var local sockaddr
	size := uint32(unsafe.Sizeof(local))
	_, _, _ = unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(d), uintptr(unsafe.Pointer(&local)), uintptr(unsafe.Pointer(&size)))
	return local.addrPort()
}

func (d descriptor) originalDestination() netip.AddrPort {
	return originalDestination(int(d), d.localAddr().Addr().Is6())
}

func (d descriptor) setOption(level, option uintptr) error {
	on := int32(1)
	_, _, errno := unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(d), level, option, uintptr(unsafe.Pointer(&on)), unsafe.Sizeof(on), 0)
	return syscallError("setsockopt", errno)
}

// callWith makes a call that takes an address: bind or connect.
func (d descriptor) callWith(call uintptr, addr netip.AddrPort) syscall.Errno {
	raw := sockaddrFrom(addr)
	_, _, errno := unix.RawSyscall(call, uintptr(d), uintptr(unsafe.Pointer(&raw)), unsafe.Sizeof(raw))
	return errno
}

// closeWrite ignores a failure, which shows in reading.
func (d descriptor) closeWrite() {
	_, _, _ = unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(d), unix.SHUT_WR, 0)
}

// close cannot block, since no socket of ours lingers.
func (d descriptor) close() { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(d), 0, 0) }

// startConnect returns a socket that is connecting along a route.
func startConnect(rt *route) (descriptor, error) {
	family := unix.AF_INET6
	if rt.addr().Addr().Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return noDescriptor, os.NewSyscallError("socket", err)
	}
	if err := descriptor(fd).connect(rt); err != nil {
		descriptor(fd).close()
		return noDescriptor, err
	}
	return descriptor(fd), nil
}

func (d descriptor) connect(rt *route) error {
	if err := d.setOption(unix.IPPROTO_TCP, unix.TCP_NODELAY); err != nil {
		return err
	}
	if rt.source.IsValid() {
		if err := prepareSource(int(d), rt.source.Is6(), rt.transparent); err != nil {
			return err
		}
		if errno := d.callWith(unix.SYS_BIND, netip.AddrPortFrom(rt.source, 0)); errno != 0 {
			return syscallError("bind", errno)
		}
	}
	if errno := d.callWith(unix.SYS_CONNECT, rt.addr()); errno != unix.EINPROGRESS {
		return syscallError("connect", errno)
	}
	return nil
}
