package lifecycle

import (
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var (
	citeNothingAfter   = catalog.Clause{V311: "MQTT-3.14.4-2", V5: "MQTT-3.14.4-1"}
	citeCloseAfter     = catalog.Clause{V311: "MQTT-3.14.4-1", V5: "MQTT-3.14.4-2"}
	citeCloseOnRefusal = catalog.Clause{V311: "MQTT-3.2.2-5", V5: "MQTT-3.2.2-7 MQTT-4.13.2-1"}
)

var packetAfterDisconnect = &catalog.Rule{
	ID: "packet-after-disconnect", Severity: catalog.Medium,
	Summary: "The sender of DISCONNECT goes on sending.",
	Why:     "The receiver has stopped reading, so whatever follows is lost.",
	Cause:   "DISCONNECT jumps the send queue, or another thread still publishes.",
	Fix:     "Drain the queue, send DISCONNECT last, and close the socket.",
	Cites:   []catalog.Clause{citeNothingAfter},
}

var closeMissing = &catalog.Rule{
	ID: "close-missing", Severity: catalog.Low, After: 10 * time.Second,
	Summary: "The connection stays open after a DISCONNECT or a refusing CONNACK.",
	Why:     "Sockets leak on both sides, and a refused client keeps its foothold.",
	Cause:   "Each side waits for the other to close.",
	Fix:     "Close the socket right after writing DISCONNECT or a refusal.",
	Cites:   []catalog.Clause{citeCloseAfter, citeCloseOnRefusal},
}

func (c *Conn) judgeAfterDisconnect(ev *packet.Event) {
	if c.FirstReport(state.OnceAfterDisconnect(ev.From)) {
		c.reportCertain(ev, packetAfterDisconnect, citeNothingAfter, ev.Label()+" follows its sender's DISCONNECT")
	}
}

func (c *Conn) disconnectPassed(p *packet.Current) {
	// A capture has no timer, so the broker's reaction may be the first sign of an overrun.
	if c.judgeSilence(); p.From == packet.Broker {
		c.judgeDrop(p.Code)
	}
	c.NoteEnding(p.From)
	c.Disconnect(p.From)
	// A session that was to end with its connection cannot be prolonged.
	if p.From == packet.Client && c.Connect.Expiry != 0 && c.Owns() {
		c.Session.Expiry = p.Decoded.Properties.Number(decode.SessionExpiry, c.Session.Expiry)
	}
	c.JudgeWaitingCopies()
	c.CheckClose()
}

// CheckClose is the timer for the close that must follow a DISCONNECT or a refusal.
func (c *Conn) CheckClose() {
	sender, kind, cited := packet.Broker, decode.Disconnect, citeCloseAfter
	switch {
	case c.Phase() == state.Refused:
		kind, cited = decode.Connack, citeCloseOnRefusal
	case c.Streams[packet.Client].Disconnected():
		sender = packet.Client
	case !c.Streams[packet.Broker].Disconnected():
		return
	}
	// A side that goes on sending has had its finding, and a close in a gap would be missed.
	goesOn := c.Reported(state.OnceAfterDisconnect(sender) | state.OnceServedAfterRefusal)
	if goesOn || c.Streams[packet.Client].InGap() || c.Streams[packet.Broker].InGap() {
		c.MarkReported(state.OnceCloseMissing)
		return
	}
	if wait := c.Policy.Wait(closeMissing); c.DueOrArm(c.CloseDueAt+wait) && c.FirstReport(state.OnceCloseMissing) {
		c.Report(&packet.Event{At: c.Backdated(c.CloseDueAt+wait, c.Now.Frame), From: sender, Kind: kind, HasKind: true}, catalog.Violation{
			Rule: closeMissing, Confidence: catalog.Suspected, Cites: cited,
			Message: fmt.Sprintf("the connection is still open %s after the %s's %s", wait, sender, kind),
		})
	}
}
