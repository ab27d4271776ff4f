package decode

// Packet is one control packet as it was sent: nothing in it is repaired, and only what prevents
// reading is a Fault. A field that the type lacks is zero.
//
// Its slices borrow from the input or from the Decoder, and expire at the next call to that Decoder.
type Packet struct {
	Type  Type
	Flags Flags
	// Version is the layout that was read. A CONNECT states its own, and a refusing CONNACK may
	// come in the broker's.
	Version Version
	// ReasonCode is the return or reason code of a CONNACK, an ack, a DISCONNECT or an AUTH.
	ReasonCode uint8
	// AckFlags is the first byte of a CONNACK. Bit 0 is Session Present.
	AckFlags uint8
	// Oversize says that the part ahead of the payload exceeds Decoder.MaxHeader, and was skipped.
	// A PUBLISH may still have its Topic and ID.
	Oversize bool
	// LongVarint says that a Variable Byte Integer took more bytes than it needed.
	LongVarint bool
	// ID is the Packet Identifier.
	ID uint16
	// Size counts the whole packet, and Remaining all that follows the fixed header.
	Size, Remaining int
	// Fault says why the packet could not be read to its end. The fields ahead of it are set.
	Fault Fault

	Topic      []byte
	Properties Properties
	// Payload is the latest piece of a PUBLISH payload, which has PayloadSize bytes in all.
	Payload     []byte
	PayloadSize int
	// Filters lists the filters of a SUBSCRIBE or UNSUBSCRIBE.
	Filters Filters
	// Codes lists the codes of a SUBACK or UNSUBACK.
	Codes []byte
	// Connect is meaningful only in a CONNECT.
	Connect ConnectFields
}

// ConnectFields holds the fields that only a CONNECT has.
type ConnectFields struct {
	ProtocolName []byte
	// Level is the protocol level as sent. Bridges set its top bit.
	Level          uint8
	Flags          ConnectFlags
	KeepAlive      uint16
	ClientID       []byte
	WillProperties Properties
	WillTopic      []byte
	WillPayload    []byte
	Username       []byte
	Password       []byte
}

// SessionPresent reports whether a CONNACK has that bit set.
func (p *Packet) SessionPresent() bool { return p.AckFlags&1 != 0 }

// Readable reports whether every field of the packet was read.
func (p *Packet) Readable() bool { return p.Fault.Code == NoFault && !p.Oversize }

// Filters is a cursor over the filters of a SUBSCRIBE or UNSUBSCRIBE. A copy iterates on its own.
type Filters struct {
	rest       []byte
	hasOptions bool
}

// Next returns the next filter and, in a SUBSCRIBE, its options byte.
func (f *Filters) Next() (filter []byte, options uint8, ok bool) {
	c := cursor{rest: f.rest}
	filter = c.prefixed(FieldFilter)
	if f.hasOptions {
		options = c.u8(FieldOptions)
	}
	if c.failed() {
		return nil, 0, false
	}
	f.rest = c.rest
	return filter, options, true
}
