package checks

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

var (
	citeProtocolName  = catalog.Both("MQTT-3.1.2-1")
	citeProtocolLevel = catalog.Both("MQTT-3.1.2-2")
	citeReservedBit   = catalog.Both("MQTT-3.1.2-3")
	citeWillQoS3      = catalog.Clause{V311: "MQTT-3.1.2-14", V5: "MQTT-3.1.2-12"}
	citeNoWill        = catalog.Clause{V311: "MQTT-3.1.2-11"}
	citeNoWillQoS     = catalog.Clause{V311: "MQTT-3.1.2-13", V5: "MQTT-3.1.2-11"}
	citeNoWillRetain  = catalog.Clause{V311: "MQTT-3.1.2-15", V5: "MQTT-3.1.2-13"}
	citePasswordAlone = catalog.Clause{V311: "MQTT-3.1.2-22"}
	citeEmptyID       = catalog.Clause{V311: "MQTT-3.1.3-7"}

	citeHasClientID = catalog.Both("MQTT-3.1.3-3")
	citeHasWill     = catalog.Both("MQTT-3.1.2-9")
	citeHasUsername = catalog.Clause{V311: "MQTT-3.1.2-19", V5: "MQTT-3.1.2-17"}
	citeHasPassword = catalog.Clause{V311: "MQTT-3.1.2-21", V5: "MQTT-3.1.2-19"}
	citeNoUsername  = catalog.Clause{V311: "MQTT-3.1.2-18", V5: "MQTT-3.1.2-16"}
	citeNoPassword  = catalog.Clause{V311: "MQTT-3.1.2-20", V5: "MQTT-3.1.2-18"}
	citeFieldOrder  = catalog.Both("MQTT-3.1.3-1")

	citeAnnouncedField = map[decode.Field]catalog.Clause{
		decode.FieldClientID: citeHasClientID, decode.FieldUsername: citeHasUsername, decode.FieldPassword: citeHasPassword,
		decode.FieldWillProperties: citeHasWill, decode.FieldWillTopic: citeHasWill, decode.FieldWillPayload: citeHasWill,
	}
)

// onConnect is a check of a client's CONNECT. No versions selects all.
func onConnect(versions []decode.Version, run func(*Inspection, *decode.ConnectFields)) check {
	return check{on: on(decode.Connect), versions: versions, from: clientOnly, run: func(x *Inspection) { run(x, &x.Decoded.Connect) }}
}

func onUnreadableConnect(run func(*Inspection, decode.Fault)) check {
	return check{on: on(decode.Connect), from: clientOnly, when: unreadable, run: func(x *Inspection) { run(x, x.Decoded.Fault) }}
}

var unknownProtocolRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "unknown-protocol", Severity: catalog.Medium,
		Summary: "CONNECT has a protocol name or level that no version of MQTT has.",
		Why:     "The broker refuses it. Under an unknown level nothing can be read, so that takes the action of malformed-packet.",
		Cause:   "The level was raised and the name left at MQIsdp, or the reverse.",
		Fix:     "Send MQTT with level 4 or 5, or MQIsdp with level 3.",
		Cites:   []catalog.Clause{citeProtocolName, {V311: citeProtocolLevel.V311}},
	},
	checks: []check{
		onConnect(nil, func(x *Inspection, f *decode.ConnectFields) {
			want := "MQTT"
			if x.Decoded.Version == decode.V31 {
				want = "MQIsdp"
			}
			if string(f.ProtocolName) != want {
				x.certain(citeProtocolName, "CONNECT names the protocol %.16q, where its level calls for %q", packet.Cut(f.ProtocolName, packet.MaxText), want)
			}
		}),
		onUnreadableConnect(func(x *Inspection, fault decode.Fault) {
			if f := &x.Decoded.Connect; fault.Code == decode.UnknownProtocol {
				x.certain(catalog.Clause{V311: citeProtocolLevel.V311, V5: citeProtocolName.V5}, "CONNECT asks for level %d of the protocol %.16q", f.Level, packet.Cut(f.ProtocolName, packet.MaxText))
			}
		}),
	},
}

var connectReservedFlagRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "connect-reserved-flag", Severity: catalog.Medium,
		Summary: "Bit 0 of the connect flags is set.",
		Why:     "The broker must close the connection.",
		Cause:   "The clean flag is written to bit 0 instead of bit 1, or the byte is not initialised.",
		Fix:     "Build the flags from zero, and leave bit 0 clear.",
		Cites:   []catalog.Clause{citeReservedBit},
	},
	checks: []check{onConnect(sinceV311, func(x *Inspection, f *decode.ConnectFields) {
		if f.Flags.Reserved() {
			x.certain(citeReservedBit, "CONNECT has the reserved bit set in its flags, 0x%02X", f.Flags)
		}
	})},
}

var willFlagsRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "will-flags", Severity: catalog.Medium,
		Summary: "CONNECT has Will QoS 3, or has Will QoS or Will Retain without a Will.",
		Why:     "A strict broker closes the connection.",
		Cause:   "The Will's options are written whether or not a Will is set.",
		Fix:     "Write Will QoS, from 0 to 2, and Will Retain only together with the Will Flag.",
		Cites:   []catalog.Clause{citeWillQoS3, citeNoWill, citeNoWillQoS, citeNoWillRetain},
	},
	checks: []check{onConnect(nil, judgeWillFlags)},
}

func judgeWillFlags(x *Inspection, f *decode.ConnectFields) {
	qos, retain := f.Flags.WillQoS(), f.Flags.WillRetain()
	switch {
	case f.Flags.Will() && qos == 3:
		x.certain(citeWillQoS3, "CONNECT has Will QoS 3")
	case f.Flags.Will() || x.Decoded.Version == decode.V31:
	case qos != 0 && retain:
		x.certain(citeNoWillQoS.And(citeNoWillRetain).And(citeNoWill), "CONNECT has Will QoS %d and Will Retain, but no Will", qos)
	case qos != 0:
		x.certain(citeNoWillQoS.And(citeNoWill), "CONNECT has Will QoS %d, but no Will", qos)
	case retain:
		x.certain(citeNoWillRetain.And(citeNoWill), "CONNECT has Will Retain, but no Will")
	}
}

var passwordWithoutUsernameRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "password-without-username", Severity: catalog.Medium,
		Summary: "A CONNECT before MQTT 5 has a password and no user name.",
		Why:     "The broker may close the connection, or treat the client as anonymous.",
		Cause:   "A token is sent as the password, which only MQTT 5 allows alone.",
		Fix:     "Send a user name too, even an empty one.",
		Cites:   []catalog.Clause{citePasswordAlone},
	},
	checks: []check{onConnect(beforeV5, func(x *Inspection, f *decode.ConnectFields) {
		if f.Flags.Password() && !f.Flags.Username() {
			x.certain(citePasswordAlone, "CONNECT has the password flag without the user name flag")
		}
	})},
}

var emptyClientIDRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "empty-client-id", Severity: catalog.Medium,
		Summary: "A client has no identifier, and asks for a lasting session in MQTT 3.1.1 or speaks MQTT 3.1.",
		Why:     "Such a session could never be found again, so the broker refuses the client.",
		Cause:   "The identifier was never provisioned, or is read before the serial number is available.",
		Fix:     "Give the device a lasting identifier of its own, or use a clean session in MQTT 3.1.1.",
		Cites:   []catalog.Clause{citeEmptyID},
	},
	checks: []check{onConnect(beforeV5, func(x *Inspection, f *decode.ConnectFields) {
		switch {
		case len(f.ClientID) > 0:
		case x.Decoded.Version == decode.V31:
			x.certain(citeEmptyID, "CONNECT has an empty client identifier, which MQTT 3.1 does not allow")
		case !f.Flags.Clean():
			x.certain(citeEmptyID, "CONNECT asks for a lasting session under an empty client identifier")
		}
	})},
}

var connectPayloadRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "connect-payload", Severity: catalog.High,
		Summary: "The fields of a CONNECT are not those that its flags announce.",
		Why:     "The packet cannot be read, so it takes the action of malformed-packet.",
		Cause:   "The flags and the payload are decided apart, and disagree about an empty Will, user name or password.",
		Fix:     "Set each flag where its field is written. An empty field still has its two length bytes.",
		Cites:   []catalog.Clause{citeHasClientID, citeHasWill, citeHasUsername, citeHasPassword, citeNoWill, citeNoUsername, citeNoPassword, citeFieldOrder},
	},
	checks: []check{onUnreadableConnect(func(x *Inspection, fault decode.Fault) {
		if cited, announced := citeAnnouncedField[fault.Field]; announced && fault.Code == decode.Missing {
			x.certain(cited.And(citeFieldOrder), "CONNECT ends where its %s should start", fault.Field)
		}
		if cited := citeUnannounced(x.Decoded.Connect.Flags); fault.Code == decode.Surplus && cited != (catalog.Clause{}) {
			x.certain(cited.And(citeFieldOrder), "CONNECT has %d bytes more than its flags announce", x.Decoded.Size-fault.Offset)
		}
	})},
}

// citeUnannounced cites every field that surplus bytes could be.
func citeUnannounced(flags decode.ConnectFlags) (cited catalog.Clause) {
	if !flags.Will() {
		cited = cited.And(citeNoWill)
	}
	if !flags.Username() {
		cited = cited.And(citeNoUsername)
	}
	if !flags.Password() {
		cited = cited.And(citeNoPassword)
	}
	return cited
}
