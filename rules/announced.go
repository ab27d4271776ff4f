package rules

import "github.com/mqttwarden/mqttwarden/decode"

var (
	citePacketSize = bySender{{v5: "MQTT-3.2.2-15"}, {v5: "MQTT-3.1.2-24"}}
	// citeLeaveOut has the duty to drop the Reason String, and that to drop the User Properties.
	citeLeaveOut = [decode.Auth + 1][2]clause{
		decode.Connack:    {{v5: "MQTT-3.2.2-19"}, {v5: "MQTT-3.2.2-20"}},
		decode.Puback:     {{v5: "MQTT-3.4.2-2"}, {v5: "MQTT-3.4.2-3"}},
		decode.Pubrec:     {{v5: "MQTT-3.5.2-2"}, {v5: "MQTT-3.5.2-3"}},
		decode.Pubrel:     {{v5: "MQTT-3.6.2-2"}, {v5: "MQTT-3.6.2-3"}},
		decode.Pubcomp:    {{v5: "MQTT-3.7.2-2"}, {v5: "MQTT-3.7.2-3"}},
		decode.Suback:     {{v5: "MQTT-3.9.2-1"}, {v5: "MQTT-3.9.2-2"}},
		decode.Unsuback:   {{v5: "MQTT-3.11.2-1"}, {v5: "MQTT-3.11.2-2"}},
		decode.Disconnect: {{v5: "MQTT-3.14.2-3"}, {v5: "MQTT-3.14.2-4"}},
		decode.Auth:       {{v5: "MQTT-3.15.2-2"}, {v5: "MQTT-3.15.2-3"}},
	}
	citeMaximumQoS = clause{v5: "MQTT-3.2.2-11"}
	citeNoRetain   = clause{v5: "MQTT-3.2.2-14"}

	citeAliasZero  = clause{v5: "MQTT-3.3.2-8"}
	citeAliasAbove = bySender{{v5: "MQTT-3.2.2-17 MQTT-3.3.2-9"}, {v5: "MQTT-3.1.2-26 MQTT-3.3.2-11"}}
	citeNoAliases  = bySender{{v5: "MQTT-3.2.2-18"}, {v5: "MQTT-3.1.2-27"}}

	citeNoWildcards       = clause{v5: "3.2.2.3.11"}
	citeNoSubscriptionIDs = clause{v5: "3.2.2.3.12"}
	citeNoSharing         = clause{v5: "3.2.2.3.13"}

	citeHonourAlias = bySender{{v5: "MQTT-3.3.2-10"}, {v5: "MQTT-3.3.2-12"}}
	citeAnnounceQoS = clause{v5: "MQTT-3.2.2-9"}
	citeAnyQoSAsked = clause{v5: "MQTT-3.2.2-10"}
)

// limited returns the terms if they have one of these flags. Most connections fail its first test.
func (x *inspection) limited(f termFlags) *terms {
	if t := x.conn.terms; t == nil || !t.has(f) {
		return nil
	}
	return x.terms()
}

var _ = register(rule{
	Rule: Rule{
		ID: "maximum-packet-size", Severity: Medium,
		Summary: "A packet is larger than its receiver's Maximum Packet Size.",
		Why:     "The receiver closes the connection, and a stored message is then sent again at every reconnect.",
		Cause:   "The sender ignores the property, or compares only the payload with it.",
		Fix:     "Count the whole packet. Drop its Reason String and User Properties first, and then the message.",
	},
	cites:      packetSizeClauses(),
	reasonCode: reasonTooLarge,
	checks:     []check{{versions: onlyV5, when: framed, run: judgePacketSize}},
})

func packetSizeClauses() []clause {
	all := flatten(citePacketSize)
	for _, pair := range citeLeaveOut {
		all = append(all, pair[:]...)
	}
	return all
}

func judgePacketSize(x *inspection) {
	if x.conn.terms == nil {
		return
	}
	limit, size := int64(x.conn.terms.maxPacket[x.from]), int64(x.packet.Size)
	if limit == 0 || size <= limit || x.kind == decode.Connect || x.terms() == nil {
		return
	}
	cited := citePacketSize[x.from]
	for i, id := range []decode.PropertyID{decode.ReasonString, decode.UserProperty} {
		if x.packet.Properties.Has(id) {
			cited = cited.and(citeLeaveOut[x.kind][i])
		}
	}
	x.report(x.conn.limitConfidence(&x.event), cited, details{"size": size, "limit": limit},
		"%s has %d bytes, against a Maximum Packet Size of %d", x.label(), size, limit)
}

var _ = register(rule{
	Rule: Rule{
		ID: "maximum-qos", Severity: Medium,
		Summary: "A client publishes above the Maximum QoS in CONNACK.",
		Why:     "The broker closes the connection, and the message is lost or sent again for ever.",
		Cause:   "The QoS is fixed in the firmware, and CONNACK's properties are not read.",
		Fix:     "Wait for CONNACK, and lower the QoS to its limit.",
	},
	cites:      []clause{citeMaximumQoS},
	reasonCode: reasonNoQoS,
	checks: []check{{on: on(decode.Publish), versions: onlyV5, from: clientOnly, when: framed, run: func(x *inspection) {
		if t := x.limited(qosLimited); t != nil && x.qos() > t.maxQoS {
			x.report(x.conn.limitConfidence(&x.event), citeMaximumQoS, details{"qos": int64(x.qos()), "limit": int64(t.maxQoS)},
				"%s has QoS %d, against a Maximum QoS of %d", x.label(), x.qos(), t.maxQoS)
		}
	}}},
})

var _ = register(rule{
	Rule: Rule{
		ID: "retain-unavailable", Severity: Medium,
		Summary: "A client sets RETAIN, though CONNACK said that retain is not available.",
		Why:     "The broker closes the connection.",
		Cause:   "Status messages are always retained, and CONNACK's properties are not read.",
		Fix:     "Wait for CONNACK, and clear RETAIN if Retain Available is 0.",
	},
	cites:      []clause{citeNoRetain},
	reasonCode: reasonNoRetain,
	checks: []check{{on: on(decode.Publish), versions: onlyV5, from: clientOnly, when: framed, run: func(x *inspection) {
		if x.flags.Retain() && x.limited(noRetain) != nil {
			x.report(x.conn.limitConfidence(&x.event), citeNoRetain, nil, "%s has RETAIN set, which the broker does not support", x.label())
		}
	}}},
})

var _ = register(rule{
	Rule: Rule{
		ID: "topic-alias-range", Severity: Medium,
		Summary: "A Topic Alias is 0, or above the receiver's Topic Alias Maximum.",
		Why:     "The receiver closes the connection.",
		Cause:   "Aliases are counted from 0, or against the sender's own maximum instead of its peer's.",
		Fix:     "Use aliases from 1 to the peer's maximum, and none if it announced none.",
	},
	cites:      append([]clause{citeAliasZero}, flatten(citeAliasAbove, citeNoAliases)...),
	reasonCode: reasonAliasInvalid,
	checks:     []check{{on: on(decode.Publish), when: withProperties, run: judgeAliasRange}},
})

func judgeAliasRange(x *inspection) {
	alias, ok := x.packet.Properties.Find(decode.TopicAlias)
	limit := uint32(x.conn.streams[x.from].aliasMax)
	switch {
	case !ok:
	case alias.Number == 0:
		x.certain(citeAliasZero, "%s has the Topic Alias 0", x.label())
	case alias.Number <= limit || x.terms() == nil || x.from == Client && x.conn.phase != accepted:
	default:
		cited := citeAliasAbove[x.from]
		if limit == 0 {
			cited = citeNoAliases[x.from].and(cited)
		}
		x.report(x.conn.limitConfidence(&x.event), cited, details{"alias": int64(alias.Number), "limit": int64(limit)},
			"%s has the Topic Alias %d, against a Topic Alias Maximum of %d", x.label(), alias.Number, limit)
	}
}

var _ = register(rule{
	Rule: Rule{
		ID: "subscription-unavailable", Severity: Medium,
		Summary: "A SUBSCRIBE uses wildcards, sharing or an identifier, though CONNACK said that it is not available.",
		Why:     "The broker refuses the subscription or closes the connection.",
		Cause:   "The subscriptions are fixed in the firmware, and CONNACK's properties are not read.",
		Fix:     "Wait for CONNACK, and subscribe without what it rules out.",
	},
	cites:  []clause{citeNoWildcards, citeNoSubscriptionIDs, citeNoSharing},
	checks: []check{{on: on(decode.Subscribe), versions: onlyV5, from: clientOnly, run: judgeAvailability}},
})

func judgeAvailability(x *inspection) {
	t := x.limited(noWildcards | noSubscriptionIDs | noSharing)
	if t == nil {
		return
	}
	left := t.flags
	uses := func(filter []byte, used bool, feature termFlags, cited clause, name string) {
		if used && left&feature != 0 {
			left &^= feature
			x.reportOn(filter, x.conn.limitConfidence(&x.event), cited, nil, "SUBSCRIBE %d uses %s, which the broker does not support", x.id, name)
		}
	}
	uses(x.topic, x.packet.Properties.Has(decode.SubscriptionID), noSubscriptionIDs, citeNoSubscriptionIDs, "a Subscription Identifier")
	filters := x.packet.Filters
	for filter, _, ok := filters.Next(); ok; filter, _, ok = filters.Next() {
		_, pattern, shared := splitShared(filter)
		uses(filter, shared, noSharing, citeNoSharing, "a shared subscription")
		uses(filter, traitsOf(pattern)&hasWildcard != 0, noWildcards, citeNoWildcards, "a wildcard")
	}
}

var _ = register(rule{
	Rule: Rule{
		ID: "unannounced-limit", Severity: Low,
		Summary: "A side disconnects over a QoS or a Topic Alias that its own announcement allows.",
		Why:     "Its peer has no way to know the real limit, and is dropped again after each reconnect.",
		Cause:   "The limit that is enforced and the one that is announced come from different settings.",
		Fix:     "Announce Maximum QoS and Topic Alias Maximum as they are enforced. Grant a subscription a lower QoS instead of refusing it.",
	},
	cites:  append(flatten(citeHonourAlias), citeAnnounceQoS, citeAnyQoSAsked),
	checks: []check{{on: on(decode.Disconnect), versions: onlyV5, run: judgeExcuse}},
})

// judgeExcuse goes through whole tables, so it judges only the first DISCONNECT of each side.
func judgeExcuse(x *inspection) {
	c, t := x.conn, x.terms()
	switch {
	case t == nil || c.phase != accepted || c.is(blurred) || c.streams[x.from].disconnected:
	case x.code == reasonAliasInvalid && c.usedAliasesWell(x.from.Peer(), t):
		x.suspect(citeHonourAlias[x.from], "DISCONNECT calls a Topic Alias invalid, though all were mapped and within the maximum")
	case x.code != reasonNoQoS || x.from == Client || c.is(clientAtFault):
	case !t.has(qosLimited):
		x.suspect(citeAnnounceQoS, "DISCONNECT says that a QoS is not supported, though CONNACK announced no Maximum QoS")
	case !t.has(publishedEarly) && t.requests.asksAbove(t.maxQoS):
		x.suspect(citeAnyQoSAsked, "DISCONNECT says that a QoS is not supported, though only a subscription asked for more than %d", t.maxQoS)
	}
}

func (c *Conn) usedAliasesWell(sender Side, t *terms) bool {
	s := &c.streams[sender]
	if s.aliases == nil || s.aliasesUnknown || t.has(unmappedAlias<<sender) {
		return false
	}
	countWork(len(s.aliases.topics))
	for alias := range s.aliases.topics {
		if alias == 0 || alias > s.aliasMax {
			return false
		}
	}
	return true
}

// This notes what would justify a DISCONNECT, and has had no finding.
var _ = observe(check{on: on(decode.Publish), versions: onlyV5, run: func(x *inspection) {
	if len(x.topic) == 0 {
		x.conn.ownTerms().flags |= unmappedAlias << x.from
	}
	if x.early && x.qos() > 0 {
		x.conn.ownTerms().flags |= publishedEarly
	}
}})
