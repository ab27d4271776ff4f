package transcript

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

var propertyKeys = map[string]decode.PropertyID{
	"utf8": decode.PayloadFormat, "expiry": decode.MessageExpiry, "content_type": decode.ContentType,
	"response_topic": decode.ResponseTopic, "correlation": decode.CorrelationData, "sub_id": decode.SubscriptionID,
	"session_expiry": decode.SessionExpiry, "assigned_id": decode.AssignedClientID,
	"server_keepalive": decode.ServerKeepAlive, "auth_method": decode.AuthMethod, "auth_data": decode.AuthData,
	"problem_info": decode.RequestProblemInformation, "delay": decode.WillDelay,
	"request_response": decode.RequestResponseInformation, "response_info": decode.ResponseInformation,
	"server_ref": decode.ServerReference, "reason": decode.ReasonString, "receive_max": decode.ReceiveMaximum,
	"alias_max": decode.TopicAliasMaximum, "alias": decode.TopicAlias, "max_qos": decode.MaximumQoS,
	"retain_available": decode.RetainAvailable, "prop": decode.UserProperty, "max_packet": decode.MaximumPacketSize,
	"wildcards_available": decode.WildcardsAvailable, "sub_ids_available": decode.SubscriptionIDsAvailable,
	"shared_available": decode.SharedAvailable,
}

// packet encodes the packet that a line describes.
func (a *args) packet(name string, version decode.Version) ([]byte, error) {
	p := encode.Packet{Version: version, ID: uint16(a.number("pid", 0)), Tail: a.parseHex(a.get("tail", ""))}
	for p.Type.String() != name {
		if p.Type++; p.Type > decode.Auth {
			return nil, fmt.Errorf("unknown packet type %q", name)
		}
	}
	if version == decode.V5 {
		p.Properties = a.properties("")
	}
	a.fields(&p)
	p.FlipFlags = p.Flags() ^ decode.Flags(a.number("flags", int(p.Flags())))
	data := p.Bytes()
	if cut := a.number("cut", 0); cut > 0 {
		remaining, width := binary.Uvarint(data[1:])
		data = encode.Frame(data[0], data[1+width:][:max(0, int(remaining)-cut)])
	}
	return data, a.finish(name)
}

func (a *args) fields(p *encode.Packet) {
	switch p.Type {
	case decode.Connect:
		p.Connect = a.connect(p.Version)
	case decode.Connack:
		p.AckFlags, p.Code = uint8(a.number("present", 0)), uint8(a.number("code", 0))
	case decode.Publish:
		p.Dup, p.QoS, p.Retain = a.flag("dup"), uint8(a.number("qos", 0)), a.flag("retain")
		p.Topic = a.text("topic", "a/b")
		payload := a.text("payload", "x")
		p.Payload = []byte(strings.Repeat(".", max(0, a.number("size", 0)-len(payload))) + payload)
	case decode.Subscribe, decode.Unsubscribe:
		p.Filters = a.filters(p.Type)
	case decode.Suback, decode.Unsuback:
		absent := ""
		if p.Type == decode.Suback || p.Version == decode.V5 {
			absent = "0"
		}
		p.Codes = a.octets("codes", absent)
	case decode.Pingreq, decode.Pingresp, decode.Reserved:
	default:
		p.Code, p.KeepCode = uint8(a.number("code", 0)), a.has("code")
	}
}

func (a *args) connect(version decode.Version) encode.Connect {
	c := encode.Connect{
		ProtocolName: a.optionalText("name"),
		Level:        new(uint8(a.number("level", int(version)|a.number("bridge", 0)<<7))),
		Clean:        a.number("clean", 1) != 0,
		KeepAlive:    uint16(a.number("keepalive", 60)),
		ClientID:     a.text("id", "dev1"),
		Username:     a.optionalText("user"),
		Password:     a.optionalText("pass"),
	}
	if a.has("will") {
		c.Will = &encode.Will{Topic: a.text("will", ""), Payload: []byte(a.text("willmsg", "gone"))}
		if version == decode.V5 {
			c.Will.Properties = a.properties("will.")
		}
	}
	flags := int(c.Flags()) | a.number("willqos", 0)<<3 | a.number("willretain", 0)<<5
	c.FlipFlags = c.Flags() ^ decode.ConnectFlags(a.number("cflags", flags))
	return c
}

// filters gives each filter its own entry of options, or else the last.
func (a *args) filters(t decode.Type) []encode.Filter {
	var options []byte
	if t == decode.Subscribe {
		options = a.octets("options", a.get("qos", ""))
	}
	var filters []encode.Filter
	for i, value := range a.all("filter") {
		filter := encode.Filter{Filter: a.parseText(value)}
		if len(options) > 0 {
			filter.Options = options[min(i, len(options)-1)]
		}
		filters = append(filters, filter)
	}
	return filters
}

func (a *args) properties(prefix string) []encode.Property {
	var list []encode.Property
	for i := range a.pairs {
		p := &a.pairs[i]
		key, prefixed := strings.CutPrefix(p.key, prefix)
		if id, known := propertyKeys[key]; prefixed && (known || key == "rawprop") {
			p.read = true
			list = append(list, a.property(id, p.value))
		}
	}
	return list
}

func (a *args) property(id decode.PropertyID, value string) encode.Property {
	switch {
	case id == 0:
		return a.parseHex(value)
	case id == decode.UserProperty:
		name, text, _ := strings.Cut(value, ":")
		return encode.User(name, a.parseText(text))
	case id.IsText() || id == decode.CorrelationData || id == decode.AuthData:
		return encode.Text(id, a.parseText(value))
	default:
		return encode.Number(id, a.parseNumber(value))
	}
}
