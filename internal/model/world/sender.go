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

// pump sends what may be sent: the re-sends in their first order (MQTT-4.6.0-1), then new messages.
func (p *party) pump() {
	if p.link == nil {
		return
	}
	owesResends := false
	for _, m := range p.inFlight {
		if m.last == p.link {
			continue
		}
		if owesResends = p.Now < p.resendAt || !m.released && !p.hasQuota(); owesResends {
			break
		}
		p.resend(m)
	}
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

func (p *party) resend(m *message) {
	if m.released {
		m.last, m.sentAt = p.link, p.Now
		p.write(Packet{Type: Pubrel, ID: m.ID, Dup: p.Version == 3})
		return
	}
	m.Copy++
	m.Dup, m.overtook = m.Type == Publish || p.Version == 3, false
	if m.Type == Publish && p.renumbers() {
		m.ID, m.Dup = p.freeID(), p.fault == RenumberWithDup
		m.Faulty = m.ID != m.firstID
	}
	p.transmit(m)
}

func (p *party) transmit(m *message) {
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
	p.write(packet)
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

// exchange takes any packet of a PUBLISH exchange or a request's answer.
func (p *party) exchange(packet *Packet) {
	held := slices.Index(p.received, packet.ID)
	switch {
	case packet.Type == Pubrel && held < 0:
		p.write(Packet{Type: Pubcomp, ID: packet.ID, Code: p.reason(idNotFound)})
	case packet.Type == Pubrel:
		p.received = slices.Delete(p.received, held, held+1)
		p.write(Packet{Type: Pubcomp, ID: packet.ID})
	case packet.Type != Publish:
		p.answered(packet)
	case packet.QoS == 1:
		p.write(Packet{Type: Puback, ID: packet.ID, Code: p.outcome()})
	case packet.QoS == 2 && held >= 0:
		p.write(Packet{Type: Pubrec, ID: packet.ID})
	case packet.QoS == 2:
		code := p.outcome()
		if code < failure {
			p.received = append(p.received, packet.ID)
		}
		p.write(Packet{Type: Pubrec, ID: packet.ID, Code: code})
	}
}

func (p *party) outcome() uint8 {
	switch {
	case p.Chance(5):
		return p.reason(quotaExceeded)
	case p.side == Broker && p.Chance(10):
		return p.reason(noSubscribers)
	}
	return 0
}
