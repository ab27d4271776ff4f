package subs

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// Requests holds the requests of a connection that await their ack.
type Requests struct {
	byID map[requestKey]*Request
	// bytes is what the requests hold, and peak the most that there have been: a map never shrinks.
	bytes, peak int
}

// requestKey has no padding, so that the map hashes it as one word.
type requestKey uint32

func keyOfRequest(kind decode.Type, id uint16) requestKey {
	return requestKey(kind)<<16 | requestKey(id)
}

// Request is a SUBSCRIBE or UNSUBSCRIBE.
type Request struct {
	// text holds its filters, end to end.
	text    []byte
	filters []requestedFilter
	content packet.Digest
	// table is the serial of the Table that counts it as unanswered. A pointer would keep that alive.
	table          uint64
	subscriptionID uint32
	kind           decode.Type
	highestQoS     uint8
	// ambiguous says that its effect cannot be told: a filter is illegal, or another request has its identifier.
	ambiguous bool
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

// Filter returns the request's filter at a place.
func (r *Request) Filter(i int) []byte {
	if i == 0 {
		return r.text[:r.filters[0].end]
	}
	return r.text[r.filters[i-1].end:r.filters[i].end]
}

// Options returns the subscription options of the filter at a place.
func (r *Request) Options(i int) uint8 { return r.filters[i].options }

// Len counts the filters.
func (r *Request) Len() int { return len(r.filters) }

// Fits reports whether an ack says what became of each filter.
func (r *Request) Fits(ack *packet.Current) bool {
	hasCodes := ack.Kind == decode.Suback || ack.Decoded.Version == decode.V5
	return !r.ambiguous && !ack.Decoded.Oversize && (!hasCodes || len(r.filters) == len(ack.Decoded.Codes))
}

func (r *Request) memory() int { return requestMemory + sliceMemory(r.text) + sliceMemory(r.filters) }

// Memory returns the bytes that the table holds.
func (t *Requests) Memory() int {
	if t == nil {
		return 0
	}
	return requestTableMemory + t.peak*requestSlotMemory + t.bytes
}

// AsksAbove reports whether a request asks for more than this QoS.
func (t *Requests) AsksAbove(qos uint8) bool {
	if t == nil {
		return false
	}
	work.Count(t.peak)
	for _, r := range t.byID {
		if r.highestQoS > qos {
			return true
		}
	}
	return false
}

// Find returns nil if no request waits under the identifier.
func (t *Requests) Find(kind decode.Type, id uint16) *Request {
	if t == nil {
		return nil
	}
	return t.byID[keyOfRequest(kind, id)]
}

// SentAgain notes another packet under the identifier of a request that waits.
func (t *Requests) SentAgain(r *Request, content packet.Digest) {
	r.ambiguous = r.ambiguous || r.content != content
}

// Add returns the table, which may be nil before, and the request in it. That is nil if there is no room.
func (t *Requests) Add(p *packet.Current, b *budget.Budget) (*Requests, *Request) {
	d, textSize := &p.Decoded, 0
	filters := d.Filters
	for filter, _, ok := filters.Next(); ok; filter, _, ok = filters.Next() {
		textSize += len(filter)
	}
	size := requestMemory + textSize + int(p.Items)*requestedFilterMemory
	if t != nil {
		size += t.bytes
	}
	if size > b.Limits.SubscriptionBytes {
		b.Reached(budget.SubscriptionBytes)
		return t, nil
	}
	r := &Request{content: p.Content, kind: p.Kind, subscriptionID: d.Properties.Number(decode.SubscriptionID, 0)}
	r.text, r.filters = slices.Grow(r.text, textSize), slices.Grow(r.filters, int(p.Items))
	filters = d.Filters
	for filter, options, ok := filters.Next(); ok; filter, options, ok = filters.Next() {
		r.ambiguous = r.ambiguous || len(filter) == 0 || packet.TraitsOf(filter)&^packet.HasWildcard != 0 || packet.FilterFlaws(filter, d.Version) != 0
		r.text = append(r.text, filter...)
		r.filters = append(r.filters, requestedFilter{uint32(len(r.text)), options})
		r.highestQoS = max(r.highestQoS, options&packet.OptionQoS)
	}
	work.Count(len(r.filters))
	if t == nil {
		t = &Requests{byID: map[requestKey]*Request{}}
	}
	t.byID[keyOfRequest(p.Kind, p.ID)] = r
	t.bytes += r.memory()
	t.peak = max(t.peak, len(t.byID))
	return t, r
}

// Remove returns the table without a request, or nil if none is left.
func (t *Requests) Remove(r *Request, id uint16) *Requests {
	t.bytes -= r.memory()
	if delete(t.byID, keyOfRequest(r.kind, id)); len(t.byID) == 0 {
		return nil
	}
	return t
}
