package capture

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"time"
)

const (
	magicMicros = 0xa1b2c3d4
	magicNanos  = 0xa1b23c4d
	// magicModified is that of a patched libpcap, which some routers still use.
	magicModified = 0xa1b2cd34
	// sectorSize is the least that a disk loses in a crash.
	sectorSize = 512
)

// byteOrder is that of a file. Unlike binary.ByteOrder it costs no call for each field.
type byteOrder struct{ swapped bool }

func (o byteOrder) u16(data []byte) uint16 {
	if o.swapped {
		return binary.BigEndian.Uint16(data)
	}
	return binary.LittleEndian.Uint16(data)
}

func (o byteOrder) u32(data []byte) uint32 {
	if o.swapped {
		return binary.BigEndian.Uint32(data)
	}
	return binary.LittleEndian.Uint32(data)
}

func (o byteOrder) u64(data []byte) uint64 {
	if o.swapped {
		return binary.BigEndian.Uint64(data)
	}
	return binary.LittleEndian.Uint64(data)
}

// classic reads the pcap format.
type classic struct {
	in         *input
	order      byteOrder
	link       LinkType
	unit       time.Duration
	headerSize int
}

func knownMagic(magic uint32) bool {
	return magic == magicMicros || magic == magicNanos || magic == magicModified
}

func isClassic(start []byte) bool {
	magic := binary.LittleEndian.Uint32(start)
	return knownMagic(magic) || knownMagic(bits.ReverseBytes32(magic))
}

func newClassic(in *input) (*classic, error) {
	header, err := in.take(24)
	if err != nil {
		return nil, fmt.Errorf("reading the pcap header: %w", err)
	}
	c := &classic{in: in, unit: time.Microsecond, headerSize: 16}
	c.order.swapped = !knownMagic(c.order.u32(header))
	if major := c.order.u16(header[4:]); major != 2 {
		return nil, fmt.Errorf("the pcap header has version %d, and only 2 exists", major)
	}
	switch c.order.u32(header) {
	case magicNanos:
		c.unit = time.Nanosecond
	case magicModified:
		c.headerSize = 24
	}
	// The upper half describes a checksum, which the IP length cuts off anyway.
	c.link = LinkType(c.order.u32(header[20:]))
	return c, nil
}

func (c *classic) next(f *Frame) error {
	header, err := c.in.look(c.headerSize)
	if err != nil {
		return err
	}
	captured, original := c.order.u32(header[8:]), c.order.u32(header[12:])
	f.Time = int64(c.order.u32(header))*int64(time.Second) + int64(c.order.u32(header[4:]))*int64(c.unit)
	switch {
	case captured > maxRecord:
		return tooLarge("a frame", captured)
	case captured == 0 && original == 0 && f.Time == 0:
		return errZeros
	}
	record, next, err := c.in.takeAndPeek(c.headerSize+int(captured), c.headerSize)
	if err != nil {
		return err
	}
	// A short block of zeros may end inside the next header, behind its seconds.
	lostSeconds := len(next) >= 4 && c.order.u32(next) == 0 && c.order.u32(record) != 0 && trailingZeros(record) > sectorSize-c.headerSize
	if lostSeconds || len(next) > 0 && allZero(next) {
		return errZeros
	}
	f.Data, f.Missing, f.Link = record[c.headerSize:], cutOff(captured, original), c.link
	f.Doubtful = len(next) == 0 && int64(trailingZeros(record)) > (c.in.offset()-1)%sectorSize
	return nil
}

func cutOff(captured, original uint32) int {
	if original <= captured || original > maxRecord {
		return 0
	}
	return int(original - captured)
}
