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
		Summary: "A client is silent for more than one and a half times its Keep Alive, or until the broker drops it for that.",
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

// judgeDrop takes a broker's close or DISCONNECT. Its timer may be coarse, and run out a little before ours.
func (c *Conn) judgeDrop(code uint8) {
	const coarseness = 2 * time.Second
	silence, keepAlive := c.now.clock-c.heard, c.keepAlive()
	timedOut := code == reasonKeepAliveTimeout || code == 0 && silence > min(keepAlive*7/5, keepAlive*3/2-coarseness)
	if timedOut && silence > keepAlive && c.mustKeepAlive() {
		c.reportOverrun(c.now, fmt.Sprintf("the broker dropped a client that was silent for %s", silence.Round(100*time.Millisecond)))
	}
}

func (c *Conn) keepAliveEvidence() details {
	return details{"keep_alive_seconds": int64(c.hello.keepAlive)}
}

func (c *Conn) reportOverrun(at instant, what string) {
	if !c.once(toldOverrun) {
		return
	}
	cited := citeKeepAlive
	if c.is(serverKeepAlive) {
		cited = citeServerKeepAlive
	}
	c.accuse(&event{at: at, from: Client}, charge{
		rule: keepAliveOverrun, confidence: Suspected, cites: cited, details: c.keepAliveEvidence(),
		message: fmt.Sprintf("%s, with a Keep Alive of %s", what, c.keepAlive()),
	})
}

func (c *Conn) judgeSilence() {
	allowed := c.keepAlive() * 3 / 2
	silence := c.now.clock - c.heard
	if silence <= allowed || !c.mustKeepAlive() {
		return
	}
	c.reportOverrun(c.backdated(c.heard+allowed, c.now.frame), "the client was silent for more than "+allowed.String())
	if grace := allowed + c.wait(keepAliveNotEnforced); silence > grace && c.once(toldNotDropped) && !c.streams[Broker].blind && !c.stopped() {
		c.accuse(&event{at: c.backdated(c.heard+grace, c.now.frame), from: Broker}, charge{
			rule: keepAliveNotEnforced, confidence: Suspected, cites: citeDropSilent, details: c.keepAliveEvidence(),
			message: fmt.Sprintf("the broker kept a client that was silent for more than %s, with a Keep Alive of %s", grace, c.keepAlive()),
		})
	}
}
