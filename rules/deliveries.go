package rules

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citeMatching    = both("MQTT-3.3.2-3")
	citeDollar      = both("MQTT-4.7.2-1")
	citeExactMatch  = both("MQTT-4.7.3-4")
	citeDeliveryQoS = clause{"MQTT-3.8.4-6", "MQTT-3.8.4-8"}
	citeSharedQoS   = clause{v5: "MQTT-4.8.2-3"}
	citeOwnID       = clause{v5: "MQTT-3.3.4-3 MQTT-3.3.4-5"}
	citeForeignID   = clause{v5: "3.3.4"}
	citeAllIDs      = clause{v5: "MQTT-3.3.4-4"}
	citeEmptyKept   = clause{"MQTT-3.3.1-11", "MQTT-3.3.1-7"}
	citeNoReplay    = clause{v5: "MQTT-3.3.1-11"}
)

var unsubscribedDelivery = register(rule{
	Rule: Rule{
		ID: "unsubscribed-delivery", Severity: Medium,
		Summary: "The broker delivers a topic that matches none of the session's subscriptions.",
		Why:     "The client sees messages that may be meant for others.",
		Cause:   "The broker's matching is wrong, or it rewrites topics or subscribes clients by itself, which is legal.",
		Fix:     "Match level by level and byte by byte, and hide $ topics from leading wildcards. Turn the rule off for a broker that assigns subscriptions.",
	},
	cites: []clause{citeMatching, citeDollar, citeExactMatch},
})

var deliveryQoS = register(rule{
	Rule: Rule{
		ID: "delivery-qos", Severity: Medium,
		Summary: "The broker delivers at a higher QoS than any matching subscription was granted.",
		Why:     "The client may not implement that QoS, and then never finishes the exchange.",
		Cause:   "The broker forwards the publisher's QoS as it is.",
		Fix:     "Deliver at the lower of the published and the granted QoS.",
	},
	cites: []clause{citeDeliveryQoS, citeSharedQoS},
})

var deliverySubscriptionID = register(rule{
	Rule: Rule{
		ID: "delivery-subscription-id", Severity: Low,
		Summary: "A delivery's Subscription Identifiers are not those of the subscriptions that match it.",
		Why:     "A client that dispatches by identifier gives the message to the wrong handler, or to none.",
		Cause:   "The broker does not store the identifier with the subscription, or leaves it off retained and queued messages.",
		Fix:     "Send the identifier of every subscription that a copy stands for.",
	},
	cites:  []clause{citeOwnID, citeForeignID, citeAllIDs},
	rowsOf: Broker,
})

var retainedDelivery = register(rule{
	Rule: Rule{
		ID: "retained-delivery", Severity: Low,
		Summary: "The broker delivers a retained message that is empty, or that the subscription declined.",
		Why:     "The client takes a deleted or old value for the current one.",
		Cause:   "The broker stores an empty message instead of deleting the old one, ignores Retain Handling, or forwards RETAIN as published.",
		Fix:     "Delete on an empty payload, honour Retain Handling, and clear RETAIN on live messages unless asked to keep it.",
	},
	cites: []clause{citeEmptyKept, citeNoReplay},
	checks: []check{{on: on(decode.Publish), versions: onlyV311, from: brokerOnly, run: func(x *inspection) {
		if !x.flags.Retain() || x.packet.PayloadSize > 0 {
			return
		}
		if t := x.terms(); t != nil && !t.has(bridge) {
			x.certain(citeEmptyKept, "%s is retained and empty", x.label())
		}
	}}},
})

// match sums up the subscriptions that match a delivery.
type match struct {
	count  int
	maxQoS uint8
	// Each of these holds if it does for any of them.
	shared, keepsRetain, replays, lackedID, manyIDs bool
}

func (m *match) add(s *subscription) {
	m.count++
	m.maxQoS = max(m.maxQoS, s.maxQoS)
	m.shared = m.shared || s.shared
	m.keepsRetain, m.replays = m.keepsRetain || s.keepsRetain, m.replays || s.replays
	m.lackedID, m.manyIDs = m.lackedID || s.lackedID, m.manyIDs || s.manyIDs
}

// A broker may hold subscriptions that the wire never shows. So each of these is a suspicion, and is
// told once on a connection.
var _ = unsubscribedDelivery.extend(nil, check{on: on(decode.Publish), versions: allKnown, from: brokerOnly, run: func(x *inspection) {
	c := x.conn
	table := c.knownSubscriptions()
	if table == nil || len(x.topic) == 0 || c.terms != nil && c.terms.has(requestLost) {
		return
	}
	var m match
	if !table.match(x.topicQuery(), m.add) {
		return
	}
	if m.count == 0 {
		x.judgeUnmatched(table)
		return
	}
	if x.qos() > m.maxQoS && c.firstTime(toldDeliveryQoS) {
		cited := citeDeliveryQoS
		if m.shared {
			cited = cited.and(citeSharedQoS)
		}
		x.under(deliveryQoS).report(Suspected, cited, details{"qos": int64(x.qos()), "granted": int64(m.maxQoS)},
			"%s has QoS %d, though at most %d was granted", x.label(), x.qos(), m.maxQoS)
	}
	if x.packet.Version == decode.V5 {
		x.judgeRetained(&m)
		x.judgeSubscriptionIDs(table, &m)
	}
}})

func (x *inspection) topicQuery() topicQuery {
	p := &x.packet
	return topicQuery{topic: x.topic, headerSize: p.Size - p.PayloadSize, hideDollar: p.Version != decode.V31}
}

func (t *subscriptionTable) matchesAny(q topicQuery) (found bool) {
	t.match(q, func(*subscription) { found = true })
	return found
}

func (x *inspection) judgeUnmatched(table *subscriptionTable) {
	if t := x.conn.terms; t != nil && t.has(toldUnsubscribed) {
		return
	}
	// An illegal topic has its own rule, and a broker that does not share takes the prefix literally.
	if traitsOf(x.topic) != 0 || patternStart(x.topic) > 0 {
		return
	}
	cited, loose := citeMatching, x.topicQuery()
	if loose.hideDollar = false; table.matchesAny(loose) {
		cited = citeDollar.and(cited)
	} else if loose.anyCase = true; table.matchesAny(loose) {
		cited = citeExactMatch.and(cited)
	}
	x.conn.ownTerms().flags |= toldUnsubscribed
	x.under(unsubscribedDelivery).suspect(cited, "%s matches none of the session's subscriptions", x.label())
}

func (x *inspection) judgeRetained(m *match) {
	empty := x.packet.PayloadSize == 0
	switch {
	case !x.flags.Retain() || m.keepsRetain || !empty && m.replays || !x.conn.firstTime(toldRetained):
	case empty:
		x.under(retainedDelivery).suspect(citeEmptyKept, "%s is retained and empty", x.label())
	default:
		x.under(retainedDelivery).suspect(citeNoReplay, "%s is retained, though Retain Handling 2 declined such messages", x.label())
	}
}

// judgedIDs bounds the Subscription Identifiers of a delivery that are compared.
const judgedIDs = 32

func (x *inspection) judgeSubscriptionIDs(table *subscriptionTable, m *match) {
	if !x.packet.Properties.Has(decode.SubscriptionID) {
		if !m.lackedID {
			x.reportSubscriptionID(citeOwnID, "lacks the Subscription Identifier of its subscription")
		}
		return
	}
	var room [judgedIDs]uint32
	carried, list := room[:0], x.packet.Properties
	for p, ok := list.Next(); ok; p, ok = list.Next() {
		if p.ID == decode.SubscriptionID {
			if p.Number == 0 || len(carried) == judgedIDs {
				return
			}
			carried = append(carried, p.Number)
		}
	}
	switch foreign, incomplete := table.compareIDs(x.topicQuery(), carried); {
	case m.manyIDs:
	case foreign:
		x.reportSubscriptionID(citeForeignID.and(citeOwnID), "has a Subscription Identifier that no matching subscription gave")
	case incomplete && !x.flags.Retain() && !x.flags.Dup():
		x.reportSubscriptionID(citeAllIDs, "stands for several subscriptions, and lacks the identifier of another that matches")
	}
}

// compareIDs reports whether a carried identifier is that of no matching subscription, and whether
// a copy that is for several subscriptions leaves one out.
func (t *subscriptionTable) compareIDs(q topicQuery, carried []uint32) (foreign, incomplete bool) {
	var explained uint64
	t.match(q, func(s *subscription) {
		var own uint64
		for i, id := range carried {
			if id == s.ids[0] || id == s.ids[1] {
				own |= 1 << i
			}
		}
		explained |= own
		incomplete = incomplete || own == 0 && s.active && !s.lackedID && !s.noLocal && !s.shared
	})
	return explained != 1<<len(carried)-1, incomplete && slices.Min(carried) != slices.Max(carried)
}

func (x *inspection) reportSubscriptionID(cited clause, phrase string) {
	if x.conn.firstTime(toldSubscriptionID) {
		x.under(deliverySubscriptionID).suspect(cited, "%s %s", x.label(), phrase)
	}
}
