package model

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// property is one of a packet's MQTT 5 properties, with its name in a transcript.
type property struct {
	id    decode.PropertyID
	name  string
	value uint16
}

func properties(p *world.Packet) [5]property {
	expiry := property{decode.MessageExpiry, "expiry", p.Expiry}
	if p.Type == world.Connect {
		expiry = property{decode.SessionExpiry, "session_expiry", p.Expiry}
	}
	return [...]property{
		expiry,
		{decode.TopicAlias, "alias", p.Alias},
		{decode.TopicAliasMaximum, "alias_max", p.AliasMax},
		{decode.ReceiveMaximum, "receive_max", p.ReceiveMax},
		{decode.SubscriptionID, "sub_id", p.SubscriptionID},
	}
}

func topicOnWire(p *world.Packet) string {
	if p.OmitTopic {
		return ""
	}
	return p.Topic
}

func wireBytes(p *world.Packet, version uint8) []byte {
	packet := encode.Packet{Type: decode.Type(p.Type), Version: decode.Version(version), ID: p.ID, Code: p.Code, Dup: p.Dup}
	for _, property := range properties(p) {
		if property.value != 0 {
			packet.Properties = append(packet.Properties, encode.Number(property.id, uint32(property.value)))
		}
	}
	switch {
	case p.Type == world.Connect:
		packet.Connect = encode.Connect{Clean: p.Clean, KeepAlive: p.KeepAlive, ClientID: p.ClientID}
	case p.Type == world.Publish:
		packet.QoS, packet.Retain, packet.Topic = p.QoS, p.Retain, topicOnWire(p)
		packet.Payload = strconv.AppendInt(nil, int64(p.Payload), 10)
	case p.Type == world.Subscribe || p.Type == world.Unsubscribe:
		packet.Filters = []encode.Filter{{Filter: p.Topic, Options: p.QoS}}
	case p.Type == world.Suback || p.Type == world.Unsuback && version == 5:
		packet.Codes = []byte{p.Code}
	case p.Present:
		packet.AckFlags = 1
	}
	return packet.Bytes()
}

// scriptLine writes a packet in the syntax of the rules' transcripts.
func scriptLine(p *world.Packet, version uint8) string {
	words := []string{decode.Type(p.Type).String()}
	add := func(wanted bool, format string, args ...any) {
		if wanted {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	request := p.Type == world.Subscribe || p.Type == world.Unsubscribe
	listsCodes := p.Type == world.Suback || p.Type == world.Unsuback
	add(p.Type == world.Connect, "v=%d id=%s keepalive=%d", version, p.ClientID, p.KeepAlive)
	add(p.Type == world.Connect && !p.Clean, "clean=0")
	add(p.Present, "present=1")
	add(p.QoS != 0, "qos=%d", p.QoS)
	add(p.ID != 0, "pid=%d", p.ID)
	add(p.Dup && p.Type == world.Publish, "dup=1")
	add(p.Dup && p.Type != world.Publish, "flags=0xa")
	add(p.Retain, "retain=1")
	add(p.Type == world.Publish, "topic=%s payload=%d", topicOnWire(p), p.Payload)
	add(request, "filter=%s", p.Topic)
	add(p.Code != 0 && listsCodes, "codes=%d", p.Code)
	add(p.Code != 0 && !listsCodes, "code=%#x", p.Code)
	for _, property := range properties(p) {
		add(property.value != 0, "%s=%d", property.name, property.value)
	}
	return strings.Join(words, " ")
}
