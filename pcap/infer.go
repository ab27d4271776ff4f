package pcap

import (
	"github.com/mqttwarden/mqttwarden/decode"
)

// After this many chunks that agree on a version, a packet that does not is a fault.
const enoughVotes = 4

// maxLookaheadHeader bounds what each lookahead decoder holds. A packet with a longer header is not
// counted.
const maxLookaheadHeader = 4 << 10

// inference works out the version and the roles of a connection whose CONNECT was not read.
type inference struct {
	// version is the one that the engine has been given, and likeliest the one that most recently fitted.
	version, likeliest decode.Version
	votes              int
	// rolesGuessed says that the roles rest only on the port numbers.
	rolesGuessed bool
	// lookahead is nil once nothing is left to find out.
	lookahead *lookahead
}

// lookahead reads each direction ahead of the engine, as MQTT 3 and as MQTT 5.
type lookahead [2]struct{ v3, v5 decode.Decoder }

// lookaheadResult is what one decoder made of a chunk.
type lookaheadResult struct {
	// good and bad count the packets that make sense and those that do not.
	good, bad int
	// properties says that a PUBLISH had some, and retried that a request had the DUP of MQTT 3.1.
	properties, retried bool
	// sends is indexed by rules.Side, and says that a packet came that only that side sends.
	sends [2]bool
}

func readAhead(decoder *decode.Decoder, version decode.Version, data []byte) (r lookaheadResult) {
	decoder.Version, decoder.MaxHeader = version, maxLookaheadHeader
	var p decode.Packet
	for {
		n, event := decoder.Next(data, &p)
		if data = data[n:]; event == decode.NeedMore {
			return r
		}
		if p.Oversize {
			continue
		}
		if !plausible(&p) {
			r.bad++
			continue
		}
		r.good++
		r.properties = r.properties || p.Type == decode.Publish && !p.Properties.Empty()
		r.retried = r.retried || retriedInV31(p.Type, p.Flags)
		if side, only := onlySender(p.Type); only {
			r.sends[side] = true
		}
	}
}

// readConnectVersion takes the version from a CONNECT's first bytes, in case the capture lacks the rest.
func (i *inference) readConnectVersion(connect []byte) {
	if !startsWithConnect(connect) {
		return
	}
	body := afterLength(connect)
	if level := after(body, 2+int(body[1])); len(level) > 0 && decode.Version(level[0]).String() != "" {
		i.likeliest, i.votes = decode.Version(level[0]), enoughVotes
	}
}

func (i *inference) vote(v3, v5 lookaheadResult) {
	var version decode.Version
	switch {
	case i.votes >= enoughVotes:
		return
	case v3.bad == 0 && (v3.retried || i.likeliest == decode.V31):
		version = decode.V31
	case v3.bad == 0 && v3.good > 0 && v5.bad > 0:
		version = decode.V311
	// A PUBLISH with no properties says nothing: an MQTT 3 payload may start with a zero.
	case v5.bad == 0 && v5.good > 0 && (v3.bad > 0 || v5.properties):
		version = decode.V5
	default:
		return
	}
	if version != i.likeliest {
		i.likeliest, i.votes = version, 0
	}
	i.votes++
}

func (i *inference) gap(from direction, size uint64, framed bool) {
	if i.lookahead == nil {
		return
	}
	for _, decoder := range []*decode.Decoder{&i.lookahead[from].v3, &i.lookahead[from].v5} {
		if !framed || !decoder.Skip(int(size)) {
			decoder.Reset()
		}
	}
}

// infer reads a chunk before the engine does, and tells the engine what that shows.
func (m *mqttStream) infer(e *event) {
	i := &m.inference
	decoders := &i.lookahead[e.from]
	// A decoder cannot change its layout in the middle of a packet.
	between := i.lookahead[0].v3.AtBoundary() && i.lookahead[1].v3.AtBoundary()
	startsPacket := decoders.v3.AtBoundary()
	v3, v5 := readAhead(&decoders.v3, decode.V311, e.data), readAhead(&decoders.v5, decode.V5, e.data)
	if m.fromStart && !m.hadGap[m.client] {
		return
	}
	i.vote(v3, v5)
	if side := m.side(e.from); i.rolesGuessed {
		contradicts := v3.sends[side.Peer()] || v5.sends[side.Peer()]
		i.rolesGuessed = !contradicts && !v3.sends[side] && !v5.sends[side]
		if contradicts {
			m.swapRoles(e, startsPacket)
			return
		}
	}
	if between && i.likeliest != i.version {
		i.version = i.likeliest
		m.conn.AssumeVersion(i.version)
	}
	if i.version == i.likeliest && i.votes >= enoughVotes && !i.rolesGuessed {
		i.lookahead = nil
	}
}

// swapRoles starts the connection anew in the engine, the other way round. Unless the event starts
// a packet, it is emptied, and the boundary must be found again.
func (m *mqttStream) swapRoles(e *event, startsPacket bool) {
	i := &m.inference
	m.conn.Close(m.moment(e.at))
	m.client ^= 1
	m.offsets = [2]offsetMap{}
	m.open(e.at)
	if i.version = i.likeliest; i.version != decode.UnknownVersion {
		m.conn.AssumeVersion(i.version)
	}
	if other := e.from ^ 1; !i.lookahead[other].v3.AtBoundary() {
		m.loseFraming(other)
		i.gap(other, 0, false)
	}
	if !startsPacket {
		m.loseFraming(e.from)
		m.skip(*e, uint64(len(e.data)))
		e.data = nil
	}
}
