package rules

import (
	"slices"
	"time"
	"unsafe"

	"github.com/mqttwarden/mqttwarden/decode"
)

// subscriptionTable holds the filters of a session that has been seen from its start. It may hold
// too many, which only hides a fault. Where it could hold too few, it is not used.
type subscriptionTable struct {
	filterTable
	// unanswered counts the SUBSCRIBEs whose outcome has not been seen, on any connection.
	unanswered int32
	spoiled    bool
}

func (t *subscriptionTable) spoil() { *t = subscriptionTable{spoiled: true} }

// shares reports whether the session is known to have had a shared subscription.
func (t *subscriptionTable) shares() bool {
	return t != nil && slices.ContainsFunc(t.list, func(s subscription) bool { return s.start > 0 })
}

// requestQueue holds the requests of a connection that await their ack.
type requestQueue struct {
	list  []request
	bytes int
}

// request is a SUBSCRIBE or UNSUBSCRIBE.
type request struct {
	filters []requestedFilter
	content digest
	// table is the one that counts it as unanswered.
	table          *subscriptionTable
	subscriptionID uint32
	size           int32
	id             uint16
	kind           decode.Type
	// murky says that its effect cannot be told: a filter is illegal, or another request has its identifier.
	murky bool
}

type requestedFilter struct {
	filter  string
	options uint8
}

func (r *request) highestQoS() (qos uint8) {
	for _, f := range r.filters {
		qos = max(qos, f.options&optionQoS)
	}
	return qos
}

// findRequest returns -1 if none waits under the identifier.
func (c *Conn) findRequest(kind decode.Type, id uint16) int {
	if c.terms == nil || c.terms.requests == nil || c.is(blurred) {
		return -1
	}
	return slices.IndexFunc(c.terms.requests.list, func(r request) bool { return r.id == id && r.kind == kind })
}

// answeredRequest returns the request that the ack in hand answers, if its codes fit the filters.
func (x *inspection) answeredRequest() *request {
	i := x.conn.findRequest(x.kind-1, x.id)
	if i < 0 {
		return nil
	}
	r := &x.conn.terms.requests.list[i]
	hasCodes := x.kind == decode.Suback || x.packet.Version == decode.V5
	if r.murky || x.packet.Oversize || hasCodes && len(r.filters) != len(x.packet.Codes) {
		return nil
	}
	return r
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
	if i := c.findRequest(x.kind, x.id); i >= 0 {
		r := &c.terms.requests.list[i]
		r.murky = r.murky || r.content != x.content
		return
	}
	r := request{content: x.content, id: x.id, kind: x.kind}
	if t := c.sessionSubscriptions(); t != nil && x.kind == decode.Subscribe {
		r.table = t
		t.unanswered++
	}
	if c.is(blurred) || x.packet.Oversize || !x.enqueue(r) {
		c.ownTerms().flags |= requestLost
	}
}})

// enqueue completes the request from the packet, and reports whether there was room for it.
func (x *inspection) enqueue(r request) bool {
	c := x.conn
	t := c.ownTerms()
	if t.requests == nil {
		t.requests = new(requestQueue)
	}
	size := int(unsafe.Sizeof(r)) + int(x.items)*int(unsafe.Sizeof(requestedFilter{})) + x.packet.Remaining
	if t.requests.bytes+size > c.engine.limits.SubscriptionBytes {
		c.engine.reached(limitSubscriptionBytes)
		return false
	}
	r.size, r.subscriptionID = int32(size), x.packet.Properties.Number(decode.SubscriptionID, 0)
	r.filters = make([]requestedFilter, 0, x.items)
	filters := x.packet.Filters
	for filter, options, ok := filters.Next(); ok; filter, options, ok = filters.Next() {
		r.murky = r.murky || len(filter) == 0 || traitsOf(filter)&^hasWildcard != 0 || filterFlaws(filter, x.packet.Version) != nil
		r.filters = append(r.filters, requestedFilter{string(filter), options})
	}
	t.requests.list, t.requests.bytes = append(t.requests.list, r), t.requests.bytes+size
	return true
}

var _ = observe(check{on: on(decode.Suback, decode.Unsuback), versions: allKnown, from: brokerOnly, when: framed, run: func(x *inspection) {
	c := x.conn
	i := c.findRequest(x.kind-1, x.id)
	if i < 0 {
		return
	}
	// While a Store is awaited there is no table to take the answer, and a later one would lack it.
	if c.book == nil {
		c.ownTerms().flags |= requestLost
	}
	c.startSubscriptions()
	queue, table := c.terms.requests, c.sessionSubscriptions()
	if table != nil && !table.spoiled {
		if queue.list[i].table == table {
			table.unanswered--
		}
		x.applyAnswer(table)
	}
	queue.bytes -= int(queue.list[i].size)
	if queue.list = slices.Delete(queue.list, i, i+1); len(queue.list) == 0 {
		c.terms.requests = nil
		c.setTerms(*c.terms)
	}
}})

// startSubscriptions makes the table at the first answer, so that a client that only publishes has none.
func (c *Conn) startSubscriptions() {
	if c.book == nil || c.book.subscriptions != nil || c.phase != accepted || !c.sessionBeganHere() {
		return
	}
	table := new(subscriptionTable)
	for i := range c.terms.requests.list {
		if r := &c.terms.requests.list[i]; r.kind == decode.Subscribe {
			r.table = table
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
			if s := table.find(f.filter); s != nil && s.active {
				s.active, s.removed = false, now.Unix()
			}
		default:
			s := table.add(f.filter, now, x.conn.engine.limits.SubscriptionBytes)
			if s == nil {
				x.conn.engine.reached(limitSubscriptionBytes)
				table.spoil()
				return
			}
			s.grant(code, f.options, r.subscriptionID)
		}
	}
}
