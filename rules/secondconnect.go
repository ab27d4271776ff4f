package rules

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

var citeOneConnect = clause{"MQTT-3.1.0-2", "MQTT-3.1.0-2"}

var secondConnect = register(rule{
	Rule: Rule{
		ID: "second-connect", Severity: High, Action: Kill,
		Summary: "A client sends a second CONNECT on one connection.",
		Why: "A broker that takes it lets the client change its identity, credentials or Will in place, " +
			"past whatever checked the first. A correct broker drops the connection, often without the Will.",
		Cause: "Reconnect or token-renewal code runs while the old socket is still open, or the client tires of waiting for CONNACK.",
		Fix:   "Close the socket and open a new one before each CONNECT. In MQTT 5, renew credentials with AUTH.",
	},
	cites: []clause{citeOneConnect},
})

var secondConnectAccepted = register(rule{
	Rule: Rule{
		ID: "second-connect-accepted", Severity: Critical,
		Summary: "The broker answers a forbidden second CONNECT with success.",
		Why:     "The client has changed its identity or credentials on a connection that was admitted under others.",
		Cause:   "The broker handles CONNECT in every state of a connection.",
		Fix:     "Update the broker so that it closes the connection. Until then, run the proxy in enforce.",
	},
	cites: []clause{citeOneConnect},
})

const (
	// maxLaterConnects bounds the CONNECTs whose answers are awaited. Beyond it they go unmatched.
	maxLaterConnects = 64
	// cutConnectPatience is how long a second CONNECT may take to arrive whole.
	cutConnectPatience = 3 * time.Second
	// connackBytes is how a CONNACK starts in every version: its flags and its code.
	connackBytes = 2
)

// judgeSecondConnect reports whether the policy allows the CONNECT in hand.
func (x *inspection) judgeSecondConnect() bool {
	c := x.conn
	second := x.readHello()
	told := c.is(toldCutConnect)
	c.facts &^= toldCutConnect
	c.pending().cutConnect = instant{}
	// One that came in pieces has set this timer, and it wakes every wait that has rested.
	c.arm(c.now.clock + cutConnectPatience)
	if c.allows(&second) {
		c.awaitLater(&second)
		if second.version != c.version() {
			// The broker goes on in the old version until it has read this packet.
			c.streams[Client].decoder.Version = second.version
			c.streams[Broker].decoder.Version = decode.UnknownVersion
		}
		c.streams[Client].disconnected, c.streams[Client].toldGoesOn = false, false
		c.streams[Client].resetAliases()
		return true
	}
	unreadable := x.packet.Fault.Code != decode.NoFault
	// A finding on its first bytes must not hide the kill that the rest has earned.
	if !told || unreadable && c.hidesKill(secondConnect, Certain, malformedPacket, Certain) {
		ch := c.secondConnectCharge(&x.event, &second)
		ch.unreadable = unreadable
		c.accuse(&x.event, ch)
	}
	c.awaitLater(nil)
	return false
}

func (c *Conn) allows(second *hello) bool {
	switch min(c.profile.allow, c.claimed.allow) {
	case AllowAny:
		return true
	case AllowSameClientID:
		// With the first CONNECT not captured, nothing shows that the identifier changed.
		return second.readable && (c.phase == unseen || c.hello.readable && c.hello.sameClient(second))
	default:
		return false
	}
}

func (c *Conn) awaitLater(second *hello) {
	if p := c.pending(); len(p.later) < maxLaterConnects {
		p.later = append(p.later, second)
	} else {
		c.blur(Client)
	}
}

// renewing reports whether an allowed second CONNECT awaits its answer.
func (c *Conn) renewing() bool {
	return c.extra != nil && slices.ContainsFunc(c.extra.later, func(h *hello) bool { return h != nil })
}

func (h *hello) sameClient(second *hello) bool {
	return h.clientID == second.clientID || h.assigned && second.clientID == ""
}

// changes lists what differs, in the order that findings use.
func (h *hello) changes(second *hello) []string {
	changed := []string{}
	for _, group := range []struct {
		name string
		same bool
	}{
		{"client-id", h.sameClient(second)},
		{"will", h.will == second.will},
		{"credentials", h.credentials == second.credentials},
		{"clean-session", h.flags.Clean() == second.flags.Clean()},
		{"options", h.options == second.options},
	} {
		if !group.same {
			changed = append(changed, group.name)
		}
	}
	return changed
}

func (c *Conn) secondConnectCharge(ev *event, second *hello) charge {
	afterDisconnect := c.streams[Client].disconnected
	evidence := details{"case": "unknown", "after_disconnect": afterDisconnect}
	message := "a second CONNECT on one connection"
	if afterDisconnect {
		message += ", after DISCONNECT,"
	}
	if second.readable {
		evidence["second_client_id"] = second.clientID
	}
	switch changed := c.hello.changes(second); {
	case !second.readable:
		message += " cannot be read to its end"
	case !c.hello.readable:
		message += " follows a first that was not captured or not readable"
	case len(changed) == 0:
		evidence["case"], evidence["changed"] = "identical", changed
		message += " repeats the first"
	default:
		evidence["case"], evidence["changed"] = changed[0], changed
		message += " changes " + strings.Join(changed, ", ")
	}
	c.addOriginalFrame(evidence, c.hello.frame, ev)
	return charge{
		rule: secondConnect, cites: citeOneConnect, message: message, details: evidence,
		original: &witness{from: Client, kind: decode.Connect},
	}
}

// watchCutConnect starts the wait for the rest of a second CONNECT, whose type alone proves the fault.
func (c *Conn) watchCutConnect() {
	if kind, ok := c.streams[Client].decoder.Partial(); !ok || kind != decode.Connect || !c.connectSeen(0) {
		return
	}
	if p := c.pending(); p.cutConnect == (instant{}) {
		p.cutConnect = c.now
		c.arm(c.now.clock + cutConnectPatience)
	}
}

func (c *Conn) awaitCutConnect() {
	if c.extra != nil && c.extra.cutConnect != (instant{}) && c.reached(c.extra.cutConnect.clock+cutConnectPatience) {
		c.judgeCutConnect()
	}
}

func (c *Conn) judgeCutConnect() {
	if c.extra == nil || c.extra.cutConnect == (instant{}) || min(c.profile.allow, c.claimed.allow) != AllowNone {
		return
	}
	if kind, ok := c.streams[Client].decoder.Partial(); !ok || kind != decode.Connect {
		c.extra.cutConnect = instant{}
	} else if c.streams[Client].shaky == 0 && c.once(toldCutConnect) {
		ev := event{at: c.extra.cutConnect, from: Client, kind: decode.Connect, hasKind: true}
		c.accuse(&ev, c.secondConnectCharge(&ev, &hello{}))
	}
}

// answersForbidden reports whether the packet is the CONNACK of a forbidden second CONNECT. It may
// have the layout of that CONNECT's version.
func (x *inspection) answersForbidden() bool {
	c := x.conn
	return x.from == Broker && x.kind == decode.Connack && x.packet.Remaining >= connackBytes &&
		c.phase != awaiting && c.extra != nil && len(c.extra.later) > 0 && c.extra.later[0] == nil
}

// forbiddenAnswered judges the broker's answer to a forbidden second CONNECT.
func (x *inspection) forbiddenAnswered() {
	if x.code != 0 {
		return
	}
	c := x.conn
	// With the first CONNECT unseen, this may be its CONNACK.
	c.accuse(&x.event, charge{
		rule: secondConnectAccepted, confidence: sureIf(c.phase != unseen), cites: citeOneConnect,
		message: fmt.Sprintf("the broker accepted a second CONNECT from %q instead of closing the connection", CutText(c.hello.clientID)),
	})
	// Who knows which session the broker now serves.
	c.blur(Client)
	c.blur(Broker)
	for from := range c.streams {
		c.streams[from].forgetAliases()
	}
	c.streams[Client].disconnected = false
	c.ownTerms().flags |= void
	// Serving the client, even after refusing its first CONNECT, is the same fault.
	c.facts |= toldServed
}

// renew starts the conversation anew, for an allowed second CONNECT that was accepted.
func (c *Conn) renew(second *hello) {
	early := c.extra.early
	c.dropSuspicions()
	c.leaveSession()
	if second.clientID == "" && c.hello.assigned {
		second.clientID, second.assigned = c.hello.clientID, true
	}
	c.hello, c.serial = *second, c.engine.opened.Load()
	c.facts = c.facts&(blurred|clientAtFault|holding|guessedBytes|nameLost|awaitingOriginal) | renewed | deferring
	c.extra.early, c.extra.pings, c.extra.rival = early, 0, nil
	c.streams[Broker].quota, c.streams[Broker].aliasMax = second.quota, second.aliasMax
	c.streams[Broker].resetAliases()
	c.expectVersion(second.version)
	c.announce()
	if second.flags.Clean() && !c.is(blurred) {
		c.facts |= fresh | newSession
	}
}
