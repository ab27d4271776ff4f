package dissect

import (
	"math/bits"

	"github.com/google/gopacket/layers"
)

// The UDP ports of tunnels.
const (
	portGTPU       = 2152
	portVXLAN      = 4789
	portGeneve     = 6081
	portMPLS       = 6635
	portLinuxVXLAN = 8472
	portTZSP       = 37008
)

func (d *Dissector) udp(data []byte) Content {
	const header, shortestTunnelled = 8, 28
	if len(data) < header+shortestTunnelled {
		return UDP
	}
	port, data := be.Uint16(data[2:]), data[header:]
	switch port {
	case portVXLAN, portLinuxVXLAN:
		return d.ethernet(data[8:])
	case portGeneve:
		return d.typed(data, 2, 8+int(data[0]&0x3f)*4)
	case portGTPU:
		return d.gtp(data)
	case portMPLS:
		return d.mpls(data)
	case portTZSP:
		return d.tzsp(data)
	}
	return UDP
}

func (d *Dissector) gre(data []byte) Content {
	const checksum, key, sequence, acknowledgement = 0x8000, 0x2000, 0x1000, 0x0080
	if len(data) < 4 {
		return Unreadable
	}
	flags, kind := be.Uint16(data), layers.EthernetType(be.Uint16(data[2:]))
	data = after(data, 4+4*bits.OnesCount16(flags&(checksum|key|sequence|acknowledgement)))
	switch {
	case kind == layers.EthernetTypeERSPAN && flags&sequence == 0:
		return d.ethernet(data) // Type I has no header.
	case kind == layers.EthernetTypeERSPAN:
		return d.ethernet(after(data, 8))
	case kind == etherTypeERSPAN3 && len(data) >= 12:
		return d.ethernet(after(data, 12+8*int(data[11]&1)))
	}
	return d.etherType(kind, data)
}

func (d *Dissector) gtp(data []byte) Content {
	const userData, optionalFields, extensions = 0xff, 0x07, 0x04
	if data[0]>>5 != 1 || data[1] != userData {
		return UDP
	}
	size := 8
	if data[0]&optionalFields != 0 {
		size = 12
	}
	// Each header ends with the type of the next.
	for data[0]&extensions != 0 && size < len(data) && data[size-1] != 0 {
		if data[size] == 0 {
			return Unreadable
		}
		size += int(data[size]) * 4
	}
	return d.ip(after(data, size))
}

// tzsp reads the wrapping in which MikroTik routers stream a capture.
func (d *Dissector) tzsp(data []byte) Content {
	const ofEthernet, padding, end = 1, 0, 1
	if data[0] != 1 || be.Uint16(data[2:]) != ofEthernet {
		return UDP
	}
	for tags := data[4:]; len(tags) >= 2; {
		switch tags[0] {
		case end:
			return d.ethernet(tags[1:])
		case padding:
			tags = tags[1:]
		default:
			tags = after(tags, 2+int(tags[1]))
		}
	}
	return Unreadable
}
