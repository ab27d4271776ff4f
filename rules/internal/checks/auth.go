package checks

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var (
	citeDataAlone    = catalog.Clause{V5: "3.1.2.11.10"}
	citeNoMethod     = catalog.BySender{{V5: "MQTT-4.12.0-7"}, {V5: "MQTT-4.12.0-6"}}
	citeSameMethod   = catalog.Clause{V5: "MQTT-4.12.0-5"}
	citeAuthMethod   = catalog.Clause{V5: "3.15"}
	citeAuthLacks    = catalog.Clause{V5: "3.15.2.2.2"}
	citeReauth       = catalog.Clause{V5: "MQTT-4.12.1-1"}
	citeAwaitConnack = catalog.Clause{V5: "MQTT-3.1.2-30"}
	citeContinue     = catalog.BySender{{V5: "MQTT-4.12.0-3"}, {V5: "MQTT-4.12.0-2"}}
)

func (x *Inspection) authMethod() uint64 { return x.conn.AuthMethod(&x.Decoded.Properties) }

var authMethodRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "auth-method", Severity: catalog.High,
		Summary: "Enhanced authentication is used without the Authentication Method of CONNECT.",
		Why:     "The two sides may not agree on what was proved. A broker that leaves the method out may not have checked it.",
		Cause:   "The method is written only in the first packet, or the broker ignores a method that it does not know.",
		Fix:     "Name the method in CONNECT, and repeat it in every AUTH and in a successful CONNACK. Refuse an unknown one with 0x8C.",
		Cites:   append(catalog.Flatten(citeNoMethod), citeDataAlone, citeSameMethod, citeAuthMethod, citeAuthLacks, citeReauth),
	},
	checks: []check{
		{on: on(decode.Connect), from: clientOnly, when: withProperties, run: func(x *Inspection) {
			if list := &x.Decoded.Properties; list.Has(decode.AuthData) && !list.Has(decode.AuthMethod) {
				x.certain(citeDataAlone, "CONNECT has Authentication Data but no Authentication Method")
			}
		}},
		onConnack(onlyV5, judgeConnackMethod),
		{on: on(decode.Auth), versions: onlyV5, run: judgeAuthMethod},
	},
}

func judgeConnackMethod(x *Inspection, _ state.ConnectInfo) {
	switch n, method := x.negotiated(), x.authMethod(); {
	case n == nil || method == n.Method() || n.EchoesMethod(packet.Broker, method):
	case n.Method() == 0:
		x.certain(citeNoMethod[packet.Broker], "CONNACK has an Authentication Method, though CONNECT had none")
	case x.Code == 0:
		x.certain(citeSameMethod, "CONNACK accepts the client without repeating its Authentication Method")
	}
}

func judgeAuthMethod(x *Inspection) {
	n, method := x.negotiated(), x.authMethod()
	switch {
	case n != nil && n.Method() == 0:
		if !n.AnswersAuth(x.From) {
			x.certain(citeNoMethod[x.From].And(citeAuthMethod), "the %s sent AUTH, though CONNECT had no Authentication Method", x.From)
		}
	case x.Decoded.Remaining == 0:
		// The standard offers this short form of success, which has no room for the method. From a
		// client its code is the fault.
		if x.From == packet.Broker {
			x.suspect(citeAuthLacks.And(citeSameMethod), "an empty AUTH does not repeat the Authentication Method")
		}
	case method == 0:
		x.certain(citeAuthLacks.And(citeSameMethod), "AUTH has no Authentication Method")
	case n == nil || method == n.Method() || n.EchoesMethod(x.From, method):
	case x.Code == packet.ReasonReauthenticate:
		x.certain(citeReauth.And(citeSameMethod).And(citeAuthMethod), "re-authentication uses another method than CONNECT")
	default:
		x.certain(citeSameMethod.And(citeAuthMethod), "AUTH has another Authentication Method than CONNECT")
	}
}

var authSequenceRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "auth-sequence", Severity: catalog.Medium,
		Summary: "A packet is out of turn in enhanced authentication.",
		Why:     "The exchange stalls or fails, and a broker may act on packets from a client that has proved nothing yet.",
		Cause:   "The send queue opens with the socket instead of with CONNACK, or the reason codes of AUTH are mixed up.",
		Fix:     "Send only AUTH until CONNACK. Continue an exchange with 0x18, and start a later one with 0x19.",
		Cites:   append(catalog.Flatten(citeContinue), citeAwaitConnack, citeReauth),
	},
	checks: []check{
		{
			on:       on(decode.Publish, decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp, decode.Subscribe, decode.Unsubscribe, decode.Pingreq),
			versions: onlyV5, from: clientOnly, when: framed, run: func(x *Inspection) {
				if !x.BeforeConnack {
					return
				}
				if n := x.negotiated(); n != nil && n.Method() != 0 && x.reporter.FirstReport(state.OnceSentDuringAuth) {
					x.certain(citeAwaitConnack, "%s was sent before authentication ended with CONNACK", x.Label())
				}
			},
		},
		{on: on(decode.Auth), versions: onlyV5, run: judgeAuthTurn},
	},
}

func judgeAuthTurn(x *Inspection) {
	n := x.negotiated()
	if n == nil || n.Method() == 0 || x.conn.Is(state.AnyGap) || !x.mayUse(x.Code) {
		return
	}
	switch {
	case x.BeforeConnack && x.Code == 0:
		x.certain(citeContinue[packet.Broker], "the broker sent AUTH with success, where only CONNACK may end the exchange")
	case x.Code == packet.ReasonReauthenticate && n.Auth() == state.AuthChallenged:
		// After CONNACK it may be a new start that crossed the challenge.
		x.report(catalog.CertainIf(x.BeforeConnack), citeContinue[packet.Client], nil, "the client answered a challenge with 0x19 instead of 0x18")
	case x.Code == packet.ReasonReauthenticate && x.BeforeConnack:
		x.certain(citeReauth, "the client started re-authentication before CONNACK")
	case x.From == packet.Client && x.Code == packet.ReasonContinueAuth && n.Auth() == state.AuthIdle && x.conn.Phase() == state.Accepted:
		x.suspect(citeReauth, "the client started re-authentication with 0x18 instead of 0x19")
	}
}
