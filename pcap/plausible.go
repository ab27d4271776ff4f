package pcap

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unicode/utf8"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// Legal packets can exceed these bounds, but such a packet is not taken as a sign of a boundary.
const (
	maxPlausibleTopic   = 1024
	maxPlausibleAck     = 1024
	maxPlausibleRequest = 64 << 10
)

// fit is how well bytes of unknown meaning pass for a packet.
type fit uint8

const (
	misfit fit = iota
	// tooShort means that the bytes fit as far as they go, and end inside the header.
	tooShort
	// headerFits is for a PUBLISH whose payload goes on past the bytes.
	headerFits
	packetFits
)

// packetTest tests bytes that may start a packet. It asks more than the standard does, since a wrong yes
// turns a payload into findings, and a wrong no only delays the inspection.
type packetTest struct {
	// version may be unknown.
	version decode.Version
	packet  decode.Packet
	// work counts the effort so far, in the units of a searchBudget.
	work int
}

func (t *packetTest) try(data []byte) fit {
	const glance = 8
	t.work += glance
	if result := fixedHeaderFit(data); result != packetFits {
		return result
	}
	if t.version != decode.UnknownVersion {
		return t.tryAs(t.version, data)
	}
	if result := t.tryAs(decode.V311, data); result != misfit {
		return result
	}
	return t.tryAs(decode.V5, data)
}

// fixedHeaderFit rules out most bytes at a glance.
func fixedHeaderFit(data []byte) fit {
	kind, flags := decode.Type(data[0]>>4), decode.Flags(data[0]&0x0f)
	switch {
	case kind == decode.Publish:
		if flags.QoS() == 3 {
			return misfit
		}
	case kind == decode.Reserved, flags != kind.ReservedFlags() && !retriedInV31(kind, flags):
		return misfit
	}
	remaining, width := binary.Uvarint(data[1:min(len(data), 5)])
	switch {
	case width == 0 && len(data) < 5:
		return tooShort
	case width <= 0, width > 1 && data[width] == 0:
		return misfit
	}
	body := data[1+width:]
	switch kind {
	case decode.Publish:
		return topicFit(body, remaining)
	case decode.Connect:
		if len(body) >= 8 && !startsWithConnect(data) || remaining > maxPlausibleRequest {
			return misfit
		}
	case decode.Subscribe, decode.Unsubscribe, decode.Auth:
		if remaining > maxPlausibleRequest {
			return misfit
		}
	default:
		if remaining > maxPlausibleAck {
			return misfit
		}
	}
	return packetFits
}

// retriedInV31 reports whether the flags are those with which MQTT 3.1 marks a repeated request.
func retriedInV31(kind decode.Type, flags decode.Flags) bool {
	return kind.ReservedFlags() != 0 && flags == kind.ReservedFlags()|0b1000
}

func topicFit(body []byte, remaining uint64) fit {
	if len(body) < 2 {
		return packetFits
	}
	size := int(be.Uint16(body))
	if size > maxPlausibleTopic || uint64(size)+2 > remaining || slices.ContainsFunc(body[2:min(len(body), 2+size)], isControl) {
		return misfit
	}
	return packetFits
}

func isControl(c byte) bool { return c < ' ' || c == 0x7f }

func isName(name []byte) bool {
	return len(name) > 0 && utf8.Valid(name) && !slices.ContainsFunc(name, isControl)
}

func (t *packetTest) tryAs(version decode.Version, data []byte) fit {
	decoder := decode.Decoder{Version: version}
	defer decoder.Reset()
	const decoding = 32
	n, event := decoder.Next(data, &t.packet)
	if t.work += decoding + n; event == decode.Piece || event == decode.Done {
		t.work -= len(t.packet.Payload)
	}
	switch {
	case event == decode.NeedMore:
		return tooShort
	case event == decode.Lost, !plausible(&t.packet):
		return misfit
	case event == decode.Piece:
		return headerFits
	}
	return packetFits
}

// plausible reports whether a packet is readable and has fields that real ones have.
func plausible(p *decode.Packet) bool {
	if !p.Readable() {
		return false
	}
	switch p.Type {
	case decode.Publish:
		return (isName(p.Topic) || len(p.Topic) == 0 && p.Properties.Has(decode.TopicAlias)) && allowedInPublish(p.Properties)
	case decode.Subscribe, decode.Unsubscribe:
		filters := p.Filters
		filter, options, _ := filters.Next()
		return isName(filter) && (options < 4 || p.Version == decode.V5)
	case decode.Suback:
		return len(p.Codes) > 0 && !slices.ContainsFunc(p.Codes, func(code byte) bool { return code > 2 && code < 0x80 || code > 0xa2 })
	case decode.Connack:
		return p.AckFlags <= 1
	default:
		return true
	}
}

func allowedInPublish(properties decode.Properties) bool {
	for property, ok := properties.Next(); ok; property, ok = properties.Next() {
		switch property.ID {
		case decode.PayloadFormat, decode.MessageExpiry, decode.ContentType, decode.ResponseTopic,
			decode.CorrelationData, decode.SubscriptionID, decode.TopicAlias, decode.UserProperty:
		default:
			return false
		}
	}
	return true
}

// weight is how strong a sign of MQTT a plausible packet is. One with a topic or a filter in it counts for
// 2, and one that nothing else would produce for 3.
func weight(p *decode.Packet) int {
	const shortestPath = 5
	switch p.Type {
	case decode.Connect:
		return 3
	case decode.Subscribe, decode.Unsubscribe:
		return 2
	case decode.Publish:
		if len(p.Topic) >= shortestPath && bytes.IndexByte(p.Topic, '/') >= 0 {
			return 3
		}
		return 2
	default:
		return 1
	}
}

// onlySender returns the side that alone sends a type, if one does.
func onlySender(kind decode.Type) (side rules.Side, only bool) {
	switch kind {
	case decode.Connect, decode.Subscribe, decode.Unsubscribe, decode.Pingreq:
		return rules.Client, true
	case decode.Connack, decode.Suback, decode.Unsuback, decode.Pingresp:
		return rules.Broker, true
	default:
		return 0, false
	}
}
