package checks

import (
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

const (
	publishAckCodes = "\x00\x80\x83\x87\x90\x91\x97\x99"
	releaseCodes    = "\x00\x92"
	// The standard contradicts itself on 0x8C and 0x9B, so either side may send them.
	disconnectCodes = "\x00\x80\x81\x82\x83\x8c\x90\x93\x94\x95\x96\x97\x98\x99\x9b"
)

// reasonCodes lists the MQTT 5 codes that each Side may send in a packet.
var reasonCodes = [decode.Auth + 1][2]string{
	decode.Connack:    {packet.Broker: "\x00\x80\x81\x82\x83\x84\x85\x86\x87\x88\x89\x8a\x8c\x90\x95\x97\x99\x9a\x9b\x9c\x9d\x9f"},
	decode.Puback:     {publishAckCodes, publishAckCodes + "\x10"},
	decode.Pubrec:     {publishAckCodes, publishAckCodes + "\x10"},
	decode.Pubrel:     {releaseCodes, releaseCodes},
	decode.Pubcomp:    {releaseCodes, releaseCodes},
	decode.Suback:     {packet.Broker: "\x00\x01\x02\x80\x83\x87\x8f\x91\x97\x9e\xa1\xa2"},
	decode.Unsuback:   {packet.Broker: "\x00\x11\x80\x83\x87\x8f\x91"},
	decode.Disconnect: {disconnectCodes + "\x04", disconnectCodes + "\x87\x89\x8b\x8d\x8e\x8f\x9a\x9c\x9d\x9e\x9f\xa0\xa1\xa2"},
	decode.Auth:       {"\x18\x19", "\x00\x18"},
}

var citeCodes = map[decode.Type]catalog.Clause{
	decode.Connack:    {V311: "MQTT-3.2.2-6", V5: "MQTT-3.2.2-8"},
	decode.Puback:     {V5: "MQTT-3.4.2-1"},
	decode.Pubrec:     {V5: "MQTT-3.5.2-1"},
	decode.Pubrel:     {V5: "MQTT-3.6.2-1"},
	decode.Pubcomp:    {V5: "MQTT-3.7.2-1"},
	decode.Suback:     catalog.Both("MQTT-3.9.3-2"),
	decode.Unsuback:   {V5: "MQTT-3.11.3-2"},
	decode.Disconnect: {V5: "MQTT-3.14.2-1"},
	decode.Auth:       {V5: "MQTT-3.15.2-1"},
}

var reasonCodeRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "reason-code", Severity: catalog.Medium,
		Summary: "A packet has a reason or return code that is not defined for it, or not for its sender.",
		Why:     "The receiver cannot tell success from failure, or closes the connection.",
		Cause:   "An internal error number goes on the wire, or a code of one version or packet is used in another.",
		Fix:     "Map each outcome to a code from the table of that packet and version; 0x80 is the general failure.",
		Cites:   append(catalog.InTypeOrder(citeCodes), citeContinue[:]...),
	},
	checks: []check{
		{on: on(decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp, decode.Disconnect), versions: onlyV5, run: func(x *Inspection) {
			if x.Code != 0 && !x.mayUse(x.Code) {
				x.reportCode(x.Code, catalog.Clause{})
			}
		}},
		{on: on(decode.Auth), versions: onlyV5, run: judgeAuthCode},
		onConnack(allKnown, judgeConnackCode),
		{on: on(decode.Suback, decode.Unsuback), versions: allKnown, from: brokerOnly, run: judgeRequestCodes},
	},
}

func (x *Inspection) mayUse(code uint8) bool {
	return strings.IndexByte(reasonCodes[x.Kind][x.From], code) >= 0
}

func (x *Inspection) reportCode(code uint8, also catalog.Clause) {
	x.report(catalog.Certain, citeCodes[x.Kind].And(also), catalog.Details{"reason_code": fmt.Sprintf("0x%02X", code)},
		"%s has the code 0x%02X, which a %s may not use there", x.Label(), code, x.From)
}

func judgeAuthCode(x *Inspection) {
	switch n := x.negotiated(); {
	case x.mayUse(x.Code):
	case n != nil && n.Method() == 0:
		// The whole packet is out of place, which auth-method reports.
	case n != nil && (x.From == packet.Broker || n.Auth() == state.AuthChallenged):
		x.reportCode(x.Code, citeContinue[x.From])
	default:
		x.reportCode(x.Code, catalog.Clause{})
	}
}

// judgeConnackCode lets a broker refuse the client's version in its own.
func judgeConnackCode(x *Inspection, asked state.ConnectInfo) {
	legal := x.Code <= packet.LastRefusal || x.Code == packet.ReasonUnsupportedVersion
	if asked.Version == decode.V5 && x.Decoded.Version == decode.V5 {
		legal = x.mayUse(x.Code)
	}
	if !legal {
		x.reportCode(x.Code, catalog.Clause{})
	}
}

func judgeRequestCodes(x *Inspection) {
	r := x.conn.AnsweredRequest(&x.Current)
	work.Count(len(x.Decoded.Codes))
	for i, code := range x.Decoded.Codes {
		legal := code&packet.OptionQoS != packet.OptionQoS
		switch x.Decoded.Version {
		case decode.V5:
			legal = x.mayUse(code)
		case decode.V311:
			legal = code <= 2 || code == packet.FirstErrorCode
		default:
		}
		if legal {
			continue
		}
		// The echo of an illegal request is no new fault.
		if r == nil || r.Options(i) != code || code&packet.OptionQoS != packet.OptionQoS {
			x.reportCode(code, catalog.Clause{})
			return
		}
	}
}
