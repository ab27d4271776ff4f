package pcap

import (
	"net/netip"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// endpoint is an address and a port. It has no pointer and no padding, so maps hash it quickly.
type endpoint struct {
	ip   [16]byte
	port uint16
}

func (e endpoint) addrPort() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(e.ip).Unmap(), e.port)
}

// path is one direction of a connection.
type path struct{ src, dst endpoint }

func (p *path) reverse() path { return path{p.dst, p.src} }

// moment is a rules.Moment with its time in nanoseconds.
type moment struct {
	time  int64
	frame uint64
}

// segment is a TCP segment.
type segment struct {
	path
	at                  moment
	seq, ack            uint32
	syn, acks, fin, rst bool
	data                []byte
	// missing counts the bytes that followed data and were not captured.
	missing int
}

func (s *segment) size() int { return len(s.data) + s.missing }

// ip reads either version: the layers below often name the wrong one, or none. The IP layers of
// gopacket misread the zero length of an offloaded segment.
func (d *dissector) ip(data []byte) content {
	switch {
	case len(data) == 0 || d.deeper():
		return isUnreadable
	case data[0]>>4 == 4:
		return d.ipv4(data)
	case data[0]>>4 == 6:
		return d.ipv6(data)
	}
	return isNotIP
}

// trim cuts a packet to its stated size, which drops any trailer.
func (d *dissector) trim(data []byte, size int) []byte {
	d.missing = max(0, size-len(data))
	return data[:size-d.missing]
}

func (d *dissector) ipv4(data []byte) content {
	const fixed, moreFragments, offsetBits = 20, 0x2000, 0x1fff
	header := int(data[0]&0x0f) * 4
	if header < fixed || len(data) < header {
		return isUnreadable
	}
	if size := int(be.Uint16(data[2:])); size >= header {
		data = d.trim(data, size)
	} else if size != 0 {
		return isUnreadable
	}
	d.segment.src.ip = [16]byte{10: 0xff, 0xff, data[12], data[13], data[14], data[15]}
	d.segment.dst.ip = [16]byte{10: 0xff, 0xff, data[16], data[17], data[18], data[19]}
	protocol := layers.IPProtocol(data[9])
	if place := be.Uint16(data[6:]); place&(moreFragments|offsetBits) != 0 {
		return d.fragment(uint32(be.Uint16(data[4:])), protocol, int(place&offsetBits)*8, place&moreFragments != 0, data[header:])
	}
	return d.transport(protocol, data[header:])
}

func (d *dissector) ipv6(data []byte) content {
	const fixed = 40
	if len(data) < fixed {
		return isUnreadable
	}
	if size := int(be.Uint16(data[4:])); size != 0 {
		data = d.trim(data, fixed+size)
	}
	d.segment.src.ip, d.segment.dst.ip = [16]byte(data[8:]), [16]byte(data[24:])
	return d.transport(layers.IPProtocol(data[6]), data[fixed:])
}

func (d *dissector) transport(protocol layers.IPProtocol, data []byte) content {
	switch protocol {
	case layers.IPProtocolTCP:
		return d.tcp(data)
	case layers.IPProtocolUDP:
		return d.udp(data)
	case layers.IPProtocolIPv4, layers.IPProtocolIPv6:
		return d.ip(data)
	case layers.IPProtocolGRE:
		return d.gre(data)
	case layers.IPProtocolMPLSInIP:
		return d.mpls(data)
	case layers.IPProtocolIPv6HopByHop, layers.IPProtocolIPv6Routing, layers.IPProtocolIPv6Destination,
		layers.IPProtocolIPv6Fragment, layers.IPProtocolAH:
		return d.extension(protocol, data)
	case layers.IPProtocolICMPv4, layers.IPProtocolICMPv6:
		return isICMP
	case layers.IPProtocolESP:
		return isEncrypted
	default:
		return isOtherIP
	}
}

func (d *dissector) extension(protocol layers.IPProtocol, data []byte) content {
	if len(data) < 8 || d.deeper() {
		return isUnreadable
	}
	next := layers.IPProtocol(data[0])
	switch protocol {
	case layers.IPProtocolIPv6Fragment:
		place := be.Uint16(data[2:])
		return d.fragment(be.Uint32(data[4:]), next, int(place&^7), place&1 != 0, data[8:])
	case layers.IPProtocolAH:
		return d.transport(next, after(data, (int(data[1])+2)*4))
	default:
		return d.transport(next, after(data, (int(data[1])+1)*8))
	}
}

func (d *dissector) fragment(id uint32, protocol layers.IPProtocol, offset int, more bool, data []byte) content {
	if d.missing > 0 || d.deeper() {
		return isUnreadable
	}
	key := datagramKey{src: d.segment.src.ip, dst: d.segment.dst.ip, id: id, protocol: protocol}
	whole := d.fragments.add(key, d.segment.at.time, offset, more, data)
	if whole == nil {
		return isFragment
	}
	return d.transport(protocol, whole)
}

func (d *dissector) tcp(data []byte) content {
	const fixed = 20
	if len(data) < fixed {
		return isUnreadable
	}
	header := int(data[12]>>4) * 4
	if header < fixed || header > len(data)+d.missing {
		return isUnreadable
	}
	// Only the options can fail, by being odd or cut off, and they are of no use here.
	tcp := &d.tcpLayer
	_ = tcp.DecodeFromBytes(data, gopacket.NilDecodeFeedback)
	s := &d.segment
	s.src.port, s.dst.port, s.seq, s.ack = uint16(tcp.SrcPort), uint16(tcp.DstPort), tcp.Seq, tcp.Ack
	s.syn, s.acks, s.fin, s.rst = tcp.SYN, tcp.ACK, tcp.FIN, tcp.RST
	s.data, s.missing = after(data, header), d.missing-max(0, header-len(data))
	if s.rst {
		s.data, s.missing = nil, 0
	}
	return isTCP
}
