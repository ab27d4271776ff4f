package checks

import (
	"regexp"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var (
	citeAckFlags     = catalog.Clause{V311: "3.2.2.1", V5: "MQTT-3.2.2-1"}
	citeAssignedID   = catalog.Clause{V5: "MQTT-3.2.2-16 MQTT-3.1.3-7"}
	citePlainID      = catalog.Both("MQTT-3.1.3-5")
	citeWillQoSLimit = catalog.Clause{V5: "MQTT-3.2.2-12"}
	citeWillRetained = catalog.Clause{V5: "MQTT-3.2.2-13"}
	citeResponseInfo = catalog.Clause{V5: "MQTT-3.1.2-28"}
	citeProblemInfo  = catalog.Clause{V5: "MQTT-3.1.2-29"}
	citeLateExpiry   = catalog.Clause{V5: "3.14.2.2.2"}
)

// onConnack is a check of the answer to a first CONNECT that could be read.
func onConnack(versions []decode.Version, run func(*Inspection, state.ConnectInfo)) check {
	return check{on: on(decode.Connack), versions: versions, from: brokerOnly, run: func(x *Inspection) {
		if c := x.conn; c.Phase() == state.AwaitingConnack && c.Connect().Readable {
			run(x, c.Connect())
		}
	}}
}

var connackFlagsRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "connack-flags", Severity: catalog.Low,
		Summary: "CONNACK has reserved bits set beside Session Present.",
		Why:     "A strict client drops the connection, and one that tests the whole byte sees a session.",
		Cause:   "The byte is not initialised, or the code is written into it.",
		Fix:     "Write 0, or 1 for Session Present.",
		Cites:   []catalog.Clause{citeAckFlags},
	},
	checks: []check{onConnack(sinceV311, func(x *Inspection, _ state.ConnectInfo) {
		if x.Decoded.AckFlags > 1 {
			x.certain(citeAckFlags, "CONNACK has reserved bits set in its flags, 0x%02X", x.Decoded.AckFlags)
		}
	})},
}

var assignedIDMissingRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "assigned-id-missing", Severity: catalog.Medium,
		Summary: "An MQTT 5 broker accepts an empty client identifier and does not say which one it assigned.",
		Why:     "The client cannot resume its session.",
		Cause:   "The broker keeps the identifier to itself, as in MQTT 3.1.1.",
		Fix:     "Send the Assigned Client Identifier in CONNACK.",
		Cites:   []catalog.Clause{citeAssignedID},
	},
	checks: []check{onConnack(onlyV5, func(x *Inspection, asked state.ConnectInfo) {
		if id, _ := x.Decoded.Properties.Find(decode.AssignedClientID); x.Code == 0 && asked.ClientID == "" && len(id.Value) == 0 {
			x.certain(citeAssignedID, "CONNACK accepts an empty client identifier and assigns none")
		}
	})},
}

// plainClientID matches the identifiers that every broker must allow.
var plainClientID = regexp.MustCompile(`^[0-9A-Za-z]{1,23}$`)

var clientIDRefusedRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "client-id-refused", Severity: catalog.Low,
		Summary: "The broker calls a client identifier of 1 to 23 letters and digits invalid.",
		Why:     "Every broker must allow such identifiers, so a correct device is locked out.",
		Cause:   "The broker has a format of its own, or reports a failed authorisation with this code.",
		Fix:     `Allow these identifiers, and refuse a client that is not permitted with "not authorised".`,
		Cites:   []catalog.Clause{citePlainID},
	},
	checks: []check{onConnack(allKnown, func(x *Inspection, asked state.ConnectInfo) {
		refused := x.Code == packet.RefusedIdentifier
		if x.Decoded.Version == decode.V5 {
			refused = x.Code == packet.ReasonBadIdentifier
		}
		if refused && !x.conn.Is(state.ClientAtFault) && plainClientID.MatchString(asked.ClientID) {
			x.suspect(citePlainID, "CONNACK refuses a client identifier of %d letters and digits as invalid", len(asked.ClientID))
		}
	})},
}

var unsupportedWillAcceptedRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "unsupported-will-accepted", Severity: catalog.Medium,
		Summary: "The broker accepts a Will whose QoS or retain flag it says it does not support.",
		Why:     "The client counts on a Will that will not be published as it asked.",
		Cause:   "The broker applies its limits to PUBLISH and not to the Will.",
		Fix:     "Refuse the CONNECT with 0x9B or 0x9A.",
		Cites:   []catalog.Clause{citeWillQoSLimit, citeWillRetained},
	},
	checks: []check{onConnack(onlyV5, func(x *Inspection, asked state.ConnectInfo) {
		if x.Code != 0 || !asked.Flags.Will() {
			return
		}
		list, qos := &x.Decoded.Properties, asked.Flags.WillQoS()
		if limit := list.Number(decode.MaximumQoS, 2); uint32(qos) > limit && qos < 3 {
			x.certain(citeWillQoSLimit, "CONNACK accepts a Will of QoS %d and announces a Maximum QoS of %d", qos, limit)
		}
		if asked.Flags.WillRetain() && list.Number(decode.RetainAvailable, 1) == 0 {
			x.certain(citeWillRetained, "CONNACK accepts a retained Will and announces that retain is not available")
		}
	})},
}

var unrequestedInformationRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "unrequested-information", Severity: catalog.Low,
		Summary: "The broker sends Response Information or problem information that the client did not want.",
		Why:     "A small client may have no room for it, and may close the connection.",
		Cause:   "The broker ignores Request Response Information or Request Problem Information.",
		Fix:     "Keep both properties of CONNECT, and leave out what they decline.",
		Cites:   []catalog.Clause{citeResponseInfo, citeProblemInfo},
	},
	checks: []check{
		{on: on(decode.Connack), from: brokerOnly, when: withProperties, run: func(x *Inspection) {
			if n := x.negotiated(); n != nil && !n.Has(state.WantsResponseInfo) && x.Decoded.Properties.Has(decode.ResponseInformation) {
				x.certain(citeResponseInfo, "CONNACK has Response Information that CONNECT did not request")
			}
		}},
		{
			on:   on(decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp, decode.Suback, decode.Unsuback, decode.Auth),
			from: brokerOnly, when: withProperties, run: func(x *Inspection) {
				list := &x.Decoded.Properties
				if n := x.negotiated(); n != nil && n.Has(state.NoProblemInfo) && (list.Has(decode.ReasonString) || list.Has(decode.UserProperty)) {
					x.certain(citeProblemInfo, "%s has a Reason String or User Property, though CONNECT declined problem information", x.Label())
				}
			},
		},
	},
}

var lateSessionExpiryRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "late-session-expiry", Severity: catalog.Medium,
		Summary: "DISCONNECT sets a Session Expiry Interval, though that of CONNECT was 0.",
		Why:     "The DISCONNECT does not count: the session ends all the same, and the Will is published.",
		Cause:   "The client decides only at the end that it wants to keep its session.",
		Fix:     "Ask for an interval above 0 in CONNECT. DISCONNECT may then change it.",
		Cites:   []catalog.Clause{citeLateExpiry},
	},
	checks: []check{{on: on(decode.Disconnect), from: clientOnly, when: withProperties, run: func(x *Inspection) {
		expiry := x.Decoded.Properties.Number(decode.SessionExpiry, 0)
		if n := x.negotiated(); n != nil && !n.Has(state.LastingSession) && expiry != 0 {
			x.certain(citeLateExpiry, "DISCONNECT sets a Session Expiry Interval of %ds, though that of CONNECT was 0", expiry)
		}
	}}},
}
