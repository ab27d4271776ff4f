// Package encode builds MQTT packets of every type and version. It checks nothing, so it builds
// illegal packets as readily as legal ones.
package encode

import (
	"encoding/binary"

	"github.com/mqttwarden/mqttwarden/decode"
)

// Packet describes one control packet. Fields that its type or version lacks are ignored.
type Packet struct {
	Type decode.Type
	// Version defaults to MQTT 3.1.1.
	Version decode.Version
	// Dup, QoS and Retain are the header flags of a PUBLISH. Dup applies to any type.
	Dup    bool
	QoS    uint8
	Retain bool
	// FlipFlags inverts bits of the header flags.
	FlipFlags decode.Flags

	ID         uint16
	Properties []Property
	Topic      string
	Payload    []byte
	// Code is the reason code of a CONNACK, an ack, a DISCONNECT or an AUTH. Where it is optional, a
	// zero is left off unless there are Properties or KeepCode is set.
	Code     uint8
	KeepCode bool
	// AckFlags is the first byte of a CONNACK: 1 for Session Present.
	AckFlags uint8
	// Filters are those of a SUBSCRIBE or UNSUBSCRIBE, and Codes those of its ack.
	Filters []Filter
	Codes   []byte
	Connect Connect
	// Tail is appended to the body, inside the Remaining Length.
	Tail []byte
}

// Filter is one entry of a SUBSCRIBE or UNSUBSCRIBE. The low two bits of Options are the QoS.
type Filter struct {
	Filter  string
	Options uint8
}

// Connect holds the fields that only a CONNECT has.
type Connect struct {
	// ProtocolName and Level default to those of the version.
	ProtocolName *string
	Level        *uint8
	Clean        bool
	// FlipFlags inverts bits of the connect flags, and leaves the fields as they are.
	FlipFlags decode.ConnectFlags
	KeepAlive uint16
	ClientID  string
	// Will, Username and Password are left out if nil.
	Will               *Will
	Username, Password *string
}

// Will is the message that a CONNECT leaves with the broker.
type Will struct {
	Topic      string
	Payload    []byte
	QoS        uint8
	Retain     bool
	Properties []Property
}

// Bytes returns the packet as it goes on the wire.
func (p Packet) Bytes() []byte {
	return Frame(byte(p.Type)<<4|byte(p.Flags()), append(p.body(), p.Tail...))
}

// Frame puts a fixed header ahead of a body.
func Frame(first byte, body []byte) []byte {
	packet := append(make([]byte, 0, len(body)+5), first)
	return append(AppendVarint(packet, len(body)), body...)
}

// Flags returns the header flags that Bytes writes.
func (p Packet) Flags() decode.Flags {
	flags := p.Type.ReservedFlags()
	if p.Type == decode.Publish {
		flags = decode.Flags(p.QoS&3<<1 | bit(p.Retain, 0))
	}
	return (flags | decode.Flags(bit(p.Dup, 3))) ^ p.FlipFlags
}

// Flags returns the connect flags that Packet.Bytes writes.
func (c Connect) Flags() decode.ConnectFlags {
	flags := bit(c.Clean, 1) | bit(c.Password != nil, 6) | bit(c.Username != nil, 7)
	if c.Will != nil {
		flags |= 1<<2 | c.Will.QoS&3<<3 | bit(c.Will.Retain, 5)
	}
	return decode.ConnectFlags(flags) ^ c.FlipFlags
}

func (p Packet) body() []byte {
	id := binary.BigEndian.AppendUint16(nil, p.ID)
	switch p.Type {
	case decode.Connect:
		return p.connectBody()
	case decode.Connack:
		return p.appendProperties([]byte{p.AckFlags, p.Code}, p.Properties)
	case decode.Publish:
		body := AppendString(nil, p.Topic)
		if p.QoS > 0 {
			body = append(body, id...)
		}
		return append(p.appendProperties(body, p.Properties), p.Payload...)
	case decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp:
		return p.appendOutcome(id)
	case decode.Subscribe, decode.Unsubscribe:
		return p.appendFilters(p.appendProperties(id, p.Properties))
	case decode.Suback, decode.Unsuback:
		return append(p.appendProperties(id, p.Properties), p.Codes...)
	case decode.Disconnect, decode.Auth:
		return p.appendOutcome(nil)
	default:
		return nil
	}
}

func (p Packet) connectBody() []byte {
	c := p.Connect
	name, level := "MQTT", uint8(p.Version)
	switch p.Version {
	case decode.V31:
		name = "MQIsdp"
	case decode.UnknownVersion:
		level = uint8(decode.V311)
	default:
	}
	if c.ProtocolName != nil {
		name = *c.ProtocolName
	}
	if c.Level != nil {
		level = *c.Level
	}
	body := append(AppendString(nil, name), level, byte(c.Flags()))
	body = binary.BigEndian.AppendUint16(body, c.KeepAlive)
	body = AppendString(p.appendProperties(body, p.Properties), c.ClientID)
	if c.Will != nil {
		body = AppendString(p.appendProperties(body, c.Will.Properties), c.Will.Topic)
		body = AppendString(body, string(c.Will.Payload))
	}
	for _, field := range []*string{c.Username, c.Password} {
		if field != nil {
			body = AppendString(body, *field)
		}
	}
	return body
}

func (p Packet) appendOutcome(body []byte) []byte {
	switch {
	case p.Version == decode.V5 && len(p.Properties) > 0:
		return p.appendProperties(append(body, p.Code), p.Properties)
	case p.KeepCode || p.Version == decode.V5 && p.Code != 0:
		return append(body, p.Code)
	default:
		return body
	}
}

func (p Packet) appendFilters(body []byte) []byte {
	for _, f := range p.Filters {
		body = AppendString(body, f.Filter)
		if p.Type == decode.Subscribe {
			body = append(body, f.Options)
		}
	}
	return body
}

func (p Packet) appendProperties(body []byte, properties []Property) []byte {
	if p.Version != decode.V5 {
		return body
	}
	var list []byte
	for _, property := range properties {
		list = append(list, property...)
	}
	return append(AppendVarint(body, len(list)), list...)
}

func bit(set bool, position int) uint8 {
	if set {
		return 1 << position
	}
	return 0
}
