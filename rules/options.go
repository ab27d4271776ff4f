package rules

import (
	"cmp"
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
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
	// RuleFailed is told each time that the condition of a custom rule fails, under the same terms. The error
	// may quote a name or a topic from the wire.
	RuleFailed func(ruleID, connID string, err error)
	// Sensor names this node in findings.
	Sensor string
	// DryRun marks kills and repairs in findings, and goes on as if the traffic had passed, which in a capture it has.
	// Silence then counts only once a later packet shows it. A proxy sets Policy.DryRun instead.
	DryRun bool
	// Edits promises that the caller carries out repairs: see Conn.Output. Without it they are only marked.
	Edits bool
	// OneCaller promises that no two calls of the Engine and its Conns overlap, which spares them most locking.
	OneCaller bool
	// Observer, if set, is told of ordinary traffic.
	Observer Observer
	// Trail is how many packet summaries each connection keeps for Finding.Trail. 0 keeps none.
	Trail int
	// ThinTrail leaves ordinary messages and acks out of a trail while they come at over 2,500 packets a second,
	// until the connection has had a finding. The trail then costs next to nothing.
	ThinTrail bool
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
	// Memory bounds, in bytes, all that traffic makes the engine remember, but for the first 4 KiB of each
	// open connection. It allows for Go's collector at its default setting. The other limits apply within it.
	Memory int
	// Sessions bounds the sessions remembered with no connection. The longest idle goes first, but
	// one with unfinished messages is passed over once.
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
		Memory:            512 << 20,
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

// limitNames is indexed by budget.Limit.
var limitNames = [budget.LimitCount]Limit{
	"sessions", "history", "total_history", "header_bytes", "early_packets", "alias_bytes", "subscription_bytes", "memory",
}

// Holds reports whether Policy.CustomBytes may be this much, and if not, what Memory it needs.
func (l Limits) Holds(customBytes int) error {
	// That leaves about half of the memory that accepted connections have.
	const parts = 4
	if memory := l.withDefaults().Memory; customBytes > memory/parts {
		return fmt.Errorf("the lists of the custom rules take %.1f MiB, and need a memory limit of %d MiB or more; it is %d MiB",
			float64(customBytes)/(1<<20), (int64(customBytes)*parts)>>20+1, memory>>20)
	}
	return nil
}

func (l Limits) withDefaults() Limits {
	or := func(value, fallback int) int { return cmp.Or(max(value, 0), fallback) }
	d := DefaultLimits()
	return Limits{
		Memory:            or(l.Memory, d.Memory),
		Sessions:          or(l.Sessions, d.Sessions),
		History:           or(l.History, d.History),
		TotalHistory:      or(l.TotalHistory, d.TotalHistory),
		HeaderBytes:       or(l.HeaderBytes, d.HeaderBytes),
		EarlyPackets:      or(l.EarlyPackets, d.EarlyPackets),
		AliasBytes:        or(l.AliasBytes, d.AliasBytes),
		SubscriptionBytes: or(l.SubscriptionBytes, d.SubscriptionBytes),
	}
}
