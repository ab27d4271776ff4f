package rules

import (
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citePropertyPlace  = clause{v5: "2.2.2.2"}
	citePropertyLength = clause{v5: "MQTT-2.2.2-1"}
	citeClientSubID    = clause{v5: "MQTT-3.3.4-6"}
	citeBrokerExpiry   = clause{v5: "MQTT-3.14.2-2"}
)

// inWill stands for the Will Properties among the packet types.
const inWill = decode.Reserved

// propertySections has, for each list, the section that defines each property allowed in it. A User
// Property is allowed in every list.
var propertySections = [decode.Auth + 1][decode.SharedAvailable + 1]string{
	decode.Connect: {
		decode.SessionExpiry: "3.1.2.11.2", decode.ReceiveMaximum: "3.1.2.11.3", decode.MaximumPacketSize: "3.1.2.11.4",
		decode.TopicAliasMaximum: "3.1.2.11.5", decode.RequestResponseInformation: "3.1.2.11.6",
		decode.RequestProblemInformation: "3.1.2.11.7", decode.AuthMethod: "3.1.2.11.9", decode.AuthData: "3.1.2.11.10",
	},
	inWill: {
		decode.WillDelay: "3.1.3.2.2", decode.PayloadFormat: "3.1.3.2.3", decode.MessageExpiry: "3.1.3.2.4",
		decode.ContentType: "3.1.3.2.5", decode.ResponseTopic: "3.1.3.2.6", decode.CorrelationData: "3.1.3.2.7",
	},
	decode.Connack: {
		decode.SessionExpiry: "3.2.2.3.2", decode.ReceiveMaximum: "3.2.2.3.3", decode.MaximumQoS: "3.2.2.3.4",
		decode.RetainAvailable: "3.2.2.3.5", decode.MaximumPacketSize: "3.2.2.3.6", decode.AssignedClientID: "3.2.2.3.7",
		decode.TopicAliasMaximum: "3.2.2.3.8", decode.ReasonString: "3.2.2.3.9", decode.WildcardsAvailable: "3.2.2.3.11",
		decode.SubscriptionIDsAvailable: "3.2.2.3.12", decode.SharedAvailable: "3.2.2.3.13", decode.ServerKeepAlive: "3.2.2.3.14",
		decode.ResponseInformation: "3.2.2.3.15", decode.ServerReference: "3.2.2.3.16", decode.AuthMethod: "3.2.2.3.17",
		decode.AuthData: "3.2.2.3.18",
	},
	decode.Publish: {
		decode.PayloadFormat: "3.3.2.3.2", decode.MessageExpiry: "3.3.2.3.3", decode.TopicAlias: "3.3.2.3.4",
		decode.ResponseTopic: "3.3.2.3.5", decode.CorrelationData: "3.3.2.3.6", decode.SubscriptionID: "3.3.2.3.8",
		decode.ContentType: "3.3.2.3.9",
	},
	decode.Puback:     {decode.ReasonString: "3.4.2.2.2"},
	decode.Pubrec:     {decode.ReasonString: "3.5.2.2.2"},
	decode.Pubrel:     {decode.ReasonString: "3.6.2.2.2"},
	decode.Pubcomp:    {decode.ReasonString: "3.7.2.2.2"},
	decode.Subscribe:  {decode.SubscriptionID: "3.8.2.1.2"},
	decode.Suback:     {decode.ReasonString: "3.9.2.1.2"},
	decode.Unsuback:   {decode.ReasonString: "3.11.2.1.2"},
	decode.Disconnect: {decode.SessionExpiry: "3.14.2.2.2", decode.ReasonString: "3.14.2.2.3", decode.ServerReference: "3.14.2.2.5"},
	decode.Auth:       {decode.AuthMethod: "3.15.2.2.2", decode.AuthData: "3.15.2.2.3", decode.ReasonString: "3.15.2.2.4"},
}

const (
	neverZero propertySet = 1<<decode.ReceiveMaximum | 1<<decode.MaximumPacketSize | 1<<decode.SubscriptionID
	zeroOrOne propertySet = 1<<decode.PayloadFormat | 1<<decode.RequestProblemInformation | 1<<decode.RequestResponseInformation |
		1<<decode.MaximumQoS | 1<<decode.RetainAvailable | 1<<decode.WildcardsAvailable |
		1<<decode.SubscriptionIDsAvailable | 1<<decode.SharedAvailable
	// repeatUndefined may not repeat in a Will. For PUBLISH the standard does not say.
	repeatUndefined propertySet = 1<<decode.PayloadFormat | 1<<decode.MessageExpiry
)

func (s propertySet) has(id decode.PropertyID) bool { return s>>id&1 != 0 }

// add reports whether the property is new to the set.
func (s *propertySet) add(id decode.PropertyID) bool {
	added := !s.has(id)
	*s |= 1 << id
	return added
}

func citeSectionsOf(properties propertySet) (all []clause) {
	for list := range propertySections {
		for id, section := range propertySections[list] {
			if section != "" && properties.has(decode.PropertyID(id)) {
				all = append(all, clause{v5: section})
			}
		}
	}
	return all
}

var _ = register(rule{
	Rule: Rule{
		ID: "unknown-property", Severity: High,
		Summary: "A property has an identifier that MQTT 5 does not define.",
		Why:     "Its length is unknown, so the packet cannot be read. It takes the action of malformed-packet.",
		Cause:   "A packet in the layout of MQTT 3.1.1 is sent on an MQTT 5 connection, or the property before it has the wrong width.",
		Fix:     "Write the Property Length even when it is 0, and put data of your own in User Properties.",
	},
	cites: []clause{citePropertyPlace},
	checks: []check{{versions: onlyV5, when: unreadable, run: func(x *inspection) {
		if fault := x.packet.Fault; fault.Code == decode.UnknownProperty {
			x.certain(citePropertyPlace, "%s has an unknown property at byte %d", x.label(), fault.Offset)
		}
	}}},
})

var _ = malformedPacket.extend([]clause{citePropertyLength, citePropertyPlace}, check{versions: onlyV5, when: unreadable, run: func(x *inspection) {
	switch fault := x.packet.Fault; {
	case fault.Code == decode.UnknownProperty || fault.Code == decode.VarintTooLong:
	case fault.Field == decode.FieldPropertyLength:
		x.certain(citePropertyLength.and(citeMalformed), "%s cannot be read: %s", x.kind, fault)
	case fault.Field == decode.FieldProperty:
		x.certain(citePropertyPlace.and(citeMalformed), "%s cannot be read: %s", x.kind, fault)
	}
}})

var propertyNotAllowed = register(rule{
	Rule: Rule{
		ID: "property-not-allowed", Severity: Medium,
		Summary: "A property stands in a packet, or comes from a side, that may not have it.",
		Why:     "The receiver takes the packet for malformed, and closes the connection.",
		Cause:   "One list serves several packets, or a received message is published again with its Subscription Identifier.",
		Fix:     "Build a list for each packet, with only the properties of its type.",
	},
	cites:      []clause{citePropertyPlace, citeClientSubID, citeBrokerExpiry},
	reasonCode: reasonMalformed,
})

var propertyRepeated = register(rule{
	Rule: Rule{
		ID: "property-repeated", Severity: Medium,
		Summary: "A property that may appear once appears twice in one list.",
		Why:     "Receivers disagree on which value counts, and a strict one closes the connection.",
		Cause:   "Properties are appended to a list that is kept between packets, or by both the library and the application.",
		Fix:     "Replace a property that is in the list already.",
	},
	cites:   citeSectionsOf(^propertySet(0)),
	onlyRow: "3.1.2.11.2",
})

var propertyValue = register(rule{
	Rule: Rule{
		ID: "property-value", Severity: Medium,
		Summary: "A property has a value outside its range.",
		Why:     "It is a Protocol Error, for which the receiver closes the connection.",
		Cause:   "An unset field is written as 0, or Maximum QoS is written as 2.",
		Fix:     "Leave a property out to ask for its default.",
	},
	cites:  citeSectionsOf(neverZero | zeroOrOne),
	rowsOf: Broker,
})

var _ = propertyNotAllowed.extend(nil, check{when: withProperties, run: func(x *inspection) {
	x.judgePropertyList(x.kind, x.packet.Properties)
	x.judgePropertyList(inWill, x.packet.Connect.WillProperties)
}})

// judgePropertyList reports each property once for each rule.
func (x *inspection) judgePropertyList(place decode.Type, list decode.Properties) {
	var misplaced, repeated, wrong propertySet
	for p, ok := list.Next(); ok; p, ok = list.Next() {
		countWork(1)
		if p.ID == decode.UserProperty {
			continue
		}
		section := clause{v5: propertySections[place][p.ID]}
		if cited, banned := x.bannedProperty(place, p.ID); banned {
			if misplaced.add(p.ID) {
				x.under(propertyNotAllowed).reportProperty(Certain, cited, place, p.ID, "is not allowed there from a "+x.from.String())
			}
			continue
		}
		if list.Repeats(p.ID) && (p.ID != decode.SubscriptionID || place != decode.Publish) && repeated.add(p.ID) {
			x.under(propertyRepeated).reportProperty(sureIf(place != decode.Publish || !repeatUndefined.has(p.ID)), section, place, p.ID, "appears more than once")
		}
		if (p.Number == 0 && neverZero.has(p.ID) || p.Number > 1 && zeroOrOne.has(p.ID)) && wrong.add(p.ID) {
			// Other payload formats are undefined, but not declared an error.
			x.under(propertyValue).reportProperty(sureIf(p.ID != decode.PayloadFormat), section, place, p.ID, fmt.Sprintf("has the value %d", p.Number))
		}
	}
}

func (x *inspection) bannedProperty(place decode.Type, id decode.PropertyID) (cited clause, banned bool) {
	switch {
	case place == decode.Publish && id == decode.SubscriptionID:
		return citeClientSubID, x.from == Client
	case place == decode.Disconnect && id == decode.SessionExpiry:
		return citeBrokerExpiry, x.from == Broker
	default:
		return citePropertyPlace, propertySections[place][id] == ""
	}
}

func (x *inspection) reportProperty(confidence Confidence, cited clause, place decode.Type, id decode.PropertyID, phrase string) {
	where := "the Will"
	if place != inWill {
		where = x.label()
	}
	x.report(confidence, cited, details{"property": id.String()}, "%s in %s %s", id, where, phrase)
}
