package decode

import "bytes"

// Shrink frees the buffer of a packet that straddles calls, for a caller that is short of memory. If the
// packet itself is what fills it, the packet is given up: Shrink fills p as Next does for an Oversize
// one and reports true, and the rest of it is skipped.
func (d *Decoder) Shrink(p *Packet) (givenUp bool) {
	const small = 256
	if d.held == nil || d.spent {
		d.release()
		return false
	}
	held := d.held
	if len(held.bytes) <= max(small, cap(held.bytes)/4) {
		held.bytes = bytes.Clone(held.bytes)
		if held.packet = (Packet{}); d.phase == inPayload {
			d.parseHeader(held.bytes, held.version, &held.packet)
		}
		return false
	}
	remaining, width := readVarint(held.bytes[1:])
	p.start(held.bytes[0], held.version)
	p.Size, p.Remaining, p.Oversize = 1+width+remaining, remaining, true
	if d.phase != inPayload {
		d.left = int32(p.Size - len(held.bytes))
	}
	d.phase, d.held = skipping, nil
	return true
}
