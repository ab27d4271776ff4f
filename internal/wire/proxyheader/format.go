package proxyheader

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/pires/go-proxyproto"
)

// Format writes the header in version 1 or 2. Version 1 holds only the addresses.
func (h *Header) Format(version int) ([]byte, error) {
	from, to := h.Source.Addr().WithZone(""), h.Destination.Addr().WithZone("")
	family, transport := "TCP4", proxyproto.TCPv4
	if !from.Is4() || !to.Is4() {
		from, to = netip.AddrFrom16(from.As16()), netip.AddrFrom16(to.As16())
		family, transport = "TCP6", proxyproto.TCPv6
	}
	fromPort, toPort := int(h.Source.Port()), int(h.Destination.Port())
	if version == 1 {
		return fmt.Appendf(nil, "PROXY %s %s %s %d %d\r\n", family, from, to, fromPort, toPort), nil
	}
	header := proxyproto.Header{
		Version: 2, Command: proxyproto.PROXY, TransportProtocol: transport,
		SourceAddr:      &net.TCPAddr{IP: from.AsSlice(), Port: fromPort},
		DestinationAddr: &net.TCPAddr{IP: to.AsSlice(), Port: toPort},
	}
	if h.TLSVersion != 0 || h.Verified {
		tlv, err := h.describeTLS().Marshal()
		if err == nil {
			err = header.SetTLVs([]proxyproto.TLV{tlv})
		}
		if err != nil {
			return nil, err
		}
	}
	return header.Format()
}
