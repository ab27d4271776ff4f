package checks

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var (
	citePacketSize = catalog.BySender{{V5: "MQTT-3.2.2-15"}, {V5: "MQTT-3.1.2-24"}}
	// citeLeaveOut has the duty to drop the Reason String, and that to drop the User Properties.
	citeLeaveOut = [decode.Auth + 1][2]catalog.Clause{
		decode.Connack:    {{V5: "MQTT-3.2.2-19"}, {V5: "MQTT-3.2.2-20"}},
		decode.Puback:     {{V5: "MQTT-3.4.2-2"}, {V5: "MQTT-3.4.2-3"}},
		decode.Pubrec:     {{V5: "MQTT-3.5.2-2"}, {V5: "MQTT-3.5.2-3"}},
		decode.Pubrel:     {{V5: "MQTT-3.6.2-2"}, {V5: "MQTT-3.6.2-3"}},
		decode.Pubcomp:    {{V5: "MQTT-3.7.2-2"}, {V5: "MQTT-3.7.2-3"}},
		decode.Suback:     {{V5: "MQTT-3.9.2-1"}, {V5: "MQTT-3.9.2-2"}},
		decode.Unsuback:   {{V5: "MQTT-3.11.2-1"}, {V5: "MQTT-3.11.2-2"}},
		decode.Disconnect: {{V5: "MQTT-3.14.2-3"}, {V5: "MQTT-3.14.2-4"}},
		decode.Auth:       {{V5: "MQTT-3.15.2-2"}, {V5: "MQTT-3.15.2-3"}},
	}
	citeMaximumQoS = catalog.Clause{V5: "MQTT-3.2.2-11"}
	citeNoRetain   = catalog.Clause{V5: "MQTT-3.2.2-14"}

	citeAliasZero  = catalog.Clause{V5: "MQTT-3.3.2-8"}
	citeAliasAbove = catalog.BySender{{V5: "MQTT-3.2.2-17 MQTT-3.3.2-9"}, {V5: "MQTT-3.1.2-26 MQTT-3.3.2-11"}}
	citeNoAliases  = catalog.BySender{{V5: "MQTT-3.2.2-18"}, {V5: "MQTT-3.1.2-27"}}

	citeNoWildcards       = catalog.Clause{V5: "3.2.2.3.11"}
	citeNoSubscriptionIDs = catalog.Clause{V5: "3.2.2.3.12"}
	citeNoSharing         = catalog.Clause{V5: "3.2.2.3.13"}

	citeHonourAlias = catalog.BySender{{V5: "MQTT-3.3.2-10"}, {V5: "MQTT-3.3.2-12"}}
	citeAnnounceQoS = catalog.Clause{V5: "MQTT-3.2.2-9"}
	citeAnyQoSAsked = catalog.Clause{V5: "MQTT-3.2.2-10"}
)

// limited returns what is negotiated if it has one of these features. Most connections fail its first test.
func (x *Inspection) limited(f state.Feature) *state.Negotiated {
	if !x.conn.Negotiated().Has(f) {
		return nil
	}
	return x.negotiated()
}

var maximumPacketSizeRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "maximum-packet-size", Severity: catalog.Medium,
		Summary:    "A packet is larger than its receiver's Maximum Packet Size.",
		Why:        "The receiver closes the connection, and a stored message is then sent again at every reconnect.",
		Cause:      "The sender ignores the property, or compares only the payload with it.",
		Fix:        "Count the whole packet. Drop its Reason String and User Properties first, and then the message.",
		Cites:      packetSizeClauses(),
		ReasonCode: packet.ReasonTooLarge,
	},
	checks: []check{{versions: onlyV5, when: framed, run: judgePacketSize}},
}

func packetSizeClauses() []catalog.Clause {
	all := catalog.Flatten(citePacketSize)
	for _, pair := range citeLeaveOut {
		all = append(all, pair[:]...)
	}
	return all
}

func judgePacketSize(x *Inspection) {

	limit, size := int64(x.conn.Negotiated().MaxPacket(x.From)), int64(x.Decoded.Size)
	if limit == 0 || size <= limit || x.Kind == decode.Connect || x.negotiated() == nil {
		return
	}
	cited := citePacketSize[x.From]
	for i, id := range []decode.PropertyID{decode.ReasonString, decode.UserProperty} {
		if x.Decoded.Properties.Has(id) {
			cited = cited.And(citeLeaveOut[x.Kind][i])
		}
	}
	x.report(x.limitConfidence(), cited, catalog.Details{"size": size, "limit": limit},
		"%s has %d bytes, against a Maximum Packet Size of %d", x.Label(), size, limit)
}

var maximumQoSRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "maximum-qos", Severity: catalog.Medium,
		Summary:    "A client publishes above the Maximum QoS in CONNACK.",
		Why:        "The broker closes the connection, and the message is lost or sent again for ever.",
		Cause:      "The QoS is fixed in the firmware, and CONNACK's properties are not read.",
		Fix:        "Wait for CONNACK, and lower the QoS to its limit.",
		Cites:      []catalog.Clause{citeMaximumQoS},
		ReasonCode: packet.ReasonNoQoS,
	},
	checks: []check{{on: on(decode.Publish), versions: onlyV5, from: clientOnly, when: framed, run: func(x *Inspection) {
		if n := x.limited(state.QoSLimited); n != nil && x.QoS() > n.MaxQoS() {
			x.report(x.limitConfidence(), citeMaximumQoS, catalog.Details{"qos": int64(x.QoS()), "limit": int64(n.MaxQoS())},
				"%s has QoS %d, against a Maximum QoS of %d", x.Label(), x.QoS(), n.MaxQoS())
		}
	}}},
}

var retainUnavailableRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "retain-unavailable", Severity: catalog.Medium,
		Summary:    "A client sets RETAIN, though CONNACK said that retain is not available.",
		Why:        "The broker closes the connection.",
		Cause:      "Status messages are always retained, and CONNACK's properties are not read.",
		Fix:        "Wait for CONNACK, and clear RETAIN if Retain Available is 0.",
		Cites:      []catalog.Clause{citeNoRetain},
		ReasonCode: packet.ReasonNoRetain,
	},
	checks: []check{{on: on(decode.Publish), versions: onlyV5, from: clientOnly, when: framed, run: func(x *Inspection) {
		if x.Flags.Retain() && x.limited(state.NoRetain) != nil {
			x.report(x.limitConfidence(), citeNoRetain, nil, "%s has RETAIN set, which the broker does not support", x.Label())
		}
	}}},
}

var topicAliasRangeRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "topic-alias-range", Severity: catalog.Medium,
		Summary:    "A Topic Alias is 0, or above the receiver's Topic Alias Maximum.",
		Why:        "The receiver closes the connection.",
		Cause:      "Aliases are counted from 0, or against the sender's own maximum instead of its peer's.",
		Fix:        "Use aliases from 1 to the peer's maximum, and none if it announced none.",
		Cites:      append([]catalog.Clause{citeAliasZero}, catalog.Flatten(citeAliasAbove, citeNoAliases)...),
		ReasonCode: packet.ReasonAliasInvalid,
	},
	checks: []check{{on: on(decode.Publish), when: withProperties, run: judgeAliasRange}},
}

func judgeAliasRange(x *Inspection) {
	alias, ok := x.Decoded.Properties.Find(decode.TopicAlias)
	limit := uint32(x.conn.AliasMax(x.From))
	switch {
	case !ok:
	case alias.Number == 0:
		x.certain(citeAliasZero, "%s has the Topic Alias 0", x.Label())
	case alias.Number <= limit || x.negotiated() == nil || x.From == packet.Client && x.conn.Phase() != state.Accepted:
	default:
		cited := citeAliasAbove[x.From]
		if limit == 0 {
			cited = citeNoAliases[x.From].And(cited)
		}
		x.report(x.limitConfidence(), cited, catalog.Details{"alias": int64(alias.Number), "limit": int64(limit)},
			"%s has the Topic Alias %d, against a Topic Alias Maximum of %d", x.Label(), alias.Number, limit)
	}
}

var subscriptionUnavailableRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "subscription-unavailable", Severity: catalog.Medium,
		Summary: "A SUBSCRIBE uses wildcards, sharing or an identifier, though CONNACK said that it is not available.",
		Why:     "The broker refuses the subscription or closes the connection.",
		Cause:   "The subscriptions are fixed in the firmware, and CONNACK's properties are not read.",
		Fix:     "Wait for CONNACK, and subscribe without what it rules out.",
		Cites:   []catalog.Clause{citeNoWildcards, citeNoSubscriptionIDs, citeNoSharing},
	},
	checks: []check{{on: on(decode.Subscribe), versions: onlyV5, from: clientOnly, run: judgeAvailability}},
}

func judgeAvailability(x *Inspection) {
	n := x.limited(state.NoWildcards | state.NoSubscriptionIDs | state.NoSharing)
	if n == nil {
		return
	}
	var reported state.Feature
	uses := func(filter []byte, used bool, feature state.Feature, cited catalog.Clause, name string) {
		if used && n.Has(feature&^reported) {
			reported |= feature
			x.reportOn(filter, x.limitConfidence(), cited, nil, "SUBSCRIBE %d uses %s, which the broker does not support", x.ID, name)
		}
	}
	uses(x.Topic, x.Decoded.Properties.Has(decode.SubscriptionID), state.NoSubscriptionIDs, citeNoSubscriptionIDs, "a Subscription Identifier")
	filters := x.Decoded.Filters
	for filter, _, ok := filters.Next(); ok; filter, _, ok = filters.Next() {
		_, pattern, shared := packet.SplitShared(filter)
		uses(filter, shared, state.NoSharing, citeNoSharing, "a shared subscription")
		uses(filter, packet.TraitsOf(pattern)&packet.HasWildcard != 0, state.NoWildcards, citeNoWildcards, "a wildcard")
	}
}

var unannouncedLimitRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "unannounced-limit", Severity: catalog.Low,
		Summary: "A side disconnects over a QoS or a Topic Alias that its own announcement allows.",
		Why:     "Its peer has no way to know the real limit, and is dropped again after each reconnect.",
		Cause:   "The limit that is enforced and the one that is announced come from different settings.",
		Fix:     "Announce Maximum QoS and Topic Alias Maximum as they are enforced. Grant a subscription a lower QoS instead of refusing it.",
		Cites:   append(catalog.Flatten(citeHonourAlias), citeAnnounceQoS, citeAnyQoSAsked),
	},
	checks: []check{{on: on(decode.Disconnect), versions: onlyV5, run: judgeDisconnectReason}},
}

// judgeDisconnectReason goes through whole tables, so it judges only the first DISCONNECT of each side.
func judgeDisconnectReason(x *Inspection) {
	c, n := x.conn, x.negotiated()
	switch {
	case n == nil || c.Phase() != state.Accepted || c.Is(state.AnyGap) || c.Disconnected(x.From):
	case x.Code == packet.ReasonAliasInvalid && c.UsedAliasesWell(x.From.Peer()):
		x.suspect(citeHonourAlias[x.From], "DISCONNECT calls a Topic Alias invalid, though all were mapped and within the maximum")
	case x.Code != packet.ReasonNoQoS || x.From == packet.Client || c.Is(state.ClientAtFault):
	case !n.Has(state.QoSLimited):
		x.suspect(citeAnnounceQoS, "DISCONNECT says that a QoS is not supported, though CONNACK announced no Maximum QoS")
	case !n.Has(state.PublishedBeforeConnack) && n.AsksAboveMaxQoS():
		x.suspect(citeAnyQoSAsked, "DISCONNECT says that a QoS is not supported, though only a subscription asked for more than %d", n.MaxQoS())
	}
}
