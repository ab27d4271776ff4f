package decode

import "fmt"

// PropertyID identifies an MQTT 5 property.
type PropertyID uint8

// The properties of MQTT 5.0.
const (
	PayloadFormat              PropertyID = 0x01
	MessageExpiry              PropertyID = 0x02
	ContentType                PropertyID = 0x03
	ResponseTopic              PropertyID = 0x08
	CorrelationData            PropertyID = 0x09
	SubscriptionID             PropertyID = 0x0B
	SessionExpiry              PropertyID = 0x11
	AssignedClientID           PropertyID = 0x12
	ServerKeepAlive            PropertyID = 0x13
	AuthMethod                 PropertyID = 0x15
	AuthData                   PropertyID = 0x16
	RequestProblemInformation  PropertyID = 0x17
	WillDelay                  PropertyID = 0x18
	RequestResponseInformation PropertyID = 0x19
	ResponseInformation        PropertyID = 0x1A
	ServerReference            PropertyID = 0x1C
	ReasonString               PropertyID = 0x1F
	ReceiveMaximum             PropertyID = 0x21
	TopicAliasMaximum          PropertyID = 0x22
	TopicAlias                 PropertyID = 0x23
	MaximumQoS                 PropertyID = 0x24
	RetainAvailable            PropertyID = 0x25
	UserProperty               PropertyID = 0x26
	MaximumPacketSize          PropertyID = 0x27
	WildcardsAvailable         PropertyID = 0x28
	SubscriptionIDsAvailable   PropertyID = 0x29
	SharedAvailable            PropertyID = 0x2A
)

type wireType uint8

const (
	undefined wireType = iota
	oneByte
	twoBytes
	fourBytes
	variableInteger
	text
	binary
	textPair
)

var propertyTable = [...]struct {
	name string
	wire wireType
}{
	PayloadFormat:              {"Payload Format Indicator", oneByte},
	MessageExpiry:              {"Message Expiry Interval", fourBytes},
	ContentType:                {"Content Type", text},
	ResponseTopic:              {"Response Topic", text},
	CorrelationData:            {"Correlation Data", binary},
	SubscriptionID:             {"Subscription Identifier", variableInteger},
	SessionExpiry:              {"Session Expiry Interval", fourBytes},
	AssignedClientID:           {"Assigned Client Identifier", text},
	ServerKeepAlive:            {"Server Keep Alive", twoBytes},
	AuthMethod:                 {"Authentication Method", text},
	AuthData:                   {"Authentication Data", binary},
	RequestProblemInformation:  {"Request Problem Information", oneByte},
	WillDelay:                  {"Will Delay Interval", fourBytes},
	RequestResponseInformation: {"Request Response Information", oneByte},
	ResponseInformation:        {"Response Information", text},
	ServerReference:            {"Server Reference", text},
	ReasonString:               {"Reason String", text},
	ReceiveMaximum:             {"Receive Maximum", twoBytes},
	TopicAliasMaximum:          {"Topic Alias Maximum", twoBytes},
	TopicAlias:                 {"Topic Alias", twoBytes},
	MaximumQoS:                 {"Maximum QoS", oneByte},
	RetainAvailable:            {"Retain Available", oneByte},
	UserProperty:               {"User Property", textPair},
	MaximumPacketSize:          {"Maximum Packet Size", fourBytes},
	WildcardsAvailable:         {"Wildcard Subscription Available", oneByte},
	SubscriptionIDsAvailable:   {"Subscription Identifier Available", oneByte},
	SharedAvailable:            {"Shared Subscription Available", oneByte},
}

func wireTypeOf(id int) wireType {
	if id >= len(propertyTable) {
		return undefined
	}
	return propertyTable[id].wire
}

// String returns the name that the standard uses.
func (id PropertyID) String() string {
	if wireTypeOf(int(id)) == undefined {
		return fmt.Sprintf("property 0x%02X", uint8(id))
	}
	return propertyTable[id].name
}

// IsText reports whether the property's Value, and its Name if it has one, are MQTT strings.
func (id PropertyID) IsText() bool {
	wire := wireTypeOf(int(id))
	return wire == text || wire == textPair
}

// Property is one entry of a property list.
type Property struct {
	ID PropertyID
	// Number is the value of an integer property.
	Number uint32
	// Value is that of a string or binary property. A User Property has a Name too.
	Name, Value []byte
}

// Properties is a cursor over a property list. A copy iterates on its own.
type Properties struct {
	rest []byte
	// present and repeated have a bit for each identifier of the whole list.
	present, repeated uint64
	marksText         bool
}

// Empty reports whether the list has no property.
func (l *Properties) Empty() bool { return l.present == 0 }

// Has reports whether the list holds the property.
func (l *Properties) Has(id PropertyID) bool { return l.present>>id&1 != 0 }

// Repeats reports whether the list holds the property more than once.
func (l *Properties) Repeats(id PropertyID) bool { return l.repeated>>id&1 != 0 }

// MarksText reports whether the first Payload Format Indicator of the whole list is 1. Unlike Find it
// does not walk the list, so it may be asked for each piece of a payload.
func (l *Properties) MarksText() bool { return l.marksText }

// Next returns the next property.
func (l *Properties) Next() (Property, bool) {
	if len(l.rest) == 0 {
		return Property{}, false
	}
	c := cursor{rest: l.rest}
	property := c.property()
	l.rest = c.rest
	return property, !c.failed()
}

// Find returns the first of the remaining properties that has this identifier.
func (l *Properties) Find(id PropertyID) (Property, bool) {
	if !l.Has(id) {
		return Property{}, false
	}
	for rest := *l; ; {
		if property, ok := rest.Next(); !ok || property.ID == id {
			return property, ok
		}
	}
}

// Number returns the value of an integer property, or absent if the list lacks it.
func (l *Properties) Number(id PropertyID, absent uint32) uint32 {
	if property, ok := l.Find(id); ok {
		return property.Number
	}
	return absent
}

func (c *cursor) property() Property {
	start := c.offset()
	id := c.varint(FieldProperty)
	p := Property{ID: PropertyID(id)}
	switch wireTypeOf(id) {
	case oneByte:
		p.Number = uint32(c.u8(FieldProperty))
	case twoBytes:
		p.Number = uint32(c.u16(FieldProperty))
	case fourBytes:
		p.Number = uint32(c.u16(FieldProperty)) << 16
		p.Number |= uint32(c.u16(FieldProperty))
	case variableInteger:
		p.Number = uint32(c.varint(FieldProperty))
	case textPair:
		p.Name = c.prefixed(FieldProperty)
		p.Value = c.prefixed(FieldProperty)
	case text, binary:
		p.Value = c.prefixed(FieldProperty)
	case undefined:
		c.fail(UnknownProperty, FieldProperty, start)
	}
	return p
}

// properties reads a list with its length, and walks it once so that no later walk can fail.
func (c *cursor) properties(lengthField Field) Properties {
	start := c.offset()
	length := c.varint(lengthField)
	if length == 0 {
		return Properties{}
	}
	if length > len(c.rest) {
		c.fail(Truncated, lengthField, start)
		return Properties{}
	}
	list := Properties{rest: c.rest[:length:length]}
	inner := cursor{rest: list.rest, end: c.offset() + length}
	c.rest = c.rest[length:]
	for len(inner.rest) > 0 {
		property := inner.property()
		if property.ID == PayloadFormat && !list.Has(PayloadFormat) {
			list.marksText = property.Number == 1
		}
		bit := uint64(1) << property.ID
		list.repeated |= list.present & bit
		list.present |= bit
	}
	c.longVarint = c.longVarint || inner.longVarint
	if inner.failed() {
		c.fail(inner.fault.Code, inner.fault.Field, inner.fault.Offset)
		return Properties{}
	}
	return list
}
