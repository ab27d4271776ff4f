package dissect

import "net/netip"

// Endpoint is an address and a port. It has no pointer and no padding, so maps hash it quickly.
type Endpoint struct {
	// IP holds an IPv4 address in its mapped form.
	IP   [16]byte
	Port uint16
}

// AddrPort returns the endpoint in the standard type.
func (e Endpoint) AddrPort() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(e.IP).Unmap(), e.Port)
}

func (e *Endpoint) setIPv4(addr []byte) {
	be.PutUint64(e.IP[:], 0)
	be.PutUint64(e.IP[8:], 0xffff<<32|uint64(be.Uint32(addr)))
}

// Path is one direction of a connection.
type Path struct{ Src, Dst Endpoint }

// Reverse returns the other direction.
func (p *Path) Reverse() Path { return Path{p.Dst, p.Src} }

// Segment is a TCP segment. Its Data expires with its frame's.
type Segment struct {
	Path
	Seq, Ack           uint32
	SYN, ACK, FIN, RST bool
	Data               []byte
	// Missing counts the bytes that followed Data and were not captured.
	Missing int

	// stated is the size that the IP header gives its packet, or 0 if it is offloaded. present is what
	// the frame had from that header on.
	stated, present int32
	// Stamp is the sender's clock in the timestamp option of a SYN, or 0.
	Stamp uint32
}

// Size returns how many bytes the segment carried.
func (s *Segment) Size() int { return len(s.Data) + s.Missing }

// SetSize gives an offloaded segment the size that it is known to have had, and cuts off the rest.
func (s *Segment) SetSize(size int) {
	s.stated = s.present - int32(s.Size()-size)
	s.Data = s.Data[:min(size, len(s.Data))]
	s.Missing = size - len(s.Data)
}

// StatesSize reports whether the IP header gave the segment's size, as that of an offloaded one does not.
func (s *Segment) StatesSize() bool { return s.stated != 0 }
