package checks

import (
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

var (
	citePropertyPlace  = catalog.Clause{V5: "2.2.2.2"}
	citePropertyLength = catalog.Clause{V5: "MQTT-2.2.2-1"}
	citeClientSubID    = catalog.Clause{V5: "MQTT-3.3.4-6"}
	citeBrokerExpiry   = catalog.Clause{V5: "MQTT-3.14.2-2"}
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
	neverZero packet.PropertySet = 1<<decode.ReceiveMaximum | 1<<decode.MaximumPacketSize | 1<<decode.SubscriptionID
	zeroOrOne packet.PropertySet = 1<<decode.PayloadFormat | 1<<decode.RequestProblemInformation | 1<<decode.RequestResponseInformation |
		1<<decode.MaximumQoS | 1<<decode.RetainAvailable | 1<<decode.WildcardsAvailable |
		1<<decode.SubscriptionIDsAvailable | 1<<decode.SharedAvailable
	// repeatUndefined may not repeat in a Will. For PUBLISH the standard does not say.
	repeatUndefined packet.PropertySet = 1<<decode.PayloadFormat | 1<<decode.MessageExpiry
)

func citeSectionsOf(properties packet.PropertySet) (all []catalog.Clause) {
	for list := range propertySections {
		for id, section := range propertySections[list] {
			if section != "" && properties.Has(decode.PropertyID(id)) {
				all = append(all, catalog.Clause{V5: section})
			}
		}
	}
	return all
}

var unknownPropertyRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "unknown-property", Severity: catalog.High,
		Summary: "A property has an identifier that MQTT 5 does not define.",
		Why:     "Its length is unknown, so the packet cannot be read. It takes the action of malformed-packet.",
		Cause:   "A packet in the layout of MQTT 3.1.1 is sent on an MQTT 5 connection, or the property before it has the wrong width.",
		Fix:     "Write the Property Length even when it is 0, and put data of your own in User Properties.",
		Cites:   []catalog.Clause{citePropertyPlace},
	},
	checks: []check{{versions: onlyV5, when: unreadable, run: func(x *Inspection) {
		if fault := x.Decoded.Fault; fault.Code == decode.UnknownProperty {
			x.certain(citePropertyPlace, "%s has an unknown property at byte %d", x.Label(), fault.Offset)
		}
	}}},
}

var propertyNotAllowed = &catalog.Rule{
	ID: "property-not-allowed", Severity: catalog.Medium,
	Summary:    "A property stands in a packet, or comes from a side, that may not have it.",
	Why:        "The receiver takes the packet for malformed, and closes the connection.",
	Cause:      "One list serves several packets, or a received message is published again with its Subscription Identifier.",
	Fix:        "Build a list for each packet, with only the properties of its type.",
	Cites:      []catalog.Clause{citePropertyPlace, citeClientSubID, citeBrokerExpiry},
	ReasonCode: packet.ReasonMalformed,
}

var propertyRepeated = &catalog.Rule{
	ID: "property-repeated", Severity: catalog.Medium,
	Summary: "A property that may appear once appears twice in one list.",
	Why:     "Receivers disagree on which value counts, and a strict one closes the connection.",
	Cause:   "Properties are appended to a list that is kept between packets, or by both the library and the application.",
	Fix:     "Replace a property that is in the list already.",
	Cites:   citeSectionsOf(^packet.PropertySet(0)),
	OnlyRow: "3.1.2.11.2",
}

var propertyValue = &catalog.Rule{
	ID: "property-value", Severity: catalog.Medium,
	Summary: "A property has a value outside its range.",
	Why:     "It is a Protocol Error, for which the receiver closes the connection.",
	Cause:   "An unset field is written as 0, or Maximum QoS is written as 2.",
	Fix:     "Leave a property out to ask for its default.",
	Cites:   citeSectionsOf(neverZero | zeroOrOne),
	RowsOf:  packet.Broker,
}

var propertyChecks = ruleChecks{rule: propertyNotAllowed, checks: []check{{when: withProperties, run: judgePropertyLists}}}

func judgePropertyLists(x *Inspection) {
	x.judgePropertyList(x.Kind, x.Decoded.Properties)
	x.judgePropertyList(inWill, x.Decoded.Connect.WillProperties)
}

// judgePropertyList reports each property once for each rule.
func (x *Inspection) judgePropertyList(place decode.Type, list decode.Properties) {
	var misplaced, repeated, wrong packet.PropertySet
	for p, ok := list.Next(); ok; p, ok = list.Next() {
		work.Count(1)
		if p.ID == decode.UserProperty {
			continue
		}
		section := catalog.Clause{V5: propertySections[place][p.ID]}
		if cited, banned := x.bannedProperty(place, p.ID); banned {
			if misplaced.Add(p.ID) {
				x.under(propertyNotAllowed).reportProperty(catalog.Certain, cited, place, p.ID, "is not allowed there from a "+x.From.String())
			}
			continue
		}
		if list.Repeats(p.ID) && (p.ID != decode.SubscriptionID || place != decode.Publish) && repeated.Add(p.ID) {
			x.under(propertyRepeated).reportProperty(catalog.CertainIf(place != decode.Publish || !repeatUndefined.Has(p.ID)), section, place, p.ID, "appears more than once")
		}
		if (p.Number == 0 && neverZero.Has(p.ID) || p.Number > 1 && zeroOrOne.Has(p.ID)) && wrong.Add(p.ID) {
			// Other payload formats are undefined, but not declared an error.
			x.under(propertyValue).reportProperty(catalog.CertainIf(p.ID != decode.PayloadFormat), section, place, p.ID, fmt.Sprintf("has the value %d", p.Number))
		}
	}
}

func (x *Inspection) bannedProperty(place decode.Type, id decode.PropertyID) (cited catalog.Clause, banned bool) {
	switch {
	case place == decode.Publish && id == decode.SubscriptionID:
		return citeClientSubID, x.From == packet.Client
	case place == decode.Disconnect && id == decode.SessionExpiry:
		return citeBrokerExpiry, x.From == packet.Broker
	default:
		return citePropertyPlace, propertySections[place][id] == ""
	}
}

func (x *Inspection) reportProperty(confidence catalog.Confidence, cited catalog.Clause, place decode.Type, id decode.PropertyID, phrase string) {
	where := "the Will"
	if place != inWill {
		where = x.Label()
	}
	x.report(confidence, cited, catalog.Details{"property": id.String()}, "%s in %s %s", id, where, phrase)
}
