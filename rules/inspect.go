package rules

import (
	"bytes"
	"sync"

	"github.com/mqttwarden/mqttwarden/decode"
)

// event is as much of a packet as the state machines and a finding need, so that it can wait.
type event struct {
	at instant
	// content is zero if it is not known.
	content digest
	// end is the stream offset after the packet, and number its place in the trail.
	end    uint64
	number uint64
	// topic is borrowed until keep.
	topic []byte
	// items counts the filters of a request, or the codes of its ack.
	items uint32
	// size counts the packet's bytes in the read that ended it. Earlier ones may have passed.
	size  uint32
	id    uint16
	from  Side
	kind  decode.Type
	flags decode.Flags
	code  uint8
	// hasKind and hasID say which of the two a finding shows.
	hasKind, hasID bool
	// early says that it passed ahead of CONNACK, and expires that it has a Message Expiry.
	early, expires bool
}

// keptTopic is as much of the topic as a finding shows, and a byte to tell that there is more.
func (ev *event) keptTopic() []byte { return ev.topic[:min(len(ev.topic), MaxText+1)] }

func (ev *event) keep() event {
	kept := *ev
	kept.topic = bytes.Clone(ev.keptTopic())
	return kept
}

var inspections = sync.Pool{New: func() any { return new(inspection) }}

// Inspect reads the next bytes that a side sent, split anywhere. Call it before forwarding them. It
// keeps what it needs of an unfinished packet, so each byte is given once, and the start of a packet
// is cleared before its verdict: only the call that completes a packet can let it arrive whole.
//
// After a Kill it clears nothing from the client, and from the broker only the rest of the packet
// that was under way.
func (c *Conn) Inspect(from Side, at Moment, data []byte) Verdict {
	defer c.leave()
	if !c.enter(at) || len(data) == 0 {
		return Verdict{Cleared: len(data), Kill: c.tellKill()}
	}
	if !c.stopped() {
		c.catchUp()
		if from == Client {
			c.hear(data[0])
		}
	}
	x, _ := inspections.Get().(*inspection)
	x.conn = c
	cleared := len(data)
	switch {
	case !c.stopped():
		cleared = x.read(from, data)
	case from == Broker:
		cleared = x.finishPacket(data)
	default:
		c.streams[Client].offset += uint64(len(data))
	}
	x.flushCounts(from)
	x.conn = nil
	inspections.Put(x)
	if c.updateHold(); from == Client {
		cleared = len(data) - int(min(c.held(), uint64(len(data))))
	}
	return Verdict{Cleared: cleared, Kill: c.tellKill(), Hold: cleared < len(data) && !c.stopped()}
}

// read judges each packet in data, up to a kill. It returns how many of a broker's bytes may pass.
func (x *inspection) read(from Side, data []byte) int {
	c, s := x.conn, &x.conn.streams[from]
	next := 0
	x.packetStart = s.offset
	for next < len(data) && !s.lost {
		s.blind = false
		if s.decoder.AtBoundary() {
			x.packetStart = s.offset
		}
		n, result := x.decode(s, data[next:])
		next += n
		switch result {
		case decode.NeedMore:
			continue
		case decode.Piece:
			s.addPayload(&x.packet, c.seed)
			continue
		default:
			x.judge(from, result == decode.Lost)
		}
		if from == Client && c.is(deferring|awaitingOriginal|holding) {
			c.updateHold()
			c.startHold(&x.event)
		}
		if c.stopped() {
			if from == Broker {
				return next + x.finishPacket(data[next:])
			}
			s.offset += uint64(len(data) - next)
			return next
		}
	}
	if unread := uint64(len(data) - next); unread > 0 {
		s.offset += unread
		c.engine.counters.uninspected.Add(unread)
	}
	// This frees the buffer of a packet that straddled calls, so an idle connection holds none.
	s.decoder.Next(nil, &x.packet)
	if from == Client {
		c.watchCutConnect()
	}
	return len(data)
}

// decode takes no more than the rest of one packet, so that the caller sees every boundary.
func (x *inspection) decode(s *stream, data []byte) (int, decode.Event) {
	if first := data[0]; isReserved(decode.Type(first>>4), s.decoder.Version) && s.decoder.AtBoundary() {
		// No length is defined for it, so this byte is the whole fault, and ends the framing.
		x.packet = decode.Packet{
			Type: decode.Type(first >> 4), Flags: decode.Flags(first & 0x0f), Version: s.decoder.Version, Size: 1,
			Fault: decode.Fault{Code: decode.ReservedType, Field: decode.FieldType},
		}
		s.offset++
		return 1, decode.Lost
	}
	if left := s.decoder.Left(); left > 0 && left < len(data) {
		data = data[:left]
	}
	n, result := s.decoder.Next(data, &x.packet)
	s.offset += uint64(n)
	return n, result
}

func isReserved(t decode.Type, version decode.Version) bool {
	return t == decode.Reserved || t == decode.Auth && (version == decode.V31 || version == decode.V311)
}

// judge takes one packet through the handshake, the checks and the identifiers.
func (x *inspection) judge(from Side, framingLost bool) {
	c, p := x.conn, &x.packet
	x.describe(from)
	if c.trail != nil {
		c.record(x)
	}
	if p.Oversize {
		c.engine.reached(limitHeaderBytes)
		c.engine.counters.uninspected.Add(uint64(p.Size))
	}
	s := &c.streams[from]
	// A run of unreadable packets has one cause, and has had its finding.
	due := (p.Fault.Code == decode.NoFault || s.faults == 0) && x.inTurn()
	route := &c.engine.routes[x.layout()][from][p.Type][shapeOf(p)]
	if p.Fault.Code != decode.NoFault {
		x.judgeUnreadable(route, due, framingLost)
		return
	}
	if due {
		x.run(route.checks)
		if !c.stopped() && maySend(from, p.Type, c.version()) {
			x.apply()
			x.run(route.observers)
		}
	}
	if s.shaky > 0 {
		s.shaky--
	}
	if s.shaky == 0 {
		s.faults = 0
	}
}

// layout is the version whose checks the packet meets.
func (x *inspection) layout() decode.Version {
	if x.packet.Type == decode.Connack && x.conn.version() == decode.V31 {
		return decode.V31
	}
	return x.packet.Version
}

// describe fills the event.
func (x *inspection) describe(from Side) {
	c, p, s := x.conn, &x.packet, &x.conn.streams[from]
	s.packets++
	if p.Fault.Code == decode.NoFault {
		x.counts.add(p.Type)
	}
	x.named, x.badText = false, false
	// In place: a literal would be built aside and copied.
	x.event = event{}
	x.at, x.end, x.number = c.now, s.offset, c.streams[Client].packets+c.streams[Broker].packets
	x.id, x.from, x.kind, x.flags, x.code = p.ID, from, p.Type, p.Flags, p.ReasonCode
	x.hasKind, x.early, x.size = true, c.phase == awaiting, uint32(s.offset-x.packetStart)
	switch p.Type {
	case decode.Publish:
		x.hasID = p.Flags.QoS() > 0 && (p.Readable() || p.ID != 0)
		x.describePublish(s)
	case decode.Subscribe, decode.Unsubscribe:
		x.hasID = p.Readable() || p.ID != 0
		x.describeRequest()
	case decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp, decode.Suback, decode.Unsuback:
		x.hasID, x.items = p.Readable() || p.ID != 0, uint32(len(p.Codes))
	default:
	}
}

// inTurn judges a packet's place in the conversation. It reports whether the packet goes on to the
// checks: one that has no place at all gets one finding, for that.
func (x *inspection) inTurn() bool {
	c := x.conn
	switch {
	case x.from == Client && x.kind == decode.Connect:
		return x.connectInTurn()
	case c.phase == stray:
		// The opening has had its finding. If it could be read, the client speaks MQTT.
		return x.from == Client && c.streams[Client].packets > 1 && !c.is(blurred)
	case x.packet.Fault.Code != decode.NoFault && x.answersForbidden():
		return x.connackInTurn()
	case x.packet.Fault.Code != decode.NoFault:
		return true
	case x.from == Broker && (c.phase != accepted || x.kind == decode.Connack) && !x.brokerInTurn():
		return false
	case c.streams[x.from].disconnected:
		x.judgeAfterDisconnect()
	}
	return true
}

// apply moves the state on, for a packet that passes.
func (x *inspection) apply() {
	c := x.conn
	if c.phase == stray {
		// There is no conversation yet that the packet could move on.
		if x.hasID && x.id == 0 {
			c.judgeZero(&x.event)
		}
		return
	}
	switch x.kind {
	case decode.Connect:
		c.connectPassed()
	case decode.Connack:
		c.connackPassed(x)
	case decode.Disconnect:
		c.disconnectPassed(x)
	case decode.Pingreq, decode.Pingresp:
		c.pingPassed(&x.event)
	case decode.Auth:
	default:
		if x.hasID {
			c.submit(&x.event)
		} else if x.packet.Oversize && (x.kind != decode.Publish || x.flags.QoS() > 0) {
			c.bridge(x.from, uint64(x.packet.Size))
		}
	}
}

// maySend reports whether the standard has this side send this type.
func maySend(from Side, t decode.Type, version decode.Version) bool {
	switch t {
	case decode.Connect, decode.Subscribe, decode.Unsubscribe, decode.Pingreq:
		return from == Client
	case decode.Connack, decode.Suback, decode.Unsuback, decode.Pingresp:
		return from == Broker
	case decode.Disconnect:
		return from == Client || version == decode.V5 || version == decode.UnknownVersion
	default:
		return true
	}
}
