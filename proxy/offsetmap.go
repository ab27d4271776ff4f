package proxy

import "math"

// offsetMap maps offsets on the wire to offsets in the MQTT stream, which TLS and WebSocket make differ.
type offsetMap struct {
	wire, mqtt uint64
	// latest has the sizes of the latest writes. On the wire, each lasts until the next.
	latest [32]struct{ wire, mqtt uint32 }
	// next is the place in latest that comes next.
	next uint8
}

// addWrite notes that n bytes of MQTT are about to be written.
func (o *offsetMap) addWrite(n int) {
	o.latest[o.next].wire, o.latest[o.next].mqtt = 0, uint32(n)
	o.next = (o.next + 1) % uint8(len(o.latest))
	o.mqtt += uint64(n)
}

// addWire counts bytes for the wire, or takes back some that it has just counted.
func (o *offsetMap) addWire(n int) {
	o.wire += uint64(n)
	size := &o.latest[(o.next-1)%uint8(len(o.latest))].wire
	*size = uint32(min(max(int64(*size)+int64(n), 0), math.MaxUint32))
}

// delivered returns an upper bound on the MQTT bytes that have arrived, given the wire bytes that have not.
func (o *offsetMap) delivered(queued uint64) uint64 {
	most := o.mqtt
	for back := range uint8(len(o.latest)) {
		size := o.latest[(o.next-1-back)%uint8(len(o.latest))]
		if most -= uint64(size.mqtt); uint64(size.wire) >= queued {
			return most + min(uint64(size.mqtt), uint64(size.wire)-queued)
		}
		queued -= uint64(size.wire)
	}
	return most
}
