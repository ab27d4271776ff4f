package decode

// Nearly all traffic is whole packets of two shapes, which are read here in a few steps. A packet that
// is split, or odd in any way, takes the general path, and must come to the same result there.

// Plain is a shorter Next for such a packet: a whole PUBLISH of under 16 KiB with no properties, or the four-byte form of
// an ack or PUBREL. It returns the packet's size. For any other, or within a packet, it takes nothing and returns 0.
func (d *Decoder) Plain(data []byte, p *Packet) int {
	if d.phase != inHeader || d.held != nil {
		return 0
	}
	return d.common(data, p)
}

// common fills p and returns its size if data starts with such a packet, and otherwise returns 0.
func (d *Decoder) common(data []byte, p *Packet) int {
	if len(data) < 4 {
		return 0
	}
	switch kind := Type(data[0] >> 4); {
	case kind == Publish:
		return d.barePublish(data, p)
	case kind >= Puback && kind <= Pubcomp && data[1] == 2:
		p.start(data[0], d.Version)
		p.Size, p.Remaining, p.ID = 4, 2, uint16At(data, 2)
		return 4
	default:
		return 0
	}
}

// barePublish reads a PUBLISH of under 16 KiB that has no properties.
func (d *Decoder) barePublish(data []byte, p *Packet) int {
	fixed, remaining := 2, int(data[1])
	if remaining >= 0x80 {
		if data[2] == 0 || data[2] >= 0x80 {
			return 0
		}
		fixed, remaining = 3, remaining&0x7f|int(data[2])<<7
	}
	size, qos := fixed+remaining, Flags(data[0]).QoS()
	if size > len(data) || remaining < 2 || qos == 3 {
		return 0
	}
	topicEnd := fixed + 2 + int(uint16At(data, fixed))
	payloadStart := topicEnd
	if qos > 0 {
		payloadStart += 2
	}
	if d.Version == V5 {
		payloadStart++
	}
	if payloadStart >= size || payloadStart-fixed > d.maxHeader() || d.Version == V5 && data[payloadStart-1] != 0 {
		return 0
	}
	p.start(data[0], d.Version)
	p.Size, p.Remaining, p.PayloadSize = size, remaining, size-payloadStart
	p.Topic, p.Payload = data[fixed+2:topicEnd:topicEnd], data[payloadStart:size:size]
	if qos > 0 {
		p.ID = uint16At(data, topicEnd)
	}
	return size
}

// start clears p field by field, since half of it is for CONNECT and seldom needs clearing.
func (p *Packet) start(first byte, version Version) {
	if p.Type == Connect {
		p.Connect = ConnectFields{}
	}
	p.ReasonCode, p.AckFlags, p.Oversize, p.LongVarint, p.ID = 0, 0, false, false, 0
	p.Size, p.Remaining, p.PayloadSize, p.Fault = 0, 0, 0, Fault{}
	p.Topic, p.Payload, p.Codes, p.Properties, p.Filters = nil, nil, nil, Properties{}, Filters{}
	p.Type, p.Flags, p.Version = Type(first>>4), Flags(first&0x0f), version
}

func uint16At(data []byte, i int) uint16 { return uint16(data[i])<<8 | uint16(data[i+1]) }
