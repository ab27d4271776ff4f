package checks

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var citeClientKeepAlive = catalog.Clause{V5: "MQTT-3.2.2-22"}

var keepAliveCutShortRule = ruleChecks{
	rule: &catalog.Rule{
		ID: "keep-alive-cut-short", Severity: catalog.Low,
		Summary: "The broker disconnects a client for a Keep Alive timeout that has not run out.",
		Why:     "A correct device is dropped again and again.",
		Cause:   "The broker applies a limit of its own without announcing it.",
		Fix:     "Announce the limit as Server Keep Alive in CONNACK.",
		Cites:   []catalog.Clause{citeClientKeepAlive},
	},
	checks: []check{{on: on(decode.Disconnect), versions: onlyV5, from: brokerOnly, run: func(x *Inspection) {
		c := x.conn
		silence := x.At.Clock - c.HeardAt()
		// A packet that has just passed may have crossed the DISCONNECT, unless the connection is too young for any timeout.
		young := x.At.Clock-c.ConnackAt() < c.KeepAlive()
		inTime := c.KeepAlive() == 0 || silence < c.KeepAlive() && (silence > time.Second || young)
		if x.Code == packet.ReasonKeepAliveTimeout && c.Phase() == state.Accepted && inTime && !c.Is(state.AnyGap|state.ServerKeepAlive) {
			x.suspect(citeClientKeepAlive, "the broker claims a Keep Alive timeout after %s of silence, with a Keep Alive of %s",
				silence.Round(time.Millisecond), c.KeepAlive())
		}
	}}},
}
