package encode

import (
	"encoding/binary"

	"github.com/mqttwarden/mqttwarden/decode"
)

// Property is one MQTT 5 property as it goes on the wire. Convert any bytes to make an illegal one.
type Property []byte

// Number returns an integer property, in the width that its identifier calls for.
func Number(id decode.PropertyID, value uint32) Property {
	property := Property{byte(id)}
	switch id {
	case decode.SubscriptionID:
		return AppendVarint(property, int(value))
	case decode.MessageExpiry, decode.SessionExpiry, decode.WillDelay, decode.MaximumPacketSize:
		return binary.BigEndian.AppendUint32(property, value)
	case decode.ServerKeepAlive, decode.ReceiveMaximum, decode.TopicAliasMaximum, decode.TopicAlias:
		return binary.BigEndian.AppendUint16(property, uint16(value))
	default:
		return append(property, byte(value))
	}
}

// Text returns a string or binary property.
func Text(id decode.PropertyID, value string) Property {
	return AppendString(Property{byte(id)}, value)
}

// User returns a User Property.
func User(name, value string) Property {
	return AppendString(Text(decode.UserProperty, name), value)
}

// AppendString appends a string or binary field with its two-byte length.
func AppendString(data []byte, value string) []byte {
	return append(binary.BigEndian.AppendUint16(data, uint16(len(value))), value...)
}

// AppendVarint appends a Variable Byte Integer in its shortest form.
func AppendVarint(data []byte, value int) []byte {
	return binary.AppendUvarint(data, uint64(value))
}
