package scalar

import "net/netip"

// Network reads a prefix, or one address for a network of one. An IPv4 address in its mapped form counts as IPv4.
func Network(text string) (network netip.Prefix, ok bool) {
	network, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		network, err = addr.Prefix(addr.BitLen())
	}
	const mappedBits = 96
	if network.Addr().Is4In6() && network.Bits() >= mappedBits {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
	}
	return network.Masked(), err == nil
}
