// Package decode turns one direction of an MQTT 3.1, 3.1.1 or 5.0 stream into packets.
//
// It is incremental: any split of the stream gives the same packets and faults. A payload streams
// through and is never held, memory never follows a declared length, and a packet costs no
// allocation in steady state. It describes bad packets instead of rejecting them.
package decode

import (
	"sync"
	"unsafe"
)

// DefaultMaxHeader is the Decoder.MaxHeader of a zero Decoder. Every MQTT 3 CONNECT fits in it.
const DefaultMaxHeader = 512 << 10

// Event is what a call to Decoder.Next came to.
type Event uint8

// The events of a stream.
const (
	// NeedMore means that all the input was taken and there is nothing to show.
	NeedMore Event = iota
	// Piece means that the packet is a PUBLISH with a piece of its payload, and more will follow.
	Piece
	// Done means that the packet is complete; a PUBLISH has the last piece of its payload. A packet
	// that is not Readable is Done as soon as that is known, and the rest of it is then skipped.
	Done
	// Lost means that the packet's Fault hides where the next one starts. From then on Next takes
	// all input and returns NeedMore, until Reset.
	Lost
)

type phase uint8

const (
	inHeader phase = iota
	inPayload
	skipping
	lost
)

// Decoder reads one direction of a stream. The zero value is ready to use.
type Decoder struct {
	// MaxHeader bounds the bytes held for one packet: all of it but a PUBLISH's payload.
	MaxHeader int
	// Version is the layout to expect. The first CONNECT sets it if it is unknown; the caller
	// copies it to the decoder of the other direction. A change applies from the next packet.
	Version Version

	phase phase
	// spent says that held belongs to a packet that is done.
	spent bool
	// left counts the bytes still to come of a payload, or of a skipped packet.
	left int32
	// held is the start of a packet that straddles calls. An idle Decoder has none.
	held *straddler
}

// straddler is what must be kept of a packet until its end arrives.
type straddler struct {
	bytes   []byte
	version Version
	// packet is bytes as parsed, so that each piece of a payload costs the same under any header.
	packet Packet
}

// Buffers above this size are rare, and left to the garbage collector.
const maxPooled = 16 << 10

var buffers = sync.Pool{New: func() any { return new(straddler) }}

// Next reads from data until it has an event, and returns how many bytes it took. It fills p for
// any event but NeedMore. Call it with the rest of data until it returns NeedMore.
func (d *Decoder) Next(data []byte, p *Packet) (int, Event) {
	if d.spent {
		d.release()
	}
	if len(data) == 0 {
		return 0, NeedMore
	}
	switch d.phase {
	case inPayload:
		*p = d.held.packet
		return d.payload(data, p)
	case skipping:
		n := min(len(data), int(d.left))
		d.Skip(n)
		more, event := d.Next(data[n:], p)
		return n + more, event
	case lost:
		return len(data), NeedMore
	default:
	}
	if d.held != nil {
		return d.resumeHeader(data, p)
	}
	if size := d.common(data, p); size > 0 {
		return size, Done
	}
	size := d.parseHeader(data, d.Version, p)
	if size > len(data) {
		d.hold(data)
		return len(data), NeedMore
	}
	return d.afterHeader(data[:size], data[size:], size, p)
}

// resumeHeader adds to the held bytes no more than the header turns out to need.
func (d *Decoder) resumeHeader(data []byte, p *Packet) (int, Event) {
	taken := 0
	for {
		need := d.parseHeader(d.held.bytes, d.held.version, p) - len(d.held.bytes)
		if need <= 0 {
			d.spent = true
			return d.afterHeader(nil, data[taken:], taken, p)
		}
		if taken == len(data) {
			return taken, NeedMore
		}
		n := min(need, len(data)-taken)
		d.hold(data[taken : taken+n])
		taken += n
	}
}

// parseHeader fills p from the start of a packet, and returns how many bytes that takes. A result
// above len(data) is a lower bound, and p is then incomplete.
func (d *Decoder) parseHeader(data []byte, version Version, p *Packet) int {
	remaining, width := readVarint(data[1:])
	if width == 0 {
		return len(data) + 1
	}
	p.start(data[0], version)
	if width < 0 {
		p.Fault = Fault{Code: VarintTooLong, Field: FieldRemainingLength, Offset: 1}
		return 1 + maxVarintBytes
	}
	fixed := 1 + width
	p.Size, p.Remaining, p.LongVarint = fixed+remaining, remaining, padded(data[1:fixed])
	if p.Fault = headerFault(p); p.Fault.Code != NoFault {
		return fixed
	}
	body := data[fixed:min(len(data), p.Size)]
	size := remaining
	if p.Type == Publish {
		size = publishHeaderSize(p, body)
	}
	if size > d.maxHeader() {
		return fixed + parseOversize(p, body, d.maxHeader())
	}
	if size <= len(body) {
		parseBody(p, body[:size])
		p.PayloadSize = remaining - size
	}
	return fixed + size
}

// parseOversize marks a packet as too large to hold, and returns how much of its body showed that.
func parseOversize(p *Packet, body []byte, limit int) int {
	p.Oversize = true
	if p.Type != Publish || len(body) < 2 {
		return 0
	}
	size := 2 + int(body[0])<<8 + int(body[1])
	if p.Flags.QoS() > 0 {
		size += 2
	}
	if size >= limit || size > len(body) {
		return 2
	}
	c := cursor{rest: body}
	p.Topic = c.prefixed(FieldTopic)
	if p.Flags.QoS() > 0 {
		p.ID = c.u16(FieldPacketID)
	}
	_, width := readVarint(c.rest)
	return size + max(width, min(len(c.rest), 1))
}

// afterHeader goes on once p has its header, which is in header unless it is held already.
func (d *Decoder) afterHeader(header, rest []byte, taken int, p *Packet) (int, Event) {
	size := len(header)
	if header == nil {
		size = len(d.held.bytes)
	}
	if p.Type == Connect && d.Version == UnknownVersion {
		d.Version = p.Version
	}
	if framingLost(p) {
		d.phase = lost
		return taken, Lost
	}
	d.left = int32(p.Size - size)
	switch {
	case d.left == 0:
		return taken, Done
	case !p.Readable():
		p.PayloadSize = 0
		d.phase = skipping
		return taken, Done
	case len(rest) < int(d.left):
		d.hold(header)
		d.parseHeader(d.held.bytes, d.held.version, &d.held.packet)
		d.phase, d.spent = inPayload, false
		if len(rest) == 0 {
			return taken, NeedMore
		}
	}
	n, event := d.payload(rest, p)
	return taken + n, event
}

// framingLost reports whether the packet's length cannot be trusted. A fixed header that is wrong in
// two ways is not a bad packet but bytes from the middle of something else.
func framingLost(p *Packet) bool {
	if p.Fault.Field != FieldRemainingLength {
		return false
	}
	return p.Fault.Code == VarintTooLong || p.Flags&^0b1000 != p.Type.ReservedFlags()
}

func (d *Decoder) payload(data []byte, p *Packet) (int, Event) {
	n := min(len(data), int(d.left))
	p.Payload = data[:n:n]
	if d.left -= int32(n); d.left > 0 {
		return n, Piece
	}
	d.phase, d.spent = inHeader, d.held != nil
	return n, Done
}

// Partial returns the type of the packet that the stream is in the middle of, if that packet is
// not yet Done.
func (d *Decoder) Partial() (t Type, ok bool) {
	if d.held != nil && !d.spent {
		return Type(d.held.bytes[0] >> 4), true
	}
	return Reserved, false
}

// Memory returns the bytes that the Decoder holds for a packet that straddles calls.
func (d *Decoder) Memory() int {
	if d.held == nil {
		return 0
	}
	return int(unsafe.Sizeof(*d.held)) + cap(d.held.bytes)
}

// AtBoundary reports whether the next byte starts a packet.
func (d *Decoder) AtBoundary() bool { return d.phase == inHeader && (d.held == nil || d.spent) }

// Left returns how many bytes remain of a payload or a skipped packet, and 0 anywhere else.
func (d *Decoder) Left() int {
	if d.phase == inPayload || d.phase == skipping {
		return int(d.left)
	}
	return 0
}

// Skip passes over n bytes that the caller does not have, and reports whether that keeps the
// framing, which it does for up to Left bytes. A PUBLISH that loses its last byte is never Done.
func (d *Decoder) Skip(n int) bool {
	if n <= 0 || n > d.Left() {
		return false
	}
	if d.left -= int32(n); d.left == 0 {
		d.Reset()
	}
	return true
}

// Reset forgets any packet in progress, so that the next byte starts one. It keeps the Version.
func (d *Decoder) Reset() {
	d.phase, d.left = inHeader, 0
	d.release()
}

func (d *Decoder) maxHeader() int {
	if d.MaxHeader <= 0 {
		return DefaultMaxHeader
	}
	return max(d.MaxHeader, 2)
}

func (d *Decoder) hold(data []byte) {
	if d.held == nil {
		d.held, _ = buffers.Get().(*straddler)
		d.held.version = d.Version
	}
	d.held.bytes = append(d.held.bytes, data...)
}

func (d *Decoder) release() {
	if d.held != nil && cap(d.held.bytes) <= maxPooled {
		*d.held = straddler{bytes: d.held.bytes[:0]}
		buffers.Put(d.held)
	}
	d.held, d.spent = nil, false
}
