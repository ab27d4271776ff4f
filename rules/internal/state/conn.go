// Package state holds the protocol state and the clock of one connection. It detects no fault, and knows
// nothing of messages or sessions. Every change of a flag or of the phase is a method in transitions.go.
package state

import (
	"hash/maphash"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
	"unique"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
)

// Env is what all connections of an engine share.
type Env struct {
	Budget budget.Budget
	// Secret keys the hashes of credentials, and never leaves the process.
	Secret maphash.Seed
	// Opened counts the connections, and so gives each its serial.
	Opened atomic.Uint64
	// Capture says that the traffic is a recording, where silence may be the recorder's.
	Capture bool
	// OneCaller says that no two calls overlap, so that a call locks neither its connection nor its session.
	OneCaller bool
}

// KeyedHash adds fields to a hash under the Secret.
func (e *Env) KeyedHash(sum uint64, fields ...[]byte) uint64 {
	for _, field := range fields {
		sum = maphash.Comparable(e.Secret, [2]uint64{sum, maphash.Bytes(e.Secret, field)})
	}
	return sum
}

// Host is the public connection, as the packages below it see it.
type Host interface {
	// Report applies the policy to a violation by the sender of a packet. It may kill the connection.
	Report(packet.Event, catalog.Violation)
	// Delivered is rules.Link's.
	Delivered(to packet.Side) (bytes uint64, known bool)
}

// Endpoints is what a whole fleet of connections shares, and is kept once.
type Endpoints struct {
	BrokerAddr           netip.AddrPort
	BrokerName, Listener string
	// Unnamed says that BrokerName is only its address, of which it may have more.
	Unnamed bool
}

// Conn is the state of one connection. What an idle one does not need hangs from a pointer.
type Conn struct {
	Env        *Env
	host       Host
	ClientAddr netip.AddrPort
	endpoints  unique.Handle[Endpoints]
	// Serial orders the connections by their opening, and Seed keys the content hashes.
	Serial, Seed uint64

	OpenedAt    time.Time
	OpenedFrame uint64
	Now         packet.Instant
	// Elapsed is the time since the opening. Unlike Now.Clock it never stands still.
	Elapsed  time.Duration
	deadline time.Duration
	// These are on Now.Clock: when CONNACK passed, or until then CONNECT; when the client last sent bytes; and
	// when a DISCONNECT or a refusal made the close due.
	ConnackAt, HeardAt, CloseDueAt time.Duration

	Policy policy.Active
	// Streams is indexed by the sending side.
	Streams [2]Stream
	// Connect is the first CONNECT, or an allowed later one that was accepted.
	Connect    ConnectInfo
	negotiated *Negotiated
	rare       *Rare

	facts    Facts
	reported Once
	phase    Phase
	// killReason is a reason code, and 0 until the connection is killed.
	killReason uint8
	// usesStore is not among the facts, because a connection that takes the session over clears it, while
	// rules.Conn.Deadline reads those without the session's lock.
	usesStore bool
	// Findings counts the violations that the policy has not ignored.
	Findings uint32
}

// Rare holds what few connections have.
type Rare struct {
	// LaterConnects lists the CONNECTs after the first that await their CONNACK. A forbidden one is nil.
	LaterConnects []*ConnectInfo
	// PartialConnect is when a second CONNECT began that has not yet arrived whole.
	PartialConnect packet.Instant
	// Rival is the live connection that held the client identifier when this one's CONNECT passed.
	Rival     *Rival
	WebSocket []WebSocketFault
	// WouldBeKilled is Conn.WouldBeKilled.
	WouldBeKilled bool

	// The rest is for package health. LastBytes is when each side last sent a part of a packet, and Incomplete says
	// that it has stayed silent in one for too long.
	Incomplete [2]bool
	// ConnackOverdue says that the wait for it has run out, and EndJudged that a takeover has counted as the end.
	ConnackOverdue, EndJudged bool
	LastBytes                 [2]packet.Instant
	// brokerPacketsAtFault is one more than the broker had sent at the client's last certain fault, or 0.
	brokerPacketsAtFault uint64
	watch                *Watch
}

// Rival is a connection that looked alive when another asked for its client identifier.
type Rival struct {
	Serial   uint64
	Addr     netip.AddrPort
	SameUser bool
}

// WebSocketFault is one that a side has made. It can be judged only once the version is known.
type WebSocketFault struct {
	At   packet.Instant
	From packet.Side
	// TextFrame tells a data frame that is not binary from a wrong subprotocol.
	TextFrame, Judged bool
}

// Init readies a connection whose exported identity has been filled in.
func (c *Conn) Init(host Host, endpoints Endpoints, snapshot *policy.Snapshot) {
	c.host, c.deadline = host, Never
	c.SetEndpoints(endpoints)
	c.ApplyPolicy(snapshot)
	for i := range c.Streams {
		c.Streams[i].Decoder.MaxHeader = c.Env.Budget.Limits.HeaderBytes
	}
}

// Host returns what Init was given.
func (c *Conn) Host() Host { return c.host }

// Budget is the engine's.
func (c *Conn) Budget() *budget.Budget { return &c.Env.Budget }

// Endpoints returns the broker and the listener.
func (c *Conn) Endpoints() Endpoints { return c.endpoints.Value() }

// SetEndpoints replaces them.
func (c *Conn) SetEndpoints(e Endpoints) { c.endpoints = unique.Make(e) }

// Rare returns that part, which it makes on first use.
func (c *Conn) Rare() *Rare {
	if c.rare == nil {
		c.rare = new(Rare)
	}
	return c.rare
}

// HasRare reports whether Rare has been called.
func (c *Conn) HasRare() bool { return c.rare != nil }

// LaterConnects is Rare().LaterConnects, with no allocation.
func (c *Conn) LaterConnects() []*ConnectInfo {
	if c.rare == nil {
		return nil
	}
	return c.rare.LaterConnects
}

// Restarting reports whether an allowed second CONNECT awaits its answer.
func (c *Conn) Restarting() bool {
	return c.rare != nil && slices.ContainsFunc(c.rare.LaterConnects, func(info *ConnectInfo) bool { return info != nil })
}

// Version is that of Connect.
func (c *Conn) Version() decode.Version { return c.Connect.Version }

// KeepAlive is the one in force, or 0.
func (c *Conn) KeepAlive() time.Duration { return time.Duration(c.Connect.KeepAlive) * time.Second }

// AllowedSilence is what the standard grants a client, or 0 if that has no end.
func (c *Conn) AllowedSilence() time.Duration { return c.KeepAlive() * 3 / 2 }

// UserHash stands for the user name in a session.
func (c *Conn) UserHash() uint64 { return xxh3.HashStringSeed(c.Connect.Username, c.Seed) }

// Ended reports whether either side has closed the connection.
func (c *Conn) Ended() bool {
	return c.Streams[packet.Client].Ended() || c.Streams[packet.Broker].Ended()
}

// Disconnected reports whether either side has sent DISCONNECT.
func (c *Conn) Disconnected() bool {
	return c.Streams[packet.Client].Disconnected() || c.Streams[packet.Broker].Disconnected()
}

// ApplyPolicy chooses the policy for the connection as it is now.
func (c *Conn) ApplyPolicy(snapshot *policy.Snapshot) {
	var uniform bool
	if c.Policy, uniform = snapshot.ForAll(); !uniform {
		subject := c.Subject(&c.Connect)
		c.Policy = snapshot.For(&subject)
	}
	if c.Is(NameLost) {
		c.Policy = c.Policy.WithoutKills()
	}
}

// Subject is what overrides match the connection by, under the names of a CONNECT.
func (c *Conn) Subject(names *ConnectInfo) policy.Subject {
	return policy.Subject{
		Addr: c.ClientAddr.Addr(), Listener: c.Endpoints().Listener, Accepted: c.phase == Accepted,
		HasNames: names.Readable, HasUsername: names.Flags.Username(), ClientID: names.ClientID, Username: names.Username,
	}
}

// WouldBeKilled reports whether a finding has killed the connection, or would have in another mode.
func (c *Conn) WouldBeKilled() bool { return c.rare != nil && c.rare.WouldBeKilled }

// Delivered returns how much of the stream towards a side its TCP has acknowledged.
func (c *Conn) Delivered(to packet.Side) (bytes uint64, known bool) {
	if c.Streams[to].InGap() {
		return 0, false
	}
	return c.host.Delivered(to)
}

// Undelivered reports whether bytes on their way to a side have not arrived.
func (c *Conn) Undelivered(to packet.Side) bool {
	delivered, known := c.Delivered(to)
	return known && delivered < c.Streams[to.Peer()].Offset
}

// Measure adds what the state holds to u.
func (c *Conn) Measure(u *budget.Usage) {
	client, broker := &c.Streams[packet.Client], &c.Streams[packet.Broker]
	u[budget.SubscriptionsPart] += c.negotiated.memory()
	u[budget.PacketPart] += client.Decoder.Memory() + broker.Decoder.Memory()
	u[budget.AliasesPart] += client.aliases.memory() + broker.aliases.memory()
	u[budget.NamesPart] += c.Connect.memory()
	for _, info := range c.LaterConnects() {
		if info != nil {
			u[budget.NamesPart] += info.memory()
		}
	}
}

// PlainAddr undoes the IPv6 form that a dual-stack socket gives an IPv4 peer.
func PlainAddr(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}
