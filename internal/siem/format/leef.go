package format

// A caret and not LEEF's default tab, which rsyslog rewrites as #011.
const leefDelimiter = '^'

const leefUserBytes = 255

// LEEF defines no escapes, so what could end or start a field is spelled out.
var leefEscapes = map[rune]string{leefDelimiter: `\x5e`, '|': `\x7c`, '=': `\x3d`}

func appendLEEF(dst []byte, e *Event, version string) []byte {
	dst = append(dst, "LEEF:2.0|"...)
	for _, field := range []string{product, product, version, e.name()} {
		dst = append(appendText(dst, field, leefEscapes), '|')
	}
	confidence, sender := e.verdict()
	p := pairs{line: append(dst, leefDelimiter, '|'), separator: leefDelimiter, escapes: leefEscapes}
	p.number("devTime", epochMillis(e.Time))
	p.text("cat", e.kindName())
	p.number("sev", e.score())
	p.text("action", e.outcome())
	p.text("confidence", confidence)
	p.text("sender", sender)
	p.text("src", ipText(e.ClientAddr.Addr()))
	p.positive("srcPort", int64(e.ClientAddr.Port()))
	p.text("dst", ipText(e.BrokerAddr.Addr()))
	p.positive("dstPort", int64(e.BrokerAddr.Port()))
	if !e.notice() {
		p.text("proto", "TCP")
	}
	p.text("usrName", clip(e.Username, leefUserBytes))
	p.text("msg", e.Message)
	if e.addLEEFContext(&p); e.activity != nil {
		p.text("outcome", e.activity.outcome())
		e.activity.write(flatFields{add: p.text})
		p.flag("wouldKill", e.WouldKill)
	}
	p.flag("truncated", e.Truncated || len(e.Username) > leefUserBytes)
	p.text("findingId", e.ID)
	return p.line
}

func (e *Event) addLEEFContext(p *pairs) {
	p.text("clientId", e.ClientID)
	p.text("topic", e.Topic)
	p.text("spec", commaList(e.Spec))
	p.text("mqttVersion", e.Protocol.String())
	p.text("packetType", e.PacketType)
	if e.HasPacketID {
		p.number("packetId", int64(e.PacketID))
	}
	p.text("connId", e.ConnID)
	p.text("sensor", e.Sensor)
	p.text("listener", e.Listener)
	p.text("tlsSubject", e.Subject)
	p.text("file", e.File)
	p.positive("frame", int64(e.Frame))
	if e.Kind == Single {
		p.number("count", 1) // so that a query can sum findings and counts alike
	} else {
		p.positive("count", e.Count)
	}
	p.positive("kills", e.Kills)
	if !e.First.IsZero() {
		p.number("firstTime", epochMillis(e.First))
	}
	p.text("addresses", commaList(e.addressTexts()))
	p.text("details", e.detailsText())
}
