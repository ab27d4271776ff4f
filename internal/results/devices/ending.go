package devices

import (
	"fmt"
	"strings"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Ending says why the connection ended, such as "refused by the broker (not authorized)", or "" if it is open.
func (c *Connection) Ending() string {
	text := c.reasonText()
	switch {
	case c.Cause != "":
		return text + " (" + c.Cause + ")"
	case c.Code == 0 || c.Rule != "" || c.TakenBy != "":
		return text
	case c.CodeName != "":
		return text + " (" + c.CodeName + ")"
	default:
		return fmt.Sprintf("%s (code 0x%02x)", text, c.Code)
	}
}

func (c *Connection) reasonText() string {
	by, byProxy := " by the "+c.ClosedBy, c.ClosedBy == rules.ByProxy.String()
	switch c.Reason {
	case "":
		return ""
	case rules.ReasonDisconnect.String():
		return "disconnected" + by
	case rules.ReasonClosed.String():
		switch {
		case byProxy:
			return "closed" + by
		case c.Accepted:
			return "closed" + by + " with no DISCONNECT"
		default:
			return "closed" + by + " with no CONNACK"
		}
	case rules.ReasonTakenOver.String():
		if c.TakenBy == "" {
			return "taken over"
		}
		return "taken over by " + c.TakenBy
	case rules.ReasonKeepAlive.String():
		return "silent past its Keep Alive"
	case rules.ReasonKilled.String():
		if !byProxy { // a capture does not show who closed for the broker
			return "closed" + by + " after " + c.Rule
		}
		return "killed for " + c.Rule
	case rules.ReasonShutdown.String():
		return "the " + c.ClosedBy + " shut down"
	case ReasonCrash:
		return "the proxy stopped with no warning"
	case ReasonSecondConnect:
		return "restarted by a second CONNECT"
	default:
		return c.Reason + by
	}
}

// WhyOffline says how its last connection ended, and what has become of an attempt since. It is "" while it is online.
func (d *Device) WhyOffline() string {
	if d.Online {
		return ""
	}
	var parts []string
	if len(d.Connections) > 0 {
		parts = append(parts, d.Connections[0].Ending())
	}
	switch {
	case len(d.Refusals) == 0:
	case d.Unanswered():
		parts = append(parts, "no CONNACK by the end of the capture")
	case len(d.Connections) == 0 || !d.Refusals[0].Closed.Before(d.Connections[0].Closed):
		parts = append(parts, d.Refusals[0].Ending())
	}
	return strings.Join(parts, "; a later attempt: ")
}

// Unanswered reports whether a capture ends while the latest of its Refusals still waits for the broker.
func (d *Device) Unanswered() bool { return len(d.Refusals) > 0 && d.Refusals[0].Closed.IsZero() }
