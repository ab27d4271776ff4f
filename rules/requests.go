package rules

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
)

// requestTable holds the requests of a connection that await their ack.
type requestTable struct {
	byID map[requestKey]*request
	// bytes is what the requests hold, and peak the most that there have been: a map never shrinks.
	bytes, peak int
}

// requestKey has no padding, so that the map hashes it as one word.
type requestKey uint32

func keyOfRequest(kind decode.Type, id uint16) requestKey {
	return requestKey(kind)<<16 | requestKey(id)
}

// request is a SUBSCRIBE or UNSUBSCRIBE.
type request struct {
	// text holds its filters, end to end.
	text    []byte
	filters []requestedFilter
	content digest
	// table is the serial of the one that counts it as unanswered. A pointer would keep that alive.
	table          uint64
	subscriptionID uint32
	kind           decode.Type
	highestQoS     uint8
	// murky says that its effect cannot be told: a filter is illegal, or another request has its identifier.
	murky bool
}

type requestedFilter struct {
	end     uint32
	options uint8
}

// What the allocator gives for each, in bytes.
const (
	requestMemory      = 80
	requestSlotMemory  = 32
	requestTableMemory = 224
	// requestedFilterMemory is the size of a requestedFilter.
	requestedFilterMemory = 8
)

func (r *request) filter(i int) []byte {
	if i == 0 {
		return r.text[:r.filters[0].end]
	}
	return r.text[r.filters[i-1].end:r.filters[i].end]
}

func (r *request) memory() int { return requestMemory + sliceMemory(r.text) + sliceMemory(r.filters) }

func (t *requestTable) memory() int {
	if t == nil {
		return 0
	}
	return requestTableMemory + t.peak*requestSlotMemory + t.bytes
}

// asksAbove reports whether a request asks for more than this QoS.
func (t *requestTable) asksAbove(qos uint8) bool {
	if t == nil {
		return false
	}
	countWork(t.peak)
	for _, r := range t.byID {
		if r.highestQoS > qos {
			return true
		}
	}
	return false
}

// findRequest returns nil if none waits under the identifier.
func (c *Conn) findRequest(kind decode.Type, id uint16) *request {
	if c.terms == nil || c.terms.requests == nil || c.is(blurred) {
		return nil
	}
	return c.terms.requests.byID[keyOfRequest(kind, id)]
}

// answeredRequest returns the request that the ack in hand answers, if its codes fit the filters.
func (x *inspection) answeredRequest() *request {
	r := x.conn.findRequest(x.kind-1, x.id)
	hasCodes := x.kind == decode.Suback || x.packet.Version == decode.V5
	if r == nil || r.murky || x.packet.Oversize || hasCodes && len(r.filters) != len(x.packet.Codes) {
		return nil
	}
	return r
}

// keepRequest remembers the request in hand. It returns nil if there is no room for it.
func (x *inspection) keepRequest() *request {
	c, p := x.conn, &x.packet
	t, textSize := c.ownTerms(), 0
	filters := p.Filters
	for filter, _, ok := filters.Next(); ok; filter, _, ok = filters.Next() {
		textSize += len(filter)
	}
	size := requestMemory + textSize + int(x.items)*requestedFilterMemory
	if t.requests != nil {
		size += t.requests.bytes
	}
	if size > c.engine.limits.SubscriptionBytes {
		c.engine.reached(limitSubscriptionBytes)
		return nil
	}
	r := &request{content: x.content, kind: x.kind, subscriptionID: p.Properties.Number(decode.SubscriptionID, 0)}
	r.text, r.filters = slices.Grow(r.text, textSize), slices.Grow(r.filters, int(x.items))
	filters = p.Filters
	for filter, options, ok := filters.Next(); ok; filter, options, ok = filters.Next() {
		r.murky = r.murky || len(filter) == 0 || traitsOf(filter)&^hasWildcard != 0 || filterFlaws(filter, p.Version) != 0
		r.text = append(r.text, filter...)
		r.filters = append(r.filters, requestedFilter{uint32(len(r.text)), options})
		r.highestQoS = max(r.highestQoS, options&optionQoS)
	}
	countWork(len(r.filters))
	if t.requests == nil {
		t.requests = &requestTable{byID: map[requestKey]*request{}}
	}
	t.requests.byID[keyOfRequest(x.kind, x.id)] = r
	t.requests.bytes += r.memory()
	t.requests.peak = max(t.requests.peak, len(t.requests.byID))
	return r
}

func (c *Conn) dropRequest(r *request, id uint16) {
	t := c.terms.requests
	t.bytes -= r.memory()
	if delete(t.byID, keyOfRequest(r.kind, id)); len(t.byID) == 0 {
		c.terms.requests = nil
		c.setTerms(*c.terms)
	}
}
