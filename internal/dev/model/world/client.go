package world

import (
	"slices"
	"time"
)

// ClientID names the client.
const ClientID = "dev1"

// filters lists what the client may subscribe to. They overlap.
var filters = []string{"down/#", "down/a"}

type client struct {
	party
	// cleanChance is the percentage of its CONNECTs that are clean.
	cleanChance       int
	keepAlive, expiry uint16
	// patience is how long it waits for CONNACK or PINGRESP, and without retries for any answer.
	patience, backoff time.Duration
	// eager sends ahead of CONNACK. stubborn keeps its state after Session Present=0, as 3.1.1 allows.
	eager, stubborn bool
	// greets publishes a message on each connection. restless closes good connections.
	greets, restless, subscribes bool
	// replays keeps its messages when a session ends, and sends them into the next after replayDelay.
	replays     bool
	replayDelay time.Duration

	// conn is the open link, also while party.link is nil for want of CONNACK.
	conn            *link
	accepted, clean bool
	// waitingSince is when it sent the CONNECT or PINGREQ that has had no answer.
	waitingSince time.Duration
	// hasSession is false from dropping its state until it is accepted.
	hasSession, mustClean bool
	forgotten             int
}

func (c *client) start(w *world) {
	c.party.start(w, Client)
	c.cleanChance = Pick(w.Dice, 0, 0, 0, 0, 0, 100, 100, 25)
	c.keepAlive = Pick[uint16](w.Dice, 0, 2, 2, 3, 5, 60)
	if w.Version == 5 {
		c.expiry = Pick[uint16](w.Dice, 0, 2, 600, 600, 600, 600)
	}
	c.patience, c.backoff = w.Millis(1000, 3000), w.Millis(1, Pick(w.Dice, 20., 500, 2500))
	c.eager, c.stubborn = w.Chance(25), w.Version == 4 && w.Chance(50)
	c.greets, c.restless, c.subscribes = w.Chance(25), w.Chance(25), w.Chance(50) || w.Culprit == Broker
	if c.replays = w.Chance(15); c.replays {
		c.startReplaying()
	}
	c.At(0, c.connect)
}

// startReplaying makes it like esp-mqtt, which draws its identifiers, or like Paho, which counts on.
func (c *client) startReplaying() {
	if c.numbering != wrapping {
		c.numbering = Pick(c.Dice, random, random, counting)
	}
	c.cleanChance, c.greets = Pick(c.Dice, 100, 100, 100, c.cleanChance), c.Chance(75)
	c.replayDelay = c.Millis(0, Pick(c.Dice, 0., 20, 1500))
}

func (c *client) publish(content Content) { c.enqueue(Packet{Type: Publish, Content: content}) }

func (c *client) connect() {
	l := c.dial()
	c.conn, c.accepted, c.waitingSince = l, false, c.Now
	if c.clean = c.mustClean || c.Chance(c.cleanChance); c.clean {
		c.forgotten++
		c.dropSession()
	}
	connect := c.offerLimits(Packet{
		Type: Connect, ClientID: ClientID, Clean: c.clean, KeepAlive: c.keepAlive, Expiry: c.expiry, forgotten: c.forgotten,
	})
	c.lastSent = c.Now
	l.send(Client, new(connect))
	if c.eager {
		c.attach(l, c.firstResend())
		c.pump()
	}
	if c.restless {
		c.After(c.Around(3*time.Second), func() { c.leave(l) })
	}
	if c.fault == SecondConnect {
		connect.Faulty, connect.Clean, connect.ClientID = true, c.Chance(50), Pick(c.Dice, ClientID, "dev2")
		c.After(c.Around(2*time.Second), func() { l.send(Client, &connect) })
	}
}

// dropSession keeps what the application has queued, which has never been sent.
func (c *client) dropSession() {
	c.hasSession = false
	c.discard(nil)
}

// discard drops the session's state, but for the messages that were first sent on a link.
func (c *client) discard(keep *link) {
	c.received = nil
	c.inFlight = slices.DeleteFunc(c.inFlight, func(m *message) bool {
		if m.first == keep {
			return false
		}
		// A message that it has released goes out again only if no session can still know of the PUBREL.
		if !c.replays || m.released && c.cleanChance < 100 {
			return true
		}
		m.Replayed, m.discarded, m.released = true, m.last != keep, false
		return false
	})
}

// firstResend returns how long after it may send the client starts its re-sends.
func (c *client) firstResend() time.Duration {
	if c.replays && c.clean {
		return c.replayDelay
	}
	return c.resendDelay
}

func (c *client) leave(l *link) {
	if c.Chance(50) {
		l.send(Client, &Packet{Type: Disconnect})
	}
	l.close(Client)
}

func (c *client) lost(*link) {
	c.conn, c.link = nil, nil
	// A request is no part of the session (section 4.1).
	c.inFlight = slices.DeleteFunc(c.inFlight, func(m *message) bool { return m.Type != Publish })
	if c.Version < 5 && c.clean || c.Version == 5 && c.expiry == 0 {
		c.dropSession()
	}
	c.After(c.backoff, c.connect)
}

func (c *client) receive(l *link, p *Packet) {
	if l != c.conn {
		return
	}
	switch p.Type {
	case Connack:
		c.connack(p)
	case Pingresp:
		c.waitingSince = Never
	case Disconnect:
		l.close(Client)
	default:
		c.exchange(p)
	}
}

func (c *client) connack(p *Packet) {
	// MQTT-3.2.2-4 of 5.0: a client with no state must not go on in a session that the broker has.
	mismatch := c.Version == 5 && p.Present && !c.hasSession
	if p.Code != 0 || mismatch {
		c.mustClean = c.mustClean || mismatch
		c.conn.close(Client)
		return
	}
	c.accepted, c.hasSession, c.mustClean, c.waitingSince = true, true, false, Never
	if !p.Present && c.Version > 3 && !c.stubborn {
		c.discard(c.conn)
	}
	if c.link == nil {
		c.attach(c.conn, c.firstResend())
	}
	c.limit(p)
	c.pump()
	if c.subscribes && (!p.Present || c.Chance(50)) {
		for _, filter := range filters[:Pick(c.Dice, 1, 1, 2)] {
			c.request(Subscribe, filter)
		}
	}
	if c.greets {
		c.publish(c.greeting())
	}
}

// greeting often equals a message that is about to be replayed, as a constant birth message does.
func (c *client) greeting() Content {
	if !c.Unique && len(c.inFlight) > 0 && c.inFlight[0].discarded && c.Chance(50) {
		return c.inFlight[0].Content
	}
	return Content{Topic: topics[Client][0], Payload: c.payload(), QoS: 1}
}

func (c *client) request(kind Type, filter string) {
	request := Packet{Type: kind, Content: Content{Topic: filter}}
	if kind == Subscribe {
		request.QoS = Pick[uint8](c.Dice, 1, 2, 2)
		if c.Version == 5 {
			request.SubscriptionID = uint16(c.IntN(3))
		}
	}
	c.begin(&message{Packet: request})
}

func (c *client) tick() {
	switch {
	case c.conn == nil:
	case c.Now-c.waitingSince >= c.patience || c.retry == 0 && c.isStuck():
		c.conn.close(Client)
	case c.accepted:
		c.retryLate()
		c.repeatPubrecs()
		if c.subscribes && len(c.inFlight) == 0 && c.Chance(1) {
			c.request(Unsubscribe, filters[1])
		}
		c.keepAliveTick()
	}
}

func (c *client) isStuck() bool {
	return slices.ContainsFunc(c.inFlight, func(m *message) bool { return m.last == c.conn && c.Now-m.sentAt >= c.patience })
}

// keepAliveTick pings before a Keep Alive period of its own silence is over, or of the broker's.
func (c *client) keepAliveTick() {
	period := time.Duration(c.keepAlive)*time.Second - tick
	waiting := c.waitingSince != Never
	if c.keepAlive > 0 && (c.Now-c.lastSent >= period || !waiting && c.Now-c.conn.hops[Client].heard >= period) {
		c.waitingSince = min(c.waitingSince, c.Now)
		c.write(Packet{Type: Pingreq})
	}
}
