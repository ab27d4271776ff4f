package decode

import "fmt"

// Fault says why a packet could not be read. The zero value means that it could.
type Fault struct {
	Code  FaultCode
	Field Field
	// Offset counts from the packet's first byte.
	Offset int
}

// String describes the fault without quoting the packet.
func (f Fault) String() string {
	return fmt.Sprintf("%s: %s, at byte %d", f.Field, f.Code.phrase(), f.Offset)
}

// FaultCode is the kind of a Fault.
type FaultCode uint8

// The kinds of fault.
const (
	NoFault         FaultCode = iota
	VarintTooLong             // a Variable Byte Integer runs past four bytes
	ReservedType              // type 0, or type 15 before MQTT 5
	WrongLength               // the Remaining Length is impossible for the type
	InvalidQoS                // a PUBLISH has both QoS bits set
	Missing                   // the packet ends where a field should start
	Truncated                 // a field runs past the end of its packet or property list
	Surplus                   // bytes follow the last field
	UnknownProperty           // a property identifier is not defined, so neither is its length
	UnknownProtocol           // a CONNECT has a level whose layout is not known
)

var faultTexts = [...]struct{ token, phrase string }{
	NoFault:         {"none", "no fault"},
	VarintTooLong:   {"varint-too-long", "longer than four bytes"},
	ReservedType:    {"reserved-type", "reserved"},
	WrongLength:     {"wrong-length", "impossible for this type"},
	InvalidQoS:      {"invalid-qos", "both QoS bits are set"},
	Missing:         {"missing", "missing"},
	Truncated:       {"truncated", "runs past the end"},
	Surplus:         {"surplus", "followed by surplus bytes"},
	UnknownProperty: {"unknown-property", "unknown identifier"},
	UnknownProtocol: {"unknown-protocol", "not 3, 4 or 5"},
}

// String returns a stable token, such as "wrong-length".
func (c FaultCode) String() string {
	if int(c) >= len(faultTexts) {
		return "unknown"
	}
	return faultTexts[c].token
}

func (c FaultCode) phrase() string {
	if int(c) >= len(faultTexts) {
		return "unknown"
	}
	return faultTexts[c].phrase
}

// Field names the part of a packet that a Fault is in.
type Field uint8

// The fields of all packet types.
const (
	FieldType Field = iota
	FieldFlags
	FieldRemainingLength
	FieldProtocolName
	FieldProtocolLevel
	FieldConnectFlags
	FieldKeepAlive
	FieldClientID
	FieldWillProperties
	FieldWillTopic
	FieldWillPayload
	FieldUsername
	FieldPassword
	FieldAckFlags
	FieldReasonCode
	FieldTopic
	FieldPacketID
	FieldPropertyLength
	FieldProperty
	FieldFilter
	FieldOptions
	FieldLast
)

var fieldNames = [...]string{
	"packet type", "header flags", "Remaining Length", "protocol name", "protocol level", "connect flags",
	"Keep Alive", "client identifier", "Will Properties", "Will Topic", "Will payload", "user name", "password",
	"CONNACK flags", "reason code", "topic", "Packet Identifier", "Property Length", "property",
	"topic filter", "subscription options", "last field",
}

// String returns the field's name for a person to read.
func (f Field) String() string {
	if int(f) >= len(fieldNames) {
		return "unknown field"
	}
	return fieldNames[f]
}
