package pcap

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/mqttwarden/mqttwarden/internal/dissect"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	portMQTT    = 1883
	portMQTTTLS = 8883
	// These bound what one layer of one flow holds while it is undecided.
	maxQueuedEvents = 2048
	maxQueuedBytes  = 256 << 10
	maxBrokers      = 65_536
)

var be = binary.BigEndian

type eventKind uint8

const (
	dataEvent eventKind = iota
	// gapEvent stands for bytes that were not seen.
	gapEvent
	// endEvent says that one direction has ended.
	endEvent
	// faultEvent carries a WebSocket fault to the engine.
	faultEvent
	// flushEvent asks for a decision on all that is held.
	flushEvent
	// closeEvent is the last event. A flushEvent precedes it.
	closeEvent
)

// event is one step of a conversation. Its data is borrowed for the call.
type event struct {
	kind  eventKind
	from  direction
	fault rules.CarrierFault
	// cut says that the snap length ended data, and not its sender.
	cut bool
	at  moment
	// wire is the offset in the TCP stream of the segment that brought the event.
	wire int64
	data []byte
	// lost is the size of a gap, or 0 if that is unknown.
	lost uint64
}

// carrying returns a data event of an inner layer, at the same place.
func (e event) carrying(data []byte, cut bool) event {
	return event{kind: dataEvent, from: e.from, at: e.at, wire: e.wire, data: data, cut: cut}
}

// gap returns a gap event of an inner layer, at the same place.
func (e event) gap(lost uint64) event {
	return event{kind: gapEvent, from: e.from, at: e.at, wire: e.wire, lost: lost}
}

// stream is one layer above TCP, for both directions.
type stream interface {
	// handle returns the stream that takes the next event, or nil if the flow has no more to give.
	handle(e event) stream
}

// carriers is the set of layers between TCP and MQTT.
type carriers uint8

const (
	overTLS carriers = 1 << iota
	overWebSocket
)

// service is a broker's endpoint and the way that MQTT reaches it. The same port may serve web pages.
type service struct {
	dissect.Endpoint
	carriers carriers
}

// route is what the layers so far have learnt about a flow.
type route struct {
	flow *flow
	// client is the direction in which the client sends, if hasRoles.
	client   direction
	hasRoles bool
	// fromStart says that the layer's first bytes are the first that were sent.
	fromStart bool
	carriers  carriers
	// announced says that a WebSocket handshake named MQTT.
	announced bool
	// relayed and subject come from a PROXY header.
	relayed netip.AddrPort
	subject string
}

// serves reports whether the receiver of a direction is taken for a broker before a byte is read.
func (r *route) serves(from direction) bool {
	to := r.flow.path(from).Dst
	if _, known := r.flow.a.brokers[service{to, r.carriers}]; known {
		return true
	}
	return r.carriers&overWebSocket == 0 && to.Port == portMQTT || r.carriers == overTLS && to.Port == portMQTTTLS
}

// expectsMQTT reports whether the flow should be MQTT, whatever it turns out to hold.
func (r *route) expectsMQTT() bool {
	return r.announced || r.serves(r.client) || !r.hasRoles && r.serves(r.client^1)
}

func (r *route) side(from direction) rules.Side {
	if from == r.client {
		return rules.Client
	}
	return rules.Broker
}

// queue holds the events of both directions in order, until a layer can decide about them.
type queue struct {
	events []event
	size   int
	// borrowed says that the last event's data is still the caller's.
	borrowed bool
}

// push adds an event. Call keep before returning to its sender.
func (q *queue) push(a *Analyzer, e event) {
	q.events, q.borrowed = append(q.events, e), true
	q.account(a, len(e.data)+pieceOverhead)
}

func (q *queue) keep() {
	if last := len(q.events) - 1; last >= 0 && q.borrowed {
		q.events[last].data = bytes.Clone(q.events[last].data)
	}
	q.borrowed = false
}

func (q *queue) pop(a *Analyzer) event {
	e := q.events[0]
	q.events[0] = event{}
	if len(q.events) == 1 {
		q.events = q.events[:0]
	} else {
		q.events = q.events[1:]
	}
	q.account(a, -len(e.data)-pieceOverhead)
	return e
}

func (q *queue) account(a *Analyzer, size int) {
	q.size += size
	a.held += size
}

func (q *queue) full(a *Analyzer) bool {
	return len(q.events) >= maxQueuedEvents || q.size >= maxQueuedBytes || a.overBudget()
}

// consume removes the first n bytes of a direction.
func (q *queue) consume(a *Analyzer, from direction, n int) {
	q.keep()
	kept := q.events[:0]
	for _, e := range q.events {
		if e.kind == dataEvent && e.from == from && n > 0 {
			taken := min(n, len(e.data))
			q.account(a, -taken)
			if e.data, n = e.data[taken:], n-taken; len(e.data) == 0 {
				q.account(a, -pieceOverhead)
				continue
			}
		}
		kept = append(kept, e)
	}
	q.events = kept
}

// replay empties the queue into the next layer, which may be nil, and returns what that became.
func (q *queue) replay(a *Analyzer, next stream) stream {
	for len(q.events) > 0 {
		if e := q.pop(a); next != nil {
			next = next.handle(e)
		}
	}
	return next
}

// run is the bytes that a direction has sent without a break.
type run struct {
	data []byte
	// ends lists where each event's data ends.
	ends []int
	// broken says that a gap follows, and ended that the stream does not go on.
	broken, ended bool
	// cut says that the last end is none that the sender chose.
	cut bool
	// final says that no more bytes can be waited for.
	final bool
}

// bytewise reports whether each byte has a segment of its own, so that their edges say nothing.
func (r *run) bytewise() bool { return len(r.data) == len(r.ends) }

// endsSegment reports whether the sender ended a segment at an offset.
func (r *run) endsSegment(offset int) bool {
	_, found := slices.BinarySearch(r.ends, offset)
	return found && (offset < len(r.data) || !r.cut)
}

// runOf joins the first data events of a direction.
func runOf(events []event, from direction, final bool) run {
	r := run{final: final}
	for i := range events {
		switch e := &events[i]; {
		case e.from != from:
		case e.kind == gapEvent, e.kind == endEvent:
			r.broken, r.ended, r.final = e.kind == gapEvent, e.kind == endEvent, true
			return r
		case e.kind == dataEvent:
			if r.data == nil {
				r.data = slices.Clip(e.data)
			} else {
				r.data = append(r.data, e.data...)
			}
			r.ends, r.cut = append(r.ends, len(r.data)), e.cut
		}
	}
	return r
}
