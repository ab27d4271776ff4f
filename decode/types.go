package decode

import "strconv"

// Version is an MQTT protocol level.
type Version uint8

// The versions that the decoder reads. Under UnknownVersion it reads only what all of them share.
const (
	UnknownVersion Version = 0
	V31            Version = 3
	V311           Version = 4
	V5             Version = 5
)

// String returns "3.1", "3.1.1" or "5.0", and "" for any other version.
func (v Version) String() string {
	switch v {
	case V31:
		return "3.1"
	case V311:
		return "3.1.1"
	case V5:
		return "5.0"
	default:
		return ""
	}
}

// Type is a control packet type.
type Type uint8

// The packet types, with their values on the wire.
const (
	Reserved Type = iota
	Connect
	Connack
	Publish
	Puback
	Pubrec
	Pubrel
	Pubcomp
	Subscribe
	Suback
	Unsubscribe
	Unsuback
	Pingreq
	Pingresp
	Disconnect
	Auth
)

var typeNames = [...]string{
	"RESERVED", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
	"SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
}

// String returns the name that the standard uses, such as "PUBLISH".
func (t Type) String() string {
	if int(t) < len(typeNames) {
		return typeNames[t]
	}
	return "type " + strconv.Itoa(int(t))
}

// ReservedFlags returns the fixed-header flags that MQTT 3.1.1 and 5.0 prescribe for any type but PUBLISH.
func (t Type) ReservedFlags() Flags {
	if t == Pubrel || t == Subscribe || t == Unsubscribe {
		return 0b0010
	}
	return 0
}

// Flags is the low half of a packet's first byte.
type Flags uint8

// Dup reports whether the DUP bit is set.
func (f Flags) Dup() bool { return f&0b1000 != 0 }

// QoS returns the two QoS bits.
func (f Flags) QoS() uint8 { return uint8(f>>1) & 3 }

// Retain reports whether the RETAIN bit is set.
func (f Flags) Retain() bool { return f&1 != 0 }

// ConnectFlags is the flags byte of a CONNECT.
type ConnectFlags uint8

// Reserved reports whether the reserved bit is set.
func (f ConnectFlags) Reserved() bool { return f&0x01 != 0 }

// Clean reports whether Clean Session, which MQTT 5 calls Clean Start, is set.
func (f ConnectFlags) Clean() bool { return f&0x02 != 0 }

// Will reports whether the packet announces a Will.
func (f ConnectFlags) Will() bool { return f&0x04 != 0 }

// WillQoS returns the two Will QoS bits.
func (f ConnectFlags) WillQoS() uint8 { return uint8(f>>3) & 3 }

// WillRetain reports whether Will Retain is set.
func (f ConnectFlags) WillRetain() bool { return f&0x20 != 0 }

// Password reports whether the packet announces a password.
func (f ConnectFlags) Password() bool { return f&0x40 != 0 }

// Username reports whether the packet announces a user name.
func (f ConnectFlags) Username() bool { return f&0x80 != 0 }
