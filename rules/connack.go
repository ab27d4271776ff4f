package rules

import (
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citeConnackFirst    = clause{"MQTT-3.2.0-1 MQTT-3.1.4-4", "MQTT-3.2.0-1 MQTT-3.1.4-5"}
	citeDisconnectEarly = clause{"MQTT-3.2.0-1", "MQTT-3.14.0-1"}
	citeOneConnack      = clause{"3.2", "MQTT-3.2.0-2"}
	citeServedRefused   = clause{"MQTT-3.1.4-5", "MQTT-3.1.4-6"}
)

var connackNotFirst = register(rule{
	Rule: Rule{
		ID: "connack-not-first", Severity: High,
		Summary: "The broker sends something else before its CONNACK.",
		Why:     "The client does not yet know that it is accepted, and most libraries drop the connection.",
		Cause:   "The broker flushes a session's queue, or reports an error, before it has written CONNACK.",
		Fix:     "Write CONNACK first, and refuse a CONNECT with a CONNACK code, not with DISCONNECT.",
	},
	cites: []clause{citeConnackFirst, citeDisconnectEarly},
})

var unexpectedConnack = register(rule{
	Rule: Rule{
		ID: "unexpected-connack", Severity: Medium,
		Summary: "The broker sends a CONNACK that answers no CONNECT.",
		Why:     "A client may reset its session or its limits in mid-conversation.",
		Cause:   "An authentication hook and the broker's core both answer, or re-authentication ends with CONNACK.",
		Fix:     "Send one CONNACK on a connection, and end re-authentication with AUTH.",
	},
	cites: []clause{citeOneConnack},
})

var servedAfterRefusal = register(rule{
	Rule: Rule{
		ID: "served-after-refusal", Severity: Critical,
		Summary: "The broker goes on serving a client that it has refused.",
		Why:     "A client that failed authentication can publish or subscribe by sending packets right behind its CONNECT.",
		Cause:   "The broker keeps reading the socket's buffer after it has queued the refusal.",
		Fix:     "Discard all input from a refused client, and close the connection.",
	},
	cites: []clause{citeServedRefused, citeDisconnectEarly},
})

// brokerInTurn judges a CONNACK, or any packet from a broker that has not accepted the client. It
// reports whether the packet goes on to the checks.
func (x *inspection) brokerInTurn() bool {
	c := x.conn
	if x.kind == decode.Connack {
		return x.connackInTurn()
	}
	if c.phase == unseen || c.streams[Client].blind && c.phase == opening || !maySend(Broker, x.kind, c.version()) {
		return true
	}
	if x.kind == decode.Auth && c.renewing() {
		return true
	}
	if x.kind == decode.Disconnect && c.is(clientAtFault) {
		return true // the answer to a fault
	}
	cited := citeConnackFirst
	if c.phase == refused {
		cited = citeServedRefused
	}
	if x.kind == decode.Disconnect {
		cited = citeDisconnectEarly
	}
	switch {
	case c.phase == refused && c.once(toldServed):
		c.accuse(&x.event, charge{rule: servedAfterRefusal, cites: cited, message: fmt.Sprintf("the broker sent %s after refusing the client", x.label())})
	case c.phase != refused && x.kind != decode.Auth && c.once(toldConnackLate):
		c.accuse(&x.event, charge{rule: connackNotFirst, cites: cited, message: fmt.Sprintf("the broker sent %s before CONNACK", x.label())})
	}
	return true
}

// connackInTurn reports whether a CONNACK answers the first CONNECT or an allowed one.
func (x *inspection) connackInTurn() bool {
	c := x.conn
	switch {
	case c.phase == awaiting:
		return true
	case c.extra != nil && len(c.extra.later) > 0:
		if c.extra.later[0] != nil {
			return true
		}
		c.extra.later = c.extra.later[1:]
		x.forbiddenAnswered()
	case c.phase == opening || c.is(blurred):
		// Its CONNECT may be among what we missed.
	default:
		c.accuse(&x.event, charge{
			rule: unexpectedConnack, confidence: sureIf(c.version() == decode.V5), cites: citeOneConnack,
			message: "the broker sent a second CONNACK for one CONNECT",
		})
	}
	return false
}

// answer is what a CONNACK says of the session.
type answer uint8

const (
	// sessionUnknown is all that MQTT 3.1 says, and what is assumed for a CONNACK that was not seen.
	sessionUnknown answer = iota
	sessionAbsent
	sessionPresent
)

func (c *Conn) connackPassed(x *inspection) {
	p := &x.packet
	if p.Oversize {
		// What it says is unknown, a Server Keep Alive included.
		c.hello.keepAlive = 0
		c.assumeAccepted()
		return
	}
	if c.phase != awaiting {
		second := c.extra.later[0]
		c.extra.later = c.extra.later[1:]
		if x.code != 0 {
			c.expectVersion(c.version())
			c.streams[Client].forgetAliases()
			c.replayEarly()
			return
		}
		c.renew(second)
	}
	said := sessionAbsent
	switch {
	case c.version() == decode.V31:
		said = sessionUnknown
	case p.SessionPresent():
		said = sessionPresent
	}
	c.judgeSessionPresent(&x.event, said)
	if x.code != 0 {
		c.refuse()
		return
	}
	c.adoptTerms(&p.Properties)
	c.accept(&x.event, said)
}

// adoptTerms takes what an MQTT 5 CONNACK decides.
func (c *Conn) adoptTerms(list *decode.Properties) {
	s := &c.streams[Client]
	s.quota, s.aliasMax = uint16(list.Number(decode.ReceiveMaximum, 0)), uint16(list.Number(decode.TopicAliasMaximum, 0))
	c.hello.expiry = list.Number(decode.SessionExpiry, c.hello.expiry)
	if keepAlive, ok := list.Find(decode.ServerKeepAlive); ok {
		c.hello.keepAlive = uint16(keepAlive.Number)
		c.facts |= serverKeepAlive
	}
	if id, ok := list.Find(decode.AssignedClientID); ok && c.hello.clientID == "" {
		c.hello.clientID, c.hello.assigned = string(id.Value), true
		c.announce()
	}
}

func (c *Conn) accept(connack *event, said answer) {
	c.phase, c.answered, c.heard = accepted, c.now.clock, c.now.clock
	c.applyPolicy(c.policies)
	if !c.hello.flags.Clean() {
		switch said {
		case sessionPresent:
			c.facts |= resumed
		case sessionAbsent:
			c.facts |= sessionGone
		default:
		}
	}
	c.noteTakeover(connack)
	c.joinWhenReady()
	c.awaitKeepAlive()
	// Waits that began ahead of CONNACK count from here.
	if c.extra != nil || c.book != nil && c.book.ledgers[Client] != nil {
		c.arm(c.now.clock + min(c.wait(resendNewID), c.wait(answerMissing)))
		c.ripenDue()
	}
}

func (c *Conn) refuse() {
	c.phase, c.parted = refused, c.now.clock
	c.noteAnswer()
	if c.session != nil && c.hello.flags.Clean() {
		// The client dropped its state for this CONNECT, and the broker did not.
		c.session.doubt()
	}
	c.stopDeferring()
	c.dropSuspicions()
	c.awaitClose()
}

// assumeAccepted goes on without a CONNACK that we may never see.
func (c *Conn) assumeAccepted() {
	if c.extra != nil && len(c.extra.later) > 0 {
		c.extra.later = nil
		c.streams[Client].forgetAliases()
		if c.phase != awaiting {
			c.replayEarly()
		}
	}
	if c.phase == awaiting {
		c.facts = c.facts&^(fresh|newSession) | brokerHoled
		c.streams[Client].aliasMax = ^uint16(0)
		c.accept(nil, sessionUnknown)
	}
}

func (c *Conn) unreadableConnack(x *inspection) {
	if c.phase == awaiting && x.code != 0 {
		c.refuse()
		return
	}
	c.assumeAccepted()
}
