package rules

import (
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

var (
	citeKeepAlive       = clause{"MQTT-3.1.2-23", "MQTT-3.1.2-20"}
	citeServerKeepAlive = clause{v5: "MQTT-3.1.2-20 MQTT-3.1.2-21 MQTT-3.2.2-21"}
	citeDropSilent      = clause{"MQTT-3.1.2-24", "MQTT-3.1.2-22"}
	citeClientKeepAlive = clause{v5: "MQTT-3.2.2-22"}
)

var keepAliveOverrun = register(rule{
	Rule: Rule{
		ID: "keep-alive-overrun", Severity: Low,
		Summary: "A client is silent for more than one and a half times its Keep Alive.",
		Why:     "The broker drops it and publishes its Will.",
		Cause:   "Usually the radio. Otherwise the device sleeps or blocks, or it ignores the broker's Server Keep Alive.",
		Fix:     "Send PINGREQ from a timer that runs while the application is busy, or choose a longer Keep Alive.",
	},
	cites:      []clause{citeKeepAlive, citeServerKeepAlive},
	reasonCode: reasonKeepAliveTimeout,
})

var keepAliveNotEnforced = register(rule{
	Rule: Rule{
		ID: "keep-alive-not-enforced", Severity: Low, After: 15 * time.Second,
		Summary: "The broker keeps a client that has overrun its Keep Alive.",
		Why:     "A dead device looks connected, and its Will is late or never published.",
		Cause:   "The broker's timer is coarse, or it is set to allow a longer grace.",
		Fix:     "Close a connection that has been silent for one and a half times its Keep Alive.",
	},
	cites: []clause{citeDropSilent},
})

var _ = register(rule{
	Rule: Rule{
		ID: "keep-alive-cut-short", Severity: Low,
		Summary: "The broker disconnects a client for a Keep Alive timeout that has not run out.",
		Why:     "A correct device is dropped again and again.",
		Cause:   "The broker applies a limit of its own without announcing it.",
		Fix:     "Announce the limit as Server Keep Alive in CONNACK.",
	},
	cites: []clause{citeClientKeepAlive},
	checks: []check{{on: on(decode.Disconnect), versions: onlyV5, from: brokerOnly, run: func(x *inspection) {
		c := x.conn
		silence := x.at.clock - c.heard
		// A packet that has just passed may have crossed the DISCONNECT, unless the connection is too young for any timeout.
		young := x.at.clock-c.answered < c.keepAlive()
		inTime := c.keepAlive() == 0 || silence < c.keepAlive() && (silence > time.Second || young)
		if x.code == reasonKeepAliveTimeout && c.phase == accepted && inTime && !c.is(blurred|serverKeepAlive) {
			x.suspect(citeClientKeepAlive, "the broker claims a Keep Alive timeout after %s of silence, with a Keep Alive of %s",
				silence.Round(time.Millisecond), c.keepAlive())
		}
	}}},
})

func (c *Conn) keepAlive() time.Duration { return time.Duration(c.hello.keepAlive) * time.Second }

func (c *Conn) mustKeepAlive() bool {
	s := &c.streams
	return c.hello.keepAlive != 0 && c.phase == accepted && !c.ended() &&
		!s[Client].blind && !s[Client].disconnected && !s[Broker].disconnected
}

// awaitKeepAlive keeps the timer going. A capture has none: only the next segment can show that the
// silence was the client's and not the capture's.
func (c *Conn) awaitKeepAlive() {
	if c.engine.options.DryRun || !c.mustKeepAlive() {
		return
	}
	c.judgeSilence()
	overrun := c.heard + c.keepAlive()*3/2 + 1
	if !c.is(toldOverrun) {
		c.arm(overrun)
	} else if !c.is(toldNotDropped) {
		c.arm(overrun + c.wait(keepAliveNotEnforced))
	}
}

func (c *Conn) judgeSilence() {
	allowed := c.keepAlive() * 3 / 2
	silence := c.now.clock - c.heard
	if silence <= allowed || !c.mustKeepAlive() {
		return
	}
	evidence := func() details { return details{"keep_alive_seconds": int64(c.hello.keepAlive)} }
	if c.once(toldOverrun) {
		cited := citeKeepAlive
		if c.is(serverKeepAlive) {
			cited = citeServerKeepAlive
		}
		c.accuse(&event{at: c.backdated(c.heard+allowed, c.now.frame), from: Client}, charge{
			rule: keepAliveOverrun, confidence: Suspected, cites: cited, details: evidence(),
			message: fmt.Sprintf("the client was silent for more than %s, with a Keep Alive of %s", allowed, c.keepAlive()),
		})
	}
	if grace := allowed + c.wait(keepAliveNotEnforced); silence > grace && c.once(toldNotDropped) && !c.streams[Broker].blind && !c.stopped() {
		c.accuse(&event{at: c.backdated(c.heard+grace, c.now.frame), from: Broker}, charge{
			rule: keepAliveNotEnforced, confidence: Suspected, cites: citeDropSilent, details: evidence(),
			message: fmt.Sprintf("the broker kept a client that was silent for more than %s, with a Keep Alive of %s", grace, c.keepAlive()),
		})
	}
}
