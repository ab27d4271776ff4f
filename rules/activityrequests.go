package rules

import (
	"slices"
	"unsafe"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file keeps each SUBSCRIBE and UNSUBSCRIBE for the Observer until its ack. One that cannot wait is told
// as unanswered, so that no filter goes untold.

// These are what a pendingRequest and a Filter take beside their text, with the slack of their slices.
const requestOverhead, filterOverhead = 128, 32

type pendingRequest struct {
	at      packet.Instant
	filters []Filter
	id      uint16
	kind    decode.Type
}

func (r *pendingRequest) memory() int {
	bytes := requestOverhead
	for _, f := range r.filters {
		bytes += filterOverhead + len(f.Filter)
	}
	return bytes
}

// measure adds what it holds to u. o may be nil.
func (o *observed) measure(u *budget.Usage) {
	if o != nil {
		u[budget.SubscriptionsPart] += int(unsafe.Sizeof(*o)) + o.requestBytes
	}
}

func (c *Conn) keepRequest(o *observed, p *packet.Current) {
	r := pendingRequest{at: p.At, id: p.ID, kind: p.Kind, filters: make([]Filter, 0, p.Items)}
	for list := p.Decoded.Filters; ; {
		filter, options, ok := list.Next()
		if !ok {
			break
		}
		r.filters = append(r.filters, Filter{Filter: packet.Cut(filter, MaxText), QoS: options & packet.OptionQoS})
	}
	o.requests, o.requestBytes = append(o.requests, r), o.requestBytes+r.memory()
	for o.requestBytes > c.mqtt.Budget().Limits.SubscriptionBytes {
		c.tellRequest(o, 0, o.requests[0].at)
	}
}

func (c *Conn) answerRequest(o *observed, ack *packet.Current) {
	i := slices.IndexFunc(o.requests, func(r pendingRequest) bool { return r.id == ack.ID && r.kind+1 == ack.Kind })
	if i < 0 {
		return
	}
	codes, filters := ack.Decoded.Codes, o.requests[i].filters
	for k := range filters {
		if k < len(codes) {
			filters[k].Answered, filters[k].Code = true, codes[k]
		} else {
			filters[k].Answered = ack.Kind == decode.Unsuback && ack.Decoded.Version != decode.V5
		}
	}
	c.tellRequest(o, i, ack.At)
}

// tellWaitingRequests gives up on their acks, at the close or to free memory.
func (c *Conn) tellWaitingRequests() {
	for o := c.observed(); o != nil && len(o.requests) > 0; {
		c.tellRequest(o, 0, o.requests[0].at)
	}
}

func (c *Conn) tellRequest(o *observed, i int, at packet.Instant) {
	r := o.requests[i]
	// Acks mostly come in order, so the gap is closed from the front.
	copy(o.requests[1:], o.requests[:i])
	o.requests[0] = pendingRequest{}
	if o.requests, o.requestBytes = o.requests[1:], o.requestBytes-r.memory(); len(o.requests) == 0 {
		o.requests = nil
	}
	event := Subscribe
	if r.kind == decode.Unsubscribe {
		event = Unsubscribe
	}
	for filters := range slices.Chunk(r.filters, MaxFilters) {
		a := c.activity(o, event, at)
		// A copy, so that whoever keeps one part does not keep them all.
		a.Request = &Request{PacketID: r.id, Filters: slices.Clone(filters)}
		o.tell(&a)
	}
}
