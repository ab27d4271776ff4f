// Package synth writes TCP conversations as capture files that Wireshark and the pcap package read.
package synth

import (
	"bufio"
	"encoding/binary"
	"io"
	"time"
)

// Options says how a Capture is written. The zero value is a pcapng with no comment.
type Options struct {
	// Classic writes the older pcap format, which has no comments and counts in microseconds.
	Classic bool
	// Comment describes the file, in UTF-8. It is cut to 65,535 bytes.
	Comment string
	// Start is the time of the first frame. It defaults to noon UTC on 1 January 2026.
	Start time.Time
	// Step is how far the clock moves after each frame.
	Step time.Duration
}

// Capture is a file being written. The first write error is kept, and Close returns it.
type Capture struct {
	out     *bufio.Writer
	options Options
	now     time.Time
	blind   bool
	comment string
	frames  uint64
	size    int64
	conns   uint32
	err     error
	record  []byte
}

const (
	snapLength   = 262144
	linkEthernet = 1
)

var order = binary.LittleEndian

// New starts a capture on w.
func New(w io.Writer, options Options) *Capture {
	c := &Capture{out: bufio.NewWriter(w), options: options, now: options.Start}
	if c.now.IsZero() {
		c.now = time.Date(2026, time.January, 1, 12, 0, 0, 0, time.UTC)
	}
	if options.Classic {
		c.write(words(nil, 0xa1b2c3d4, 4<<16|2, 0, 0, snapLength, linkEthernet))
		return c
	}
	const sectionHeader, interfaceDescription, resolutionOption = 0x0a0d0d0a, 1, 9
	c.block(sectionHeader, commented(words(nil, 0x1a2b3c4d, 1, 1<<32-1, 1<<32-1), options.Comment))
	c.block(interfaceDescription, words(nil, linkEthernet, snapLength, 1<<16|resolutionOption, 9, 0))
	return c
}

// At sets the time of the next frame.
func (c *Capture) At(t time.Time) { c.now = t }

// Wait lets time pass.
func (c *Capture) Wait(d time.Duration) { c.now = c.now.Add(d) }

// Blind says whether the capture misses the frames that follow. The conversations go on.
func (c *Capture) Blind(blind bool) { c.blind = blind }

// Annotate puts a comment on the next frame.
func (c *Capture) Annotate(comment string) { c.comment = comment }

// Frames returns how many frames are written, which is the number of the latest.
func (c *Capture) Frames() uint64 { return c.frames }

// Size returns how many bytes are written.
func (c *Capture) Size() int64 { return c.size }

// Err returns the first error so far.
func (c *Capture) Err() error { return c.err }

// Close flushes the capture. It closes neither the writer nor the connections.
func (c *Capture) Close() error {
	if c.err != nil {
		return c.err
	}
	return c.out.Flush()
}

func (c *Capture) frame(data []byte) {
	at, comment, size := c.now, c.comment, uint32(len(data))
	c.now, c.comment = c.now.Add(c.options.Step), ""
	if c.blind {
		return
	}
	c.frames++
	if c.options.Classic {
		c.record = append(words(c.record[:0], uint32(at.Unix()), uint32(at.Nanosecond()/1000), size, size), data...)
		c.write(c.record)
		return
	}
	const enhancedPacket = 6
	nanos := uint64(at.UnixNano())
	c.record = padded(append(words(c.record[:0], 0, uint32(nanos>>32), uint32(nanos), size, size), data...))
	c.block(enhancedPacket, commented(c.record, comment))
}

func (c *Capture) block(kind uint32, body []byte) {
	size := uint32(len(body) + 12)
	c.write(words(c.out.AvailableBuffer(), kind, size))
	c.write(body)
	c.write(words(c.out.AvailableBuffer(), size))
}

func (c *Capture) write(data []byte) {
	if c.err == nil {
		_, c.err = c.out.Write(data)
		c.size += int64(len(data))
	}
}

// commented ends a pcapng block's body with a comment option, if there is a comment.
func commented(body []byte, comment string) []byte {
	if comment == "" {
		return body
	}
	const commentOption = 1
	comment = comment[:min(len(comment), 1<<16-1)]
	return words(padded(append(words(body, uint32(len(comment))<<16|commentOption), comment...)), 0)
}

func words(dst []byte, values ...uint32) []byte {
	for _, value := range values {
		dst = order.AppendUint32(dst, value)
	}
	return dst
}

func padded(data []byte) []byte { return append(data, make([]byte, -len(data)&3)...) }
