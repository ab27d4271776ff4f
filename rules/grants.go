package rules

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citeGrant         = clause{"MQTT-3.8.4-5 MQTT-3.9.3-1", "MQTT-3.8.4-7 MQTT-3.9.3-1"}
	citeUnsubackOrder = clause{v5: "MQTT-3.11.3-1"}
)

var _ = register(rule{
	Rule: Rule{
		ID: "grant-above-request", Severity: Low,
		Summary: "A SUBACK grants a higher QoS than the filter asked for.",
		Why:     "The client gets a QoS that it may not implement, or reads the code of one filter for another.",
		Cause:   "The codes are not in the order of the filters, or the broker grants one QoS to all.",
		Fix:     "Answer each filter in its place, with its requested QoS or a lower one.",
	},
	cites: []clause{citeGrant},
	checks: []check{{on: on(decode.Suback), versions: allKnown, from: brokerOnly, run: func(x *inspection) {
		r := x.answeredRequest()
		if r == nil {
			return
		}
		for i, code := range x.packet.Codes {
			if asked := r.filters[i].options & optionQoS; code > asked && code <= 2 {
				x.reportOn(r.filter(i), Suspected, citeGrant, details{"granted": int64(code), "requested": int64(asked)},
					"%s grants QoS %d where %d was requested", x.label(), code, asked)
				return
			}
		}
	}}},
})

var _ = register(rule{
	Rule: Rule{
		ID: "unsuback-order", Severity: Low,
		Summary: "The codes of an UNSUBACK fit the session's subscriptions only in another order.",
		Why:     "The client draws the wrong conclusion about each filter.",
		Cause:   "The broker collects the codes from a map, or as its workers finish.",
		Fix:     "Write the codes in the order of the filters.",
	},
	cites:  []clause{citeUnsubackOrder},
	checks: []check{{on: on(decode.Unsuback), versions: onlyV5, from: brokerOnly, run: judgeUnsubackOrder}},
})

// judgeUnsubackOrder wants both halves of a swap, since many brokers answer success to everything.
func judgeUnsubackOrder(x *inspection) {
	r, table := x.answeredRequest(), x.conn.knownSubscriptions()
	if r == nil || table == nil || !slices.Contains(x.packet.Codes, reasonNoSubscription) {
		return
	}
	var denied, invented bool
	removed := map[*subscription]bool{}
	for i := range r.filters {
		s := table.find(r.filter(i))
		held := s != nil && s.active && !removed[s]
		removed[s] = true
		denied = denied || held && x.packet.Codes[i] == reasonNoSubscription
		invented = invented || !held && x.packet.Codes[i] == 0
	}
	if denied && invented {
		x.suspect(citeUnsubackOrder, "%s denies a subscription that existed, and removes one that did not", x.label())
	}
}
