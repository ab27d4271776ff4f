package rules

import (
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citeMalformed  = clause{v311: "2.2", v5: "1.2"}
	citeLongLength = clause{v311: "2.2.3", v5: "1.5.5"}
)

var malformedPacket = register(rule{
	Rule: Rule{
		ID: "malformed-packet", Severity: High, Action: Kill,
		Summary: "A packet cannot be parsed, or its framing is lost.",
		Why: "The receiver must close the connection, and an inspector cannot see past it. " +
			"A client must not be able to blind the inspector and stay.",
		Cause: "Two threads write to one socket, a short write goes unnoticed, or the Remaining Length is computed wrongly.",
		Fix:   "Build each packet whole, and write it under one lock until every byte is out.",
	},
	cites: append([]clause{citeMalformed, citeLongLength}, packetSections()...),
})

// packetSection cites the part of MQTT 3.1.1 that gives a type its length.
func packetSection(t decode.Type) clause {
	if t == decode.Reserved || t == decode.Auth {
		return citeMalformed
	}
	return clause{v311: fmt.Sprintf("3.%d.1", t), v5: citeMalformed.v5}
}

func packetSections() (all []clause) {
	for t := decode.Connect; t < decode.Auth; t++ {
		all = append(all, packetSection(t))
	}
	return all
}

// faultsToLoseFraming is how many unreadable packets in a row show that they are no packets at all.
const faultsToLoseFraming = 4

// judgeUnreadable gives a packet that cannot be read its one finding, from the most specific rule.
// One that is not due has had it already.
func (x *inspection) judgeUnreadable(route *route, due, framingLost bool) {
	c, p := x.conn, &x.packet
	s := &c.streams[x.from]
	if due || s.faults == 0 && c.phase == stray && x.from == Client && c.strayHidesKill() {
		x.run(route.checks)
		cited := packetSection(p.Type)
		if p.Fault.Code == decode.VarintTooLong {
			cited = citeLongLength
		}
		x.accuseUnreadable(charge{rule: malformedPacket, cites: cited, message: fmt.Sprintf("%s cannot be read: %s", p.Type, p.Fault)})
	}
	if c.stopped() {
		return
	}
	if showsWrongLength(p.Fault.Code) {
		s.misframed, s.shaky = true, packetsToTrustBoundary
	}
	if s.faults++; framingLost || s.faults >= faultsToLoseFraming {
		c.loseFraming(x.from)
		return
	}
	c.blur(x.from)
	if x.from == Broker && x.kind == decode.Connack {
		c.unreadableConnack(x)
	}
}

// showsWrongLength reports whether a packet's fields and its length disagree. The others are one bad value.
func showsWrongLength(fault decode.FaultCode) bool {
	return fault != decode.InvalidQoS && fault != decode.UnknownProperty && fault != decode.UnknownProtocol
}

func (x *inspection) accuseUnreadable(ch charge) {
	if x.named {
		return
	}
	x.named, ch.unreadable = true, true
	if ch.details == nil {
		ch.details = details{}
	}
	fault := x.packet.Fault
	ch.unknownLevel = fault.Code == decode.UnknownProtocol
	ch.details["fault"], ch.details["field"], ch.details["offset"] = fault.Code.String(), fault.Field.String(), int64(fault.Offset)
	x.conn.accuse(&x.event, ch)
}
