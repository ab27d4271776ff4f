package lifecycle

import (
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var (
	citeConnackFirst    = catalog.Clause{V311: "MQTT-3.2.0-1 MQTT-3.1.4-4", V5: "MQTT-3.2.0-1 MQTT-3.1.4-5"}
	citeDisconnectEarly = catalog.Clause{V311: "MQTT-3.2.0-1", V5: "MQTT-3.14.0-1"}
	citeOneConnack      = catalog.Clause{V311: "3.2", V5: "MQTT-3.2.0-2"}
	citeServedRefused   = catalog.Clause{V311: "MQTT-3.1.4-5", V5: "MQTT-3.1.4-6"}
)

var connackNotFirst = &catalog.Rule{
	ID: "connack-not-first", Severity: catalog.High,
	Summary: "The broker sends something else before its CONNACK.",
	Why:     "The client does not yet know that it is accepted, and most libraries drop the connection.",
	Cause:   "The broker flushes a session's queue, or reports an error, before it has written CONNACK.",
	Fix:     "Write CONNACK first, and refuse a CONNECT with a CONNACK code, not with DISCONNECT.",
	Cites:   []catalog.Clause{citeConnackFirst, citeDisconnectEarly},
}

var unexpectedConnack = &catalog.Rule{
	ID: "unexpected-connack", Severity: catalog.Medium,
	Summary: "The broker sends a CONNACK that answers no CONNECT.",
	Why:     "A client may reset its session or its limits in mid-conversation.",
	Cause:   "An authentication hook and the broker's core both answer, or re-authentication ends with CONNACK.",
	Fix:     "Send one CONNACK on a connection, and end re-authentication with AUTH.",
	Cites:   []catalog.Clause{citeOneConnack},
}

var servedAfterRefusal = &catalog.Rule{
	ID: "served-after-refusal", Severity: catalog.Critical,
	Summary: "The broker goes on serving a client that it has refused.",
	Why:     "A client that failed authentication can publish or subscribe by sending packets right behind its CONNECT.",
	Cause:   "The broker keeps reading the socket's buffer after it has queued the refusal.",
	Fix:     "Discard all input from a refused client, and close the connection.",
	Cites:   []catalog.Clause{citeServedRefused, citeDisconnectEarly},
}

// brokerInTurn judges a CONNACK, or any packet from a broker that has not accepted the client. It
// reports whether the packet goes on to the checks.
func (c *Conn) brokerInTurn(p *packet.Current) bool {
	refused, cited := c.Phase() == state.Refused, citeConnackFirst
	if p.Kind == decode.Disconnect {
		cited = citeDisconnectEarly
	} else if refused {
		cited = citeServedRefused
	}
	switch {
	case p.Kind == decode.Connack:
		return c.connackInTurn(p)
	case c.Phase() == state.MidStream || c.Phase() == state.Opening && c.Streams[packet.Client].InGap():
		// The handshake may be among what we missed.
	case !packet.MaySend(packet.Broker, p.Kind, c.Version()):
		// That is the fault, and a check reports it.
	case p.Kind == decode.Auth && (!refused || c.Restarting()):
	case p.Kind == decode.Disconnect && c.Is(state.ClientAtFault):
		// It answers the client's fault.
	case refused:
		if c.FirstReport(state.OnceServedAfterRefusal) {
			c.reportCertain(&p.Event, servedAfterRefusal, cited, fmt.Sprintf("the broker sent %s after refusing the client", p.Label()))
		}
	default:
		if c.NoteBrokerSpokeFirst(); c.FirstReport(state.OnceConnackLate) {
			c.reportCertain(&p.Event, connackNotFirst, cited, fmt.Sprintf("the broker sent %s before CONNACK", p.Label()))
		}
	}
	return true
}

// connackInTurn reports whether a CONNACK answers the first CONNECT or an allowed one.
func (c *Conn) connackInTurn(p *packet.Current) bool {
	switch later := c.LaterConnects(); {
	case c.Phase() == state.AwaitingConnack || len(later) > 0 && later[0] != nil:
		return true
	case len(later) > 0:
		c.nextLaterConnect()
		c.judgeAnswerToForbidden(&p.Event)
	case c.Phase() == state.Opening || c.Is(state.AnyGap):
		// Its CONNECT may be among what we missed.
	default:
		c.Report(&p.Event, catalog.Violation{
			Rule: unexpectedConnack, Confidence: catalog.CertainIf(c.Version() == decode.V5), Cites: citeOneConnack,
			Message: "the broker sent a second CONNACK for one CONNECT",
		})
	}
	return false
}

func (c *Conn) connackPassed(p *packet.Current) {
	if p.Decoded.Oversize {
		// What it says is unknown, a Server Keep Alive included.
		c.Connect.KeepAlive = 0
		c.assumeAccepted()
		return
	}
	if c.EndConnackWait(); c.Phase() != state.AwaitingConnack {
		second := c.nextLaterConnect()
		if p.Code != 0 {
			c.ExpectVersion(c.Version())
			c.Streams[packet.Client].ForgetAliases()
			c.TrackDeferred()
			return
		}
		c.restart(second)
	}
	said := state.Absent
	switch {
	case c.Version() == decode.V31:
		said = state.PresenceUnknown
	case p.Decoded.SessionPresent():
		said = state.Present
	}
	c.JudgeSessionPresent(&p.Event, said)
	if p.Code != 0 {
		c.refuse()
		return
	}
	if assigned := c.AdoptConnack(&p.Decoded.Properties); assigned {
		c.Attach()
	}
	c.Accept(said)
	c.NoteTakeover()
	c.startServing()
}

// startServing follows the CONNACK that accepts the client.
func (c *Conn) startServing() {
	c.JoinWhenReady()
	c.CheckKeepAlive()
	c.StartWaits()
}

func (c *Conn) refuse() {
	c.Refuse()
	c.NoteRefusal()
	c.CheckClose()
}

// assumeAccepted goes on without a CONNACK that we may never see.
func (c *Conn) assumeAccepted() {
	if len(c.LaterConnects()) > 0 {
		c.Rare().LaterConnects = nil
		c.Streams[packet.Client].ForgetAliases()
		if c.Phase() != state.AwaitingConnack {
			c.TrackDeferred()
		}
	}
	if c.Phase() == state.AwaitingConnack {
		c.MissConnack()
		c.Accept(state.PresenceUnknown)
		c.startServing()
	}
}
