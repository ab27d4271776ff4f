package world

import (
	"slices"
	"time"
)

// messageExpiry is long enough that no message expires.
const messageExpiry = 600

func (p *party) enqueue(packet Packet) {
	if len(p.queued) < backlog && (packet.QoS > 0 || p.link != nil) {
		p.messages++
		packet.Message = p.messages
		p.queued = append(p.queued, &message{Packet: packet, born: p.Now})
		p.pump()
	}
}

// pump sends what may be sent: the re-sends, then new messages.
func (p *party) pump() {
	if p.link == nil {
		return
	}
	p.resume()
	owesResends := slices.ContainsFunc(p.inFlight, func(m *message) bool { return m.last != p.link && !m.discarded })
	for len(p.queued) > 0 && len(p.inFlight) < p.window && p.hasQuota() {
		m := p.queued[0]
		p.queued = p.queued[1:]
		m.overtook = owesResends && m.QoS > 0
		p.begin(m)
	}
}

func (p *party) hasQuota() bool { return p.unanswered < p.receiveMax }

func (p *party) begin(m *message) {
	if m.Type != Publish || m.QoS > 0 {
		m.ID, m.first = p.freeID(), p.link
		m.firstID = m.ID
		p.inFlight = append(p.inFlight, m)
	}
	p.transmit(m)
}

// resume re-sends, with no wait between them, all from earlier connections that Receive Maximum allows.
// Their order is the first one (MQTT-4.6.0-1), unless attach has shuffled it.
func (p *party) resume() {
	if p.Now < p.resendAt {
		return
	}
	var previous *Packet
	for _, m := range p.inFlight {
		if m.last == p.link {
			continue
		}
		if !p.resendsPubrel(m) && !p.hasQuota() {
			return
		}
		if previous != nil {
			previous.skips = p.hasSkipped()
			p.link.hops[p.side].inward.occupy(p.Now, p.spacing)
		}
		previous = p.resend(m)
		previous.resumes = true
	}
}

// hasSkipped reports whether a PUBLISH still waits for its re-send while a later one has had its own.
func (p *party) hasSkipped() bool {
	return slices.ContainsFunc(p.inFlight, func(m *message) bool {
		return m.last != p.link && !m.discarded && !p.resendsPubrel(m) && m.Message < p.newestResent
	})
}

func (p *party) resendsPubrel(m *message) bool { return m.released && !p.startsOver }

func (p *party) resend(m *message) *Packet {
	if p.resendsPubrel(m) {
		m.last, m.sentAt = p.link, p.Now
		return p.write(Packet{Type: Pubrel, ID: m.ID, Dup: p.Version == 3})
	}
	if m.last != p.link {
		p.newestResent = max(p.newestResent, m.Message)
	}
	m.Copy++
	m.Dup, m.overtook, m.released, m.discarded = m.Type == Publish || p.Version == 3, false, false, false
	if m.Type == Publish && p.renumbers() {
		m.ID, m.Dup = p.freeID(), p.fault == RenumberWithDup
		m.Faulty = m.ID != m.firstID
	}
	return p.transmit(m)
}

func (p *party) transmit(m *message) *Packet {
	m.last, m.sentAt = p.link, p.Now
	packet := m.Packet
	if m.Type == Publish {
		if m.QoS > 0 {
			p.unanswered++
		}
		if p.expires {
			packet.Expiry = messageExpiry - uint16((p.Now-m.born)/time.Second)
		}
		packet.Alias, packet.OmitTopic = p.alias(m.Topic)
	}
	return p.write(packet)
}

// alias returns a topic's alias on this connection, and whether the peer knows it already.
func (p *party) alias(topic string) (alias uint16, known bool) {
	if !p.aliases || p.aliasMax == 0 {
		return 0, false
	}
	if i := slices.Index(p.aliased, topic); i >= 0 {
		return uint16(i + 1), true
	}
	p.aliased = append(p.aliased[:min(len(p.aliased), p.aliasMax-1)], topic)
	return uint16(len(p.aliased)), false
}

// retryLate repeats, on the same connection, what has waited too long for its answer.
func (p *party) retryLate() {
	if p.retry == 0 || p.link == nil {
		return
	}
	for _, m := range p.inFlight {
		if m.last != p.link {
			return
		}
		if p.Now-m.sentAt >= p.retry {
			p.resend(m)
		}
	}
}

// answered takes a PUBACK, PUBREC, PUBCOMP, SUBACK or UNSUBACK. One that fits nothing is ignored.
func (p *party) answered(ack *Packet) {
	refused := ack.Type == Pubrec && ack.Code >= failure
	if ack.Type == Puback || ack.Type == Pubcomp || refused {
		p.unanswered = max(p.unanswered-1, 0)
	}
	switch m := p.holder(ack.ID); {
	case m == nil:
		if ack.Type == Pubrec && !refused {
			p.write(Packet{Type: Pubrel, ID: ack.ID, Code: p.reason(idNotFound)})
		}
	case ack.Type == Pubrec && !refused:
		if m.Type == Publish && m.QoS == 2 {
			m.released, m.last, m.sentAt = true, p.link, p.Now
			p.write(Packet{Type: Pubrel, ID: m.ID})
		}
	case ack.Type == m.lastAnswer():
		p.finish(m)
	}
	p.pump()
}

// lastAnswer returns the type of packet that would now end the exchange.
func (m *message) lastAnswer() Type {
	switch {
	case m.Type != Publish:
		return m.Type + 1
	case m.QoS == 1:
		return Puback
	case m.released:
		return Pubcomp
	}
	return Pubrec
}
