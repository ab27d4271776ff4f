package checks

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

var (
	citeFlags    = catalog.Clause{V311: "MQTT-2.2.2-1", V5: "MQTT-2.1.3-1"}
	citeOwnFlags = map[decode.Type]catalog.Clause{
		decode.Pubrel:      catalog.Both("MQTT-3.6.1-1"),
		decode.Subscribe:   catalog.Both("MQTT-3.8.1-1"),
		decode.Unsubscribe: catalog.Both("MQTT-3.10.1-1"),
		decode.Disconnect:  catalog.Both("MQTT-3.14.1-1"),
		decode.Auth:        {V5: "MQTT-3.15.1-1"},
	}
	citePacketTypes = catalog.Clause{V311: "2.2.1", V5: "2.1.2"}
	citeQoS3        = catalog.Both("MQTT-3.3.1-4")
	citeDupAtQoS0   = catalog.Both("MQTT-3.3.1-2 MQTT-4.3.1-1")
	citeShortest    = catalog.Clause{V5: "MQTT-1.5.5-1"}
)

var allButPublish = on(decode.Connect, decode.Connack, decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp, decode.Subscribe,
	decode.Suback, decode.Unsubscribe, decode.Unsuback, decode.Pingreq, decode.Pingresp, decode.Disconnect, decode.Auth)

var reservedFlagsRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "reserved-flags", Severity: catalog.Medium,
		Summary:    "The flag bits of a packet's first byte are not those that its type prescribes.",
		Why:        "A strict receiver closes the connection, so the device works with one broker and not with the next.",
		Cause:      "PUBREL, SUBSCRIBE or UNSUBSCRIBE is built with flags of 0, or a re-send sets DUP as in MQTT 3.1.",
		Fix:        "Start PUBREL with 0x62, SUBSCRIBE with 0x82 and UNSUBSCRIBE with 0xA2. Clear the flags of all others but PUBLISH.",
		Cites:      append([]catalog.Clause{citeFlags}, catalog.InTypeOrder(citeOwnFlags)...),
		ReasonCode: packet.ReasonMalformed,
	},
	checks: []check{
		{on: allButPublish, versions: sinceV311, when: framed, run: func(x *Inspection) {
			if want := x.Kind.ReservedFlags(); x.Flags != want {
				x.certain(citeOwnFlags[x.Kind].And(citeFlags), "%s has the header flags %04b instead of %04b", x.Kind, x.Flags, want)
			}
		}},
		{on: on(decode.Pubrel, decode.Subscribe, decode.Unsubscribe), versions: []decode.Version{decode.V31}, when: framed, run: func(x *Inspection) {
			if x.Flags.QoS() != 1 {
				x.suspect(catalog.Clause{}, "%s has QoS %d in its header, where MQTT 3.1 has 1", x.Kind, x.Flags.QoS())
			}
		}},
	},
}

var wrongDirectionRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "wrong-direction", Severity: catalog.Medium,
		Summary: "A side sends a type of packet that only its peer may send.",
		Why:     "The receiver has no meaning for it, and most close the connection.",
		Cause:   "Client and broker share code, or a broker sends MQTT 5's DISCONNECT to an older client.",
		Fix:     "Send only the types of your own role. Before MQTT 5, a broker ends a connection by closing it.",
		Cites:   []catalog.Clause{citePacketTypes},
	},
	checks: []check{
		{on: on(decode.Connack, decode.Suback, decode.Unsuback, decode.Pingresp), from: clientOnly, when: framed, run: judgeDirection},
		{on: on(decode.Connect, decode.Subscribe, decode.Unsubscribe, decode.Pingreq, decode.Disconnect), from: brokerOnly, when: framed, run: judgeDirection},
	},
}

func judgeDirection(x *Inspection) {
	if packet.MaySend(x.From, x.Kind, x.conn.Version()) {
		return
	}
	// The standard numbers each answer right after its request, and the answer is no new fault.
	if x.From == packet.Client && x.conn.Negotiated().Misdirected(x.Kind-1) {
		return
	}
	x.certain(citePacketTypes, "the %s sent %s, which only a %s may send", x.From, x.Kind, x.From.Peer())
}

var invalidQoSRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "invalid-qos", Severity: catalog.High,
		Summary: "A PUBLISH has both QoS bits set.",
		Why:     "There is no QoS 3, so the packet cannot be read. It takes the action of malformed-packet.",
		Cause:   "A QoS from the application goes into the header unchecked, or two QoS constants are combined.",
		Fix:     "Refuse a QoS above 2 before building the packet.",
		Cites:   []catalog.Clause{citeQoS3},
	},
	checks: []check{{on: on(decode.Publish), when: unreadable, run: func(x *Inspection) {
		if x.Decoded.Fault.Code == decode.InvalidQoS {
			x.certain(citeQoS3, "PUBLISH has QoS 3")
		}
	}}},
}

var dupAtQoS0Rule = ruleChecks{
	rule: &catalog.Rule{
		ID: "dup-at-qos-0", Severity: catalog.Low,
		Summary: "A QoS 0 PUBLISH has DUP set.",
		Why:     "Such a message is never re-sent, and some brokers close the connection.",
		Cause:   "A header is reused, or a broker lowers the QoS and keeps the publisher's flags.",
		Fix:     "Set DUP only on the re-send of a QoS 1 or 2 message.",
		Cites:   []catalog.Clause{citeDupAtQoS0},
	},
	checks: []check{{on: on(decode.Publish), when: framed, run: func(x *Inspection) {
		if x.Flags.Dup() && x.Flags.QoS() == 0 {
			x.report(x.certainSince311(), citeDupAtQoS0, nil, "%s has DUP set at QoS 0", x.Label())
		}
	}}},
}

var lengthNotShortestRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "length-not-shortest", Severity: catalog.Low,
		Summary:    "An MQTT 5 Variable Byte Integer takes more bytes than it needs.",
		Why:        "A strict receiver takes the packet for malformed.",
		Cause:      "The encoder reserves a fixed width for a length, and fills it in afterwards.",
		Fix:        "Compute the length first, or move the body up once it is known.",
		Cites:      []catalog.Clause{citeShortest},
		ReasonCode: packet.ReasonMalformed,
	},
	checks: []check{{versions: onlyV5, when: framed, run: func(x *Inspection) {
		if x.Decoded.LongVarint {
			x.certain(citeShortest, "%s has a Variable Byte Integer that is not in its shortest form", x.Label())
		}
	}}},
}
