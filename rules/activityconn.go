package rules

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file turns a connection's packets into calls to its Watcher, and follows its handshake.

// observed is what a connection keeps for the Observer. The connection's locks guard it.
type observed struct {
	// Each packet uses the first fields. A lone watcher is in firstWatcher and readWatcher, which spares a cache miss.
	packetWatchers []PacketWatcher
	firstWatcher   [1]PacketWatcher
	readWatcher    ReadWatcher
	publishes      [2]uint64
	// lastPacket is the Number of the last packet that was observed.
	lastPacket uint64
	// watcher may be nil even once started is set.
	watcher   Watcher
	connID    string
	localAddr netip.AddrPort
	// events counts those so far, for their IDs.
	events uint64

	// second is the allowed later CONNECT that the next CONNACK answers.
	second *state.ConnectInfo
	// requests await their acks, the oldest first.
	requests     []pendingRequest
	requestBytes int

	end ending
	// challengers are the connections that have asked for this one's client identifier, and challenged are
	// those of the connection whose identifier this one has asked for.
	challengers, challenged *challengers

	connect            connectStage
	started, midStream bool
	// unnamed says that the first CONNECT had no client identifier.
	unnamed bool
	closed  bool
}

// connectStage is how far the first CONNECT has come.
type connectStage uint8

const (
	connectUnseen connectStage = iota
	connectSeen
	connectTold
)

// observeOpen runs last in Open.
func (c *Conn) observeOpen(info *ConnInfo) {
	if isObserving(c.engine.options.Observer) {
		c.extras().observed = &observed{connID: c.id(), midStream: info.MidStream}
	}
}

// observed returns nil for a connection that is not watched, and after the close.
func (c *Conn) observed() *observed {
	if c.extra == nil {
		return nil
	}
	return c.extra.observed
}

// SetLocalAddr names the address from which the broker was dialled, by which the broker's log knows the client.
func (c *Conn) SetLocalAddr(addr netip.AddrPort) {
	c.lock()
	defer c.unlock()
	if o := c.observed(); o != nil {
		o.localAddr = state.PlainAddr(addr)
	}
}

// observePacket runs once a packet has been judged, readable or not, under the locks.
func (c *Conn) observePacket(p *packet.Current) {
	if c.extra != nil && c.extra.observed != nil {
		c.showPacket(c.extra.observed, p)
	}
}

func (c *Conn) showPacket(o *observed, p *packet.Current) {
	if !o.started {
		c.startWatching(o)
	}
	o.lastPacket = p.Number
	for _, w := range o.packetWatchers {
		w.Packet(Packet{c, p})
	}
	if p.Kind == decode.Publish && !c.mqtt.Killed() {
		o.publishes[p.From]++
	}
	ordinary := p.Kind >= decode.Publish && p.Kind <= decode.Pubcomp && (o.connect == connectTold || c.mqtt.Phase() == state.MidStream)
	if !o.closed && (!ordinary || c.mqtt.Killed()) {
		c.followPacket(o, p)
	}
}

func (c *Conn) startWatching(o *observed) {
	o.started, o.watcher = true, c.engine.options.Observer.Watch(c.identity(o, &c.mqtt.Connect))
	o.packetWatchers = appendPacketWatchers(o.firstWatcher[:0], o.watcher)
	if len(o.packetWatchers) == 1 {
		o.readWatcher, _ = o.packetWatchers[0].(ReadWatcher)
	}
}

func (c *Conn) followPacket(o *observed, p *packet.Current) {
	m := &c.mqtt
	if p.Kind == decode.Connack && p.From == packet.Broker && p.Decoded.Readable() {
		c.followConnack(o, &p.Decoded)
	}
	c.followHandshake(o)
	switch {
	case m.Killed():
		c.tellClose(o)
	case !p.Decoded.Readable() || !packet.MaySend(p.From, p.Kind, m.Version()):
	case p.Kind == decode.Subscribe || p.Kind == decode.Unsubscribe:
		c.keepRequest(o, p)
	case p.Kind == decode.Suback || p.Kind == decode.Unsuback:
		c.answerRequest(o, p)
	case p.Kind == decode.Disconnect:
		c.noteDisconnect(o, p)
	}
}

// followHandshake reads the state, since a CONNECT that is given up and a CONNACK in a gap come with no packet.
func (c *Conn) followHandshake(o *observed) {
	m := &c.mqtt
	phase := m.Phase()
	if o.connect == connectUnseen && (phase == state.AwaitingConnack || phase == state.Accepted || phase == state.Refused) {
		o.connect, o.unnamed = connectSeen, m.Connect.ClientID == ""
		c.challengeOwner(o)
	}
	if o.connect == connectSeen && phase != state.AwaitingConnack {
		c.tellConnect(o, &m.Connect, Handshake{Accepted: phase == state.Accepted}, m.Now)
	}
	if o.second = nil; len(m.LaterConnects()) > 0 {
		o.second = m.LaterConnects()[0]
	}
}

func (c *Conn) followConnack(o *observed, d *decode.Packet) {
	m := &c.mqtt
	h := Handshake{Answered: true, Accepted: d.ReasonCode == 0, Code: d.ReasonCode, SessionPresent: d.SessionPresent()}
	info := &m.Connect
	if o.connect == connectUnseen && m.Is(state.NameLost) && m.Phase() != state.MidStream {
		o.connect = connectSeen // it was given up for lack of memory
	}
	switch {
	case o.connect == connectSeen:
		if !h.Accepted {
			o.end = ending{at: m.Now, Ending: Ending{Reason: ReasonRefused, By: ByBroker, Code: h.Code, HasCode: true}}
		}
		h.AssignedID = o.unnamed && info.ClientID != ""
	case o.second == nil:
		return
	case h.Accepted:
		h.Second, o.end = true, ending{}
		o.challengers = nil
	default:
		h.Second, info = true, o.second
	}
	c.tellConnect(o, info, h, m.Now)
}

// tellConnect completes h with what the CONNECT said.
func (c *Conn) tellConnect(o *observed, info *state.ConnectInfo, h Handshake, at packet.Instant) {
	o.connect = connectTold
	// The connection that has lost goes first.
	c.settleChallenge(o, h.Accepted)
	h.Readable, h.Flags, h.KeepAlive = info.Readable, info.Flags, info.KeepAlive
	if info.Version == decode.V5 {
		h.SessionExpiry = info.Expiry
	}
	a := c.activity(o, Connect, at)
	a.Identity, a.Connect = c.identity(o, info), &h
	o.tell(&a)
}

func (c *Conn) identity(o *observed, info *state.ConnectInfo) Identity {
	m, endpoints := &c.mqtt, c.mqtt.Endpoints()
	clientID, username := CutNames(info.ClientID, info.Username)
	return Identity{
		ClientID: clientID, WholeClientID: info.ClientID, Username: username, Protocol: info.Version,
		ClientAddr: state.PlainAddr(m.ClientAddr), BrokerAddr: state.PlainAddr(endpoints.BrokerAddr), LocalAddr: o.localAddr,
		ConnID: o.connID, Sensor: c.engine.options.Sensor, Listener: endpoints.Listener, BrokerName: endpoints.BrokerName,
		Subject: CutText(c.extra.subject), Opened: m.OpenedAt.UTC(), TLS: m.Is(state.TLS), MidStream: o.midStream,
	}
}

func (c *Conn) activity(o *observed, event Event, at packet.Instant) Activity {
	if !o.started {
		c.startWatching(o)
	}
	o.events++
	id := xxh3.HashString128Seed(o.connID, o.events<<8|uint64(event))
	a := Activity{
		Time: time.Unix(0, at.Wall).UTC(), ID: fmt.Sprintf("%016x%016x", id.Hi, id.Lo), Event: event,
		Identity: c.identity(o, &c.mqtt.Connect),
	}
	a.File, a.Frame = c.engine.locate(at.Frame)
	return a
}

func (o *observed) tell(a *Activity) {
	if o.watcher != nil {
		o.watcher.Activity(*a)
	}
}
