// Package lifecycle follows a connection from its first byte to its close: CONNECT and CONNACK, a second
// CONNECT, Keep Alive, DISCONNECT, and lost framing. It says whether a packet is in turn, and hands one that
// has passed its checks to the layer that it concerns.
package lifecycle

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/join"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// Conn is all the protocol state of one connection.
type Conn struct{ join.Member }

// Rules lists the rules of this package.
var Rules = []*catalog.Rule{
	connectNotFirst, SecondConnect, secondConnectAccepted, connackNotFirst, unexpectedConnack, servedAfterRefusal,
	packetAfterDisconnect, closeMissing, keepAliveOverrun, keepAliveNotEnforced, websocketTextFrame, websocketSubprotocol,
}

// Hear notes that the client has sent bytes, which start with first.
func (c *Conn) Hear(first byte) {
	c.hearKeepAlive()
	if c.Phase() == state.Opening && c.Streams[packet.Client].Offset == 0 && decode.Type(first>>4) != decode.Connect {
		c.judgeOpening(first)
	}
}

// InTurn judges a packet's place in the conversation. It reports whether the packet goes on to the
// checks: one that has no place at all gets one finding, for that.
func (c *Conn) InTurn(p *packet.Current) bool {
	s := &c.Streams[p.From]
	switch {
	case p.Faulty() && s.InFaultyRun():
		return false // a run of unreadable packets has one cause, and has had its finding
	case p.From == packet.Client && p.Kind == decode.Connect:
		return c.connectInTurn(p)
	case c.Phase() == state.NoConnect:
		// The opening has had its finding. If it could be read, the client speaks MQTT.
		return p.From == packet.Client && s.Packets > 1 && !c.Is(state.AnyGap)
	case p.Faulty():
		return !c.answersForbiddenConnect(p) || c.connackInTurn(p)
	case p.From == packet.Broker && (c.Phase() != state.Accepted || p.Kind == decode.Connack) && !c.brokerInTurn(p):
		return false
	case s.Disconnected():
		c.judgeAfterDisconnect(&p.Event)
	}
	return true
}

// Apply moves the state on, for a packet that is in turn and has been through the checks.
func (c *Conn) Apply(p *packet.Current) {
	if c.Killed() {
		return
	}
	if !packet.MaySend(p.From, p.Kind, c.Version()) {
		if p.From == packet.Broker {
			c.NoteMisdirected(p.Kind)
		}
		return
	}
	switch {
	case c.Phase() == state.NoConnect:
		// There is no conversation yet that the packet could move on.
		if p.HasID && p.ID == 0 {
			c.JudgeZeroID(&p.Event)
		}
	case p.HasID:
		c.Submit(&p.Event)
	default:
		c.applyWithoutID(p)
	}
	// These tests only spare ordinary packets the calls.
	if p.BeforeConnack || p.Decoded.Version == decode.V5 || p.Kind <= decode.Connack {
		c.Observe(p)
	}
	if p.Kind >= decode.Subscribe && p.Decoded.Version != decode.UnknownVersion {
		c.applyToSubscriptions(p)
	}
}

func (c *Conn) applyWithoutID(p *packet.Current) {
	switch p.Kind {
	case decode.Connect:
		c.connectPassed()
	case decode.Connack:
		c.connackPassed(p)
	case decode.Disconnect:
		c.disconnectPassed(p)
	case decode.Pingreq, decode.Pingresp:
		c.Ping(&p.Event)
	case decode.Auth:
	default:
		// It was too large to read as far as its identifier.
		if p.Decoded.Oversize && (p.Kind != decode.Publish || p.Flags.QoS() > 0) {
			c.Gap(p.From, uint64(p.Decoded.Size))
		}
	}
}

func (c *Conn) applyToSubscriptions(p *packet.Current) {
	switch p.Kind {
	case decode.Subscribe, decode.Unsubscribe:
		c.NoteRequest(p)
	case decode.Suback, decode.Unsuback:
		c.NoteRequestAck(p)
	default:
	}
}

// JudgeEnd judges what a side's close or reset shows, ahead of PeerEnded.
func (c *Conn) JudgeEnd(from packet.Side) {
	c.judgeSilence()
	if from == packet.Client {
		c.judgePartialConnect()
	} else {
		c.judgeDrop(0)
	}
	c.NoteEnding(from)
}

// PeerEnded is for a side that has closed or reset the connection.
func (c *Conn) PeerEnded(from packet.Side) {
	c.End(from)
	c.ReportAllSuspicions()
	if from == packet.Broker {
		c.YieldToStore()
	}
	c.UpdateHold()
}

// Finish gives the last verdicts of a connection that has been closed, and leaves its session.
func (c *Conn) Finish() {
	if !c.Killed() {
		c.judgePartialConnect()
		c.judgeWebSocket()
		c.NoteUnansweredSends()
		c.StopDeferring()
		c.JudgeWaitingCopies()
	}
	if c.Ended() {
		c.ReportAllSuspicions()
	}
	c.DropSuspicions()
	c.Leave()
}

// reportCertain reports a fault that the wire proves, and that has no details.
func (c *Conn) reportCertain(ev *packet.Event, r *catalog.Rule, cited catalog.Clause, message string) {
	c.Report(ev, catalog.Violation{Rule: r, Confidence: catalog.Certain, Cites: cited, Message: message})
}
