// Package budget bounds what the engine remembers: it holds the limits, counts how often each is
// reached, and accounts for memory and for the number of messages.
package budget

import "sync/atomic"

// Limits has the fields of rules.Limits, with the defaults filled in.
type Limits struct {
	Memory, Sessions, History, TotalHistory, HeaderBytes, EarlyPackets, AliasBytes, SubscriptionBytes int
}

// Limit names a field of Limits.
type Limit uint8

// The limits.
const (
	Sessions Limit = iota
	History
	TotalHistory
	HeaderBytes
	EarlyPackets
	AliasBytes
	SubscriptionBytes
	Memory
	LimitCount
)

// Limits.Memory is split into two pools, so that connections that the broker has not accepted cannot push
// out what accepted ones need.
const (
	// Go's collector lets the heap grow to twice what is live, so that gets three fifths of the budget.
	liveNumerator, liveDenominator = 3, 5
	// unacceptedFraction is the part of it for the connections that are not accepted.
	unacceptedFraction = 8
	// UnacceptedShare bounds one of those, beside the packet that it is sending.
	UnacceptedShare = 256 << 10
	// FreeAllowance is what a connection may hold without being counted or asked to shrink.
	FreeAllowance = 4 << 10
	// AssuredMessages is how many a table may hold whatever the budget, so that busy connections cannot
	// starve quiet ones.
	AssuredMessages = 16
	// shrinksPerCall bounds the work that one call can cause.
	shrinksPerCall = 256
)

// IdleSessions is the table of the sessions that have no connection.
type IdleSessions interface {
	// FreeMessages takes their settled messages, and with unacked those in flight too, until MessagesFit.
	// It reports whether they do.
	FreeMessages(unacked bool) bool
}

// Budget is shared by all connections and sessions of an engine.
type Budget struct {
	Limits Limits
	// OnLimit, if set, is told each time that a limit is reached.
	OnLimit func(Limit)
	// Idle, if set, is asked for room when Limits.TotalHistory is reached.
	Idle IdleSessions

	Accepted, Unaccepted Pool
	// messages counts the room for messages that all sessions hold.
	messages atomic.Int64
	reached  [LimitCount]atomic.Uint64
}

// Init sets the limits.
func (b *Budget) Init(limits Limits) {
	live := int64(limits.Memory) / liveDenominator * liveNumerator
	b.Limits, b.Unaccepted.limit = limits, live/unacceptedFraction
	b.Accepted.limit = live - b.Unaccepted.limit
}

// Reached counts one of our own limits, which is never the device's fault.
func (b *Budget) Reached(l Limit) {
	b.reached[l].Add(1)
	if b.OnLimit != nil {
		b.OnLimit(l)
	}
}

// TimesReached returns how often a limit has been reached.
func (b *Budget) TimesReached(l Limit) uint64 { return b.reached[l].Load() }

// MemoryUsed is in the terms of Limits.Memory.
func (b *Budget) MemoryUsed() int {
	return int((b.Accepted.used.Load() + b.Unaccepted.used.Load()) / liveNumerator * liveDenominator)
}

// Overdrawn reports whether Shrink is due.
func (b *Budget) Overdrawn() bool { return b.Accepted.overdrawn() || b.Unaccepted.overdrawn() }

// Shrink makes the largest users of each overdrawn pool free memory. The caller holds no lock.
func (b *Budget) Shrink() {
	for _, p := range []*Pool{&b.Accepted, &b.Unaccepted} {
		if p.overdrawn() {
			b.Reached(Memory)
		}
		for i := 0; i < shrinksPerCall && p.overdrawn(); i++ {
			if user := p.largest(); user != nil {
				user.Shrink(b)
			}
		}
	}
}

// Messages returns the room for messages that is taken.
func (b *Budget) Messages() int { return int(b.messages.Load()) }

// MessagesFit reports whether that is within Limits.TotalHistory.
func (b *Budget) MessagesFit() bool { return b.messages.Load() <= int64(b.Limits.TotalHistory) }

// Reserve takes room for n more messages, for a table that has room for held. If there is none, idle
// sessions give up their settled messages, and for one in flight even those that are unacknowledged.
func (b *Budget) Reserve(n, held int, inFlight bool) bool {
	if b.messages.Add(int64(n)) <= int64(b.Limits.TotalHistory) || held+n <= AssuredMessages {
		return true
	}
	b.Reached(TotalHistory)
	if b.Idle != nil && b.Idle.FreeMessages(inFlight) {
		return true
	}
	b.Refund(n)
	return false
}

// Refund gives back the room for n messages.
func (b *Budget) Refund(n int) {
	if n != 0 {
		b.messages.Add(-int64(n))
	}
}
