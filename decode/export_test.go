package decode

// Held returns the memory that the decoder keeps for a packet in progress.
func (d *Decoder) Held() int {
	if d.held == nil {
		return 0
	}
	return cap(d.held.bytes)
}

// MaxPooled is the size of the largest buffer that one decoder may inherit from another.
const MaxPooled = maxPooled
