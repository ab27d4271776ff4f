package pcap

import (
	"slices"
)

// byteRun is the bytes that a direction has sent without a break.
type byteRun struct {
	data []byte
	// ends lists where each event's data ends.
	ends []int
	// gapFollows says that a gap comes after data, and ended that the direction ends there.
	gapFollows, ended bool
	// cut says that the snap length made the last end, and not the sender.
	cut bool
	// final says that no more bytes can be waited for.
	final bool
}

// runOf joins the first data events of a direction.
func runOf(events []event, from direction, final bool) byteRun {
	r := byteRun{final: final}
	for i := range events {
		switch e := &events[i]; {
		case e.from != from:
		case e.kind == gapEvent, e.kind == endEvent:
			r.gapFollows, r.ended, r.final = e.kind == gapEvent, e.kind == endEvent, true
			return r
		case e.kind == dataEvent:
			if r.data == nil {
				r.data = slices.Clip(e.data)
			} else {
				r.data = append(r.data, e.data...)
			}
			r.ends, r.cut = append(r.ends, len(r.data)), e.cut
		}
	}
	return r
}

// bytewiseFrom reports whether each byte from an offset on has a segment of its own, so that the ends of
// segments show no boundary. Some senders write only the fixed header that way, so it looks past that.
func (r *byteRun) bytewiseFrom(start int) bool {
	const longestFixedHeader = 5
	for at := start; at <= start+longestFixedHeader && at < len(r.data); at++ {
		if !r.alone(at) {
			return false
		}
	}
	return true
}

// alone reports whether the byte at an offset has a segment of its own.
func (r *byteRun) alone(offset int) bool {
	at, last := slices.BinarySearch(r.ends, offset+1)
	return last && (offset == 0 || at > 0 && r.ends[at-1] == offset)
}

// endsSegment reports whether the sender ended a segment at an offset.
func (r *byteRun) endsSegment(offset int) bool {
	_, found := slices.BinarySearch(r.ends, offset)
	return found && (offset < len(r.data) || !r.cut)
}
