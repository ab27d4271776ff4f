package peers

import (
	"bytes"
	"encoding/binary"
	"strconv"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
)

// The MQTT 5 properties in use.
const (
	messageExpiry = 0x02
	sessionExpiry = 0x11
	receiveMax    = 0x21
	aliasMax      = 0x22
	topicAlias    = 0x23
	packetSize    = 0x27
)

// headerRoom is the most that a fixed header takes.
const headerRoom = 5

var padding = bytes.Repeat([]byte{'.'}, hugeSize)

// Encode returns the packet as it goes on the wire.
func (p *Packet) Encode(version uint8) []byte {
	data := p.appendBody(make([]byte, headerRoom, 48+len(p.Topic)+p.Size), version)
	first := byte(p.Type) << 4
	switch p.Type {
	case world.Publish:
		first |= bit(p.Dup, 8) | p.QoS<<1 | bit(p.Retain, 1)
	case world.Pubrel, world.Subscribe:
		first |= 2
	default:
	}
	header := binary.AppendUvarint(append(make([]byte, 0, headerRoom), first), uint64(len(data)-headerRoom))
	data = data[headerRoom-len(header):]
	copy(data, header)
	return data
}

func (p *Packet) appendBody(data []byte, version uint8) []byte {
	switch p.Type {
	case world.Connect:
		name := "MQTT"
		if version == 3 {
			name = "MQIsdp"
		}
		data = append(appendText(data, name), version, 0x80|bit(p.Clean, 2))
		data = p.appendProperties(appendShort(data, p.KeepAlive), version)
		return appendText(appendText(data, p.ClientID), p.Username)
	case world.Connack:
		return p.appendProperties(append(data, bit(p.Present, 1), p.Code), version)
	case world.Publish:
		return p.appendPublish(data, version)
	case world.Subscribe:
		return append(appendText(p.appendProperties(appendShort(data, int(p.ID)), version), p.Topic), p.QoS)
	case world.Suback:
		return append(p.appendProperties(appendShort(data, int(p.ID)), version), p.Code)
	default:
		if p.ID != 0 {
			data = appendShort(data, int(p.ID))
		}
		if p.Code != 0 {
			data = append(data, p.Code)
		}
		return data
	}
}

func (p *Packet) appendPublish(data []byte, version uint8) []byte {
	if p.OmitTopic {
		data = appendText(data, "")
	} else {
		data = appendText(data, p.Topic)
	}
	if p.QoS > 0 {
		data = appendShort(data, int(p.ID))
	}
	// The value comes last, so that large payloads differ only at their ends.
	data = append(p.appendProperties(data, version), padding[:p.Size]...)
	return strconv.AppendInt(data, int64(p.Value), 10)
}

func (p *Packet) appendProperties(data []byte, version uint8) []byte {
	if version < 5 {
		return data
	}
	expiry, start := byte(messageExpiry), len(data)
	if p.Type == world.Connect {
		expiry = sessionExpiry
	}
	data = append(data, 0)
	for _, property := range [...]struct {
		id           byte
		value, width int
	}{{expiry, p.Expiry, 4}, {topicAlias, p.Alias, 2}, {receiveMax, p.ReceiveMax, 2}, {aliasMax, p.AliasMax, 2}, {packetSize, p.PacketSize, 4}} {
		if property.value != 0 {
			var value [4]byte
			binary.BigEndian.PutUint32(value[:], uint32(property.value))
			data = append(append(data, property.id), value[4-property.width:]...)
		}
	}
	data[start] = byte(len(data) - start - 1)
	return data
}

func appendShort(data []byte, value int) []byte { return append(data, byte(value>>8), byte(value)) }

func appendText(data []byte, text string) []byte {
	return append(appendShort(data, len(text)), text...)
}

func bit(set bool, value byte) byte {
	if set {
		return value
	}
	return 0
}

// Frame returns the first packet of a stream, or nil if it is not whole yet.
func Frame(stream []byte) []byte {
	if len(stream) < 2 {
		return nil
	}
	size, width := binary.Uvarint(stream[1:])
	if width <= 0 || size > uint64(len(stream)-1-width) {
		return nil
	}
	return stream[:1+width+int(size)]
}

// cursor reads the body of a packet. Past the end it gives zeros, and sets short.
type cursor struct {
	data  []byte
	short bool
}

func (c *cursor) take(n int) []byte {
	if n > len(c.data) {
		n, c.short = len(c.data), true
	}
	taken := c.data[:n]
	c.data = c.data[n:]
	return taken
}

func (c *cursor) number(width int) (value int) {
	for _, b := range c.take(width) {
		value = value<<8 | int(b)
	}
	return value
}

// Parse reads a Frame of a type that a proxy may write itself. It returns nil for any other, or one that is malformed.
func Parse(frame []byte, version uint8) *Packet {
	_, width := binary.Uvarint(frame[1:])
	p, body, flags := &Packet{Type: world.Type(frame[0] >> 4), Raw: frame}, &cursor{data: frame[1+width:]}, frame[0]&15
	valid := flags == bit(p.Type == world.Pubrel, 2)
	switch p.Type {
	case world.Publish:
		p.Dup, p.QoS, p.Retain = flags&8 != 0, flags>>1&3, flags&1 != 0
		valid = p.QoS < 3 && p.parsePublish(body, version)
	case world.Puback, world.Pubrec, world.Pubrel, world.Pubcomp:
		p.ID = uint16(body.number(2))
		if version == 5 && len(body.data) > 0 {
			p.Code = uint8(body.number(1))
		}
		if version == 5 && len(body.data) > 0 {
			body.take(body.number(1))
		}
	case world.Pingreq:
	default:
		valid = false
	}
	if !valid || body.short || len(body.data) > 0 {
		return nil
	}
	return p
}

func (p *Packet) parsePublish(body *cursor, version uint8) bool {
	p.Topic = string(body.take(body.number(2)))
	p.OmitTopic = p.Topic == ""
	if p.QoS > 0 {
		p.ID = uint16(body.number(2))
	}
	var properties cursor
	if version == 5 {
		properties.data = body.take(body.number(1))
	}
	for len(properties.data) > 0 {
		switch id := properties.number(1); {
		case id == messageExpiry && p.Expiry == 0:
			p.Expiry = properties.number(4)
		case id == topicAlias && p.Alias == 0:
			p.Alias = properties.number(2)
		default:
			return false
		}
	}
	payload := body.take(len(body.data))
	p.Size = bytes.Count(payload, padding[:1])
	var err error
	p.Value, err = strconv.Atoi(string(payload[p.Size:]))
	return err == nil && !properties.short
}
