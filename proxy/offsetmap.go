package proxy

// offsetMap maps offsets on the wire to offsets in the MQTT stream, which TLS and WebSocket make differ.
type offsetMap struct {
	wire, mqtt uint64
	// marks has both offsets at the start of the latest writes.
	marks  [32]struct{ wire, mqtt uint64 }
	writes uint64
}

func (o *offsetMap) addWrite(n int) {
	mark := &o.marks[o.writes%uint64(len(o.marks))]
	mark.wire, mark.mqtt = o.wire, o.mqtt
	o.writes++
	o.mqtt += uint64(n)
}

// delivered returns an upper bound on the MQTT bytes that have arrived, given the wire bytes still in the
// send queue.
func (o *offsetMap) delivered(queued uint64) uint64 {
	acked, most := o.wire-min(queued, o.wire), o.mqtt
	for back := uint64(1); back <= min(o.writes, uint64(len(o.marks))); back++ {
		mark := o.marks[(o.writes-back)%uint64(len(o.marks))]
		if mark.wire <= acked {
			return min(most, mark.mqtt+acked-mark.wire)
		}
		most = mark.mqtt
	}
	return most
}
