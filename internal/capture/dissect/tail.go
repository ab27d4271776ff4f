package dissect

import "bytes"

// minEthernetPayload is the size to which Ethernet pads a packet, with zeros.
const minEthernetPayload = 46

// Tail is what the frames of one sender have behind their IP packets. An offloaded packet states no
// length, so only the sender's other frames can show where it ends. The zero value is no tail.
type Tail struct {
	trailer int32
	// known says that a frame has stated its length. padded says that one had a tail, and short that
	// one was too short for Ethernet and had no padding.
	known, padded, short bool
}

// Unknown reports whether nothing has yet shown where a segment of the sender ends.
func (t *Tail) Unknown(s *Segment) bool {
	return s.stated == 0 && !t.known && s.present > 0 && s.Size() > 0 && !s.SYN
}

// Trim returns the Data and Missing of the sender's next segment, without the tail. Zeros that may
// be padding go too: if they were data, TCP's numbers show a gap.
func (t *Tail) Trim(s *Segment) (data []byte, missing int) {
	if s.stated == 0 {
		return t.cut(s)
	}
	t.trailer, t.known = s.present-max(s.stated, minEthernetPayload), true
	t.padded, t.short = t.padded || s.present > s.stated, t.short || s.present < minEthernetPayload
	return s.Data, s.Missing
}

func (t *Tail) cut(s *Segment) (data []byte, missing int) {
	trailer := max(t.trailer, 0)
	size := max(s.Size()-int(trailer), 0)
	data = s.Data[:min(size, len(s.Data))]
	if packet := s.present - trailer; t.padded && packet <= minEthernetPayload || !t.short && packet == minEthernetPayload {
		return bytes.TrimRight(data, "\x00"), 0
	}
	return data, size - len(data)
}
