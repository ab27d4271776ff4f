package pcap

import (
	"encoding/binary"
	"math/bits"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// linkType is a LINKTYPE number. That of gopacket has only 8 bits.
type linkType uint16

const (
	linkNull       linkType = 0
	linkEthernet   linkType = 1
	linkPPP        linkType = 9
	linkRawBSD     linkType = 12
	linkRawOpenBSD linkType = 14
	linkPPPSerial  linkType = 50
	linkPPPoE      linkType = 51
	linkRaw        linkType = 101
	linkCiscoHDLC  linkType = 104
	linkWiFi       linkType = 105
	linkLoop       linkType = 108
	linkSLL        linkType = 113
	linkRadiotap   linkType = 127
	linkIPv4       linkType = 228
	linkIPv6       linkType = 229
	linkNFLOG      linkType = 239
	linkPKTAP      linkType = 258
	linkSLL2       linkType = 276
)

const (
	etherTypeOldQinQ  layers.EthernetType = 0x9100
	etherTypeERSPAN3  layers.EthernetType = 0x22eb
	etherTypeMACsec   layers.EthernetType = 0x88e5
	maxEncapsulations                     = 24
	snapHeader                            = "\xaa\xaa\x03\x00\x00\x00"
)

var be = binary.BigEndian

// dissector takes the layers off one frame, down to TCP. Each method returns what the frame turned
// out to be, and fills the segment if that is TCP.
type dissector struct {
	segment   segment
	fragments fragments
	// missing counts the bytes that the current layer had and the capture lacks.
	missing int
	depth   int

	ethernetLayer layers.Ethernet
	vlanLayer     layers.Dot1Q
	tcpLayer      layers.TCP
}

// content is what a frame carries.
type content uint8

const (
	isTCP content = iota
	isFragment
	isUDP
	isICMP
	isARP
	isOtherIP
	isNotIP
	isEncrypted
	isUnreadable
	isUnknownLink
	contentKinds
)

func (d *dissector) frame(f *frame) content {
	d.missing, d.depth, d.segment.at.time = f.missing, 0, f.time
	return d.link(f.link, f.data)
}

// after returns what follows a header, or nothing if data ends inside it.
func after(data []byte, size int) []byte { return data[min(size, len(data)):] }

// deeper counts a layer that can repeat, and reports whether there are too many.
func (d *dissector) deeper() bool {
	d.depth++
	return d.depth > maxEncapsulations
}

func (d *dissector) link(link linkType, data []byte) content {
	switch link {
	case linkEthernet:
		return d.ethernet(data)
	case linkRaw, linkRawBSD, linkRawOpenBSD, linkIPv4, linkIPv6:
		return d.ip(data)
	case linkNull, linkLoop:
		return d.ip(after(data, 4))
	case linkSLL:
		return d.typed(data, 14, 16)
	case linkSLL2:
		return d.typed(data, 0, 20)
	case linkCiscoHDLC:
		return d.typed(data, 2, 4)
	case linkPPP, linkPPPSerial:
		return d.ppp(data)
	case linkPPPoE:
		return d.etherType(layers.EthernetTypePPPoESession, data)
	case linkWiFi:
		return d.wifi(data)
	case linkRadiotap:
		if len(data) < 4 {
			return isUnreadable
		}
		return d.wifi(after(data, int(binary.LittleEndian.Uint16(data[2:]))))
	case linkNFLOG:
		return d.nflog(after(data, 4))
	case linkPKTAP:
		if len(data) < 12 || d.deeper() {
			return isUnreadable
		}
		return d.link(linkType(binary.LittleEndian.Uint16(data[8:])), after(data, int(binary.LittleEndian.Uint16(data))))
	}
	return isUnknownLink
}

// typed reads a header of a fixed size that has an EtherType at an offset.
func (d *dissector) typed(data []byte, offset, size int) content {
	if len(data) < size {
		return isUnreadable
	}
	return d.etherType(layers.EthernetType(be.Uint16(data[offset:])), data[size:])
}

func (d *dissector) ethernet(data []byte) content {
	if d.ethernetLayer.DecodeFromBytes(data, gopacket.NilDecodeFeedback) != nil {
		return isUnreadable
	}
	return d.etherType(d.ethernetLayer.EthernetType, d.ethernetLayer.Payload)
}

func (d *dissector) etherType(kind layers.EthernetType, data []byte) content {
	if d.deeper() {
		return isUnreadable
	}
	switch kind {
	case layers.EthernetTypeIPv4, layers.EthernetTypeIPv6:
		return d.ip(data)
	case layers.EthernetTypeDot1Q, layers.EthernetTypeQinQ, etherTypeOldQinQ:
		if len(data) < 4 || d.vlanLayer.DecodeFromBytes(data, gopacket.NilDecodeFeedback) != nil {
			return isUnreadable
		}
		return d.etherType(d.vlanLayer.Type, d.vlanLayer.Payload)
	case layers.EthernetTypeMPLSUnicast, layers.EthernetTypeMPLSMulticast:
		return d.mpls(data)
	case layers.EthernetTypePPPoESession:
		return d.ppp(after(data, 6))
	case layers.EthernetTypePPP:
		return d.ppp(data)
	case layers.EthernetTypeTransparentEthernetBridging:
		return d.ethernet(data)
	case layers.EthernetTypeLLC:
		return d.snap(data)
	case layers.EthernetTypeARP:
		return isARP
	case etherTypeMACsec:
		return isEncrypted
	default:
		return isNotIP
	}
}

func (d *dissector) snap(data []byte) content {
	if len(data) < len(snapHeader) || string(data[:len(snapHeader)]) != snapHeader {
		return isNotIP
	}
	return d.typed(data, 6, 8)
}

// mpls guesses what follows the labels, which do not say, from its first four bits.
func (d *dissector) mpls(data []byte) content {
	for ; len(data) > 4; data = data[4:] {
		if bottom := data[2]&1 != 0; !bottom {
			continue
		}
		switch data[4] >> 4 {
		case 4, 6:
			return d.ip(data[4:])
		case 0:
			return d.ethernet(after(data, 8))
		}
		return d.ethernet(data[4:])
	}
	return isUnreadable
}

func (d *dissector) ppp(data []byte) content {
	if len(data) >= 2 && data[0] == 0xff && data[1] == 0x03 {
		data = data[2:]
	}
	// The protocol number may leave out its leading zero.
	if len(data) > 0 && data[0] == 0 {
		data = data[1:]
	}
	if len(data) == 0 {
		return isUnreadable
	}
	if kind := layers.PPPType(data[0]); kind != layers.PPPTypeIPv4 && kind != layers.PPPTypeIPv6 {
		return isNotIP
	}
	return d.ip(data[1:])
}

func (d *dissector) wifi(data []byte) content {
	const (
		typeBits, dataFrame, qos      = 0x0c, 0x08, 0x80
		fourAddresses, protected, htc = 0x03, 0x40, 0x80
	)
	size := 24
	switch {
	case len(data) < size || data[0]&typeBits != dataFrame:
		return isNotIP
	case data[1]&protected != 0:
		return isEncrypted
	case data[1]&fourAddresses == fourAddresses:
		size += 6
	}
	if data[0]&qos != 0 {
		size += 2
		if data[1]&htc != 0 {
			size += 4
		}
	}
	if found := d.snap(after(data, size)); found != isNotIP {
		return found
	}
	// Some drivers pad the header to a multiple of four bytes.
	return d.snap(after(data, (size+3)&^3))
}

// nflog finds the packet among netfilter's attributes, which are in the capturing host's byte order.
func (d *dissector) nflog(data []byte) content {
	const payloadAttribute = 9
	for len(data) >= 4 {
		size, kind := binary.LittleEndian.Uint16(data), binary.LittleEndian.Uint16(data[2:])
		if kind&0xff == 0 {
			size, kind = bits.ReverseBytes16(size), bits.ReverseBytes16(kind)
		}
		if kind == payloadAttribute {
			return d.ip(data[4:])
		}
		data = after(data, max(4, (int(size)+3)&^3))
	}
	return isUnreadable
}
