package pcap

// tickSilent runs the timers of a silent connection, by the time of other flows' frames. A missing answer
// counts only if the capture ran all along, and has missed nothing else of this flow.
func (f *flow) tickSilent(now int64) {
	watched := f.last.time >= max(f.table.clock.maybeMissedUntil, f.table.clock.missedUntil)
	for from := range direction(2) {
		watched = watched && f.isMQTT() && !f.timers.missedBytes(from) && f.half[from].bareAcks && !f.half[from].hasHole()
	}
	if watched && !f.ended {
		f.timers.tick(moment{time: now, frame: f.last.frame})
	}
}

// tickBeforeAck runs the timers that are due before a segment's ACK number is applied, so that the engine
// sees how long the bytes went unacknowledged. It runs none if the segment shows a hole, since the packet
// that a timer waits for may be in it.
func (f *flow) tickBeforeAck(from direction, first uint32, s *segment) {
	own, peer := &f.half[from], &f.half[from^1]
	acked := peer.offset(s.Ack)
	if acked <= peer.acked || !f.isMQTT() || f.ended {
		return
	}
	whole := max(own.sent, own.offset(first)) <= own.next && max(peer.sent, acked) <= peer.next
	if whole && f.timers.due(s.at.time) {
		f.timers.tick(s.at)
	}
}

// supersede gives the engine all that the flow holds, because its client has connected again. If that was
// to another address, it may be to another broker, and this connection may stay open.
func (f *flow) supersede(now int64, sameAddress bool) {
	if f.flush(); f.isMQTT() && !f.ended && f.last.time < f.table.clock.missedUntil {
		f.timers.assumeGaps(f.last)
	}
	f.tickSilent(now)
	switch {
	case !f.isMQTT():
	case f.ended:
		f.close()
	case sameAddress:
		// The client has left it, and no FIN may ever come. Among the other flows it is evicted soon.
		f.unlink()
		f.table.other.append(f)
	}
}

// endForPortReuse ends the flow because a segment has opened another on its ports.
func (f *flow) endForPortReuse(from direction, s *segment) {
	f.flush()
	switch {
	case !f.isMQTT() || f.ended:
	case s.SYN:
		f.tickSilent(s.at.time)
		if s.ACK {
			from ^= 1
		}
		f.end(from, s.at, true)
	default:
		f.timers.assumeGaps(f.last)
	}
}
