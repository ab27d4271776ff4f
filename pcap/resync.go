package pcap

import "github.com/mqttwarden/mqttwarden/decode"

// enoughChains in a row prove a boundary in a stream whose segments never start with a packet.
const enoughChains = 4

// resync is how far a direction has got with finding its packet boundaries again. A chain of plausible
// packets that starts in the middle of a segment may lie inside a payload or a WebSocket frame. So only
// its own packets go to the engine, and what follows them is searched again.
type resync struct {
	// verifiedBytes is how much of the latest chain is yet to go to the engine.
	verifiedBytes int
	// chains counts those that have followed each other with nothing between.
	chains int
	// inSegment says that the next byte does not start a segment.
	inSegment bool
}

func (m *mqttStream) loseFraming(from direction) { m.unframed[from], m.resync[from] = true, resync{} }

// processHeld applies or skips the first held event, or a part of it. It returns false if that needs more
// bytes.
func (m *mqttStream) processHeld(final bool) bool {
	e := m.held.events[0]
	if e.kind != dataEvent || !m.unframed[e.from] {
		e = m.held.pop(m.env.held)
		m.apply(&e)
		return true
	}
	s := &m.resync[e.from]
	size, verified := min(s.verifiedBytes, len(e.data)), s.verifiedBytes > 0
	if !verified {
		var decided bool
		if size, decided = m.seekBoundary(e.from, final); !decided || size == 0 {
			return decided
		}
	}
	if s.inSegment = size < len(e.data); s.inSegment {
		m.held.trimFirst(m.env.held, size)
	} else {
		m.held.pop(m.env.held)
	}
	if !verified {
		m.skip(e, uint64(size))
		return true
	}
	s.verifiedBytes, e.data = s.verifiedBytes-size, e.data[:size]
	m.apply(&e)
	return true
}

// seekBoundary searches the first held event, and returns how many of its bytes precede a boundary.
func (m *mqttStream) seekBoundary(from direction, final bool) (skip int, decided bool) {
	s := &m.resync[from]
	seeker := boundarySeeker{packetTest: packetTest{version: m.inference.version}, sender: m.side(from), hasSender: !m.inference.rolesGuessed}
	switch {
	case from != m.client && !m.hadData[from]:
		seeker.allowedFirst = 1 << decode.Connack
	case from == m.client && (!m.hadData[from] && !m.hadGap[from] || s.chains > 0 && !s.inSegment):
		seeker.allowedFirst = 1 << decode.Connect
	}
	var offset int
	var found evidence
	r, result := m.search.join(&m.held, 0, from, final)
	if result == yes {
		offset, result, found = m.search.seek(&seeker, &r)
	}
	switch {
	case result == needMore:
		return 0, false
	case result == no:
		s.chains = 0
		return len(m.held.events[0].data), true
	case offset > 0:
		s.chains = 0
	}
	s.chains++
	// A broker's WebSocket frames are not masked, so that whole segments of them can pass for MQTT.
	alone := from != m.client && m.unframed[m.client] && !m.fromStart && s.chains == 1
	if offset == 0 && !s.inSegment && !alone || s.chains >= enoughChains {
		m.unframed[from], *s = false, resync{}
	} else {
		s.verifiedBytes = found.size
	}
	return offset, true
}
