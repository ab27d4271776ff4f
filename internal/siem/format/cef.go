package format

import (
	"net/netip"
	"strconv"

	"github.com/mqttwarden/mqttwarden/rules"
)

var (
	cefHeaderEscapes = map[rune]string{'\\': `\\`, '|': `\|`}
	cefValueEscapes  = map[rune]string{'\\': `\\`, '=': `\=`, '\n': `\n`, '\r': `\r`}
)

// The lengths that the standard gives its fields.
const (
	cefNameBytes   = 512
	cefTextBytes   = 1023
	cefCustomBytes = 4000
	cefSensorBytes = 255
)

func appendCEF(dst []byte, e *Event, version string) []byte {
	dst = append(dst, "CEF:0|"...)
	for _, field := range []string{product, product, version, e.name(), clip(e.title(), cefNameBytes), strconv.FormatInt(e.score(), 10)} {
		dst = append(appendText(dst, field, cefHeaderEscapes), '|')
	}
	p := cefPairs{pairs{line: dst, separator: ' ', escapes: cefValueEscapes}, e.Truncated}
	p.number("rt", epochMillis(e.Time))
	p.text("cat", e.kindName())
	p.text("act", e.outcome())
	p.endpoint("src", "c6a2", "Source IPv6 Address", "spt", e.ClientAddr)
	p.endpoint("dst", "c6a3", "Destination IPv6 Address", "dpt", e.BrokerAddr)
	if !e.notice() {
		p.text("proto", "TCP")
		p.text("app", "MQTT")
	}
	p.bounded("suser", e.Username, cefTextBytes)
	p.bounded("msg", e.Message, cefTextBytes)
	p.bounded("deviceExternalId", e.Sensor, cefSensorBytes)
	p.bounded("fname", e.File, cefTextBytes)
	p.positive("cnt", e.Count)
	if !e.First.IsZero() {
		p.number("start", epochMillis(e.First))
	}
	if p.customFields(e); e.activity != nil {
		p.activity(e)
	}
	p.flag("mqttTruncated", p.truncated)
	// Last, because the last value loses its trailing spaces.
	p.text("externalId", e.ID)
	return p.line
}

type cefPairs struct {
	pairs
	truncated bool
}

func (p *cefPairs) customFields(e *Event) {
	confidence, sender := e.verdict()
	p.slot("cs1", "clientId", e.ClientID)
	p.slot("cs2", "topic", e.Topic)
	p.slot("cs3", "confidence", confidence)
	p.slot("cs4", "spec", commaList(e.Spec))
	p.slot("cs5", "details", e.detailsText())
	p.slot("cs6", "sender", sender)
	p.slot("flexString1", "connId", e.ConnID)
	p.slot("flexString2", "addresses", commaList(e.addressTexts()))
	if e.HasPacketID {
		p.slot("cn1", "packetId", strconv.Itoa(int(e.PacketID)))
	}
	if e.Frame > 0 {
		p.slot("cn2", "frame", strconv.FormatUint(e.Frame, 10))
	}
	if e.Kills > 0 {
		p.slot("cn3", "kills", strconv.FormatInt(e.Kills, 10))
	}
	p.text("mqttVersion", e.Protocol.String())
	p.text("mqttPacketType", e.PacketType)
	p.bounded("mqttListener", e.Listener, cefTextBytes)
	p.bounded("mqttTlsSubject", e.Subject, cefTextBytes)
}

func (p *cefPairs) activity(e *Event) {
	a := e.activity
	p.text("outcome", a.outcome())
	if p.text("reason", a.Reason); a.is(rules.Close) && !a.bared {
		p.number("in", a.ClientBytes)
		p.number("out", a.BrokerBytes)
	}
	a.write(flatFields{"mqtt", p.text})
	p.flag("mqttWouldKill", e.WouldKill)
}

func (p *cefPairs) bounded(key, value string, width int) {
	p.truncated = p.truncated || len(value) > width
	p.text(key, clip(value, width))
}

func (p *cefPairs) slot(key, label, value string) {
	if value != "" {
		p.bounded(key, value, cefCustomBytes)
		p.text(key+"Label", label)
	}
}

// endpoint keeps IPv6 out of src and dst, which the standard types as IPv4.
func (p *cefPairs) endpoint(v4Key, v6Key, v6Label, portKey string, endpoint netip.AddrPort) {
	if addr := endpoint.Addr().Unmap(); addr.Is4() {
		p.text(v4Key, ipText(addr))
	} else {
		p.slot(v6Key, v6Label, ipText(addr))
	}
	p.positive(portKey, int64(endpoint.Port()))
}
