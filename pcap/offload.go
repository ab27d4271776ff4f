package pcap

// maxTrailer bounds what a frame has behind its IP packet.
const maxTrailer = 64

// resolveSize finds where a segment ends whose IP header has no length, as with segmentation offload, if
// no earlier frame has shown what trailer its sender's frames have. It ends at the sender's next sequence
// number, or at the peer's ACK. The result says whether the end is known.
func (w *reorderWindow) resolveSize(h *half, s *segment, force bool) bool {
	if !h.tail.Unknown(&s.Segment) {
		return true
	}
	size, sure := 0, false
	note := func(seq uint32, fromSender bool) {
		if n := int(seq - s.Seq); n > 0 && n <= s.Size() && n >= s.Size()-maxTrailer {
			size, sure = max(size, n), sure || fromSender || n == s.Size()
		}
	}
	for entry := range w.onPath(s.Path) {
		note(entry.Seq, true)
	}
	for entry := range w.onPath(s.Reverse()) {
		if entry.ACK {
			note(entry.Ack, false)
		}
	}
	if size == 0 || !sure && !force {
		return false
	}
	s.SetSize(size)
	return true
}
