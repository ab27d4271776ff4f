package world

import (
	"slices"
	"time"
)

type subscription struct {
	filter string
	qos    uint8
	id     uint16
}

type broker struct {
	party
	// refusals is the percentage of CONNECTs that it turns away.
	refusals int
	// carriesOver answers, on a resumed connection, what arrived on an earlier one.
	carriesOver bool

	// session is 0 while there is none. sessions counts them.
	session, sessions int
	subscriptions     []subscription
	// lifetime is how long the session outlives its connection, and expiresAt when it ends.
	lifetime, expiresAt time.Duration
	keepAlive           time.Duration
	retained            *Content
}

func (b *broker) start(w *world) {
	b.party.start(w, Broker)
	b.refusals, b.carriesOver = Pick(w.Dice, 0, 0, 20), w.Chance(25)
	if w.Chance(15) {
		b.At(w.Around(Busy), b.restart)
	}
}

// restart loses the session, which section 4.1 allows.
func (b *broker) restart() {
	for _, l := range b.links {
		l.close(Broker)
	}
	b.endSession()
}

func (b *broker) endSession() {
	b.forget()
	b.session, b.subscriptions = 0, nil
}

// publish sends one copy for each subscription that matches, which section 3.3.4 allows.
func (b *broker) publish(content Content) {
	if !b.Unique && b.Chance(10) {
		b.retained = &Content{content.Topic, content.Payload, content.QoS, true}
	}
	for _, s := range b.subscriptions {
		b.deliver(s, content)
	}
}

func (b *broker) deliver(s subscription, content Content) {
	if s.filter == filters[0] || s.filter == content.Topic {
		content.QoS = min(content.QoS, s.qos)
		b.enqueue(Packet{Type: Publish, Content: content, SubscriptionID: s.id})
	}
}

func (b *broker) lost(l *link) {
	if l != b.link {
		return
	}
	b.link, b.expiresAt = nil, b.Now+b.lifetime
	b.queued = slices.DeleteFunc(b.queued, func(m *message) bool { return m.QoS == 0 })
	if b.lifetime == 0 {
		b.endSession()
	}
}

func (b *broker) receive(l *link, p *Packet) {
	if l != b.link {
		b.receiveAside(l, p)
		return
	}
	switch p.Type {
	case Connect, Disconnect:
		l.close(Broker)
	case Pingreq:
		b.write(Packet{Type: Pingresp})
	case Subscribe:
		b.subscribe(p)
	case Unsubscribe:
		ack := Packet{Type: Unsuback, ID: p.ID}
		if !b.unsubscribe(p.Topic) {
			ack.Code = b.reason(noSubscription)
		}
		b.write(ack)
	default:
		b.exchange(p)
	}
}

// receiveAside takes a packet from a connection that does not own the session.
func (b *broker) receiveAside(l *link, p *Packet) {
	switch {
	case p.Type == Connect && !l.hops[Broker].closed:
		b.connect(l, p)
	case p.Type == Publish && b.carriesOver && b.Version < 5 && b.link != nil && l.session == b.session:
		b.exchange(p)
	}
}

func (b *broker) connect(l *link, p *Packet) {
	if b.Chance(b.refusals) {
		b.refuse(l)
		return
	}
	b.dismiss(takenOver)
	if p.Clean {
		b.endSession()
	}
	present := b.session != 0
	if !present {
		b.sessions++
		b.session = b.sessions
	}
	l.session, b.Conns[l.number].Session = b.session, b.session
	b.keepAlive, b.lifetime = time.Duration(p.KeepAlive)*time.Second, time.Duration(p.Expiry)*time.Second
	if b.Version < 5 && !p.Clean {
		b.lifetime = time.Hour
	}
	b.attach(l, b.resendDelay)
	b.limit(p)
	b.write(b.offerLimits(Packet{Type: Connack, Present: present && b.Version > 3}))
	if b.carriesOver {
		for _, r := range b.received {
			b.write(Packet{Type: Pubrec, ID: r.id})
		}
	}
	b.pump()
}

func (b *broker) refuse(l *link) {
	const unavailableBefore5 = 3
	if b.Chance(70) {
		l.send(Broker, &Packet{Type: Connack, Code: max(b.reason(unavailable), unavailableBefore5)})
	}
	l.close(Broker)
}

// dismiss closes the session's connection, if it has one.
func (b *broker) dismiss(reason uint8) {
	if b.link == nil {
		return
	}
	if b.Version == 5 {
		b.write(Packet{Type: Disconnect, Code: reason})
	}
	b.link.close(Broker)
}

func (b *broker) subscribe(p *Packet) {
	b.unsubscribe(p.Topic)
	s := subscription{p.Topic, min(p.QoS, Pick[uint8](b.Dice, 1, 2, 2, 2)), p.SubscriptionID}
	b.subscriptions = append(b.subscriptions, s)
	b.write(Packet{Type: Suback, ID: p.ID, Code: s.qos})
	if b.retained != nil {
		b.deliver(s, *b.retained)
	}
}

func (b *broker) unsubscribe(filter string) (existed bool) {
	before := len(b.subscriptions)
	b.subscriptions = slices.DeleteFunc(b.subscriptions, func(s subscription) bool { return s.filter == filter })
	return len(b.subscriptions) < before
}

func (b *broker) tick() {
	switch {
	case b.link == nil:
		if b.session != 0 && b.Now >= b.expiresAt {
			b.endSession()
		}
	case b.keepAlive > 0 && b.Now-b.link.hops[Broker].heard >= b.keepAlive*3/2:
		b.dismiss(keepAliveTimeout)
	default:
		b.retryLate()
		b.repeatPubrecs()
	}
}
