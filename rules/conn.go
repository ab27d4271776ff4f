package rules

import (
	"net/netip"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/health"
	"github.com/mqttwarden/mqttwarden/rules/internal/lifecycle"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/repair"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// Conn inspects both directions of one connection. It is safe for concurrent use, unless
// Options.OneCaller is set.
type Conn struct {
	// Each call holds mu, and then the session's lock. So a connection that takes the session over
	// may touch this one's state.
	mu     sync.Mutex
	engine *Engine
	// mqtt is the protocol state, in layers that embed each other: lifecycle, join, delivery, state.
	mqtt  lifecycle.Conn
	link  Link
	trail *trail
	extra *extras
}

// extras holds what an idle connection seldom has.
type extras struct {
	subject  string
	account  *budget.Account
	repeats  repeats
	repairer *repair.Repairer
	observed *observed
	custom   *customState
}

func (c *Conn) extras() *extras {
	if c.extra == nil {
		c.extra = new(extras)
	}
	return c.extra
}

// enter starts a call. It reports false, with the locks held all the same, after Close.
func (c *Conn) enter(at Moment) bool {
	c.lock()
	m := &c.mqtt
	if m.Is(state.Closed) {
		return false
	}
	m.Advance(at.Time, at.Frame)
	if snapshot := c.engine.snapshot.Load(); snapshot != m.Policy.Snapshot() {
		m.ApplyPolicy(snapshot)
		if m.Deadline() != state.Never {
			m.Arm(m.Now.Clock) // a wait may have become shorter
		}
	}
	return true
}

// leave ends a call that enter has started. With no lock held, it frees what has expired and then what the
// budget lacks.
func (c *Conn) leave() { c.leaveAs(false) }

// leaveAs spares a call the measuring if what the connection holds is unchanged.
func (c *Conn) leaveAs(unchanged bool) {
	if !unchanged && !c.mqtt.Is(state.Closed) {
		c.updateAccount()
	}
	e, wall := c.engine, c.mqtt.Now.Wall
	c.unlock()
	if e.sessions.ExpiryDue(wall) {
		e.sessions.Expire(wall)
	}
	if e.env.Budget.Overdrawn() {
		e.env.Budget.Shrink()
	}
}

func (c *Conn) lock() {
	if c.mqtt.Env.OneCaller {
		return
	}
	c.mu.Lock()
	if s := c.mqtt.Session; s != nil {
		s.Lock()
	}
}

func (c *Conn) unlock() {
	if c.mqtt.Env.OneCaller {
		return
	}
	if s := c.mqtt.Session; s != nil {
		s.Unlock()
	}
	c.mu.Unlock()
}

// SetBrokerAddr names the broker once it is dialled, for later findings. The BrokerName stays.
func (c *Conn) SetBrokerAddr(addr netip.AddrPort) {
	c.lock()
	defer c.unlock()
	endpoints := c.mqtt.Endpoints()
	endpoints.BrokerAddr = addr
	c.mqtt.SetEndpoints(endpoints)
}

// AssumeVersion gives the version inferred for a connection whose CONNECT was not seen. A fault that
// rests on it is not reported as certain.
func (c *Conn) AssumeVersion(version decode.Version) {
	c.lock()
	defer c.unlock()
	c.mqtt.AssumeVersion(version)
}

// SetGuessed says whether the bytes given from now on rest on a guess, such as that a CONNECT with no SYN
// ahead of it starts the stream. While they do no finding is certain, and the messages among them never
// ground a certain one later.
func (c *Conn) SetGuessed(guessed bool) {
	c.lock()
	defer c.unlock()
	c.mqtt.SetGuessed(guessed)
}

// Gap says that n bytes from a side were not seen; n is 0 if their number is unknown. If framed is
// true they lay inside one packet, and the stream goes on where they end. Otherwise the next bytes
// given to Inspect must start a packet; report those passed over on the way with another Gap. Call it
// at the start for a direction that was not captured at all.
func (c *Conn) Gap(from Side, at Moment, n uint64) (framed bool) {
	defer c.leave()
	if !c.enter(at) {
		return false
	}
	if r := c.repairer(); r != nil {
		r.Gap()
	}
	if framed = c.mqtt.MissingBytes(packet.Side(from), n); !c.mqtt.Streams[from].Decoder.AtBoundary() {
		health.NoteUnfinished(&c.mqtt.Tracker, packet.Side(from))
	}
	return framed
}

// Carrier reports a WebSocket fault by a side, and whether to kill the connection. One that comes
// before CONNECT is judged once the version is known. Each counts once on a connection.
func (c *Conn) Carrier(from Side, at Moment, fault CarrierFault) (kill bool) {
	defer c.leave()
	if c.enter(at) && !c.mqtt.Killed() {
		c.mqtt.WebSocketFault(packet.Side(from), fault == TextFrame)
		c.advanceRepairs()
	}
	return c.mqtt.ReturnKill()
}

// End says that a side has closed the connection. The other direction may still drain.
func (c *Conn) End(from Side, at Moment) { c.end(from, at, false) }

// Reset is End for a side that has reset the connection, or whose link has failed.
func (c *Conn) Reset(from Side, at Moment) { c.end(from, at, true) }

func (c *Conn) end(from Side, at Moment, reset bool) {
	defer c.leave()
	if !c.enter(at) || c.mqtt.Streams[from].Ended() {
		return
	}
	if !c.mqtt.Killed() {
		c.catchUp()
		c.mqtt.JudgeEnd(packet.Side(from))
		c.engine.health.End(&c.mqtt.Tracker, packet.Side(from))
	}
	if c.engine.options.Observer != nil {
		c.observeEnd(from, reset)
	}
	c.mqtt.PeerEnded(packet.Side(from))
	if r := c.repairer(); r != nil {
		r.End(packet.Side(from))
		c.finishRepairs(r)
	}
}

// Close releases the connection. Call it before closing the sockets, since it asks the Link what
// arrived. With no End before it, it is our own shutdown or the end of a capture, and reports no suspicion early.
// Verdicts that wait for a Store are reported when it answers, which may be after Close.
func (c *Conn) Close(at Moment) {
	defer c.leave()
	if !c.enter(at) {
		return
	}
	c.mqtt.Close()
	if c.mqtt.MayAwaitStore() {
		last := new(closedLink)
		for to := range last {
			last[to].bytes, last[to].known = c.mqtt.Delivered(packet.Side(to))
		}
		if c.mqtt.DeferClose() {
			c.link = last
			return
		}
	}
	c.finishClose()
}

// closedLink holds a Link's last answers, for the verdicts that come after Close.
type closedLink [2]struct {
	bytes uint64
	known bool
}

func (l *closedLink) Delivered(to Side) (uint64, bool) { return l[to].bytes, l[to].known }

func (l *closedLink) Wake() {}

func (c *Conn) finishClose() {
	c.mqtt.Finish()
	c.reportCounts(true)
	c.finishSequels()
	if c.engine.options.Observer != nil {
		c.observeClose()
	}
	c.mqtt.Free()
	if c.extra != nil && c.extra.account != nil {
		c.extra.account.Set(nil, 0)
	}
	c.extra = nil
}

// ConnState is a snapshot of a connection, for display.
type ConnState struct {
	ID                 string
	ClientID, Username string
	Protocol           decode.Version
	Accepted           bool
	Mode               Mode
	// KeepAlive is the one in force, and 0 if there is none.
	KeepAlive time.Duration
	// Packets and InFlight are indexed by the sending Side.
	Packets  [2]uint64
	InFlight [2]int
	Findings int
}

// ClientID is State().ClientID, at less cost.
func (c *Conn) ClientID() string {
	c.lock()
	defer c.unlock()
	return c.mqtt.Connect.ClientID
}

// State returns a snapshot of the connection.
func (c *Conn) State() ConnState {
	c.lock()
	defer c.unlock()
	m := &c.mqtt
	m.ApplyPolicy(c.engine.snapshot.Load())
	now := ConnState{
		ID: c.id(), ClientID: m.Connect.ClientID, Username: m.Connect.Username, Protocol: m.Version(),
		Accepted: m.Phase() == state.Accepted, Mode: publicMode(m.Policy.Mode()), Findings: int(m.Findings), KeepAlive: m.KeepAlive(),
	}
	for from := range m.Streams {
		now.Packets[from] = m.Streams[from].Packets
	}
	for from, l := range m.Ledger.Logs {
		now.InFlight[from] = l.InFlight.Len()
	}
	return now
}
