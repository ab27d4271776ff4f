package world

import "slices"

// exchange takes any packet of a PUBLISH exchange or a request's answer.
func (p *party) exchange(packet *Packet) {
	held := slices.IndexFunc(p.received, func(r receipt) bool { return r.id == packet.ID })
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
			p.received = append(p.received, receipt{packet.ID, p.Now})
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

// repeatPubrecs asks again for each PUBREL that is late.
func (p *party) repeatPubrecs() {
	for i, r := range p.received {
		if p.pubrecRetry > 0 && p.Now-r.pubrecAt >= p.pubrecRetry {
			p.received[i].pubrecAt = p.Now
			p.write(Packet{Type: Pubrec, ID: r.id})
		}
	}
}
