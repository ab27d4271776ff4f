package rules

import (
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// subscriptionTable holds the filters of a session that has been seen from its start. It may hold
// too many, which only hides a fault. Where it could hold too few, it is not used.
type subscriptionTable struct {
	filterTable
	serial uint64
	// unanswered counts the SUBSCRIBEs whose outcome has not been seen, on any connection.
	unanswered      int32
	spoiled, shared bool
}

// subscriptionTableMemory is what the allocator gives for a subscriptionTable.
const subscriptionTableMemory = 96

var tableSerials atomic.Uint64

// memory returns the bytes that the table holds.
func (t *subscriptionTable) memory() int {
	if t == nil {
		return 0
	}
	return subscriptionTableMemory + t.filterTable.memory()
}

// spoil frees the filters, and ends the judging of the session's deliveries.
func (t *subscriptionTable) spoil() {
	if t != nil {
		*t = subscriptionTable{spoiled: true}
	}
}

// shares reports whether the session has had a shared subscription, or we have lost track of that.
func (t *subscriptionTable) shares() bool { return t != nil && (t.shared || t.spoiled) }

// forgetSubscriptions frees the filters and the pending requests. Later deliveries accuse nobody.
func (c *Conn) forgetSubscriptions() {
	c.sessionSubscriptions().spoil()
	if c.book != nil {
		c.book.subscriptions.spoil()
	}
	if t := c.terms; t != nil && t.requests != nil {
		t.requests, t.flags = nil, t.flags|requestLost
	}
}

// sessionBeganHere reports whether this connection has shown all that its session holds.
func (c *Conn) sessionBeganHere() bool {
	return c.is(fresh|sessionGone) && !c.is(blurred|renewed) && (c.terms == nil || !c.terms.has(requestLost))
}

// sessionSubscriptions returns the table that a SUBSCRIBE could change, even ahead of CONNACK.
func (c *Conn) sessionSubscriptions() *subscriptionTable {
	switch {
	case c.session != nil && c.session.book != nil:
		return c.session.book.subscriptions
	case c.book != nil:
		return c.book.subscriptions
	default:
		return nil
	}
}

// knownSubscriptions returns the table, if it surely lacks nothing.
func (c *Conn) knownSubscriptions() *subscriptionTable {
	if c.book == nil || c.phase != accepted {
		return nil
	}
	// With a Store, the client may have subscribed through another node.
	t := c.book.subscriptions
	if t == nil || t.spoiled || t.unanswered > 0 || c.claim != nil && !c.sessionBeganHere() {
		return nil
	}
	return t
}

var _ = observe(check{on: requests, versions: allKnown, from: clientOnly, when: framed, run: func(x *inspection) {
	c := x.conn
	r := c.findRequest(x.kind, x.id)
	if r != nil {
		r.murky = r.murky || r.content != x.content
		return
	}
	if !c.is(blurred) && !x.packet.Oversize {
		r = x.keepRequest()
	}
	if r == nil {
		c.ownTerms().flags |= requestLost
	}
	if t := c.sessionSubscriptions(); t != nil && x.kind == decode.Subscribe {
		if t.unanswered++; r != nil {
			r.table = t.serial
		}
	}
}})

var _ = observe(check{on: on(decode.Suback, decode.Unsuback), versions: allKnown, from: brokerOnly, when: framed, run: func(x *inspection) {
	c := x.conn
	r := c.findRequest(x.kind-1, x.id)
	if r == nil {
		return
	}
	// While a Store is awaited there is no table to take the answer, and a later one would lack it.
	if c.book == nil {
		c.ownTerms().flags |= requestLost
	}
	c.startSubscriptions()
	if table := c.sessionSubscriptions(); table != nil && !table.spoiled {
		if r.table == table.serial {
			table.unanswered--
		}
		x.applyAnswer(table)
	}
	c.dropRequest(r, x.id)
}})

// startSubscriptions makes the table at the first answer, so that a client that only publishes has none.
func (c *Conn) startSubscriptions() {
	if c.book == nil || c.book.subscriptions != nil || c.phase != accepted || !c.sessionBeganHere() {
		return
	}
	table := &subscriptionTable{serial: tableSerials.Add(1)}
	countWork(c.terms.requests.peak)
	for _, r := range c.terms.requests.byID {
		if r.kind == decode.Subscribe {
			r.table = table.serial
			table.unanswered++
		}
	}
	c.book.subscriptions = table
}

func (x *inspection) applyAnswer(table *subscriptionTable) {
	r, now := x.answeredRequest(), time.Unix(0, x.at.wall)
	if r == nil {
		if x.kind == decode.Suback {
			table.spoil()
		}
		return
	}
	for i, f := range r.filters {
		var code uint8
		if len(x.packet.Codes) > 0 {
			code = x.packet.Codes[i]
		}
		switch {
		case code >= firstErrorCode:
		case x.kind == decode.Unsuback:
			if s := table.find(r.filter(i)); s != nil && s.active {
				s.active, s.removed = false, now.Unix()
			}
		default:
			s := table.add(r.filter(i), now, x.conn.engine.limits.SubscriptionBytes)
			if s == nil {
				x.conn.engine.reached(limitSubscriptionBytes)
				table.spoil()
				return
			}
			s.grant(code, f.options, r.subscriptionID)
			table.shared = table.shared || s.shared
		}
	}
}
