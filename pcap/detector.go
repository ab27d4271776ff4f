package pcap

import (
	"bytes"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// On a port not known for MQTT, only this much of a flow is searched at every offset. After
	// that only the start of each segment is tried, which costs next to nothing.
	maxSearched = 32 << 10
	// enoughWeight is the evidence that makes a flow on such a port MQTT. See weight.
	enoughWeight = 3
	maxRoleWait  = int64(2 * time.Second)
)

// detector watches a flow that did not open with a CONNECT for signs of MQTT. One that was seen
// from its start must show them from its first byte.
type detector struct {
	flowInfo
	// held starts with the first event that had evidence. Those before examined have been looked at.
	held     queue
	examined int
	found    [2]evidence
	// aligned says that some of the evidence starts with a segment.
	aligned  bool
	searched int
	// dropped counts the bytes of each direction that were examined in vain, and gaps holds the sum of its
	// gaps as one event.
	dropped [2]uint64
	gaps    [2]event
	// sample is the start of the flow, to name its protocol by.
	sample []byte
}

func (d *detector) handle(e event) stream {
	if d.sample == nil && e.kind == dataEvent {
		d.sample = bytes.Clone(e.data[:min(len(e.data), 8)])
	}
	d.held.push(d.env.held, e)
	final := e.kind == flushEvent || e.kind == closeEvent || d.full()
	for d.examined < len(d.held.events) {
		next, result := d.examine(final)
		if result == yes {
			return d.held.replay(d.env.held, next)
		}
		if result == needMore {
			break
		}
		if d.examined++; d.found == [2]evidence{} {
			d.dropExamined()
		}
		if d.ready(final) {
			return d.held.replay(d.env.held, d.open())
		}
	}
	if e.kind == closeEvent || d.fromStart && d.full() {
		d.giveUp()
		return d.held.replay(d.env.held, nil)
	}
	if d.full() {
		d.dropExamined()
	}
	d.held.copyBorrowed()
	return d
}

// full leaves half of the budget to the flows that are known to be MQTT.
func (d *detector) full() bool {
	return d.held.full(d.env.held) || d.env.held.used > d.env.held.limit/2
}

func (d *detector) giveUp() {
	switch {
	case d.mayBeMQTT():
		d.env.tally.omit(unrecognisedFlows, 1)
	case d.sample != nil:
		d.countOther(d.sample)
	}
}

// mayBeMQTT reports whether it would be wrong to call the flow other traffic, or empty.
func (d *detector) mayBeMQTT() bool {
	hadData := d.sample != nil || d.offeredMQTT || d.gaps[0].lost+d.gaps[1].lost > 0
	return hadData && d.expectsMQTT() || d.aligned && d.found[0].named+d.found[1].named > 0
}

// examine looks at the next event. With yes it returns the layer that takes over, which may be none.
func (d *detector) examine(final bool) (stream, decision) {
	e := &d.held.events[d.examined]
	if e.kind != dataEvent {
		return nil, no
	}
	fresh := d.found[e.from] == evidence{}
	if fresh && d.carriers == 0 && isTLSRecord(e.data) {
		d.env.tally.omit(encryptedFlows, 1)
		return nil, yes
	}
	r, result := d.search.join(&d.held, d.examined, e.from, final)
	if result != yes {
		return nil, result
	}
	framed := no
	if fresh && !d.fromStart && d.carriers&overWebSocket == 0 {
		var masked bool
		if masked, framed = d.search.startsMQTTFrames(&r); framed == yes {
			return d.joinWebSocket(e.from, masked), yes
		}
	}
	s := boundarySeeker{startOnly: d.fromStart || d.searched > maxSearched && !d.expectsMQTT(), allowedFirst: 1 << decode.Connack, evidenceOnly: true}
	if !fresh || d.dropped[e.from] == 0 && d.gaps[e.from].kind != gapEvent {
		s.allowedFirst |= 1 << decode.Connect
	}
	offset, result, found := d.search.seek(&s, &r)
	switch {
	case result == needMore, framed == needMore && (result == no || offset > 0):
		return nil, needMore
	case result == no && fresh && d.fromStart:
		d.giveUp()
		return nil, yes
	case result == no:
		d.searched += len(e.data)
	default:
		sum := &d.found[e.from]
		sum.packets, sum.named, sum.types = sum.packets+found.packets, sum.named+found.named, sum.types|found.types
		d.aligned = d.aligned || offset == 0
	}
	return nil, no
}

// ready reports whether the flow can go to the engine. With nothing but port numbers to tell the
// roles by, it is worth waiting a little for a packet that only one side sends.
func (d *detector) ready(final bool) bool {
	if d.found == [2]evidence{} || !d.enoughEvidence() && !d.expectsMQTT() {
		return false
	}
	waited := d.held.events[len(d.held.events)-1].at.time - d.held.events[0].at.time
	return d.hasRoles || d.inferRoles() || final && d.examined == len(d.held.events) || waited > maxRoleWait
}

// enoughEvidence reports whether the flow is MQTT although its port is not known for that.
func (d *detector) enoughEvidence() bool {
	one, other := &d.found[0], &d.found[1]
	// Packets in the middle of segments, one way only, may be the payload of some other protocol.
	if !d.aligned && (one.packets == 0 || other.packets == 0) {
		return false
	}
	if named := one.named + other.named; named >= enoughWeight || named > 0 && one.packets+other.packets > 1 {
		return true
	}
	return one.has(decode.Pingreq) && other.has(decode.Pingresp) || other.has(decode.Pingreq) && one.has(decode.Pingresp)
}

// dropExamined drops the events that have been examined, and any evidence in them.
func (d *detector) dropExamined() {
	for ; d.examined > 0; d.examined-- {
		e := d.held.pop(d.env.held)
		if d.dropped[e.from] += uint64(len(e.data)); e.kind == gapEvent {
			d.gaps[e.from] = e.gap(d.gaps[e.from].lost + e.lost)
		}
	}
	d.found, d.aligned = [2]evidence{}, false
}

func (d *detector) open() stream {
	guessed := !d.hasRoles && !d.inferRoles()
	m := openMQTT(d.flowInfo, !d.fromStart)
	m.inference.rolesGuessed = guessed
	for from := range direction(2) {
		if d.gaps[from].kind == gapEvent {
			m.handle(d.gaps[from])
		}
		if d.dropped[from] > 0 {
			m.skip(event{from: from, at: d.held.events[0].at}, d.dropped[from])
		}
	}
	return m
}

// inferRoles sets the client's direction. It returns false if it had only the port numbers to go by.
func (d *detector) inferRoles() bool {
	for from := range direction(2) {
		if d.goesToBroker(from) && !d.goesToBroker(from^1) {
			d.client = from
			return true
		}
	}
	for from := range direction(2) {
		for kind := range decode.Auth {
			if side, only := onlySender(kind); only && d.found[from].has(kind) {
				if d.client = from; side == rules.Broker {
					d.client ^= 1
				}
				return true
			}
		}
	}
	d.client = 0 // The higher port.
	return false
}

func (d *detector) joinWebSocket(from direction, masked bool) stream {
	if d.client, d.hasRoles = from, true; !masked {
		d.client ^= 1
	}
	return joinWebSocket(d.flowInfo)
}
