package pcap

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// mqttStream gives a flow's bytes to the engine, and finds the packet boundaries again after a gap.
// Its arrays are indexed by direction.
type mqttStream struct {
	flowInfo
	conn      *rules.Conn
	offsets   [2]offsetMap
	inference inference
	// unframed says that the next byte may not start a packet. Until a boundary is found, both directions
	// wait in held, so that no answer overtakes its request.
	unframed [2]bool
	resync   [2]resync
	held     queue
	// hadData says that bytes were inspected, and hadGap that some were not.
	hadData, hadGap [2]bool
	// identified says that the client's first packet has been read, and registered that the stream is in
	// mqttEnv.clients, under clientID.
	identified, registered bool
	clientID               string
	// leg counts the proxies in the capture that the connection has already passed.
	leg uint8
	// guessed is what the engine was last told by SetGuessed. zeroed says that packets were read from a
	// block of zeros, as a crash leaves in a file. If those were not sent, every later boundary is a guess.
	guessed, zeroed bool
	// clock is the latest time given to the engine, which must not see it go back.
	clock int64
}

func openMQTT(r flowInfo, midStream bool) *mqttStream {
	m := &mqttStream{flowInfo: r, unframed: [2]bool{midStream, midStream}}
	m.fromStart, m.inference.lookahead = !midStream, new(lookahead)
	r.transport.attach(m)
	tally := r.env.tally
	if tally.summary.Connections++; r.carriers&overTLS != 0 {
		tally.summary.Decrypted++
	}
	if midStream {
		tally.omit(midStreamConnections, 1)
	}
	return m
}

// open tells the engine of the connection, at the time of its first event.
func (m *mqttStream) open(at moment) {
	ends := m.ends()
	info := rules.ConnInfo{
		ClientAddr: ends.Src.AddrPort(), BrokerAddr: ends.Dst.AddrPort(),
		BrokerName: m.brokerName(), Subject: m.subject, TLS: m.carriers&overTLS != 0 || m.proxiedTLS,
		MidStream: !m.fromStart, Link: m,
	}
	if m.proxiedClient.IsValid() {
		info.ClientAddr = m.proxiedClient
	}
	m.conn, m.guessed = m.env.mqtt.engine.Open(m.moment(at), info), false
	if m.proxiedClient.IsValid() {
		m.conn.SetLocalAddr(ends.Src.AddrPort())
	}
	m.updateGuessed(at, false)
}

func (m *mqttStream) moment(at moment) rules.Moment {
	m.clock = max(m.clock, at.time)
	return rules.Moment{Time: time.Unix(0, m.clock).UTC(), Frame: at.frame}
}

func (m *mqttStream) handle(e event) stream {
	if m.conn == nil {
		m.open(e.at)
	}
	if m.takesAtOnce(&e) {
		m.apply(&e)
		return m
	}
	m.held.push(m.env.held, e)
	for decided := true; decided && len(m.held.events) > 0; {
		decided = m.processHeld(e.kind == flushEvent || e.kind == closeEvent || m.held.full(m.env.held))
	}
	m.held.copyBorrowed()
	return m
}

// takesAtOnce reports whether the engine can have an event now.
func (m *mqttStream) takesAtOnce(e *event) bool {
	return m.conn != nil && len(m.held.events) == 0 && (e.kind != dataEvent || !m.unframed[e.from])
}

func (m *mqttStream) apply(e *event) {
	switch e.kind {
	case dataEvent:
		m.inspect(e)
	case gapEvent:
		if m.tcp.half[e.from].seen {
			m.env.tally.omitBytes(gaps, e.lost)
		}
		if !m.gap(e, e.lost) {
			m.loseFraming(e.from)
		} else if s := &m.resync[e.from]; s.verifiedBytes > 0 {
			s.verifiedBytes = max(0, s.verifiedBytes-int(e.lost))
		}
	case faultEvent:
		m.conn.Carrier(m.side(e.from), m.moment(e.at), e.fault)
	case endEvent:
		m.reportUnseenDirections()
		if e.reset {
			m.conn.Reset(m.side(e.from), m.moment(e.at))
		} else {
			m.conn.End(m.side(e.from), m.moment(e.at))
		}
	case closeEvent:
		m.close(e.at)
	case flushEvent:
	}
}

func (m *mqttStream) inspect(e *event) {
	if m.inference.lookahead != nil {
		if m.infer(e); len(e.data) == 0 {
			return
		}
	}
	m.offsets[e.from].add(e, uint64(len(e.data)), &m.tcp.half[e.from], &m.tcp.half[e.from^1])
	m.feed(e)
	if e.from == m.client && !m.identified {
		m.identify()
	}
	if !m.hadData[e.from] {
		m.hadData[e.from] = true
		if e.from != m.client && m.fromStart && decode.Type(e.data[0]>>4) == decode.Connack {
			m.env.brokers.add(service{m.ends().Dst, m.carriers})
		}
	}
}

// gap tells the engine of bytes that it will not get, and reports whether the framing holds. A size of 0
// means that it is unknown.
func (m *mqttStream) gap(e *event, size uint64) bool {
	m.hadGap[e.from] = true
	m.offsets[e.from].add(e, size, &m.tcp.half[e.from], &m.tcp.half[e.from^1])
	framed := m.conn.Gap(m.side(e.from), m.moment(e.at), size)
	m.inference.gap(e.from, size, framed)
	return framed
}

// skip tells the engine of captured bytes that are not inspected, because they precede the next packet
// boundary.
func (m *mqttStream) skip(e event, size uint64) {
	if m.conn == nil {
		m.open(e.at)
	}
	m.env.tally.omit(skippedBytes, size)
	m.gap(&e, size)
}

// assumeGaps tells the engine that both sides may have sent more than was captured.
func (m *mqttStream) assumeGaps(at moment) {
	for from := range direction(2) {
		m.gap(&event{from: from, at: at}, 0)
		m.loseFraming(from)
	}
}

// identify registers the connection under its client identifier, once its CONNECT is read.
func (m *mqttStream) identify() {
	state := m.conn.State()
	if state.Packets[rules.Client] == 0 {
		return
	}
	m.identified = true
	if m.fromStart && !m.hadGap[m.client] {
		m.inference = inference{version: state.Protocol}
	}
	m.register(state.ClientID)
}

func (m *mqttStream) missedBytes(from direction) bool { return m.hadGap[from] }

// due reports whether a timer has run out by a time. It says no unless both directions are being
// inspected, since a layer below may still hold the packet that the timer waits for.
func (m *mqttStream) due(now int64) bool {
	const justRan = int64(time.Millisecond) // Deadline takes a lock, which dense traffic is spared.
	if now-m.clock < justRan || !m.hadData[0] || !m.hadData[1] || m.unframed[0] || m.unframed[1] {
		return false
	}
	deadline := m.conn.Deadline()
	return !deadline.IsZero() && !deadline.After(time.Unix(0, now))
}

// tick runs the timers between packets. The engine runs them itself before bytes and ends.
func (m *mqttStream) tick(at moment) {
	if m.conn != nil && len(m.held.events) == 0 {
		m.conn.Tick(m.moment(at))
	}
}

// reportUnseenDirections tells the engine of a direction that the capture has shown nothing of.
func (m *mqttStream) reportUnseenDirections() {
	for from := range direction(2) {
		if !m.tcp.half[from].seen && !m.hadGap[from] {
			m.gap(&event{from: from, at: moment{frame: m.tcp.last.frame}}, 0)
			m.loseFraming(from)
		}
	}
}

func (m *mqttStream) close(at moment) {
	m.reportUnseenDirections()
	m.conn.Close(m.moment(at))
	m.unregister()
	if !m.tcp.half[0].seen || !m.tcp.half[1].seen {
		m.env.tally.omit(oneWayConnections, 1)
	}
}
