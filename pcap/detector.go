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
	// enoughWeight makes a flow on such a port MQTT.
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
	// dropped counts the bytes of each direction that were let go, and gaps holds their sum as one event.
	dropped [2]uint64
	gaps    [2]event
	// sample is the start of the flow, to name its protocol by.
	sample []byte
}

func (p *detector) handle(e event) stream {
	if p.sample == nil && e.kind == dataEvent {
		p.sample = bytes.Clone(e.data[:min(len(e.data), 8)])
	}
	p.held.push(p.env.held, e)
	final := e.kind == flushEvent || e.kind == closeEvent || p.full()
	for p.examined < len(p.held.events) {
		next, result := p.examine(final)
		if result == yes {
			return p.held.replay(p.env.held, next)
		}
		if result == needMore {
			break
		}
		if p.examined++; p.found == [2]evidence{} {
			p.dropExamined()
		}
		if p.ready(final) {
			return p.held.replay(p.env.held, p.open())
		}
	}
	if e.kind == closeEvent || p.fromStart && p.full() {
		p.giveUp()
		return p.held.replay(p.env.held, nil)
	}
	if p.full() {
		p.dropExamined()
	}
	p.held.copyBorrowed()
	return p
}

// full leaves half of the budget to the flows that are known to be MQTT.
func (p *detector) full() bool {
	return p.held.full(p.env.held) || p.env.held.used > p.env.held.limit/2
}

func (p *detector) giveUp() {
	switch {
	case p.mayBeMQTT():
		p.env.tally.omit(unrecognisedFlows, 1)
	case p.sample != nil:
		p.countOther(p.sample)
	}
}

// mayBeMQTT reports whether it would be wrong to call the flow other traffic, or empty.
func (p *detector) mayBeMQTT() bool {
	hadData := p.sample != nil || p.offeredMQTT || p.gaps[0].lost+p.gaps[1].lost > 0
	return hadData && p.expectsMQTT() || p.aligned && p.found[0].named+p.found[1].named > 0
}

// examine looks at the next event. With yes it returns the layer that takes over, which may be none.
func (p *detector) examine(final bool) (stream, decision) {
	e := &p.held.events[p.examined]
	if e.kind != dataEvent {
		return nil, no
	}
	fresh := p.found[e.from] == evidence{}
	if fresh && p.carriers == 0 && isTLSRecord(e.data) {
		p.env.tally.omit(encryptedFlows, 1)
		return nil, yes
	}
	r, result := p.search.join(&p.held, p.examined, e.from, final)
	if result != yes {
		return nil, result
	}
	framed := no
	if fresh && !p.fromStart && p.carriers&overWebSocket == 0 {
		var masked bool
		if masked, framed = p.search.startsMQTTFrames(&r); framed == yes {
			return p.joinWebSocket(e.from, masked), yes
		}
	}
	s := boundarySeeker{startOnly: p.fromStart || p.searched > maxSearched && !p.expectsMQTT(), allowedFirst: 1 << decode.Connack, evidenceOnly: true}
	if !fresh || p.dropped[e.from] == 0 && p.gaps[e.from].kind != gapEvent {
		s.allowedFirst |= 1 << decode.Connect
	}
	offset, result, found := p.search.seek(&s, &r)
	switch {
	case result == needMore, framed == needMore && (result == no || offset > 0):
		return nil, needMore
	case result == no && fresh && p.fromStart:
		p.giveUp()
		return nil, yes
	case result == no:
		p.searched += len(e.data)
	default:
		sum := &p.found[e.from]
		sum.packets, sum.named, sum.types = sum.packets+found.packets, sum.named+found.named, sum.types|found.types
		p.aligned = p.aligned || offset == 0
	}
	return nil, no
}

// ready reports whether the flow can go to the engine. With nothing but port numbers to tell the
// roles by, it is worth waiting a little for a packet that only one side sends.
func (p *detector) ready(final bool) bool {
	if p.found == [2]evidence{} || !p.enoughEvidence() && !p.expectsMQTT() {
		return false
	}
	waited := p.held.events[len(p.held.events)-1].at.time - p.held.events[0].at.time
	return p.hasRoles || p.inferRoles() || final && p.examined == len(p.held.events) || waited > maxRoleWait
}

// enoughEvidence reports whether the evidence is enough on a port that says nothing.
func (p *detector) enoughEvidence() bool {
	one, other := &p.found[0], &p.found[1]
	// Packets in the middle of segments, one way only, may be the cargo of some other protocol.
	if !p.aligned && (one.packets == 0 || other.packets == 0) {
		return false
	}
	if named := one.named + other.named; named >= enoughWeight || named > 0 && one.packets+other.packets > 1 {
		return true
	}
	return one.has(decode.Pingreq) && other.has(decode.Pingresp) || other.has(decode.Pingreq) && one.has(decode.Pingresp)
}

// dropExamined drops the events that have been examined, and any evidence in them.
func (p *detector) dropExamined() {
	for ; p.examined > 0; p.examined-- {
		e := p.held.pop(p.env.held)
		if p.dropped[e.from] += uint64(len(e.data)); e.kind == gapEvent {
			p.gaps[e.from] = e.gap(p.gaps[e.from].lost + e.lost)
		}
	}
	p.found, p.aligned = [2]evidence{}, false
}

func (p *detector) open() stream {
	guessed := !p.hasRoles && !p.inferRoles()
	m := openMQTT(p.flowInfo, !p.fromStart)
	m.inference.rolesGuessed = guessed
	for from := range direction(2) {
		if p.gaps[from].kind == gapEvent {
			m.handle(p.gaps[from])
		}
		if p.dropped[from] > 0 {
			m.skip(event{from: from, at: p.held.events[0].at}, p.dropped[from])
		}
	}
	return m
}

// inferRoles sets the client's direction, and reports whether more than the port numbers speak for it.
func (p *detector) inferRoles() bool {
	for from := range direction(2) {
		if p.goesToBroker(from) && !p.goesToBroker(from^1) {
			p.client = from
			return true
		}
	}
	for from := range direction(2) {
		for kind := range decode.Auth {
			if side, only := onlySender(kind); only && p.found[from].has(kind) {
				if p.client = from; side == rules.Broker {
					p.client ^= 1
				}
				return true
			}
		}
	}
	p.client = 0 // The higher port.
	return false
}

func (p *detector) joinWebSocket(from direction, masked bool) stream {
	if p.client, p.hasRoles = from, true; !masked {
		p.client ^= 1
	}
	return joinWebSocket(p.flowInfo)
}
