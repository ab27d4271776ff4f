package pcap

// takeInOrder is a short way through relation and receive for nearly every segment: one that has the next
// bytes of an open flow, or none, and acknowledges only what has shown up. It leaves any other untouched,
// and reports false.
func (f *flow) takeInOrder(from direction, s *segment) bool {
	h, peer := &f.half[from], &f.half[from^1]
	acked := peer.offset(s.Ack)
	// A single byte may be a keep-alive probe.
	plain := s.ACK && !s.SYN && !s.FIN && !s.RST && s.Missing == 0 && !s.guessed && s.StatesSize() && len(s.Data) != 1
	if !plain || f.closed || f.ignored || !h.hasBase || !peer.hasBase || h.ended || h.maybeProbe ||
		s.Seq != h.nextSeq() || h.sent != h.next || len(h.outOfOrder) > 0 || acked > peer.next {
		return false
	}
	h.seen, h.lastSegment, f.lastFrom = true, max(h.lastSegment, s.at.time), from
	h.bareAcks = h.bareAcks || len(s.Data) == 0
	if acked > peer.acked {
		f.tickBeforeAck(from, s.Seq, s)
		peer.acked, peer.sent = acked, max(peer.sent, acked)
	}
	if data, _ := h.tail.Trim(&s.Segment); len(data) > 0 {
		start := h.next
		h.next += int64(len(data))
		h.sent, h.lastData = h.next, s.at.time
		// In place: a literal would be built aside and copied, as it is again for each layer.
		var e event
		e.kind, e.from, e.at, e.tcpOffset, e.data = dataEvent, from, s.at, start, data
		if m, ok := f.stream.(*mqttStream); ok && m.takesAtOnce(&e) {
			f.search.earn(&e)
			m.inspect(&e)
		} else {
			f.emit(e)
		}
	}
	f.last = s.at
	return true
}
