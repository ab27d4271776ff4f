package rules

import (
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/decode"
)

const (
	refusedIdentifier = 0x02
	lastRefusal       = 0x05

	reasonNoSubscription     = 0x11
	reasonContinueAuth       = 0x18
	reasonReauthenticate     = 0x19
	firstErrorCode           = 0x80
	reasonMalformed          = 0x81
	reasonProtocolError      = 0x82
	reasonUnsupportedVersion = 0x84
	reasonBadIdentifier      = 0x85
	reasonKeepAliveTimeout   = 0x8D
	reasonTakenOver          = 0x8E
	reasonTopicInvalid       = 0x90
	reasonOverReceiveMaximum = 0x93
	reasonAliasInvalid       = 0x94
	reasonTooLarge           = 0x95
	reasonBadPayload         = 0x99
	reasonNoRetain           = 0x9A
	reasonNoQoS              = 0x9B
)

const (
	publishAckCodes = "\x00\x80\x83\x87\x90\x91\x97\x99"
	releaseCodes    = "\x00\x92"
	// The standard contradicts itself on 0x8C and 0x9B, so either side may send them.
	disconnectCodes = "\x00\x80\x81\x82\x83\x8c\x90\x93\x94\x95\x96\x97\x98\x99\x9b"
)

// reasonCodes lists the MQTT 5 codes that each Side may send in a packet.
var reasonCodes = [decode.Auth + 1][2]string{
	decode.Connack:    {Broker: "\x00\x80\x81\x82\x83\x84\x85\x86\x87\x88\x89\x8a\x8c\x90\x95\x97\x99\x9a\x9b\x9c\x9d\x9f"},
	decode.Puback:     {publishAckCodes, publishAckCodes + "\x10"},
	decode.Pubrec:     {publishAckCodes, publishAckCodes + "\x10"},
	decode.Pubrel:     {releaseCodes, releaseCodes},
	decode.Pubcomp:    {releaseCodes, releaseCodes},
	decode.Suback:     {Broker: "\x00\x01\x02\x80\x83\x87\x8f\x91\x97\x9e\xa1\xa2"},
	decode.Unsuback:   {Broker: "\x00\x11\x80\x83\x87\x8f\x91"},
	decode.Disconnect: {disconnectCodes + "\x04", disconnectCodes + "\x87\x89\x8b\x8d\x8e\x8f\x9a\x9c\x9d\x9e\x9f\xa0\xa1\xa2"},
	decode.Auth:       {"\x18\x19", "\x00\x18"},
}

var citeCodes = map[decode.Type]clause{
	decode.Connack:    {"MQTT-3.2.2-6", "MQTT-3.2.2-8"},
	decode.Puback:     {v5: "MQTT-3.4.2-1"},
	decode.Pubrec:     {v5: "MQTT-3.5.2-1"},
	decode.Pubrel:     {v5: "MQTT-3.6.2-1"},
	decode.Pubcomp:    {v5: "MQTT-3.7.2-1"},
	decode.Suback:     both("MQTT-3.9.3-2"),
	decode.Unsuback:   {v5: "MQTT-3.11.3-2"},
	decode.Disconnect: {v5: "MQTT-3.14.2-1"},
	decode.Auth:       {v5: "MQTT-3.15.2-1"},
}

var _ = register(rule{
	Rule: Rule{
		ID: "reason-code", Severity: Medium,
		Summary: "A packet has a reason or return code that is not defined for it, or not for its sender.",
		Why:     "The receiver cannot tell success from failure, or closes the connection.",
		Cause:   "An internal error number goes on the wire, or a code of one version or packet is used in another.",
		Fix:     "Map each outcome to a code from the table of that packet and version; 0x80 is the general failure.",
	},
	cites: append(inTypeOrder(citeCodes), citeContinue[:]...),
	checks: []check{
		{on: on(decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp, decode.Disconnect), versions: onlyV5, run: func(x *inspection) {
			if x.code != 0 && !x.mayUse(x.code) {
				x.reportCode(x.code, clause{})
			}
		}},
		{on: on(decode.Auth), versions: onlyV5, run: judgeAuthCode},
		onConnack(allKnown, judgeConnackCode),
		{on: on(decode.Suback, decode.Unsuback), versions: allKnown, from: brokerOnly, run: judgeRequestCodes},
	},
})

func (x *inspection) mayUse(code uint8) bool {
	return strings.IndexByte(reasonCodes[x.kind][x.from], code) >= 0
}

func (x *inspection) reportCode(code uint8, also clause) {
	x.report(Certain, citeCodes[x.kind].and(also), details{"reason_code": fmt.Sprintf("0x%02X", code)},
		"%s has the code 0x%02X, which a %s may not use there", x.label(), code, x.from)
}

func judgeAuthCode(x *inspection) {
	switch t := x.terms(); {
	case x.mayUse(x.code):
	case t != nil && t.method == 0:
		// The whole packet is out of place, which auth-method reports.
	case t != nil && (x.from == Broker || t.auth == authChallenged):
		x.reportCode(x.code, citeContinue[x.from])
	default:
		x.reportCode(x.code, clause{})
	}
}

// judgeConnackCode lets a broker refuse the client's version in its own.
func judgeConnackCode(x *inspection, asked *hello) {
	legal := x.code <= lastRefusal || x.code == reasonUnsupportedVersion
	if asked.version == decode.V5 && x.packet.Version == decode.V5 {
		legal = x.mayUse(x.code)
	}
	if !legal {
		x.reportCode(x.code, clause{})
	}
}

func judgeRequestCodes(x *inspection) {
	r := x.answeredRequest()
	countWork(len(x.packet.Codes))
	for i, code := range x.packet.Codes {
		legal := code&optionQoS != optionQoS
		switch x.packet.Version {
		case decode.V5:
			legal = x.mayUse(code)
		case decode.V311:
			legal = code <= 2 || code == firstErrorCode
		default:
		}
		if legal {
			continue
		}
		// The echo of an illegal request is no new fault.
		if r == nil || r.filters[i].options != code || code&optionQoS != optionQoS {
			x.reportCode(code, clause{})
			return
		}
	}
}
