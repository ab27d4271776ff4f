package rules

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// A client's packet whose verdict must wait, and may be a kill, is held back with all that follows it.
// The verdict waits for CONNACK, for the Store, or for the original of a twin. Inspection goes on.

const (
	// connackPatience bounds a hold for a broker that is slow to answer.
	connackPatience = 2 * time.Second
	// holdSlack is how much longer than the rule's wait a hold may last in all.
	holdSlack = connackPatience + storePatience
	// maxHeldBytes bounds what follows the packet that is held.
	maxHeldBytes = 1 << 20
)

// hold is valid while the connection is holding, and its first field after a kill too.
type hold struct {
	// from is the offset of the first client byte that may not pass, and behind where its packet ends.
	from, behind uint64
	// since is on the clock that never stands still.
	since time.Duration
	// next is the first of the client's waiting twins that may be held.
	next int
}

func (ev *event) start() uint64 { return ev.end - min(ev.end, uint64(ev.size)) }

// startHold holds the client's packet in hand, if it needs that.
func (c *Conn) startHold(ev *event) {
	if c.is(holding) || c.stopped() || !c.awaitsKillingVerdict(ev) {
		return
	}
	c.facts |= holding
	h := &c.pending().hold
	h.from, h.behind, h.since = ev.start(), ev.end, c.elapsed
}

func (c *Conn) awaitsKillingVerdict(ev *event) bool {
	if !c.is(deferring) {
		twins := c.extra.twins[Client].list
		return len(twins) > 0 && twins[len(twins)-1].twin.end == ev.end && c.kills(resendNewID, Certain)
	}
	mayKill := ev.dup() && c.kills(resendNewID, Certain) || ev.kind == decode.Publish && ev.hasID && c.kills(resendNewID, Suspected)
	s := c.session
	if !mayKill || s == nil || c.renewing() {
		return false
	}
	if c.claim != nil {
		return true // the record may hold any original
	}
	if s.book == nil || s.book.ledgers[Client] == nil {
		return false
	}
	l := s.book.ledgers[Client]
	if holder := l.flights.holder(ev.id); holder != nil && holder.content == ev.content {
		return false
	}
	return l.flights.oldestOwed(ev.content) != nil || c.kills(resendNewID, Suspected) && l.history.holds(ev.content)
}

// holdEnds returns when the hold ends at the latest. Half a Keep Alive is what a broker allows on top of one.
func (c *Conn) holdEnds() time.Duration {
	longest := c.wait(resendNewID) + holdSlack
	if c.phase == awaiting {
		longest = connackPatience
	}
	if c.hello.keepAlive != 0 {
		longest = min(longest, c.keepAlive()/2+holdGrace)
	}
	return c.extra.hold.since + longest
}

// holdGrace lets a verdict win that falls due together with the end of its hold.
const holdGrace = time.Millisecond

// updateHold lets go of what no verdict waits for any more, and of everything at a bound.
func (c *Conn) updateHold() {
	if !c.is(holding) || c.stopped() {
		return
	}
	h := &c.extra.hold
	switch {
	case !c.is(deferring) && !c.moveHold():
	case c.elapsed >= c.holdEnds() || c.dryRun():
	case c.streams[Client].offset-h.behind > maxHeldBytes:
	default:
		return
	}
	c.facts &^= holding
}

// moveHold moves the hold up to the first twin that still waits, and reports whether there is one.
func (c *Conn) moveHold() bool {
	h, twins := &c.extra.hold, c.extra.twins[Client].list
	for ; h.next < len(twins); h.next++ {
		if s := twins[h.next]; !s.dropped && s.twin.start() >= h.from {
			h.from, h.behind = s.twin.start(), s.twin.end
			return c.kills(resendNewID, Certain)
		}
	}
	return false
}

// stopAt notes which of the client's bytes a kill keeps from the broker: all from the packet at fault
// or, if a twin ahead of it is still held, from that.
func (c *Conn) stopAt(offender *event) {
	h, from := &c.pending().hold, c.streams[Client].offset
	if offender.size > 0 {
		from = offender.start()
	}
	if !c.is(holding) {
		h.from = from
		return
	}
	if c.is(deferring) || c.moveHold() {
		from = min(from, h.from)
	}
	h.from = max(h.from, from)
	for _, s := range c.extra.twins[Client].list {
		if !s.dropped && s.twin.start() >= h.from && c.book != nil {
			c.withdraw(s)
			return
		}
	}
}

// held counts the client's latest bytes that may not pass.
func (c *Conn) held() uint64 {
	if c.extra == nil || !c.is(holding) && !c.stopped() {
		return 0
	}
	return c.streams[Client].offset - c.extra.hold.from
}

// Held returns how many of the latest bytes from the client must still wait. The caller forwards the
// rest of what it has kept. After a Kill it counts those that must never pass.
func (c *Conn) Held() int {
	c.lock()
	defer c.unlock()
	return int(min(c.held(), 1<<30))
}

// Holding reports whether some bytes of a Verdict with Hold must still wait. After a Kill they wait for ever.
func (c *Conn) Holding() bool {
	c.lock()
	defer c.unlock()
	return c.is(holding) || c.stopped()
}
