package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A block holds the largest offloaded segment.
	ringBlockSize = 1 << 20
	ringBlocks    = 32
	// blockTimeout is how many milliseconds the kernel keeps a block that is not full.
	blockTimeout = 40
	// cookedHeader is the part of a LINKTYPE_LINUX_SLL header that is written ahead of each frame.
	cookedHeader = 16
)

// packetRing is an AF_PACKET socket with a TPACKET_V3 ring, which costs no system call for a frame.
// The handle of gopacket has no "any", no deadline and no buffer size.
type packetRing struct {
	fd   int
	ring []byte
	// block is the one being read. Its next frame is at offset, and left counts its unread frames.
	block, offset int
	left          uint32
	// owned says that the block has yet to be given back.
	owned bool
}

// OpenTap starts to capture on an interface, or on all of them if it is "any".
func OpenTap(name string) (Tap, error) {
	index := 0
	if name != "any" {
		device, err := net.InterfaceByName(name)
		if err != nil {
			return nil, fmt.Errorf("no such interface: there are %s", interfaceNames())
		}
		if index = device.Index; device.Flags&net.FlagUp == 0 {
			return nil, errors.New("the interface is down")
		}
	}
	// With no protocol the socket gets nothing until it is bound. SOCK_DGRAM takes off any link header.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening a packet socket, which needs root or CAP_NET_RAW: %w", err)
	}
	r := &packetRing{fd: fd}
	if err := r.start(index); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func interfaceNames() string {
	names := []string{"any"}
	devices, _ := net.Interfaces() // The list is only a hint.
	for _, device := range devices {
		names = append(names, device.Name)
	}
	return strings.Join(names, ", ")
}

func (r *packetRing) start(index int) error {
	const frameSize = 2048
	err := unix.SetsockoptInt(r.fd, unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V3)
	if err == nil {
		err = unix.SetsockoptTpacketReq3(r.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &unix.TpacketReq3{
			Block_size: ringBlockSize, Block_nr: ringBlocks, Retire_blk_tov: blockTimeout,
			Frame_size: frameSize, Frame_nr: ringBlockSize / frameSize * ringBlocks,
		})
	}
	if err == nil {
		r.ring, err = unix.Mmap(r.fd, 0, ringBlockSize*ringBlocks, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return fmt.Errorf("making the capture ring: %w", err)
	}
	if index != 0 {
		membership := unix.PacketMreq{Ifindex: int32(index), Type: unix.PACKET_MR_PROMISC}
		if err := unix.SetsockoptPacketMreq(r.fd, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &membership); err != nil {
			return fmt.Errorf("making the interface promiscuous: %w", err)
		}
	}
	everything := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	return unix.Bind(r.fd, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: index})
}

func (r *packetRing) header() *unix.TpacketHdrV1 {
	descriptor := (*unix.TpacketBlockDesc)(unsafe.Pointer(&r.ring[r.block*ringBlockSize]))
	return (*unix.TpacketHdrV1)(unsafe.Pointer(&descriptor.Hdr))
}

func (r *packetRing) Next(f *Frame) (bool, error) {
	for {
		for r.left == 0 {
			if ready, err := r.nextBlock(); !ready {
				return false, err
			}
		}
		record := r.ring[r.block*ringBlockSize+r.offset:]
		packet := (*unix.Tpacket3Hdr)(unsafe.Pointer(&record[0]))
		from := *(*unix.RawSockaddrLinklayer)(unsafe.Pointer(&record[unix.SizeofTpacket3Hdr]))
		r.left, r.offset = r.left-1, r.offset+int(packet.Next_offset)
		// Loopback shows each frame going out and coming in.
		if from.Hatype == unix.ARPHRD_LOOPBACK && from.Pkttype == unix.PACKET_OUTGOING {
			continue
		}
		*f = Frame{
			Data: record[int(packet.Net)-cookedHeader : int(packet.Net)+int(packet.Snaplen)], Link: LinkSLL,
			Missing: cutOff(packet.Snaplen, packet.Len), Time: int64(packet.Sec)*1e9 + int64(packet.Nsec),
		}
		binary.NativeEndian.PutUint16(f.Data[cookedHeader-2:], from.Protocol)
		return true, nil
	}
}

func (r *packetRing) nextBlock() (bool, error) {
	if r.owned {
		atomic.StoreUint32(&r.header().Block_status, unix.TP_STATUS_KERNEL)
		r.block, r.owned = (r.block+1)%ringBlocks, false
	}
	header := r.header()
	for atomic.LoadUint32(&header.Block_status)&unix.TP_STATUS_USER == 0 {
		polled := []unix.PollFd{{Fd: int32(r.fd), Events: unix.POLLIN}}
		n, err := unix.Poll(polled, int(PollInterval.Milliseconds()))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil, n == 0:
			return false, err
		case polled[0].Revents&unix.POLLERR != 0:
			return false, errors.New("the interface went down")
		}
	}
	r.owned, r.left, r.offset = true, header.Num_pkts, int(header.Offset_to_first_pkt)
	return true, nil
}

func (r *packetRing) Drops() uint64 {
	stats, err := unix.GetsockoptTpacketStatsV3(r.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil {
		return 0
	}
	return uint64(stats.Drops)
}

func (r *packetRing) Close() {
	if r.ring != nil {
		_ = unix.Munmap(r.ring)
	}
	_ = unix.Close(r.fd)
}
