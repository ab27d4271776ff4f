package rules

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file says why a connection ended. The first DISCONNECT, close or reset decides, but a refusal or a
// kill overrules it. The Close is told once the broker's side is over, since a device that has gone
// would keep its own side open for long.

const (
	reasonShuttingDown = 0x8B
	// killGrace is how soon after a fault a capture must show the close, for that to count as the kill.
	killGrace = 2 * time.Second
)

// ending is what is known so far of a connection's end. Its Reason is 0 while there is none.
type ending struct {
	Ending
	at packet.Instant
	// fault is the latest that the policy kills for, and faultAt its time.
	fault   string
	faultAt packet.Instant
	// guessed says that the broker gave no reason, so that a takeover may yet explain the end.
	guessed bool
}

// Abort says that the caller is about to close the connection for a cause of its own, other than a shutdown,
// such as "no broker could be reached". It is for the Observer.
func (c *Conn) Abort(at Moment, cause string) {
	defer c.leave()
	if c.enter(at) {
		if o := c.observed(); o != nil && o.end.Reason == 0 {
			o.end.Ending, o.end.at = Ending{Reason: ReasonClosed, By: ByProxy, Cause: cause}, c.mqtt.Now
		}
	}
}

func (c *Conn) noteDisconnect(o *observed, p *packet.Current) {
	c.noteEnding(o, Ending{Reason: ReasonDisconnect, By: closerOf(Side(p.From)), Code: p.Code, HasCode: p.Decoded.Version == decode.V5})
}

// observeEnd runs for a side's first End or Reset, before the state has it.
func (c *Conn) observeEnd(from Side, reset bool) {
	o, e := c.observed(), Ending{Reason: ReasonClosed, By: closerOf(from)}
	if o == nil || o.closed {
		return
	}
	if reset {
		e.Reason = ReasonReset
	}
	c.followHandshake(o)
	if c.noteEnding(o, e); from == Broker {
		c.tellClose(o)
	}
}

// observeKill runs after a finding that kills the connection, or in a capture would.
func (c *Conn) observeKill(rule string) {
	m, o := &c.mqtt, c.observed()
	if o == nil {
		return
	}
	o.end.fault, o.end.faultAt = rule, m.Now
	// A packet at fault is shown first, and observePacket then tells of the close.
	if m.Killed() && !c.inPacket(o) {
		c.tellClose(o)
	}
}

// observeClose runs after the last verdicts.
func (c *Conn) observeClose() {
	if o := c.observed(); o != nil {
		c.tellClose(o)
	}
}

func (c *Conn) noteEnding(o *observed, e Ending) {
	if o.end.Reason != 0 {
		return
	}
	if e.By == ByBroker {
		c.explainDrop(o, &e)
	}
	o.end.Ending, o.end.at = e, c.mqtt.Now
}

// explainDrop looks for the reason why the broker's side has ended the connection. MQTT 3 never gives one.
func (c *Conn) explainDrop(o *observed, e *Ending) {
	m := &c.mqtt
	takenBy, taken := c.lostSession(o)
	switch {
	case e.Code == packet.ReasonTakenOver:
		e.Reason, e.TakenBy = ReasonTakenOver, takenBy
	case m.Env.Capture && o.end.fault != "" && m.Now.Clock-o.end.faultAt.Clock <= killGrace:
		e.Reason, e.Rule, e.WouldKill = ReasonKilled, o.end.fault, true
	case e.Code == packet.ReasonKeepAliveTimeout:
		e.Reason = ReasonKeepAlive
	case e.Code == reasonShuttingDown:
		e.Reason = ReasonShutdown
	case e.Code != 0:
	case taken:
		e.Reason, e.TakenBy = ReasonTakenOver, takenBy
	case c.overranKeepAlive():
		e.Reason, o.end.guessed = ReasonKeepAlive, true
	default:
		o.end.guessed = true
	}
}

// overranKeepAlive reports whether the client's silence explains a drop. A broker that has let it go on for
// much longer does not enforce Keep Alive, and has another reason.
func (c *Conn) overranKeepAlive() bool {
	const lateTimer = 30 * time.Second
	m := &c.mqtt
	return m.Reported(state.OnceOverrun) && !m.Streams[Client].InGap() && m.Now.Clock-m.HeardAt <= 3*m.KeepAlive()+lateTimer
}

// tellClose tells of all that still waits for an answer, and then of the end. It does so once.
func (c *Conn) tellClose(o *observed) {
	if o.closed {
		return
	}
	m, event := &c.mqtt, Close
	c.followHandshake(o)
	o.closed = true
	switch {
	case m.Killed():
		o.end = ending{Ending: Ending{Reason: ReasonKilled, By: ByProxy, Rule: o.end.fault}, at: m.Now}
		if m.Phase() == state.Accepted && m.Version() == decode.V5 {
			o.end.Code, o.end.HasCode = m.KillReason(), true
		}
	case o.end.Reason != 0:
	case m.Env.Capture:
		event, o.end.at = StillOpen, m.Now
	default:
		o.end.Ending, o.end.at = Ending{Reason: ReasonShutdown, By: ByProxy}, m.Now
	}
	c.tellUnanswered(o)

	a, e := c.activity(o, event, o.end.at), o.end.Ending
	e.Duration, e.Publishes = max(0, a.Time.Sub(m.OpenedAt)), o.publishes
	for from := range m.Streams {
		e.Packets[from], e.Bytes[from] = m.Streams[from].Packets, m.Streams[from].Offset
	}
	a.Close = &e
	if !o.askChallengers(&a) {
		o.tell(&a)
	}
}

func (c *Conn) tellUnanswered(o *observed) {
	if o.connect == connectSeen {
		// A broker that has dropped its rival has accepted a client, even one that left before the answer.
		c.settleChallenge(o, o.end.By == ByClient)
		c.tellConnect(o, &c.mqtt.Connect, Handshake{}, o.end.at)
	}
	if o.second != nil {
		c.tellConnect(o, o.second, Handshake{Second: true}, o.end.at)
	}
	c.tellWaitingRequests()
}
