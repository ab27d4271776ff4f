// Package websocket reads the WebSocket framing under an MQTT stream without changing a byte of it.
//
// Everything is push-style: the caller brings the bytes, split anywhere, from a socket or a capture.
package websocket

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/gobwas/ws"
)

// The ways in which framing is lost.
var (
	ErrExtension = errors.New("a WebSocket frame has a reserved bit set, as with compression")
	ErrOpcode    = errors.New("a WebSocket frame has a reserved opcode")
	ErrLength    = errors.New("a WebSocket frame has an impossible length")
)

// Piece is what one call to Deframer.Next read: some of one frame.
type Piece struct {
	// Header is that of the frame. It is zero while the header is incomplete.
	Header ws.Header
	// First says that this call completed the header, and Last that it completed the frame.
	First, Last bool
	// Wire is the next part of the frame's payload as it was sent, which may be masked. It is the
	// tail of the bytes that the call took.
	Wire []byte

	phase int
}

// Data reports whether the piece belongs to the MQTT stream, and not to a control frame.
func (p *Piece) Data() bool { return !p.Header.OpCode.IsControl() }

// Text reports whether the piece opens a text message, which MQTT forbids.
func (p *Piece) Text() bool { return p.First && p.Header.OpCode == ws.OpText }

// Plain returns the piece's payload unmasked: Wire itself, or a copy in *scratch, which it grows.
func (p *Piece) Plain(scratch *[]byte) []byte {
	if !p.Header.Masked {
		return p.Wire
	}
	*scratch = append((*scratch)[:0], p.Wire...)
	ws.Cipher(*scratch, p.Header.Mask, p.phase)
	return *scratch
}

// Deframer reads one direction of a WebSocket stream. The zero value starts at a frame. It holds no
// payload and does not allocate.
type Deframer struct {
	header ws.Header
	// left counts the payload bytes still to come.
	left    int64
	partial [ws.MaxHeaderSize]byte
	held    uint8
}

// Next takes bytes from data, up to the end of a frame at most, and returns how many. Call it again
// with the rest. After an error the framing is lost, and the Deframer must be zeroed before reuse.
func (d *Deframer) Next(data []byte) (int, Piece, error) {
	var piece Piece
	taken := 0
	if d.left == 0 {
		added := copy(d.partial[d.held:], data)
		header, size, err := parseHeader(d.partial[:int(d.held)+added])
		if err != nil {
			return 0, piece, err
		}
		if size == 0 {
			d.held += uint8(added)
			return added, piece, nil
		}
		taken, piece.First = size-int(d.held), true
		d.header, d.left, d.held = header, header.Length, 0
	}
	n := int(min(int64(len(data)-taken), d.left))
	piece.Header, piece.Wire = d.header, data[taken:taken+n]
	piece.phase = int((d.header.Length - d.left) & 3)
	d.left -= int64(n)
	piece.Last = d.left == 0
	return taken + n, piece, nil
}

// AtBoundary reports whether the next byte starts a frame.
func (d *Deframer) AtBoundary() bool { return d.left == 0 && d.held == 0 }

// Skip passes over n payload bytes that the caller does not have. It reports whether they all lay
// in the data frame under way, which keeps the framing.
func (d *Deframer) Skip(n uint64) bool {
	if n == 0 || n > uint64(d.left) || d.header.OpCode.IsControl() {
		return false
	}
	d.left -= int64(n)
	return true
}

// parseHeader reads a frame header from the start of data. Its size is 0 if data ends too soon.
func parseHeader(data []byte) (header ws.Header, size int, err error) {
	if len(data) < ws.MinHeaderSize {
		return header, 0, nil
	}
	header = ws.Header{Fin: data[0]&0x80 != 0, OpCode: ws.OpCode(data[0] & 0x0f), Masked: data[1]&0x80 != 0}
	switch {
	case data[0]&0x70 != 0:
		return ws.Header{}, 0, ErrExtension
	case header.OpCode.IsReserved():
		return ws.Header{}, 0, ErrOpcode
	}
	header.Length = int64(data[1] & 0x7f)
	width := 0
	switch header.Length {
	case 126:
		width = 2
	case 127:
		width = 8
	}
	size = ws.MinHeaderSize + width
	if header.Masked {
		size += len(header.Mask)
	}
	if len(data) < size {
		return ws.Header{}, 0, nil
	}
	switch width {
	case 2:
		header.Length = int64(binary.BigEndian.Uint16(data[2:]))
	case 8:
		header.Length = int64(binary.BigEndian.Uint64(data[2:]))
	}
	if header.Length < 0 {
		return ws.Header{}, 0, ErrLength
	}
	copy(header.Mask[:], data[ws.MinHeaderSize+width:size])
	return header, size, nil
}

// Frame returns payload as one frame. A client's frame needs a mask, and a broker's has none.
func Frame(op ws.OpCode, final bool, mask *[4]byte, payload []byte) []byte {
	return AppendFrame(nil, op, final, mask, payload)
}

// AppendFrame is Frame without an allocation, where frames has room.
func AppendFrame(frames []byte, op ws.OpCode, final bool, mask *[4]byte, payload []byte) []byte {
	first, masked := byte(op), byte(0)
	if final {
		first |= 0x80
	}
	if mask != nil {
		masked = 0x80
	}
	switch size := len(payload); {
	case size < 126:
		frames = append(frames, first, masked|byte(size))
	case size <= math.MaxUint16:
		frames = binary.BigEndian.AppendUint16(append(frames, first, masked|126), uint16(size))
	default:
		frames = binary.BigEndian.AppendUint64(append(frames, first, masked|127), uint64(size))
	}
	if mask == nil {
		return append(frames, payload...)
	}
	frames = append(append(frames, mask[:]...), payload...)
	ws.Cipher(frames[len(frames)-len(payload):], *mask, 0)
	return frames
}
