package dissect

import (
	"encoding/binary"
	"math/bits"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/mqttwarden/mqttwarden/internal/capture"
)

const (
	etherTypeOldQinQ layers.EthernetType = 0x9100
	etherTypeERSPAN3 layers.EthernetType = 0x22eb
	etherTypeMACsec  layers.EthernetType = 0x88e5
	snapHeader                           = "\xaa\xaa\x03\x00\x00\x00"
)

func (d *Dissector) link(link capture.LinkType, data []byte) Content {
	switch link {
	case capture.LinkEthernet:
		return d.ethernet(data)
	case capture.LinkRaw, capture.LinkRawBSD, capture.LinkRawOpenBSD, capture.LinkIPv4, capture.LinkIPv6:
		return d.ip(data)
	case capture.LinkNull, capture.LinkLoop:
		return d.ip(after(data, 4))
	case capture.LinkSLL:
		return d.typed(data, 14, 16)
	case capture.LinkSLL2:
		return d.typed(data, 0, 20)
	case capture.LinkCiscoHDLC:
		return d.typed(data, 2, 4)
	case capture.LinkPPP, capture.LinkPPPSerial:
		return d.ppp(data)
	case capture.LinkPPPoE:
		return d.etherType(layers.EthernetTypePPPoESession, data)
	case capture.LinkWiFi:
		return d.wifi(data)
	case capture.LinkRadiotap:
		if len(data) < 4 {
			return Unreadable
		}
		return d.wifi(after(data, int(binary.LittleEndian.Uint16(data[2:]))))
	case capture.LinkNFLOG:
		return d.nflog(after(data, 4))
	case capture.LinkPKTAP:
		if len(data) < 12 || d.deeper() {
			return Unreadable
		}
		return d.link(capture.LinkType(binary.LittleEndian.Uint16(data[8:])), after(data, int(binary.LittleEndian.Uint16(data))))
	}
	return UnknownLink
}

// typed reads a header of a fixed size that has an EtherType at an offset.
func (d *Dissector) typed(data []byte, offset, size int) Content {
	if len(data) < size {
		return Unreadable
	}
	return d.etherType(layers.EthernetType(be.Uint16(data[offset:])), data[size:])
}

func (d *Dissector) ethernet(data []byte) Content {
	// A smaller value is an 802.3 length, which is rare and left to gopacket.
	const typeAt, size, firstEtherType = 12, 14, 0x0600
	if len(data) >= size && be.Uint16(data[typeAt:]) >= firstEtherType {
		return d.etherType(layers.EthernetType(be.Uint16(data[typeAt:])), data[size:])
	}
	if d.ethernetLayer.DecodeFromBytes(data, gopacket.NilDecodeFeedback) != nil {
		return Unreadable
	}
	return d.etherType(d.ethernetLayer.EthernetType, d.ethernetLayer.Payload)
}

func (d *Dissector) etherType(kind layers.EthernetType, data []byte) Content {
	if d.deeper() {
		return Unreadable
	}
	switch kind {
	case layers.EthernetTypeIPv4, layers.EthernetTypeIPv6:
		return d.ip(data)
	case layers.EthernetTypeDot1Q, layers.EthernetTypeQinQ, etherTypeOldQinQ:
		if len(data) < 4 || d.vlanLayer.DecodeFromBytes(data, gopacket.NilDecodeFeedback) != nil {
			return Unreadable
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
		return ARP
	case etherTypeMACsec:
		return Encrypted
	default:
		return NotIP
	}
}

func (d *Dissector) snap(data []byte) Content {
	if len(data) < len(snapHeader) || string(data[:len(snapHeader)]) != snapHeader {
		return NotIP
	}
	return d.typed(data, 6, 8)
}

// mpls guesses what follows the labels, which do not say, from its first four bits.
func (d *Dissector) mpls(data []byte) Content {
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
	return Unreadable
}

func (d *Dissector) ppp(data []byte) Content {
	if len(data) >= 2 && data[0] == 0xff && data[1] == 0x03 {
		data = data[2:]
	}
	// The protocol number may leave out its leading zero.
	if len(data) > 0 && data[0] == 0 {
		data = data[1:]
	}
	if len(data) == 0 {
		return Unreadable
	}
	if kind := layers.PPPType(data[0]); kind != layers.PPPTypeIPv4 && kind != layers.PPPTypeIPv6 {
		return NotIP
	}
	return d.ip(data[1:])
}

func (d *Dissector) wifi(data []byte) Content {
	const (
		typeBits, dataFrame, qos      = 0x0c, 0x08, 0x80
		fourAddresses, protected, htc = 0x03, 0x40, 0x80
	)
	size := 24
	switch {
	case len(data) < size || data[0]&typeBits != dataFrame:
		return NotIP
	case data[1]&protected != 0:
		return Encrypted
	case data[1]&fourAddresses == fourAddresses:
		size += 6
	}
	if data[0]&qos != 0 {
		size += 2
		if data[1]&htc != 0 {
			size += 4
		}
	}
	if found := d.snap(after(data, size)); found != NotIP {
		return found
	}
	// Some drivers pad the header to a multiple of four bytes.
	return d.snap(after(data, (size+3)&^3))
}

// nflog finds the packet among netfilter's attributes, which are in the capturing host's byte order.
func (d *Dissector) nflog(data []byte) Content {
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
	return Unreadable
}
