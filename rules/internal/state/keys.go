package state

import (
	"encoding/binary"
	"hash/maphash"

	"github.com/zeebo/xxh3"
)

// A key stands for a client or an address in a table of counts. It is a hash under the Secret, so that nobody can
// choose names that collide. A salt keeps the keys of different counts apart.

// Mix returns the key of a number.
func (e *Env) Mix(salt, number uint64) uint64 {
	return maphash.Comparable(e.Secret, [2]uint64{salt, number})
}

// AddressKey returns the key of the client's IP address.
func (c *Conn) AddressKey(salt uint64) uint64 {
	addr := c.ClientAddr.Addr().As16()
	return maphash.Comparable(c.Env.Secret, [3]uint64{salt, binary.BigEndian.Uint64(addr[:]), binary.BigEndian.Uint64(addr[8:])})
}

// NameKey returns the key of a client identifier at the connection's broker.
func (c *Conn) NameKey(salt uint64, clientID string) uint64 {
	return c.Env.Mix(xxh3.HashStringSeed(c.Endpoints().BrokerName, salt), maphash.String(c.Env.Secret, clientID))
}
