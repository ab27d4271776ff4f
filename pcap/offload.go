package pcap

// maxTrailer bounds what a frame has behind its IP packet.
const maxTrailer = 64

// sizeUnknown reports whether a segment's IP header has no length, as with segmentation offload, and no
// earlier frame has shown what trailer its sender's frames have.
func (f *flow) sizeUnknown(from direction, s *segment) bool {
	return f.half[from].tail.Unknown(&s.Segment) && !f.ignored
}

// resolveSize ends such a segment at the sender's next sequence number, or at the peer's ACK. It reports
// whether the segments that wait show either.
func (w *reorderWindow) resolveSize(s *segment, force bool) bool {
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
