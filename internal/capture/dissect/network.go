package dissect

import (
	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// ip reads either version: the layers below often name the wrong one, or none. The IP layers of
// gopacket misread the zero length of an offloaded segment.
func (d *Dissector) ip(data []byte) Content {
	switch {
	case len(data) == 0 || d.deeper():
		return Unreadable
	case data[0]>>4 == 4:
		return d.ipv4(data)
	case data[0]>>4 == 6:
		return d.ipv6(data)
	}
	return NotIP
}

// trim cuts a packet to its stated size, which drops any trailer. An offloaded one states 0.
func (d *Dissector) trim(data []byte, size int) []byte {
	d.segment.stated, d.segment.present = int32(size), int32(len(data)+d.missing)
	if size == 0 {
		return data
	}
	d.missing = max(0, size-len(data))
	return data[:size-d.missing]
}

func (d *Dissector) ipv4(data []byte) Content {
	const fixed, moreFragments, offsetBits = 20, 0x2000, 0x1fff
	header := int(data[0]&0x0f) * 4
	if header < fixed || len(data) < header {
		return Unreadable
	}
	size := int(be.Uint16(data[2:]))
	if size != 0 && size < header {
		return Unreadable
	}
	data = d.trim(data, size)
	d.segment.Src.setIPv4(data[12:])
	d.segment.Dst.setIPv4(data[16:])
	protocol := layers.IPProtocol(data[9])
	if place := be.Uint16(data[6:]); place&(moreFragments|offsetBits) != 0 {
		return d.fragment(uint32(be.Uint16(data[4:])), protocol, int(place&offsetBits)*8, place&moreFragments != 0, data[header:])
	}
	return d.transport(protocol, data[header:])
}

func (d *Dissector) ipv6(data []byte) Content {
	const fixed = 40
	if len(data) < fixed {
		return Unreadable
	}
	size := int(be.Uint16(data[4:]))
	if size != 0 {
		size += fixed
	}
	data = d.trim(data, size)
	d.segment.Src.IP, d.segment.Dst.IP = [16]byte(data[8:]), [16]byte(data[24:])
	return d.transport(layers.IPProtocol(data[6]), data[fixed:])
}

func (d *Dissector) transport(protocol layers.IPProtocol, data []byte) Content {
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
		return ICMP
	case layers.IPProtocolESP:
		return Encrypted
	default:
		return OtherIP
	}
}

func (d *Dissector) extension(protocol layers.IPProtocol, data []byte) Content {
	if len(data) < 8 || d.deeper() {
		return Unreadable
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

func (d *Dissector) fragment(id uint32, protocol layers.IPProtocol, offset int, more bool, data []byte) Content {
	if d.missing > 0 || d.deeper() {
		return Unreadable
	}
	if d.alone {
		return Fragment
	}
	key := datagramKey{src: d.segment.Src.IP, dst: d.segment.Dst.IP, id: id, protocol: protocol}
	whole := d.fragments.add(key, d.now, offset, more, data)
	if whole == nil {
		return Fragment
	}
	return d.transport(protocol, whole)
}

func (d *Dissector) tcp(data []byte) Content {
	const fixed = 20
	if len(data) < fixed {
		return Unreadable
	}
	header := int(data[12]>>4) * 4
	if header < fixed || header > len(data)+d.missing {
		return Unreadable
	}
	// But for a SYN, the fixed header is all that we need. gopacket would also parse the options of every segment.
	const fin, syn, rst, ack = 0x01, 0x02, 0x04, 0x10
	s, flags := d.segment, data[13]
	s.Src.Port, s.Dst.Port, s.Seq, s.Ack = be.Uint16(data), be.Uint16(data[2:]), be.Uint32(data[4:]), be.Uint32(data[8:])
	s.SYN, s.ACK, s.FIN, s.RST = flags&syn != 0, flags&ack != 0, flags&fin != 0, flags&rst != 0
	s.Data, s.Missing = after(data, header), d.missing-max(0, header-len(data))
	if s.RST {
		s.Data, s.Missing = nil, 0
	}
	if s.Stamp = 0; s.SYN && header > fixed {
		s.Stamp = d.timestamp(data)
	}
	return TCP
}

func (d *Dissector) timestamp(tcp []byte) uint32 {
	if d.tcpLayer.DecodeFromBytes(tcp, gopacket.NilDecodeFeedback) == nil {
		for _, option := range d.tcpLayer.Options {
			if option.OptionType == layers.TCPOptionKindTimestamps && len(option.OptionData) >= 4 {
				return be.Uint32(option.OptionData)
			}
		}
	}
	return 0
}
