package rules

import "github.com/mqttwarden/mqttwarden/decode"

var (
	citeProtocolName  = both("MQTT-3.1.2-1")
	citeProtocolLevel = both("MQTT-3.1.2-2")
	citeReservedBit   = both("MQTT-3.1.2-3")
	citeWillQoS3      = clause{"MQTT-3.1.2-14", "MQTT-3.1.2-12"}
	citeNoWill        = clause{v311: "MQTT-3.1.2-11"}
	citeNoWillQoS     = clause{"MQTT-3.1.2-13", "MQTT-3.1.2-11"}
	citeNoWillRetain  = clause{"MQTT-3.1.2-15", "MQTT-3.1.2-13"}
	citePasswordAlone = clause{v311: "MQTT-3.1.2-22"}
	citeEmptyID       = clause{v311: "MQTT-3.1.3-7"}

	citeHasClientID = both("MQTT-3.1.3-3")
	citeHasWill     = both("MQTT-3.1.2-9")
	citeHasUsername = clause{"MQTT-3.1.2-19", "MQTT-3.1.2-17"}
	citeHasPassword = clause{"MQTT-3.1.2-21", "MQTT-3.1.2-19"}
	citeNoUsername  = clause{"MQTT-3.1.2-18", "MQTT-3.1.2-16"}
	citeNoPassword  = clause{"MQTT-3.1.2-20", "MQTT-3.1.2-18"}
	citeFieldOrder  = both("MQTT-3.1.3-1")

	citeAnnouncedField = map[decode.Field]clause{
		decode.FieldClientID: citeHasClientID, decode.FieldUsername: citeHasUsername, decode.FieldPassword: citeHasPassword,
		decode.FieldWillProperties: citeHasWill, decode.FieldWillTopic: citeHasWill, decode.FieldWillPayload: citeHasWill,
	}
)

var beforeV5 = []decode.Version{decode.V31, decode.V311}

// onConnect is a check of a client's CONNECT. No versions selects all.
func onConnect(versions []decode.Version, run func(*inspection, *decode.ConnectFields)) check {
	return check{on: on(decode.Connect), versions: versions, from: clientOnly, run: func(x *inspection) { run(x, &x.packet.Connect) }}
}

func onUnreadableConnect(run func(*inspection, decode.Fault)) check {
	return check{on: on(decode.Connect), from: clientOnly, when: unreadable, run: func(x *inspection) { run(x, x.packet.Fault) }}
}

var _ = register(rule{
	Rule: Rule{
		ID: "unknown-protocol", Severity: Medium,
		Summary: "CONNECT has a protocol name or level that no version of MQTT has.",
		Why:     "The broker refuses it. Under an unknown level nothing can be read, so that takes the action of malformed-packet.",
		Cause:   "The level was raised and the name left at MQIsdp, or the reverse.",
		Fix:     "Send MQTT with level 4 or 5, or MQIsdp with level 3.",
	},
	cites: []clause{citeProtocolName, {v311: citeProtocolLevel.v311}},
	checks: []check{
		onConnect(nil, func(x *inspection, f *decode.ConnectFields) {
			want := "MQTT"
			if x.packet.Version == decode.V31 {
				want = "MQIsdp"
			}
			if string(f.ProtocolName) != want {
				x.certain(citeProtocolName, "CONNECT names the protocol %.16q, where its level calls for %q", f.ProtocolName, want)
			}
		}),
		onUnreadableConnect(func(x *inspection, fault decode.Fault) {
			if f := &x.packet.Connect; fault.Code == decode.UnknownProtocol {
				x.certain(clause{citeProtocolLevel.v311, citeProtocolName.v5}, "CONNECT asks for level %d of the protocol %.16q", f.Level, f.ProtocolName)
			}
		}),
	},
})

var _ = register(rule{
	Rule: Rule{
		ID: "connect-reserved-flag", Severity: Medium,
		Summary: "Bit 0 of the connect flags is set.",
		Why:     "The broker must close the connection.",
		Cause:   "The clean flag is written to bit 0 instead of bit 1, or the byte is not initialised.",
		Fix:     "Build the flags from zero, and leave bit 0 clear.",
	},
	cites: []clause{citeReservedBit},
	checks: []check{onConnect(sinceV311, func(x *inspection, f *decode.ConnectFields) {
		if f.Flags.Reserved() {
			x.certain(citeReservedBit, "CONNECT has the reserved bit set in its flags, 0x%02X", f.Flags)
		}
	})},
})

var _ = register(rule{
	Rule: Rule{
		ID: "will-flags", Severity: Medium,
		Summary: "CONNECT has Will QoS 3, or has Will QoS or Will Retain without a Will.",
		Why:     "A strict broker closes the connection.",
		Cause:   "The Will's options are written whether or not a Will is set.",
		Fix:     "Write Will QoS, from 0 to 2, and Will Retain only together with the Will Flag.",
	},
	cites:  []clause{citeWillQoS3, citeNoWill, citeNoWillQoS, citeNoWillRetain},
	checks: []check{onConnect(nil, judgeWillFlags)},
})

func judgeWillFlags(x *inspection, f *decode.ConnectFields) {
	qos, retain := f.Flags.WillQoS(), f.Flags.WillRetain()
	switch {
	case f.Flags.Will() && qos == 3:
		x.certain(citeWillQoS3, "CONNECT has Will QoS 3")
	case f.Flags.Will() || x.packet.Version == decode.V31:
	case qos != 0 && retain:
		x.certain(citeNoWillQoS.and(citeNoWillRetain).and(citeNoWill), "CONNECT has Will QoS %d and Will Retain, but no Will", qos)
	case qos != 0:
		x.certain(citeNoWillQoS.and(citeNoWill), "CONNECT has Will QoS %d, but no Will", qos)
	case retain:
		x.certain(citeNoWillRetain.and(citeNoWill), "CONNECT has Will Retain, but no Will")
	}
}

var _ = register(rule{
	Rule: Rule{
		ID: "password-without-username", Severity: Medium,
		Summary: "A CONNECT before MQTT 5 has a password and no user name.",
		Why:     "The broker may close the connection, or treat the client as anonymous.",
		Cause:   "A token is sent as the password, which only MQTT 5 allows alone.",
		Fix:     "Send a user name too, even an empty one.",
	},
	cites: []clause{citePasswordAlone},
	checks: []check{onConnect(beforeV5, func(x *inspection, f *decode.ConnectFields) {
		if f.Flags.Password() && !f.Flags.Username() {
			x.certain(citePasswordAlone, "CONNECT has the password flag without the user name flag")
		}
	})},
})

var _ = register(rule{
	Rule: Rule{
		ID: "empty-client-id", Severity: Medium,
		Summary: "A client has no identifier, and asks for a lasting session in MQTT 3.1.1 or speaks MQTT 3.1.",
		Why:     "Such a session could never be found again, so the broker refuses the client.",
		Cause:   "The identifier was never provisioned, or is read before the serial number is available.",
		Fix:     "Give the device a lasting identifier of its own, or use a clean session in MQTT 3.1.1.",
	},
	cites: []clause{citeEmptyID},
	checks: []check{onConnect(beforeV5, func(x *inspection, f *decode.ConnectFields) {
		switch {
		case len(f.ClientID) > 0:
		case x.packet.Version == decode.V31:
			x.certain(citeEmptyID, "CONNECT has an empty client identifier, which MQTT 3.1 does not allow")
		case !f.Flags.Clean():
			x.certain(citeEmptyID, "CONNECT asks for a lasting session under an empty client identifier")
		}
	})},
})

var _ = register(rule{
	Rule: Rule{
		ID: "connect-payload", Severity: High,
		Summary: "The fields of a CONNECT are not those that its flags announce.",
		Why:     "The packet cannot be read, so it takes the action of malformed-packet.",
		Cause:   "The flags and the payload are decided apart, and disagree about an empty Will, user name or password.",
		Fix:     "Set each flag where its field is written. An empty field still has its two length bytes.",
	},
	cites: []clause{citeHasClientID, citeHasWill, citeHasUsername, citeHasPassword, citeNoWill, citeNoUsername, citeNoPassword, citeFieldOrder},
	checks: []check{onUnreadableConnect(func(x *inspection, fault decode.Fault) {
		if cited, announced := citeAnnouncedField[fault.Field]; announced && fault.Code == decode.Missing {
			x.certain(cited.and(citeFieldOrder), "CONNECT ends where its %s should start", fault.Field)
		}
		if cited := citeUnannounced(x.packet.Connect.Flags); fault.Code == decode.Surplus && cited != (clause{}) {
			x.certain(cited.and(citeFieldOrder), "CONNECT has %d bytes more than its flags announce", x.packet.Size-fault.Offset)
		}
	})},
})

// citeUnannounced cites every field that surplus bytes could be.
func citeUnannounced(flags decode.ConnectFlags) (cited clause) {
	if !flags.Will() {
		cited = cited.and(citeNoWill)
	}
	if !flags.Username() {
		cited = cited.and(citeNoUsername)
	}
	if !flags.Password() {
		cited = cited.and(citeNoPassword)
	}
	return cited
}

// A field that overruns may be any of them, out of its order.
var _ = malformedPacket.extend([]clause{citeFieldOrder, citeHasClientID, citeHasWill, citeHasUsername, citeHasPassword},
	onUnreadableConnect(func(x *inspection, fault decode.Fault) {
		if cited, announced := citeAnnouncedField[fault.Field]; announced && fault.Code == decode.Truncated {
			x.certain(citeFieldOrder.and(cited).and(packetSection(decode.Connect)), "CONNECT cannot be read: %s", fault)
		}
	}))
