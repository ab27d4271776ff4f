package rules

import "github.com/mqttwarden/mqttwarden/decode"

var (
	citeMultiLevel    = clause{"MQTT-4.7.1-2", "MQTT-4.7.1-1"}
	citeSingleLevel   = clause{"MQTT-4.7.1-3", "MQTT-4.7.1-2"}
	citeShareName     = clause{v5: "MQTT-4.8.2-1"}
	citeShareForm     = clause{v5: "MQTT-4.8.2-2"}
	citeOptionBits    = clause{"MQTT-3.8.3-4", "MQTT-3.8.3-5"}
	citeOptionValues  = clause{"MQTT-3.8.3-4", "3.8.3.1"}
	citeSharedNoLocal = clause{v5: "MQTT-3.8.3-4"}
	citeSomeFilter    = map[decode.Type]clause{
		decode.Subscribe:   {"MQTT-3.8.3-3", "MQTT-3.8.3-2"},
		decode.Unsubscribe: both("MQTT-3.10.3-2"),
	}
)

var requests = on(decode.Subscribe, decode.Unsubscribe)

var filterWildcard = register(rule{
	Rule: Rule{
		ID: "filter-wildcard", Severity: Medium,
		Summary: "A topic filter has a wildcard that shares its level, or a # that is not last.",
		Why:     "The broker refuses the filter or closes the connection, so the device gets no messages.",
		Cause:   "The wildcards are taken for those of a shell, or a slash is missing where two parts were joined.",
		Fix:     "Give + and # a level of their own, and put # only at the end.",
	},
	cites: []clause{citeMultiLevel, citeSingleLevel},
})

var sharedFilter = register(rule{
	Rule: Rule{
		ID: "shared-filter", Severity: Medium,
		Summary: "A filter starts with $share/ and does not go on with a share name and a filter.",
		Why:     "The broker refuses it, and the client gets no share of the messages.",
		Cause:   "The group's name comes from a setting that is empty, or the filter was left off.",
		Fix:     "Write $share/NAME/FILTER, with a name that has no /, + or #.",
	},
	cites: []clause{citeShareName, citeShareForm},
})

var _ = filterWildcard.extend(nil, check{on: requests, versions: allKnown, from: clientOnly, run: func(x *inspection) {
	field := &subscribeFilter
	if x.kind == decode.Unsubscribe {
		field = &unsubscribeFilter
	}
	j, filters := textJudge{x: x}, x.packet.Filters
	for filter, _, ok := filters.Next(); ok; filter, _, ok = filters.Next() {
		j.report(field, filter, j.flaws(field, filter)|filterFlaws(filter, x.packet.Version))
	}
	countWork(int(x.items))
}})

func filterFlaws(filter []byte, version decode.Version) (found flawSet) {
	if name, rest, shared := splitShared(filter); shared && version == decode.V5 {
		filter = rest
		switch {
		case len(name) == 0:
			found = noShareName
		case traitsOf(name)&hasWildcard != 0:
			found = wildcardInShareName
		case len(rest) == 0:
			found = nothingShared
		}
	}
	switch misplacedWildcard(filter) {
	case '#':
		found |= misplacedMultiLevel
	case '+':
		found |= misplacedSingleLevel
	}
	return found
}

var _ = register(rule{
	Rule: Rule{
		ID: "no-filters", Severity: Medium,
		Summary: "A SUBSCRIBE or UNSUBSCRIBE lists no filter.",
		Why:     "The broker closes the connection.",
		Cause:   "After a reconnect the client subscribes again to a list that is empty.",
		Fix:     "Send nothing when the list is empty.",
	},
	cites: inTypeOrder(citeSomeFilter),
	checks: []check{{on: requests, versions: allKnown, from: clientOnly, run: func(x *inspection) {
		if x.items == 0 {
			x.certain(citeSomeFilter[x.kind], "%s lists no filter", x.label())
		}
	}}},
})

var _ = register(rule{
	Rule: Rule{
		ID: "subscription-options", Severity: Medium,
		Summary: "A subscription asks for QoS 3, or has options that its version or its filter does not allow.",
		Why:     "The broker closes the connection.",
		Cause:   "MQTT 5 options are sent on an older connection, or one set of options is used for every filter.",
		Fix:     "Keep QoS and Retain Handling from 0 to 2, clear the reserved bits, and clear No Local on a shared filter.",
	},
	cites: []clause{citeOptionBits, citeOptionValues, citeSharedNoLocal},
	checks: []check{{on: on(decode.Subscribe), versions: allKnown, from: clientOnly, run: func(x *inspection) {
		filters := x.packet.Filters
		for filter, options, ok := filters.Next(); ok; filter, options, ok = filters.Next() {
			if cited, phrase := optionsFault(filter, options, x.packet.Version); phrase != "" {
				x.reportOn(filter, Certain, cited, details{"options": int64(options)}, "SUBSCRIBE %d %s", x.id, phrase)
				return
			}
		}
	}}},
})

func optionsFault(filter []byte, options uint8, version decode.Version) (cited clause, phrase string) {
	_, _, shared := splitShared(filter)
	switch {
	case version == decode.V5 && options&optionsReserved != 0, version == decode.V311 && options&^optionQoS != 0:
		return citeOptionBits, "has reserved bits set in its options"
	case options&optionQoS == optionQoS:
		return citeOptionValues, "asks for QoS 3"
	case version != decode.V5:
	case options&optionRetainHandling == optionRetainHandling:
		return citeOptionValues, "asks for Retain Handling 3"
	case shared && options&optionNoLocal != 0:
		return citeSharedNoLocal, "sets No Local on a shared subscription"
	}
	return clause{}, ""
}
