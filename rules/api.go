// Package rules judges MQTT connections: it tracks their state and their sessions, runs the checks
// and applies the policy.
//
// It does no I/O, starts no goroutine and reads no clock. Bytes, time, gaps and closes are calls on
// a Conn, which tells its next deadline. So a proxy and a capture reader get the same verdicts.
package rules

import (
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// Options configures an Engine. The zero value monitors with the default limits.
type Options struct {
	Policy Policy
	Limits Limits
	// Report receives each finding, during the call that found it. It may be called from several
	// goroutines at once, must not block in a proxy, and must not call the Engine or a Conn.
	Report func(Finding)
	// LimitReached is told each time that one of the Limits is reached, under the same terms.
	LimitReached func(Limit)
	// Sensor names this node in findings.
	Sensor string
	// DryRun marks kills in findings, and goes on as if the traffic had passed, which in a capture it has.
	DryRun bool
	// Trail is how many packet summaries each connection keeps for Finding.Trail. 0 keeps none.
	Trail int
	// Sequel, with Trail, receives the few packets that followed a finding on its connection,
	// once they have passed or the connection has ended. It is called under the terms of Report.
	Sequel func(findingID string, packets []Summary)
	// Locate turns a Moment.Frame into a file and a frame number in it.
	Locate func(frame uint64) (file string, number uint64)
	// Store shares sessions with other engines. Without one they live in memory.
	Store Store
}

// Limits bounds all that the wire can grow. A zero field takes its value from DefaultLimits.
type Limits struct {
	// Sessions bounds the sessions remembered with no connection. The longest idle goes first.
	Sessions int
	// History bounds the settled messages that a session remembers in each direction.
	History int
	// TotalHistory bounds the messages remembered in all sessions together.
	TotalHistory int
	// HeaderBytes bounds the part of one packet that is held: all but a PUBLISH's payload.
	HeaderBytes int
	// EarlyPackets bounds the packets of a connection that wait for its CONNACK to be judged.
	EarlyPackets int
	// AliasBytes bounds the topics behind the Topic Aliases of one direction of a connection.
	AliasBytes int
	// SubscriptionBytes bounds the filters remembered for one session.
	SubscriptionBytes int
}

// DefaultLimits returns the limits that apply where none is set.
func DefaultLimits() Limits {
	return Limits{
		Sessions:          1_000_000,
		History:           4096,
		TotalHistory:      8_000_000,
		HeaderBytes:       decode.DefaultMaxHeader,
		EarlyPackets:      4096,
		AliasBytes:        1 << 20,
		SubscriptionBytes: 256 << 10,
	}
}

// Limit names a field of Limits, in snake case, such as "total_history".
type Limit string

// Moment is when something happened and, in a capture, where.
type Moment struct {
	Time time.Time
	// Frame counts from 1 through all the files of a capture. It is 0 in a proxy.
	Frame uint64
}

// ConnInfo describes a connection as it opens.
type ConnInfo struct {
	ClientAddr, BrokerAddr netip.AddrPort
	// BrokerName scopes client identifiers. It defaults to BrokerAddr.
	BrokerName string
	Listener   string
	// Subject is that of the client's TLS certificate.
	Subject string
	// MidStream says that the start of the connection was not seen. The first bytes of each
	// direction must still start a packet.
	MidStream bool
	// Link may be nil. Lost PUBACKs then go unnoticed.
	Link Link
}

// Link is what the engine asks of the transport under a Conn. Its methods may be called from any
// goroutine, until Conn.Close returns. They must not block, call the engine, or take a lock that is
// held around a call to any Conn.
type Link interface {
	// Delivered returns how much of the MQTT stream towards a side its TCP has acknowledged, counted
	// in the bytes given to Inspect and Gap. In doubt it must err high, or return false.
	Delivered(to Side) (bytes uint64, known bool)
	// Wake asks for a call to Tick soon, because a Store has answered.
	Wake()
}

// Store keeps sessions where several engines can reach them.
type Store interface {
	// Claim is called at each CONNECT that names a session, and must not block. It calls loaded once,
	// from any goroutine, or at once: with the session's record, or nil if there is none or the store
	// failed. current promises that no connection has used the session since the record was written,
	// or, with nil, that there is no record. Until then packets pass and their verdicts wait, for 2s at most.
	//
	// The engine calls release once, when the connection ends, and it must not block either. It gets
	// the new record, or nil if this connection cannot vouch for the session, which then stays stale.
	Claim(key string, loaded func(record []byte, current bool)) (release func(record []byte))
}

// Verdict says what to do with the bytes given to Inspect.
type Verdict struct {
	// Cleared counts the leading bytes to forward. It is all of them unless Kill or Hold is set.
	Cleared int
	// Kill says to forward the cleared bytes and cut the connection. See Conn.Farewell.
	Kill bool
	// Hold says that the rest of a client's bytes has been inspected and waits for a verdict that
	// needs CONNACK. Keep it, and read no more from the client while Conn.Holding. Then forward it,
	// unless a Kill came meanwhile. A hold lasts 2s at most, and never happens in Monitor or a dry run.
	Hold bool
}

// CarrierFault is a breach of MQTT's rules for WebSocket.
type CarrierFault uint8

// The carrier faults.
const (
	// TextFrame is a data frame that is not binary.
	TextFrame CarrierFault = iota + 1
	// WrongSubprotocol is a client's offer that lacks "mqtt", or a broker's choice of something else.
	WrongSubprotocol
)

// ConnState is a snapshot of a connection, for display.
type ConnState struct {
	ID                 string
	ClientID, Username string
	Protocol           decode.Version
	Accepted           bool
	Mode               Mode
	// Packets and InFlight are indexed by the sending Side.
	Packets  [2]uint64
	InFlight [2]int
	Findings int
}

// Stats counts what an Engine has seen.
type Stats struct {
	Connections uint64
	// Packets is indexed by the sending Side and the decode.Type.
	Packets [2][16]uint64
	// UninspectedBytes passed unread: after lost framing, or in a packet too large to hold.
	UninspectedBytes uint64
	// LimitsReached has an entry for every Limit.
	LimitsReached map[Limit]uint64
	// Sessions and History are what is held now: sessions, and the messages in them.
	Sessions, History int
}

// Rule describes one kind of fault.
type Rule struct {
	ID       string
	Severity Severity
	// Action is the default.
	Action Action
	// After is the default wait, or 0 if the rule does not wait.
	After time.Duration
	// Summary names the fault in a sentence. Why says why it matters, Cause what usually lies
	// behind it, and Fix what to change.
	Summary, Why, Cause, Fix string
	// Statements lists all that the rule may cite.
	Statements []Statement
}

// Statement is one requirement of a standard.
type Statement struct {
	Version decode.Version
	// ID is a statement ID such as "MQTT-3.1.0-2", or a section number.
	ID string
	// Text is the requirement in our words.
	Text string
}

// All returns every rule, ordered by ID.
func All() []Rule { return nil }

// Lookup returns the rule with this ID.
func Lookup(id string) (Rule, bool) { return Rule{}, false }

// Cited returns the statements behind a finding's Spec.
func (f *Finding) Cited() []Statement { return nil }

// Validate reports the first unknown rule, or setting that its rule does not have.
func (p *Policy) Validate() error { return nil }

// Engine holds the sessions and the policy that its connections share. It is safe for concurrent use.
type Engine struct{}

// New returns an Engine, or the error of Policy.Validate.
func New(options Options) (*Engine, error) { return &Engine{}, nil }

// SetPolicy replaces the policy, for open connections too. On an error the old one stays.
func (e *Engine) SetPolicy(policy Policy) error { return nil }

// SetSeed replaces the random key of the content hashes, for connections opened from now on. Engines
// that share a Store must share a seed; history hashed under another counts as unknown.
func (e *Engine) SetSeed(seed [16]byte) {}

// Stats returns the counts so far.
func (e *Engine) Stats() Stats { return Stats{} }

// Open starts a connection. The caller must Close it.
func (e *Engine) Open(at Moment, info ConnInfo) *Conn { return &Conn{} }

// Conn inspects both directions of one connection. It is safe for concurrent use.
type Conn struct{}

// Inspect reads the next bytes that a side sent, split anywhere. Call it before forwarding them. It
// keeps what it needs of an unfinished packet, so each byte is given once, and the start of a packet
// is cleared before its verdict: only the call that completes a packet can let it arrive whole.
//
// After a Kill it clears nothing from the client, and from the broker only the rest of the packet
// that was under way.
func (c *Conn) Inspect(from Side, at Moment, data []byte) Verdict { return Verdict{Cleared: len(data)} }

// Deadline returns when Tick is next due, or the zero time. It can move with any call. It is cheap,
// and on a busy connection it mostly moves later, so a timer need only be reset when it moves earlier.
func (c *Conn) Deadline() time.Time { return time.Time{} }

// Tick tells the time, and reports whether to kill the connection. An early call does no harm.
func (c *Conn) Tick(at Moment) (kill bool) { return false }

// Holding reports whether the bytes of a Verdict with Hold must still wait.
func (c *Conn) Holding() bool { return false }

// Farewell returns what to send the client after a Kill: a DISCONNECT for an accepted MQTT 5 client,
// else nothing. While ready is false a packet from the broker is under way, and must end first.
func (c *Conn) Farewell() (packet []byte, ready bool) { return nil, true }

// Pause says that the caller has stopped reading from a side, because its peer is slow or is still
// being dialled. No wait runs until Resume.
func (c *Conn) Pause(from Side, at Moment) {}

// Resume ends a Pause.
func (c *Conn) Resume(from Side, at Moment) {}

// Gap says that n bytes from a side were not seen; n is 0 if their number is unknown. If framed is
// true they lay inside one packet, and the stream goes on where they end. Otherwise the next bytes
// given to Inspect must start a packet; report those passed over on the way with another Gap. Call it
// at the start for a direction that was not captured at all.
func (c *Conn) Gap(from Side, at Moment, n uint64) (framed bool) { return false }

// AssumeVersion gives the version inferred for a connection whose CONNECT was not seen. A fault that
// rests on it is not reported as certain.
func (c *Conn) AssumeVersion(version decode.Version) {}

// SetBrokerAddr names the broker once it is dialled, for later findings. The BrokerName stays.
func (c *Conn) SetBrokerAddr(addr netip.AddrPort) {}

// Carrier reports a WebSocket fault by a side, and whether to kill the connection. One that comes
// before CONNECT is judged once the version is known.
func (c *Conn) Carrier(from Side, at Moment, fault CarrierFault) (kill bool) { return false }

// End says that a side has closed or reset the connection. The other direction may still drain.
func (c *Conn) End(from Side, at Moment) {}

// Close releases the connection. Call it before closing the sockets, since it asks the Link what
// arrived. With no End before it, it is our own shutdown or the end of a capture, and ripens nothing.
func (c *Conn) Close(at Moment) {}

// State returns a snapshot of the connection.
func (c *Conn) State() ConnState { return ConnState{} }
