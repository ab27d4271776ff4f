package rules

import "github.com/mqttwarden/mqttwarden/decode"

var (
	citeDataAlone    = clause{v5: "3.1.2.11.10"}
	citeNoMethod     = bySender{{v5: "MQTT-4.12.0-7"}, {v5: "MQTT-4.12.0-6"}}
	citeSameMethod   = clause{v5: "MQTT-4.12.0-5"}
	citeAuthMethod   = clause{v5: "3.15"}
	citeAuthLacks    = clause{v5: "3.15.2.2.2"}
	citeReauth       = clause{v5: "MQTT-4.12.1-1"}
	citeAwaitConnack = clause{v5: "MQTT-3.1.2-30"}
	citeContinue     = bySender{{v5: "MQTT-4.12.0-3"}, {v5: "MQTT-4.12.0-2"}}
)

// authStage says whose turn it is in an exchange of AUTH packets.
type authStage uint8

const (
	authIdle authStage = iota
	authAsked
	authChallenged
)

// authMethod returns a hash of the packet's Authentication Method, which is 0 only if it has none.
func (x *inspection) authMethod() uint64 {
	method, ok := x.packet.Properties.Find(decode.AuthMethod)
	if !ok {
		return 0
	}
	return x.conn.engine.keyedHash(0, method.Value) | 1
}

var _ = observe(check{on: on(decode.Auth), versions: onlyV5, run: func(x *inspection) {
	t := x.conn.ownTerms()
	t.lastMethod = x.authMethod()
	switch {
	case x.from == Client:
		t.auth = authAsked
	case x.code == reasonContinueAuth:
		t.auth = authChallenged
	default:
		t.auth = authIdle
	}
}})

var _ = register(rule{
	Rule: Rule{
		ID: "auth-method", Severity: High,
		Summary: "Enhanced authentication is used without the Authentication Method of CONNECT.",
		Why:     "The two sides may not agree on what was proved. A broker that leaves the method out may not have checked it.",
		Cause:   "The method is written only in the first packet, or the broker ignores a method that it does not know.",
		Fix:     "Name the method in CONNECT, and repeat it in every AUTH and in a successful CONNACK. Refuse an unknown one with 0x8C.",
	},
	cites: append(flatten(citeNoMethod), citeDataAlone, citeSameMethod, citeAuthMethod, citeAuthLacks, citeReauth),
	checks: []check{
		{on: on(decode.Connect), from: clientOnly, when: withProperties, run: func(x *inspection) {
			if list := &x.packet.Properties; list.Has(decode.AuthData) && !list.Has(decode.AuthMethod) {
				x.certain(citeDataAlone, "CONNECT has Authentication Data but no Authentication Method")
			}
		}},
		onConnack(onlyV5, judgeConnackMethod),
		{on: on(decode.Auth), versions: onlyV5, run: judgeAuthMethod},
	},
})

// echoesMethod reports whether a packet only repeats the method of the AUTH that it answers.
func (t *terms) echoesMethod(from Side, method uint64) bool {
	return method != 0 && method == t.lastMethod && t.answers(from)
}

func (t *terms) answers(from Side) bool {
	return from == Client && t.auth == authChallenged || from == Broker && t.auth == authAsked
}

func judgeConnackMethod(x *inspection, _ *hello) {
	switch t, method := x.terms(), x.authMethod(); {
	case t == nil || method == t.method || t.echoesMethod(Broker, method):
	case t.method == 0:
		x.certain(citeNoMethod[Broker], "CONNACK has an Authentication Method, though CONNECT had none")
	case x.code == 0:
		x.certain(citeSameMethod, "CONNACK accepts the client without repeating its Authentication Method")
	}
}

func judgeAuthMethod(x *inspection) {
	t, method := x.terms(), x.authMethod()
	switch {
	case t != nil && t.method == 0:
		if !t.answers(x.from) {
			x.certain(citeNoMethod[x.from].and(citeAuthMethod), "the %s sent AUTH, though CONNECT had no Authentication Method", x.from)
		}
	case x.packet.Remaining == 0:
		// The standard offers this short form of success, which has no room for the method. From a
		// client its code is the fault.
		if x.from == Broker {
			x.suspect(citeAuthLacks.and(citeSameMethod), "an empty AUTH does not repeat the Authentication Method")
		}
	case method == 0:
		x.certain(citeAuthLacks.and(citeSameMethod), "AUTH has no Authentication Method")
	case t == nil || method == t.method || t.echoesMethod(x.from, method):
	case x.code == reasonReauthenticate:
		x.certain(citeReauth.and(citeSameMethod).and(citeAuthMethod), "re-authentication uses another method than CONNECT")
	default:
		x.certain(citeSameMethod.and(citeAuthMethod), "AUTH has another Authentication Method than CONNECT")
	}
}

var _ = register(rule{
	Rule: Rule{
		ID: "auth-sequence", Severity: Medium,
		Summary: "A packet is out of turn in enhanced authentication.",
		Why:     "The exchange stalls or fails, and a broker may act on packets from a client that has proved nothing yet.",
		Cause:   "The send queue opens with the socket instead of with CONNACK, or the reason codes of AUTH are mixed up.",
		Fix:     "Send only AUTH until CONNACK. Continue an exchange with 0x18, and start a later one with 0x19.",
	},
	cites: append(flatten(citeContinue), citeAwaitConnack, citeReauth),
	checks: []check{
		{
			on:       on(decode.Publish, decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp, decode.Subscribe, decode.Unsubscribe, decode.Pingreq),
			versions: onlyV5, from: clientOnly, when: framed, run: func(x *inspection) {
				if !x.early {
					return
				}
				if t := x.terms(); t != nil && t.method != 0 && x.conn.firstTime(toldImpatient) {
					x.certain(citeAwaitConnack, "%s was sent before authentication ended with CONNACK", x.label())
				}
			},
		},
		{on: on(decode.Auth), versions: onlyV5, run: judgeAuthTurn},
	},
})

func judgeAuthTurn(x *inspection) {
	t := x.terms()
	if t == nil || t.method == 0 || x.conn.is(blurred) || !x.mayUse(x.code) {
		return
	}
	switch {
	case x.early && x.code == 0:
		x.certain(citeContinue[Broker], "the broker sent AUTH with success, where only CONNACK may end the exchange")
	case x.code == reasonReauthenticate && t.auth == authChallenged:
		// After CONNACK it may be a new start that crossed the challenge.
		x.report(sureIf(x.early), citeContinue[Client], nil, "the client answered a challenge with 0x19 instead of 0x18")
	case x.code == reasonReauthenticate && x.early:
		x.certain(citeReauth, "the client started re-authentication before CONNACK")
	case x.from == Client && x.code == reasonContinueAuth && t.auth == authIdle && x.conn.phase == accepted:
		x.suspect(citeReauth, "the client started re-authentication with 0x18 instead of 0x19")
	}
}
