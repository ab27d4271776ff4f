package checks

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var citeAliasUnmapped = catalog.Clause{V5: "3.3.4 MQTT-3.3.2-7"}

var topicAliasUnmappedRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "topic-alias-unmapped", Severity: catalog.High,
		Summary:    "A PUBLISH has no topic, and a Topic Alias that this connection has not mapped.",
		Why:        "The receiver cannot tell where the message belongs, and closes the connection.",
		Cause:      "The alias table, or a stored packet that uses it, outlives the connection.",
		Fix:        "Clear the aliases at each CONNECT, and store messages with their full topic.",
		Cites:      []catalog.Clause{citeAliasUnmapped},
		ReasonCode: packet.ReasonAliasInvalid,
	},
	checks: []check{{on: on(decode.Publish), when: withProperties, run: func(x *Inspection) {
		if len(x.Topic) > 0 {
			return
		}
		alias := x.Decoded.Properties.Number(decode.TopicAlias, 0)
		// An alias out of range has its own rule, which needs CONNACK to know the range.
		inRange := alias <= uint32(x.conn.AliasMax(x.From)) || x.BeforeConnack
		if alias != 0 && inRange && !x.conn.AliasesUnknown(x.From) && !x.conn.Restarting() {
			// No standard says what an allowed second CONNECT does to aliases.
			x.report(catalog.CertainIf(!x.conn.Is(state.Restarted)), citeAliasUnmapped, nil, "Topic Alias %d is used before this connection has mapped it", alias)
		}
	}}},
}
