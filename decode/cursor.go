package decode

const maxVarintBytes = 4

// cursor reads fields from a shrinking slice. After the first fault every read yields zero, so a
// parser reads straight through and looks at the fault once.
type cursor struct {
	rest []byte
	// end is the offset in the packet at which rest ends.
	end        int
	fault      Fault
	longVarint bool
}

func (c *cursor) failed() bool { return c.fault.Code != NoFault }

func (c *cursor) offset() int { return c.end - len(c.rest) }

func (c *cursor) fail(code FaultCode, field Field, offset int) {
	if !c.failed() {
		c.fault = Fault{Code: code, Field: field, Offset: offset}
	}
	c.rest = nil
}

// short records that a field starting here does not fit.
func (c *cursor) short(field Field) {
	code := Truncated
	if len(c.rest) == 0 {
		code = Missing
	}
	c.fail(code, field, c.offset())
}

func (c *cursor) u8(field Field) uint8 {
	if len(c.rest) < 1 {
		c.short(field)
		return 0
	}
	v := c.rest[0]
	c.rest = c.rest[1:]
	return v
}

func (c *cursor) u16(field Field) uint16 {
	if len(c.rest) < 2 {
		c.short(field)
		return 0
	}
	v := uint16(c.rest[0])<<8 | uint16(c.rest[1])
	c.rest = c.rest[2:]
	return v
}

// prefixed reads a string or binary field with its two-byte length.
func (c *cursor) prefixed(field Field) []byte {
	if len(c.rest) >= 2 {
		if end := 2 + int(c.rest[0])<<8 + int(c.rest[1]); end <= len(c.rest) {
			v := c.rest[2:end:end]
			c.rest = c.rest[end:]
			return v
		}
	}
	c.short(field)
	return nil
}

func (c *cursor) varint(field Field) int {
	value, width := readVarint(c.rest)
	switch {
	case width < 0:
		c.fail(VarintTooLong, field, c.offset())
		return 0
	case width == 0:
		c.short(field)
		return 0
	}
	c.longVarint = c.longVarint || padded(c.rest[:width])
	c.rest = c.rest[width:]
	return value
}

// finish makes a fault of whatever is left.
func (c *cursor) finish() {
	if len(c.rest) > 0 {
		c.fail(Surplus, FieldLast, c.offset())
	}
}

// readVarint returns a width of 0 if data ends inside the integer, and of -1 if it is too long.
func readVarint(data []byte) (value, width int) {
	for i, b := range data {
		value |= int(b&0x7f) << (7 * i)
		if b < 0x80 {
			return value, i + 1
		}
		if i == maxVarintBytes-1 {
			return 0, -1
		}
	}
	return 0, 0
}

func padded(varint []byte) bool { return len(varint) > 1 && varint[len(varint)-1] == 0 }
