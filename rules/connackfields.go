package rules

import (
	"regexp"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citeAckFlags     = clause{"3.2.2.1", "MQTT-3.2.2-1"}
	citeAssignedID   = clause{v5: "MQTT-3.2.2-16 MQTT-3.1.3-7"}
	citePlainID      = both("MQTT-3.1.3-5")
	citeWillQoSLimit = clause{v5: "MQTT-3.2.2-12"}
	citeWillRetained = clause{v5: "MQTT-3.2.2-13"}
	citeResponseInfo = clause{v5: "MQTT-3.1.2-28"}
	citeProblemInfo  = clause{v5: "MQTT-3.1.2-29"}
	citeLateExpiry   = clause{v5: "3.14.2.2.2"}
)

// onConnack is a check of the answer to a first CONNECT that could be read.
func onConnack(versions []decode.Version, run func(*inspection, *hello)) check {
	return check{on: on(decode.Connack), versions: versions, from: brokerOnly, run: func(x *inspection) {
		if c := x.conn; c.phase == awaiting && c.hello.readable {
			run(x, &c.hello)
		}
	}}
}

var _ = register(rule{
	Rule: Rule{
		ID: "connack-flags", Severity: Low,
		Summary: "CONNACK has reserved bits set beside Session Present.",
		Why:     "A strict client drops the connection, and one that tests the whole byte sees a session.",
		Cause:   "The byte is not initialised, or the code is written into it.",
		Fix:     "Write 0, or 1 for Session Present.",
	},
	cites: []clause{citeAckFlags},
	checks: []check{onConnack(sinceV311, func(x *inspection, _ *hello) {
		if x.packet.AckFlags > 1 {
			x.certain(citeAckFlags, "CONNACK has reserved bits set in its flags, 0x%02X", x.packet.AckFlags)
		}
	})},
})

var _ = register(rule{
	Rule: Rule{
		ID: "assigned-id-missing", Severity: Medium,
		Summary: "An MQTT 5 broker accepts an empty client identifier and does not say which one it assigned.",
		Why:     "The client cannot resume its session.",
		Cause:   "The broker keeps the identifier to itself, as in MQTT 3.1.1.",
		Fix:     "Send the Assigned Client Identifier in CONNACK.",
	},
	cites: []clause{citeAssignedID},
	checks: []check{onConnack(onlyV5, func(x *inspection, asked *hello) {
		if id, _ := x.packet.Properties.Find(decode.AssignedClientID); x.code == 0 && asked.clientID == "" && len(id.Value) == 0 {
			x.certain(citeAssignedID, "CONNACK accepts an empty client identifier and assigns none")
		}
	})},
})

// plainClientID matches the identifiers that every broker must allow.
var plainClientID = regexp.MustCompile(`^[0-9A-Za-z]{1,23}$`)

var _ = register(rule{
	Rule: Rule{
		ID: "client-id-refused", Severity: Low,
		Summary: "The broker calls a client identifier of 1 to 23 letters and digits invalid.",
		Why:     "Every broker must allow such identifiers, so a correct device is locked out.",
		Cause:   "The broker has a format of its own, or reports a failed authorisation with this code.",
		Fix:     `Allow these identifiers, and refuse a client that is not permitted with "not authorised".`,
	},
	cites: []clause{citePlainID},
	checks: []check{onConnack(allKnown, func(x *inspection, asked *hello) {
		refused := x.code == refusedIdentifier
		if x.packet.Version == decode.V5 {
			refused = x.code == reasonBadIdentifier
		}
		if refused && !x.conn.is(clientAtFault) && plainClientID.MatchString(asked.clientID) {
			x.suspect(citePlainID, "CONNACK refuses a client identifier of %d letters and digits as invalid", len(asked.clientID))
		}
	})},
})

var _ = register(rule{
	Rule: Rule{
		ID: "unsupported-will-accepted", Severity: Medium,
		Summary: "The broker accepts a Will whose QoS or retain flag it says it does not support.",
		Why:     "The client counts on a Will that will not be published as it asked.",
		Cause:   "The broker applies its limits to PUBLISH and not to the Will.",
		Fix:     "Refuse the CONNECT with 0x9B or 0x9A.",
	},
	cites: []clause{citeWillQoSLimit, citeWillRetained},
	checks: []check{onConnack(onlyV5, func(x *inspection, asked *hello) {
		if x.code != 0 || !asked.flags.Will() {
			return
		}
		list, qos := &x.packet.Properties, asked.flags.WillQoS()
		if limit := list.Number(decode.MaximumQoS, 2); uint32(qos) > limit && qos < 3 {
			x.certain(citeWillQoSLimit, "CONNACK accepts a Will of QoS %d and announces a Maximum QoS of %d", qos, limit)
		}
		if asked.flags.WillRetain() && list.Number(decode.RetainAvailable, 1) == 0 {
			x.certain(citeWillRetained, "CONNACK accepts a retained Will and announces that retain is not available")
		}
	})},
})

var _ = register(rule{
	Rule: Rule{
		ID: "unrequested-information", Severity: Low,
		Summary: "The broker sends Response Information or problem information that the client did not want.",
		Why:     "A small client may have no room for it, and may close the connection.",
		Cause:   "The broker ignores Request Response Information or Request Problem Information.",
		Fix:     "Keep both properties of CONNECT, and leave out what they decline.",
	},
	cites: []clause{citeResponseInfo, citeProblemInfo},
	checks: []check{
		{on: on(decode.Connack), from: brokerOnly, when: withProperties, run: func(x *inspection) {
			if t := x.terms(); t != nil && !t.has(wantsResponseInfo) && x.packet.Properties.Has(decode.ResponseInformation) {
				x.certain(citeResponseInfo, "CONNACK has Response Information that CONNECT did not request")
			}
		}},
		{
			on:   on(decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp, decode.Suback, decode.Unsuback, decode.Auth),
			from: brokerOnly, when: withProperties, run: func(x *inspection) {
				list := &x.packet.Properties
				if t := x.terms(); t != nil && t.has(noProblemInfo) && (list.Has(decode.ReasonString) || list.Has(decode.UserProperty)) {
					x.certain(citeProblemInfo, "%s has a Reason String or User Property, though CONNECT declined problem information", x.label())
				}
			},
		},
	},
})

var _ = register(rule{
	Rule: Rule{
		ID: "late-session-expiry", Severity: Medium,
		Summary: "DISCONNECT sets a Session Expiry Interval, though that of CONNECT was 0.",
		Why:     "The DISCONNECT does not count: the session ends all the same, and the Will is published.",
		Cause:   "The client decides only at the end that it wants to keep its session.",
		Fix:     "Ask for an interval above 0 in CONNECT. DISCONNECT may then change it.",
	},
	cites: []clause{citeLateExpiry},
	checks: []check{{on: on(decode.Disconnect), from: clientOnly, when: withProperties, run: func(x *inspection) {
		expiry := x.packet.Properties.Number(decode.SessionExpiry, 0)
		if t := x.terms(); t != nil && !t.has(lasting) && expiry != 0 {
			x.certain(citeLateExpiry, "DISCONNECT sets a Session Expiry Interval of %ds, though that of CONNECT was 0", expiry)
		}
	}}},
})
