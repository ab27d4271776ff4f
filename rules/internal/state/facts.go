package state

import "github.com/mqttwarden/mqttwarden/rules/internal/packet"

// Phase is how far the handshake has come.
type Phase uint8

// The phases.
const (
	Opening Phase = iota
	// NoConnect: the client opened with something else, and has not sent a CONNECT since.
	NoConnect
	AwaitingConnack
	Accepted
	Refused
	// MidStream: the CONNECT passed before we looked, or in a gap.
	MidStream
)

// Facts is a set of things known about a connection.
type Facts uint32

// The facts.
const (
	// CleanNoGaps: it began with a clean CONNECT, and has been seen whole.
	CleanNoGaps Facts = 1 << iota
	// NewSession: no older message can be waiting for its re-send.
	NewSession
	// ClientGap and BrokerGap: some packet from that side was not seen or not read.
	ClientGap
	BrokerGap
	// GuessedVersion: the version was inferred.
	GuessedVersion
	// GuessedBytes: the caller is not sure that the bytes are the stream's own.
	GuessedBytes
	// NameLost: the budget has cost it its name, so the policy that is meant for it is unknown.
	NameLost
	// Restarted: an allowed second CONNECT has started the conversation anew.
	Restarted
	// Resumed and SessionGone: CONNACK said that a session that was asked for is there, or is not.
	Resumed
	SessionGone
	// BrokerSpokeFirst: the broker sent something other than AUTH ahead of its CONNACK.
	BrokerSpokeFirst
	// ConnackRead: the client has shown that it knows the limits in CONNACK.
	ConnackRead
	// ServerKeepAlive: CONNACK replaced the Keep Alive.
	ServerKeepAlive
	// FirstOfClient: no earlier connection of this client is known.
	FirstOfClient
	// Unanswered: the session counts this connection's CONNECT as having had no answer.
	Unanswered
	// Superseded: it was accepted after a connection that opened later, which keeps the session.
	Superseded
	// Deferring: its packets are kept, to be judged once the session is known.
	Deferring
	// Holding: the client's bytes wait for a verdict that may be a kill.
	Holding
	// AwaitingOriginal: a possible copy waits to see whether its original is re-sent too.
	AwaitingOriginal
	// HasLeftovers: the session remembers messages from one that has ended.
	HasLeftovers
	// ClientAtFault: the client has made a violation, whatever the policy did about it.
	ClientAtFault
	// TLS: the client's side of the connection has it.
	TLS
	// Watched: it has a Watch, which needs to see each packet.
	Watched
	// KillReturned: the caller has been told of the kill.
	KillReturned
	Closed

	// AnyGap is a gap in either direction.
	AnyGap = ClientGap | BrokerGap
)

// GapFrom is ClientGap or BrokerGap.
func GapFrom(from packet.Side) Facts { return ClientGap << from }

// Is reports whether any of the facts holds.
func (c *Conn) Is(f Facts) bool { return c.facts&f != 0 }

// Phase returns how far the handshake has come.
func (c *Conn) Phase() Phase { return c.phase }

// Steady reports whether the client is accepted, and nothing is under way that bears on a side's next message or ack.
func (c *Conn) Steady(from packet.Side) bool {
	const unsteady = Deferring | Holding | AwaitingOriginal | HasLeftovers | Watched
	s := &c.Streams[from]
	return c.phase == Accepted && !c.Is(unsteady) && s.flags&(disconnected|framingLost) == 0 && s.packetsUntilTrusted|s.faults == 0
}

// UsesStore reports whether it has asked a store for its session, and has not yet given that back.
func (c *Conn) UsesStore() bool { return c.usesStore }

// Killed reports whether a violation has stopped the connection.
func (c *Conn) Killed() bool { return c.killReason != 0 }

// KillReason is the code to tell the client.
func (c *Conn) KillReason() uint8 { return c.killReason }

// SessionPresent is what a CONNACK says of the session.
type SessionPresent uint8

// The answers.
const (
	// PresenceUnknown is all that MQTT 3.1 says, and what is assumed for a CONNACK that was not seen.
	PresenceUnknown SessionPresent = iota
	Absent
	Present
)
