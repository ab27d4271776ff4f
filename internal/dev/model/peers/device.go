package peers

import (
	"slices"
	"strconv"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
)

// Device is a client. This file keeps its connection.
type Device struct {
	*Env
	Habits
	// Messages lists all that its application has made.
	Messages []*Message
	// Rebooted says that it has lost its state, and Renumbered that it has left an exchange for a new one.
	Rebooted, Renumbered bool

	dice               world.Dice
	dial               func() Socket
	clientID, username string

	backlog         []Content
	active, counter int

	exchanges []*exchange
	// left holds the unfinished exchanges that it has dropped, and everLeft each identifier that they had.
	left     map[uint16]*exchange
	everLeft map[uint16]bool
	lastID   uint16

	// socket is nil between connections.
	socket                   Socket
	accepted, pinged         bool
	subscribed, shuttingDown bool
	lastSent                 time.Duration
	// limits are the broker's. An eager device has them from its settings.
	limits Limits
	// aliases holds the topic of each alias, from 1.
	aliases []string
}

// Start returns a broker, and a device that will soon dial it.
func Start(env *Env, kind Kind, seed uint64, dial func() Socket) (*Device, *Broker) {
	plan := world.NewDice(seed, planStream)
	d := &Device{
		Env: env, Habits: kind.drawHabits(plan, env.Version), dice: world.NewDice(seed, deviceStream), dial: dial,
		clientID: "m" + strconv.FormatUint(seed, 10), username: "user",
		left: map[uint16]*exchange{}, everLeft: map[uint16]bool{},
	}
	b := &Broker{Env: env, Traits: kind.drawTraits(plan, env.Version, d.Size), dice: world.NewDice(seed, brokerStream)}
	d.limits = b.Limits
	d.planReadings(plan)
	if d.Subscribes {
		b.planCommands(plan)
	}
	if !kind.Plain && plan.Chance(12) {
		b.planRestart(plan)
	}
	d.After(0, d.connect)
	return d, b
}

// The streams of a seed that the peers draw from. Streams is the first that is free.
const (
	planStream = iota
	deviceStream
	brokerStream
	Streams
)

// Idle reports whether the device is connected and has nothing left to do.
func (d *Device) Idle() bool { return d.accepted && len(d.backlog)+d.active+len(d.exchanges) == 0 }

// ShutDown disconnects for good.
func (d *Device) ShutDown() {
	d.shuttingDown = true
	if s := d.socket; s != nil {
		d.send(&Packet{Type: world.Disconnect})
		d.socket = nil
		s.Close(false)
	}
}

func (d *Device) connect() {
	if d.shuttingDown {
		return
	}
	s := d.dial()
	d.socket, d.aliases, d.pinged = s, nil, false
	connect := &Packet{Type: world.Connect, ClientID: d.clientID, Username: d.username, Clean: d.Clean, KeepAlive: d.KeepAlive}
	if !d.Clean {
		connect.Expiry = 3600
	}
	d.send(connect)
	d.After(3*time.Second, func() {
		if d.socket == s && !d.accepted {
			d.hangUp()
		}
	})
	d.keepAlive(s)
	d.resume()
	d.flush()
}

func (d *Device) send(p *Packet) {
	d.lastSent = d.Now
	d.socket.Send(p)
}

func (d *Device) keepAlive(s Socket) {
	if d.KeepAlive == 0 {
		return
	}
	period := time.Duration(d.KeepAlive) * time.Second
	d.At(d.lastSent+period, func() {
		switch {
		case d.socket != s:
			return
		case d.Now < d.lastSent+period:
		case d.pinged || !d.accepted:
			d.hangUp()
			return
		default:
			d.pinged = true
			d.send(&Packet{Type: world.Pingreq})
		}
		d.keepAlive(s)
	})
}

// afterTimeout waits as for an ack.
func (d *Device) afterTimeout(do func()) {
	due := d.Now + d.Timeout
	if due > d.Calm {
		due += Patience
	}
	d.At(due, do)
}

func (d *Device) hangUp() {
	s := d.socket
	if d.accepted && d.dice.Chance(20) {
		d.send(&Packet{Type: world.Disconnect})
	}
	s.Close(d.dice.Chance(50))
	d.Lost(s)
}

// Lost implements Peer.
func (d *Device) Lost(s Socket) {
	if d.socket == s {
		d.socket, d.accepted = nil, false
		d.After(d.dice.Millis(0, world.Pick(d.dice, 1., 100, 1000)), d.connect)
	}
}

// Receive implements Peer.
func (d *Device) Receive(s Socket, p *Packet) {
	if d.socket != s {
		return
	}
	switch p.Type {
	case world.Connack:
		d.connack(p)
	case world.Puback, world.Pubrec, world.Pubcomp:
		if d.Now >= d.Calm || !d.dice.Chance(d.Misses) {
			d.acknowledged(p)
		}
	case world.Publish, world.Pubrel:
		if answer := p.Answer(); answer != 0 {
			d.send(&Packet{Type: answer, ID: p.ID})
		}
	case world.Suback:
		d.subscribed = !d.Clean
	case world.Pingresp:
		d.pinged = false
	default:
		s.Close(false)
		d.Lost(s)
	}
}

// subscribeID is out of the way of the identifiers of messages.
const subscribeID = 65535

func (d *Device) connack(p *Packet) {
	if s := d.socket; p.Refuses() {
		s.Close(false)
		d.Lost(s)
		return
	}
	d.accepted = true
	if d.Version > 3 && !d.Clean && !p.Present {
		d.subscribed = false
		for _, e := range slices.Clone(d.exchanges) {
			if e.sends > 0 && e.sentOn != d.socket {
				d.drop(e)
			}
		}
	}
	d.flush()
	if d.Subscribes && !d.subscribed {
		d.send(&Packet{Type: world.Subscribe, ID: subscribeID, Content: Content{Topic: topics[len(topics)-1], QoS: 2}})
	}
}

// publish sends a PUBLISH, under an alias if it may.
func (d *Device) publish(p *Packet) {
	if most := d.limits.AliasMax; d.accepted && most > 0 {
		i := slices.Index(d.aliases, p.Topic)
		if p.OmitTopic = i >= 0; !p.OmitTopic {
			d.aliases = append(d.aliases[:min(len(d.aliases), most-1)], p.Topic)
			i = len(d.aliases) - 1
		}
		p.Alias = i + 1
	}
	if p.QoS == 0 && p.OmitTopic && d.limits.PacketSize > 0 {
		// This fits only without its topic.
		p.Size += d.limits.PacketSize - len(p.Encode(d.Version)) - d.dice.IntN(4)
	}
	d.send(p)
}

func (d *Device) sendOnce(m *Message) {
	if m.done = true; d.accepted {
		d.publish(&Packet{Type: world.Publish, Content: m.Content, Message: m})
	}
}
