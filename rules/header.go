package rules

import "github.com/mqttwarden/mqttwarden/decode"

var (
	citeFlags    = clause{"MQTT-2.2.2-1", "MQTT-2.1.3-1"}
	citeOwnFlags = map[decode.Type]clause{
		decode.Pubrel:      both("MQTT-3.6.1-1"),
		decode.Subscribe:   both("MQTT-3.8.1-1"),
		decode.Unsubscribe: both("MQTT-3.10.1-1"),
		decode.Disconnect:  both("MQTT-3.14.1-1"),
		decode.Auth:        {v5: "MQTT-3.15.1-1"},
	}
	citePacketTypes = clause{"2.2.1", "2.1.2"}
	citeQoS3        = both("MQTT-3.3.1-4")
	citeDupAtQoS0   = both("MQTT-3.3.1-2 MQTT-4.3.1-1")
	citeShortest    = clause{v5: "MQTT-1.5.5-1"}
)

var allButPublish = on(decode.Connect, decode.Connack, decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp, decode.Subscribe,
	decode.Suback, decode.Unsubscribe, decode.Unsuback, decode.Pingreq, decode.Pingresp, decode.Disconnect, decode.Auth)

var _ = register(rule{
	Rule: Rule{
		ID: "reserved-flags", Severity: Medium,
		Summary: "The flag bits of a packet's first byte are not those that its type prescribes.",
		Why:     "A strict receiver closes the connection, so the device works with one broker and not with the next.",
		Cause:   "PUBREL, SUBSCRIBE or UNSUBSCRIBE is built with flags of 0, or a re-send sets DUP as in MQTT 3.1.",
		Fix:     "Start PUBREL with 0x62, SUBSCRIBE with 0x82 and UNSUBSCRIBE with 0xA2. Clear the flags of all others but PUBLISH.",
	},
	cites:      append([]clause{citeFlags}, inTypeOrder(citeOwnFlags)...),
	reasonCode: reasonMalformed,
	checks: []check{
		{on: allButPublish, versions: sinceV311, when: framed, run: func(x *inspection) {
			if want := x.kind.ReservedFlags(); x.flags != want {
				x.certain(citeOwnFlags[x.kind].and(citeFlags), "%s has the header flags %04b instead of %04b", x.kind, x.flags, want)
			}
		}},
		{on: on(decode.Pubrel, decode.Subscribe, decode.Unsubscribe), versions: []decode.Version{decode.V31}, when: framed, run: func(x *inspection) {
			if x.flags.QoS() != 1 {
				x.suspect(clause{}, "%s has QoS %d in its header, where MQTT 3.1 has 1", x.kind, x.flags.QoS())
			}
		}},
	},
})

var _ = register(rule{
	Rule: Rule{
		ID: "wrong-direction", Severity: Medium,
		Summary: "A side sends a type of packet that only its peer may send.",
		Why:     "The receiver has no meaning for it, and most close the connection.",
		Cause:   "Client and broker share code, or a broker sends MQTT 5's DISCONNECT to an older client.",
		Fix:     "Send only the types of your own role. Before MQTT 5, a broker ends a connection by closing it.",
	},
	cites: []clause{citePacketTypes},
	checks: []check{
		{on: on(decode.Connack, decode.Suback, decode.Unsuback, decode.Pingresp), from: clientOnly, when: framed, run: judgeDirection},
		{on: on(decode.Connect, decode.Subscribe, decode.Unsubscribe, decode.Pingreq, decode.Disconnect), from: brokerOnly, when: framed, run: judgeDirection},
	},
})

func judgeDirection(x *inspection) {
	if maySend(x.from, x.kind, x.conn.version()) {
		return
	}
	// The standard numbers each answer right after its request, and the answer is no new fault.
	t := x.conn.ownTerms()
	if x.from == Broker {
		t.misdirected |= 1 << x.kind
	} else if t.misdirected&(1<<(x.kind-1)) != 0 {
		return
	}
	x.certain(citePacketTypes, "the %s sent %s, which only a %s may send", x.from, x.kind, x.from.Peer())
}

var _ = malformedPacket.extend([]clause{citePacketTypes}, check{on: on(decode.Reserved, decode.Auth), when: unreadable, run: func(x *inspection) {
	if x.packet.Fault.Code == decode.ReservedType {
		x.certain(citePacketTypes.and(clause{v5: citeMalformed.v5}), "the packet type %d is reserved in this version", x.kind)
	}
}})

var _ = register(rule{
	Rule: Rule{
		ID: "invalid-qos", Severity: High,
		Summary: "A PUBLISH has both QoS bits set.",
		Why:     "There is no QoS 3, so the packet cannot be read. It takes the action of malformed-packet.",
		Cause:   "A QoS from the application goes into the header unchecked, or two QoS constants are combined.",
		Fix:     "Refuse a QoS above 2 before building the packet.",
	},
	cites: []clause{citeQoS3},
	checks: []check{{on: on(decode.Publish), when: unreadable, run: func(x *inspection) {
		if x.packet.Fault.Code == decode.InvalidQoS {
			x.certain(citeQoS3, "PUBLISH has QoS 3")
		}
	}}},
})

var _ = register(rule{
	Rule: Rule{
		ID: "dup-at-qos-0", Severity: Low,
		Summary: "A QoS 0 PUBLISH has DUP set.",
		Why:     "Such a message is never re-sent, and some brokers close the connection.",
		Cause:   "A header is reused, or a broker lowers the QoS and keeps the publisher's flags.",
		Fix:     "Set DUP only on the re-send of a QoS 1 or 2 message.",
	},
	cites: []clause{citeDupAtQoS0},
	checks: []check{{on: on(decode.Publish), when: framed, run: func(x *inspection) {
		if x.flags.Dup() && x.flags.QoS() == 0 {
			x.report(x.sureSince311(), citeDupAtQoS0, nil, "%s has DUP set at QoS 0", x.label())
		}
	}}},
})

var _ = register(rule{
	Rule: Rule{
		ID: "length-not-shortest", Severity: Low,
		Summary: "An MQTT 5 Variable Byte Integer takes more bytes than it needs.",
		Why:     "A strict receiver takes the packet for malformed.",
		Cause:   "The encoder reserves a fixed width for a length, and fills it in afterwards.",
		Fix:     "Compute the length first, or move the body up once it is known.",
	},
	cites:      []clause{citeShortest},
	reasonCode: reasonMalformed,
	checks: []check{{versions: onlyV5, when: framed, run: func(x *inspection) {
		if x.packet.LongVarint {
			x.certain(citeShortest, "%s has a Variable Byte Integer that is not in its shortest form", x.label())
		}
	}}},
})
