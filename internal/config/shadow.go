package config

import (
	"net/netip"
	"slices"
)

// maxDeviceGroups bounds the work of shadowedBy, which says nothing beyond it.
const maxDeviceGroups = 256

// conditions are those of an override. An empty list is no condition.
type conditions struct {
	clientIDs, usernames []glob
	networks             []netip.Prefix
	listeners            []string
}

// shadows returns, for each override, the earlier ones that take all its devices. It has none for
// an override that can match.
func shadows(overrides []Override) [][]int {
	var earlier []conditions
	var takers [][]int
	for _, o := range overrides {
		own := conditions{parseGlobs(o.ClientID...), parseGlobs(o.Username...), o.Network, o.Listener}
		takers = append(takers, own.shadowedBy(earlier))
		earlier = append(earlier, own)
	}
	return takers
}

// shadowedBy splits the devices by the values of each condition in turn. For each group of devices it
// keeps the earlier overrides that match all of the group.
func (c *conditions) shadowedBy(earlier []conditions) []int {
	all := make([]int, len(earlier))
	for i := range all {
		all[i] = i
	}
	groups := [][]int{all}
	for _, values := range [][]valueTest{c.listenerTests(), c.networkTests(), c.usernameTests(), c.clientIDTests()} {
		var split [][]int
		for _, group := range groups {
			for _, covers := range values {
				takers := slices.DeleteFunc(slices.Clone(group), func(i int) bool { return !covers(&earlier[i]) })
				if len(takers) == 0 || len(split) > maxDeviceGroups {
					return nil
				}
				if !slices.ContainsFunc(split, func(known []int) bool { return slices.Equal(known, takers) }) {
					split = append(split, takers)
				}
			}
		}
		groups = split
	}
	return fewTakers(groups)
}

// fewTakers returns one override that is in every group, or else the first of each.
func fewTakers(groups [][]int) []int {
	for _, i := range groups[0] {
		if !slices.ContainsFunc(groups, func(group []int) bool { return !slices.Contains(group, i) }) {
			return []int{i}
		}
	}
	var takers []int
	for _, group := range groups {
		takers = append(takers, group[0])
	}
	slices.Sort(takers)
	return slices.Compact(takers)
}

// valueTest reports whether another override admits all that one value of a condition does.
type valueTest func(other *conditions) bool

// testsOf returns a test for each value. With none, only another with no such condition admits as much.
func testsOf[T any](values []T, listOf func(*conditions) []T, covers func(list []T, value T) bool) []valueTest {
	if len(values) == 0 {
		return []valueTest{func(other *conditions) bool { return len(listOf(other)) == 0 }}
	}
	tests := make([]valueTest, len(values))
	for i, value := range values {
		tests[i] = func(other *conditions) bool { return len(listOf(other)) == 0 || covers(listOf(other), value) }
	}
	return tests
}

// listenerTests takes no list for complete: a capture has no listener.
func (c *conditions) listenerTests() []valueTest {
	return testsOf(c.listeners, func(other *conditions) []string { return other.listeners }, slices.Contains)
}

func (c *conditions) networkTests() []valueTest {
	networks := c.networks
	if len(networks) == 0 {
		networks = []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	}
	return testsOf(networks, func(other *conditions) []netip.Prefix { return other.networks }, networksCover)
}

// usernameTests does not take "*" for every device, since a CONNECT may have no user name.
func (c *conditions) usernameTests() []valueTest {
	return testsOf(c.usernames, func(other *conditions) []glob { return other.usernames }, globsCover)
}

// clientIDTests takes "*" for every device only if the override needs a name too. One that needs none
// also applies until CONNACK, when those by name are passed over.
func (c *conditions) clientIDTests() []valueTest {
	clientIDs := c.clientIDs
	if len(clientIDs) == 0 && len(c.usernames) > 0 {
		clientIDs = parseGlobs("*")
	}
	return testsOf(clientIDs, func(other *conditions) []glob { return other.clientIDs }, globsCover)
}

// networksCover reports whether outer holds all of inner, in one network or in pieces.
func networksCover(outer []netip.Prefix, inner netip.Prefix) bool {
	var pieces []netip.Prefix
	for _, network := range outer {
		if !network.Overlaps(inner) {
			continue
		}
		if network.Bits() <= inner.Bits() {
			return true
		}
		pieces = append(pieces, network)
	}
	if pieces == nil {
		return false
	}
	bits, upper := inner.Bits(), inner.Addr().AsSlice()
	upper[bits/8] |= 0x80 >> (bits % 8)
	upperAddr, _ := netip.AddrFromSlice(upper)
	return networksCover(pieces, netip.PrefixFrom(inner.Addr(), bits+1)) && networksCover(pieces, netip.PrefixFrom(upperAddr, bits+1))
}
