package checks

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

var (
	citeMultiLevel    = catalog.Clause{V311: "MQTT-4.7.1-2", V5: "MQTT-4.7.1-1"}
	citeSingleLevel   = catalog.Clause{V311: "MQTT-4.7.1-3", V5: "MQTT-4.7.1-2"}
	citeShareName     = catalog.Clause{V5: "MQTT-4.8.2-1"}
	citeShareForm     = catalog.Clause{V5: "MQTT-4.8.2-2"}
	citeOptionBits    = catalog.Clause{V311: "MQTT-3.8.3-4", V5: "MQTT-3.8.3-5"}
	citeOptionValues  = catalog.Clause{V311: "MQTT-3.8.3-4", V5: "3.8.3.1"}
	citeSharedNoLocal = catalog.Clause{V5: "MQTT-3.8.3-4"}
	citeSomeFilter    = map[decode.Type]catalog.Clause{
		decode.Subscribe:   {V311: "MQTT-3.8.3-3", V5: "MQTT-3.8.3-2"},
		decode.Unsubscribe: catalog.Both("MQTT-3.10.3-2"),
	}
)

var requests = on(decode.Subscribe, decode.Unsubscribe)

var filterWildcard = &catalog.Rule{
	ID: "filter-wildcard", Severity: catalog.Medium,
	Summary: "A topic filter has a wildcard that shares its level, or a # that is not last.",
	Why:     "The broker refuses the filter or closes the connection, so the device gets no messages.",
	Cause:   "The wildcards are taken for those of a shell, or a slash is missing where two parts were joined.",
	Fix:     "Give + and # a level of their own, and put # only at the end.",
	Cites:   []catalog.Clause{citeMultiLevel, citeSingleLevel},
}

var sharedFilter = &catalog.Rule{
	ID: "shared-filter", Severity: catalog.Medium,
	Summary: "A filter starts with $share/ and does not go on with a share name and a filter.",
	Why:     "The broker refuses it, and the client gets no share of the messages.",
	Cause:   "The group's name comes from a setting that is empty, or the filter was left off.",
	Fix:     "Write $share/NAME/FILTER, with a name that has no /, + or #.",
	Cites:   []catalog.Clause{citeShareName, citeShareForm},
}

var filterChecks = ruleChecks{rule: filterWildcard, checks: []check{{on: requests, versions: allKnown, from: clientOnly, run: judgeFilters}}}

func judgeFilters(x *Inspection) {
	field := &subscribeFilter
	if x.Kind == decode.Unsubscribe {
		field = &unsubscribeFilter
	}
	j, filters := textJudge{x: x}, x.Decoded.Filters
	for filter, _, ok := filters.Next(); ok; filter, _, ok = filters.Next() {
		j.report(field, filter, j.flaws(field, filter)|flawSet(packet.FilterFlaws(filter, x.Decoded.Version))<<filterFlawShift)
	}
	work.Count(int(x.Items))
}

var noFiltersRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "no-filters", Severity: catalog.Medium,
		Summary: "A SUBSCRIBE or UNSUBSCRIBE lists no filter.",
		Why:     "The broker closes the connection.",
		Cause:   "After a reconnect the client subscribes again to a list that is empty.",
		Fix:     "Send nothing when the list is empty.",
		Cites:   catalog.InTypeOrder(citeSomeFilter),
	},
	checks: []check{{on: requests, versions: allKnown, from: clientOnly, run: func(x *Inspection) {
		if x.Items == 0 {
			x.certain(citeSomeFilter[x.Kind], "%s lists no filter", x.Label())
		}
	}}},
}

var subscriptionOptionsRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "subscription-options", Severity: catalog.Medium,
		Summary: "A subscription asks for QoS 3, or has options that its version or its filter does not allow.",
		Why:     "The broker closes the connection.",
		Cause:   "MQTT 5 options are sent on an older connection, or one set of options is used for every filter.",
		Fix:     "Keep QoS and Retain Handling from 0 to 2, clear the reserved bits, and clear No Local on a shared filter.",
		Cites:   []catalog.Clause{citeOptionBits, citeOptionValues, citeSharedNoLocal},
	},
	checks: []check{{on: on(decode.Subscribe), versions: allKnown, from: clientOnly, run: func(x *Inspection) {
		filters := x.Decoded.Filters
		for filter, options, ok := filters.Next(); ok; filter, options, ok = filters.Next() {
			if cited, phrase := optionsFault(filter, options, x.Decoded.Version); phrase != "" {
				x.reportOn(filter, catalog.Certain, cited, catalog.Details{"options": int64(options)}, "SUBSCRIBE %d %s", x.ID, phrase)
				return
			}
		}
	}}},
}

func optionsFault(filter []byte, options uint8, version decode.Version) (cited catalog.Clause, phrase string) {
	_, _, shared := packet.SplitShared(filter)
	switch {
	case version == decode.V5 && options&packet.OptionsReserved != 0, version == decode.V311 && options&^packet.OptionQoS != 0:
		return citeOptionBits, "has reserved bits set in its options"
	case options&packet.OptionQoS == packet.OptionQoS:
		return citeOptionValues, "asks for QoS 3"
	case version != decode.V5:
	case options&packet.OptionRetainHandling == packet.OptionRetainHandling:
		return citeOptionValues, "asks for Retain Handling 3"
	case shared && options&packet.OptionNoLocal != 0:
		return citeSharedNoLocal, "sets No Local on a shared subscription"
	}
	return catalog.Clause{}, ""
}
