package lifecycle

import (
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/health"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var (
	citeKeepAlive       = catalog.Clause{V311: "MQTT-3.1.2-23", V5: "MQTT-3.1.2-20"}
	citeServerKeepAlive = catalog.Clause{V5: "MQTT-3.1.2-20 MQTT-3.1.2-21 MQTT-3.2.2-21"}
	citeDropSilent      = catalog.Clause{V311: "MQTT-3.1.2-24", V5: "MQTT-3.1.2-22"}
)

var keepAliveOverrun = &catalog.Rule{
	ID: "keep-alive-overrun", Severity: catalog.Low,
	Summary:    "A client is silent for more than one and a half times its Keep Alive, or until the broker drops it for that.",
	Why:        "The broker drops it and publishes its Will.",
	Cause:      "Usually the radio. Otherwise the device sleeps or blocks, or it ignores the broker's Server Keep Alive.",
	Fix:        "Send PINGREQ from a timer that runs while the application is busy, or choose a longer Keep Alive.",
	Cites:      []catalog.Clause{citeKeepAlive, citeServerKeepAlive},
	ReasonCode: packet.ReasonKeepAliveTimeout,
}

var keepAliveNotEnforced = &catalog.Rule{
	ID: "keep-alive-not-enforced", Severity: catalog.Low, After: 15 * time.Second,
	Summary: "The broker keeps a client that has overrun its Keep Alive.",
	Why:     "A dead device looks connected, and its Will is late or never published.",
	Cause:   "The broker's timer is coarse, or it is set to allow a longer grace.",
	Fix:     "Close a connection that has been silent for one and a half times its Keep Alive.",
	Cites:   []catalog.Clause{citeDropSilent},
}

func (c *Conn) mustKeepAlive() bool {
	return c.Connect.KeepAlive != 0 && c.Phase() == state.Accepted && !c.Ended() && !c.Disconnected() && !c.Streams[packet.Client].InGap()
}

// hearKeepAlive ends the client's silence.
func (c *Conn) hearKeepAlive() {
	if c.Connect.KeepAlive != 0 {
		c.judgeSilence()
		if c.Streams[packet.Client].InGap() {
			c.Arm(c.Now.Clock + c.KeepAlive()) // the timer has not run since the gap began
		}
	}
	c.HeardAt = c.Now.Clock
	if c.Reported(state.OnceOverrun) {
		c.ForgetReported(state.OnceOverrun | state.OnceNotDropped)
		c.CheckKeepAlive()
	}
}

// CheckKeepAlive is the timer. A capture has none: only the next segment can show that the silence was
// the client's and not the capture's.
func (c *Conn) CheckKeepAlive() {
	if c.Env.Capture || !c.mustKeepAlive() {
		return
	}
	c.judgeSilence()
	overrun := c.HeardAt + c.AllowedSilence() + 1
	if !c.Reported(state.OnceOverrun) {
		c.Arm(overrun)
	} else if !c.Reported(state.OnceNotDropped) {
		c.Arm(overrun + c.Policy.Wait(keepAliveNotEnforced))
	}
}

// judgeDrop takes a broker's close or DISCONNECT. Its timer may be coarse, and run out a little before ours.
func (c *Conn) judgeDrop(code uint8) {
	const coarseness = 2 * time.Second
	silence, keepAlive := c.Now.Clock-c.HeardAt, c.KeepAlive()
	timedOut := code == packet.ReasonKeepAliveTimeout || code == 0 && !c.mayBeTakenOver() && silence > min(keepAlive*7/5, c.AllowedSilence()-coarseness)
	if timedOut && silence > keepAlive && c.mustKeepAlive() {
		c.reportOverrun(c.Now, fmt.Sprintf("the broker dropped a client that was silent for %s", silence.Round(100*time.Millisecond)))
	}
}

// mayBeTakenOver reports whether another connection of the client has been accepted since, or awaits its CONNACK.
func (c *Conn) mayBeTakenOver() bool {
	s := c.Session
	return s != nil && (s.OwnerSerial > c.Serial || s.Unanswered > 1 || s.Unanswered == 1 && !c.Is(state.Unanswered))
}

func (c *Conn) keepAliveDetails() catalog.Details {
	return catalog.Details{"keep_alive_seconds": int64(c.Connect.KeepAlive)}
}

func (c *Conn) reportOverrun(at packet.Instant, what string) {
	if !c.FirstReport(state.OnceOverrun) || health.ExplainsSilence(&c.Tracker) && c.Policy.Outcome(keepAliveOverrun, catalog.Suspected) < policy.WouldKill {
		return
	}
	cited := citeKeepAlive
	if c.Is(state.ServerKeepAlive) {
		cited = citeServerKeepAlive
	}
	c.Report(&packet.Event{At: at, From: packet.Client}, catalog.Violation{
		Rule: keepAliveOverrun, Confidence: catalog.Suspected, Cites: cited, Details: c.keepAliveDetails(),
		Message: fmt.Sprintf("%s, with a Keep Alive of %s", what, c.KeepAlive()),
	})
}

func (c *Conn) judgeSilence() {
	if c.Now.Clock-c.HeardAt > c.AllowedSilence() && c.mustKeepAlive() {
		c.reportSilence()
	}
}

func (c *Conn) reportSilence() {
	allowed := c.AllowedSilence()
	c.reportOverrun(c.Backdated(c.HeardAt+allowed, c.Now.Frame), "the client was silent for more than "+allowed.String())
	grace := allowed + c.Policy.Wait(keepAliveNotEnforced)
	if c.Now.Clock-c.HeardAt > grace && c.FirstReport(state.OnceNotDropped) && !c.Streams[packet.Broker].InGap() && !c.Killed() {
		c.Report(&packet.Event{At: c.Backdated(c.HeardAt+grace, c.Now.Frame), From: packet.Broker}, catalog.Violation{
			Rule: keepAliveNotEnforced, Confidence: catalog.Suspected, Cites: citeDropSilent, Details: c.keepAliveDetails(),
			Message: fmt.Sprintf("the broker kept a client that was silent for more than %s, with a Keep Alive of %s", grace, c.KeepAlive()),
		})
	}
}
