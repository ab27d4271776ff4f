package checks

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

var (
	citeGrant         = catalog.Clause{V311: "MQTT-3.8.4-5 MQTT-3.9.3-1", V5: "MQTT-3.8.4-7 MQTT-3.9.3-1"}
	citeUnsubackOrder = catalog.Clause{V5: "MQTT-3.11.3-1"}
)

var grantAboveRequestRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "grant-above-request", Severity: catalog.Low,
		Summary: "A SUBACK grants a higher QoS than the filter asked for.",
		Why:     "The client gets a QoS that it may not implement, or reads the code of one filter for another.",
		Cause:   "The codes are not in the order of the filters, or the broker grants one QoS to all.",
		Fix:     "Answer each filter in its place, with its requested QoS or a lower one.",
		Cites:   []catalog.Clause{citeGrant},
	},
	checks: []check{{on: on(decode.Suback), versions: allKnown, from: brokerOnly, run: func(x *Inspection) {
		r := x.conn.AnsweredRequest(&x.Current)
		if r == nil {
			return
		}
		for i, code := range x.Decoded.Codes {
			if asked := r.Options(i) & packet.OptionQoS; code > asked && code <= 2 {
				x.reportOn(r.Filter(i), catalog.Suspected, citeGrant, catalog.Details{"granted": int64(code), "requested": int64(asked)},
					"%s grants QoS %d where %d was requested", x.Label(), code, asked)
				return
			}
		}
	}}},
}

var unsubackOrderRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "unsuback-order", Severity: catalog.Low,
		Summary: "The codes of an UNSUBACK fit the session's subscriptions only in another order.",
		Why:     "The client draws the wrong conclusion about each filter.",
		Cause:   "The broker collects the codes from a map, or as its workers finish.",
		Fix:     "Write the codes in the order of the filters.",
		Cites:   []catalog.Clause{citeUnsubackOrder},
	},
	checks: []check{{on: on(decode.Unsuback), versions: onlyV5, from: brokerOnly, run: judgeUnsubackOrder}},
}

// judgeUnsubackOrder wants both halves of a swap, since many brokers answer success to everything.
func judgeUnsubackOrder(x *Inspection) {
	r := x.conn.AnsweredRequest(&x.Current)
	table, known := x.conn.KnownSubscriptions()
	if r == nil || !known || !slices.Contains(x.Decoded.Codes, packet.ReasonNoSubscription) {
		return
	}
	var denied, invented bool
	removed := map[string]bool{}
	for i := range r.Len() {
		held := table.Holds(r.Filter(i)) && !removed[string(r.Filter(i))]
		if held {
			removed[string(r.Filter(i))] = true
		}
		denied = denied || held && x.Decoded.Codes[i] == packet.ReasonNoSubscription
		invented = invented || !held && x.Decoded.Codes[i] == 0
	}
	if denied && invented {
		x.suspect(citeUnsubackOrder, "%s denies a subscription that existed, and removes one that did not", x.Label())
	}
}
