package pcap

// heldBytes counts the bytes that wait in all connections, against Limits.HeldBytes.
type heldBytes struct {
	used, limit int
	tally       *tally
}

// exceeded reports whether more bytes wait than may. The caller then stops waiting, and the Summary says so.
func (h *heldBytes) exceeded() bool {
	if h.used <= h.limit {
		return false
	}
	h.tally.omit(heldBytesLimit, 1)
	return true
}
