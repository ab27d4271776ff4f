package checks

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
	"github.com/mqttwarden/mqttwarden/rules/internal/subs"
	"github.com/mqttwarden/mqttwarden/rules/internal/view"
)

var (
	citeMatching    = catalog.Both("MQTT-3.3.2-3")
	citeDollar      = catalog.Both("MQTT-4.7.2-1")
	citeExactMatch  = catalog.Both("MQTT-4.7.3-4")
	citeDeliveryQoS = catalog.Clause{V311: "MQTT-3.8.4-6", V5: "MQTT-3.8.4-8"}
	citeSharedQoS   = catalog.Clause{V5: "MQTT-4.8.2-3"}
	citeOwnID       = catalog.Clause{V5: "MQTT-3.3.4-3 MQTT-3.3.4-5"}
	citeForeignID   = catalog.Clause{V5: "3.3.4"}
	citeAllIDs      = catalog.Clause{V5: "MQTT-3.3.4-4"}
	citeEmptyKept   = catalog.Clause{V311: "MQTT-3.3.1-11", V5: "MQTT-3.3.1-7"}
	citeNoReplay    = catalog.Clause{V5: "MQTT-3.3.1-11"}
)

var unsubscribedDelivery = &catalog.Rule{
	ID: "unsubscribed-delivery", Severity: catalog.Medium,
	Summary: "The broker delivers a topic that matches none of the session's subscriptions.",
	Why:     "The client sees messages that may be meant for others.",
	Cause:   "The broker's matching is wrong, or it rewrites topics or subscribes clients by itself, which is legal.",
	Fix:     "Match level by level and byte by byte, and hide $ topics from leading wildcards. Turn the rule off for a broker that assigns subscriptions.",
	Cites:   []catalog.Clause{citeMatching, citeDollar, citeExactMatch},
}

var deliveryQoS = &catalog.Rule{
	ID: "delivery-qos", Severity: catalog.Medium,
	Summary: "The broker delivers at a higher QoS than any matching subscription was granted.",
	Why:     "The client may not implement that QoS, and then never finishes the exchange.",
	Cause:   "The broker forwards the publisher's QoS as it is.",
	Fix:     "Deliver at the lower of the published and the granted QoS.",
	Cites:   []catalog.Clause{citeDeliveryQoS, citeSharedQoS},
}

var deliverySubscriptionID = &catalog.Rule{
	ID: "delivery-subscription-id", Severity: catalog.Low,
	Summary: "A delivery's Subscription Identifiers are not those of the subscriptions that match it.",
	Why:     "A client that dispatches by identifier gives the message to the wrong handler, or to none.",
	Cause:   "The broker does not store the identifier with the subscription, or leaves it off retained and queued messages.",
	Fix:     "Send the identifier of every subscription that a copy stands for.",
	Cites:   []catalog.Clause{citeOwnID, citeForeignID, citeAllIDs},
	RowsOf:  packet.Broker,
}

var retainedDeliveryRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "retained-delivery", Severity: catalog.Low,
		Summary: "The broker delivers a retained message that is empty, or that the subscription declined.",
		Why:     "The client takes a deleted or old value for the current one.",
		Cause:   "The broker stores an empty message instead of deleting the old one, ignores Retain Handling, or forwards RETAIN as published.",
		Fix:     "Delete on an empty payload, honour Retain Handling, and clear RETAIN on live messages unless asked to keep it.",
		Cites:   []catalog.Clause{citeEmptyKept, citeNoReplay},
	},
	checks: []check{{on: on(decode.Publish), versions: onlyV311, from: brokerOnly, run: func(x *Inspection) {
		if !x.Flags.Retain() || x.Decoded.PayloadSize > 0 {
			return
		}
		if n := x.negotiated(); n != nil && !n.Has(state.Bridge) {
			x.certain(citeEmptyKept, "%s is retained and empty", x.Label())
		}
	}}},
}

// match sums up the subscriptions that match a delivery.
type match struct {
	count  int
	maxQoS uint8
	// Each of these holds if it does for any of them.
	shared, keepsRetain, replays, lackedID, manyIDs bool
}

func (m *match) add(s subs.Subscription) {
	m.count++
	m.maxQoS = max(m.maxQoS, s.MaxQoS)
	m.shared = m.shared || s.Shared
	m.keepsRetain, m.replays = m.keepsRetain || s.KeepsRetain, m.replays || s.Replays
	m.lackedID, m.manyIDs = m.lackedID || s.LackedID, m.manyIDs || s.ManyIDs
}

// A broker may hold subscriptions that the wire never shows. So each of these is a suspicion, and is
// reported once on a connection.
var deliveryChecks = ruleChecks{rule: unsubscribedDelivery, checks: []check{{on: on(decode.Publish), versions: allKnown, from: brokerOnly, run: judgeDelivery}}}

func judgeDelivery(x *Inspection) {
	table, known := x.conn.KnownSubscriptions()
	if !known || len(x.Topic) == 0 || x.conn.Negotiated().Has(state.RequestLost) {
		return
	}
	var m match
	if !table.Match(x.topicQuery(), m.add) {
		return
	}
	if m.count == 0 {
		x.judgeUnmatched(table)
		return
	}
	if x.QoS() > m.maxQoS && x.reporter.FirstReport(state.OnceDeliveryQoS) {
		cited := citeDeliveryQoS
		if m.shared {
			cited = cited.And(citeSharedQoS)
		}
		x.under(deliveryQoS).report(catalog.Suspected, cited, catalog.Details{"qos": int64(x.QoS()), "granted": int64(m.maxQoS)},
			"%s has QoS %d, though at most %d was granted", x.Label(), x.QoS(), m.maxQoS)
	}
	if x.Decoded.Version == decode.V5 {
		x.judgeRetained(&m)
		x.judgeSubscriptionIDs(table, &m)
	}
}

func (x *Inspection) topicQuery() subs.Query {
	p := &x.Decoded
	return subs.Query{Topic: x.Topic, HeaderSize: p.Size - p.PayloadSize, HideDollar: p.Version != decode.V31}
}

func matchesAny(table view.Subscriptions, q subs.Query) (found bool) {
	table.Match(q, func(subs.Subscription) { found = true })
	return found
}

func (x *Inspection) judgeUnmatched(table view.Subscriptions) {
	if x.reporter.Reported(state.OnceUnsubscribed) {
		return
	}
	// An illegal topic has its own rule, and a broker that does not share takes the prefix literally.
	if packet.TraitsOf(x.Topic) != 0 || subs.PatternStart(x.Topic) > 0 {
		return
	}
	cited, loose := citeMatching, x.topicQuery()
	if loose.HideDollar = false; matchesAny(table, loose) {
		cited = citeDollar.And(cited)
	} else if loose.AnyCase = true; matchesAny(table, loose) {
		cited = citeExactMatch.And(cited)
	}
	x.reporter.FirstReport(state.OnceUnsubscribed)
	x.under(unsubscribedDelivery).suspect(cited, "%s matches none of the session's subscriptions", x.Label())
}

func (x *Inspection) judgeRetained(m *match) {
	empty := x.Decoded.PayloadSize == 0
	switch {
	case !x.Flags.Retain() || m.keepsRetain || !empty && m.replays || !x.reporter.FirstReport(state.OnceRetained):
	case empty:
		x.under(retainedDeliveryRule.rule).suspect(citeEmptyKept, "%s is retained and empty", x.Label())
	default:
		x.under(retainedDeliveryRule.rule).suspect(citeNoReplay, "%s is retained, though Retain Handling 2 declined such messages", x.Label())
	}
}

// judgedIDs bounds the Subscription Identifiers of a delivery that are compared.
const judgedIDs = 32

func (x *Inspection) judgeSubscriptionIDs(table view.Subscriptions, m *match) {
	if !x.Decoded.Properties.Has(decode.SubscriptionID) {
		if !m.lackedID {
			x.reportSubscriptionID(citeOwnID, "lacks the Subscription Identifier of its subscription")
		}
		return
	}
	var room [judgedIDs]uint32
	carried, list := room[:0], x.Decoded.Properties
	for p, ok := list.Next(); ok; p, ok = list.Next() {
		if p.ID == decode.SubscriptionID {
			if p.Number == 0 || len(carried) == judgedIDs {
				return
			}
			carried = append(carried, p.Number)
		}
	}
	switch foreign, incomplete := compareIDs(table, x.topicQuery(), carried); {
	case m.manyIDs:
	case foreign:
		x.reportSubscriptionID(citeForeignID.And(citeOwnID), "has a Subscription Identifier that no matching subscription gave")
	case incomplete && !x.Flags.Retain() && !x.Flags.Dup():
		x.reportSubscriptionID(citeAllIDs, "stands for several subscriptions, and lacks the identifier of another that matches")
	}
}

// compareIDs reports whether a carried identifier is that of no matching subscription, and whether
// a copy that is for several subscriptions leaves one out.
func compareIDs(table view.Subscriptions, q subs.Query, carried []uint32) (foreign, incomplete bool) {
	var explained uint64
	table.Match(q, func(s subs.Subscription) {
		var own uint64
		for i, id := range carried {
			if id == s.IDs[0] || id == s.IDs[1] {
				own |= 1 << i
			}
		}
		explained |= own
		incomplete = incomplete || own == 0 && s.Active && !s.LackedID && !s.NoLocal && !s.Shared
	})
	return explained != 1<<len(carried)-1, incomplete && slices.Min(carried) != slices.Max(carried)
}

func (x *Inspection) reportSubscriptionID(cited catalog.Clause, phrase string) {
	if x.reporter.FirstReport(state.OnceSubscriptionID) {
		x.under(deliverySubscriptionID).suspect(cited, "%s %s", x.Label(), phrase)
	}
}
