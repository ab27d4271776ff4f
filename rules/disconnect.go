package rules

import (
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citeNothingAfter   = clause{"MQTT-3.14.4-2", "MQTT-3.14.4-1"}
	citeCloseAfter     = clause{"MQTT-3.14.4-1", "MQTT-3.14.4-2"}
	citeCloseOnRefusal = clause{"MQTT-3.2.2-5", "MQTT-3.2.2-7 MQTT-4.13.2-1"}
)

var packetAfterDisconnect = register(rule{
	Rule: Rule{
		ID: "packet-after-disconnect", Severity: Medium,
		Summary: "The sender of DISCONNECT goes on sending.",
		Why:     "The receiver has stopped reading, so whatever follows is lost.",
		Cause:   "DISCONNECT jumps the send queue, or another thread still publishes.",
		Fix:     "Drain the queue, send DISCONNECT last, and close the socket.",
	},
	cites: []clause{citeNothingAfter},
})

var closeMissing = register(rule{
	Rule: Rule{
		ID: "close-missing", Severity: Low, After: 10 * time.Second,
		Summary: "The connection stays open after a DISCONNECT or a refusing CONNACK.",
		Why:     "Sockets leak on both sides, and a refused client keeps its foothold.",
		Cause:   "Each side waits for the other to close.",
		Fix:     "Close the socket right after writing DISCONNECT or a refusal.",
	},
	cites: []clause{citeCloseAfter, citeCloseOnRefusal},
})

func (x *inspection) judgeAfterDisconnect() {
	if s := &x.conn.streams[x.from]; !s.toldGoesOn {
		s.toldGoesOn = true
		x.conn.accuse(&x.event, charge{rule: packetAfterDisconnect, cites: citeNothingAfter, message: x.label() + " follows its sender's DISCONNECT"})
	}
}

func (c *Conn) disconnectPassed(x *inspection) {
	// A capture has no timer, so the broker's reaction may be the first sign of an overrun.
	if c.judgeSilence(); x.from == Broker {
		c.judgeDrop(x.code)
	}
	c.noteParting(x.from)
	if c.phase != refused && !c.streams[Client].disconnected && !c.streams[Broker].disconnected {
		c.parted = c.now.clock
	}
	c.streams[x.from].disconnected = true
	// A session that was to end with its connection cannot be prolonged.
	if x.from == Client && c.hello.expiry != 0 && c.session != nil && c.session.owner == c {
		c.session.expiry = x.packet.Properties.Number(decode.SessionExpiry, c.session.expiry)
	}
	c.judgeWaitingTwins()
	c.awaitClose()
}

func (c *Conn) awaitClose() {
	sender, kind, cited := Broker, decode.Disconnect, citeCloseAfter
	switch {
	case c.phase == refused:
		kind, cited = decode.Connack, citeCloseOnRefusal
	case c.streams[Client].disconnected:
		sender = Client
	case !c.streams[Broker].disconnected:
		return
	}
	// A side that goes on sending has had its finding, and the close of one that is not seen may be missed.
	if s := &c.streams[sender]; s.toldGoesOn || s.blind || c.streams[sender.Peer()].blind || c.is(toldServed) {
		c.facts |= toldCloseMissing
		return
	}
	if wait := c.wait(closeMissing); c.reached(c.parted+wait) && c.once(toldCloseMissing) {
		c.accuse(&event{at: c.backdated(c.parted+wait, c.now.frame), from: sender, kind: kind, hasKind: true}, charge{
			rule: closeMissing, confidence: Suspected, cites: cited,
			message: fmt.Sprintf("the connection is still open %s after the %s's %s", wait, sender, kind),
		})
	}
}
