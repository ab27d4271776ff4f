package checks

import (
	"fmt"
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
)

var (
	// CiteMalformed is the definition of a malformed packet.
	CiteMalformed  = catalog.Clause{V311: "2.2", V5: "1.2"}
	citeLongLength = catalog.Clause{V311: "2.2.3", V5: "1.5.5"}
)

// MalformedPacket names what no other rule does. Every packet that cannot be parsed takes at least its action.
var MalformedPacket = &catalog.Rule{
	ID: "malformed-packet", Severity: catalog.High, Kills: true,
	Summary: "A packet cannot be parsed, or its framing is lost.",
	Why: "The receiver must close the connection, and an inspector cannot see past it. " +
		"A client must not be able to blind the inspector and stay.",
	Cause: "Two threads write to one socket, a short write goes unnoticed, or the Remaining Length is computed wrongly.",
	Fix:   "Build each packet whole, and write it under one lock until every byte is out.",
	Cites: slices.Concat([]catalog.Clause{CiteMalformed, citeLongLength}, packetSections(), []catalog.Clause{
		citeFieldOrder, citeHasClientID, citeHasWill, citeHasUsername, citeHasPassword, citePacketTypes, citePropertyLength, citePropertyPlace,
	}),
}

// malformedChecks cite more exactly than reportMalformed does.
var malformedChecks = ruleChecks{rule: MalformedPacket, checks: []check{
	onUnreadableConnect(func(x *Inspection, fault decode.Fault) {
		// A field that overruns may be any of them, out of its order.
		if cited, announced := citeAnnouncedField[fault.Field]; announced && fault.Code == decode.Truncated {
			x.certain(citeFieldOrder.And(cited).And(packetSection(decode.Connect)), "CONNECT cannot be read: %s", fault)
		}
	}),
	{on: on(decode.Reserved, decode.Auth), when: unreadable, run: func(x *Inspection) {
		if x.Decoded.Fault.Code == decode.ReservedType {
			x.certain(citePacketTypes.And(catalog.Clause{V5: CiteMalformed.V5}), "the packet type %d is reserved in this version", x.Kind)
		}
	}},
	{versions: onlyV5, when: unreadable, run: func(x *Inspection) {
		switch fault := x.Decoded.Fault; {
		case fault.Code == decode.UnknownProperty || fault.Code == decode.VarintTooLong:
		case fault.Field == decode.FieldPropertyLength:
			x.certain(citePropertyLength.And(CiteMalformed), "%s cannot be read: %s", x.Kind, fault)
		case fault.Field == decode.FieldProperty:
			x.certain(citePropertyPlace.And(CiteMalformed), "%s cannot be read: %s", x.Kind, fault)
		}
	}},
}}

// packetSection cites the part of MQTT 3.1.1 that gives a type its length.
func packetSection(t decode.Type) catalog.Clause {
	if t == decode.Reserved || t == decode.Auth {
		return CiteMalformed
	}
	return catalog.Clause{V311: fmt.Sprintf("3.%d.1", t), V5: CiteMalformed.V5}
}

func packetSections() (all []catalog.Clause) {
	for t := decode.Connect; t < decode.Auth; t++ {
		all = append(all, packetSection(t))
	}
	return all
}

// reportMalformed names an unreadable packet, unless a check has.
func (x *Inspection) reportMalformed() {
	cited := packetSection(x.Kind)
	if x.Decoded.Fault.Code == decode.VarintTooLong {
		cited = citeLongLength
	}
	x.under(MalformedPacket).certain(cited, "%s cannot be read: %s", x.Kind, x.Decoded.Fault)
}

// addFault says in a violation why the packet cannot be parsed.
func (x *Inspection) addFault(v *catalog.Violation) {
	fault := x.Decoded.Fault
	v.Unreadable, v.UnknownLevel = true, fault.Code == decode.UnknownProtocol
	if v.Details == nil {
		v.Details = catalog.Details{}
	}
	v.Details["fault"], v.Details["field"], v.Details["offset"] = fault.Code.String(), fault.Field.String(), int64(fault.Offset)
}
