package decode

// Unfinished describes the packet that the stream is in the middle of, and returns how many of its bytes have come.
// p has its Type and Flags, its Size unless that is cut too, and for a PUBLISH that has come as far as its payload
// all else. It reports false at a boundary, and for a packet that is Done and whose rest is being skipped.
func (d *Decoder) Unfinished(p *Packet) (arrived int, ok bool) {
	switch _, partial := d.Partial(); {
	case !partial:
		return 0, false
	case d.phase == inPayload:
		*p = d.held.packet
		return p.Size - int(d.left), true
	default:
		p.start(d.held.bytes[0], d.held.version)
		if remaining, width := readVarint(d.held.bytes[1:]); width > 0 {
			p.Size, p.Remaining = 1+width+remaining, remaining
		}
		return len(d.held.bytes), true
	}
}
