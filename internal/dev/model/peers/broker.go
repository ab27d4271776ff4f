package peers

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
)

// Breach is a reason for which a broker drops a connection.
type Breach string

// The breaches.
const (
	Silent        Breach = "Keep Alive"
	TooManyAtOnce Breach = "Receive Maximum"
	TooLarge      Breach = "Maximum Packet Size"
	WrongAlias    Breach = "a Topic Alias that is unknown or stands for another topic"
)

// Broker serves one client identifier. This file keeps its connections and its session.
type Broker struct {
	*Env
	Traits
	// Receipts lists all that it has taken in.
	Receipts []*Receipt
	// Dropped is told of each breach, and Note of what else the wire does not show.
	Dropped func(s Socket, breach Breach)
	Note    func(text string)

	dice world.Dice
	// client is nil unless a connection is accepted, and session unless there is one.
	client    *client
	session   *session
	downUntil time.Duration
	// newest is the highest Passage.Conn that it has accepted.
	newest int
	// lost holds what sessions held when they went, by identifier. A PUBREL for it still gets its PUBCOMP.
	lost map[uint16][]*Receipt
}

type client struct {
	socket    Socket
	clean     bool
	keepAlive time.Duration
	heard     time.Duration
	aliases   map[int]string
	// inFlight holds the identifiers of this connection's QoS 2 messages that count against Receive Maximum.
	inFlight []uint16
}

type session struct {
	// held lists the QoS 2 messages that await their PUBREL.
	held       []*held
	subscribed bool
	// outbox holds the PUBLISH or PUBREL that each unfinished command is at.
	outbox []Packet
	lastID uint16
}

// Receive implements Peer.
func (b *Broker) Receive(s Socket, p *Packet) {
	if p.Type == world.Connect {
		b.connect(s, p)
		return
	}
	c := b.client
	if c == nil || c.socket != s {
		return
	}
	c.heard = b.Now
	switch p.Type {
	case world.Publish:
		b.publish(p)
	case world.Pubrel:
		b.release(p)
	case world.Puback, world.Pubrec, world.Pubcomp:
		b.commandAcknowledged(p)
	case world.Subscribe:
		b.session.subscribed = true
		b.answer(p, p.QoS)
	case world.Pingreq:
		b.answer(p, 0)
	default:
		b.close(false)
	}
}

func (b *Broker) answer(request *Packet, code uint8) *Packet {
	request.Answered = true
	answer := &Packet{Type: request.Answer(), ID: request.ID, Code: code}
	b.client.socket.Send(answer)
	return answer
}

func (b *Broker) connect(s Socket, p *Packet) {
	if p.Answered = true; b.Now < b.downUntil {
		refusal := &Packet{Type: world.Connack, Code: unavailableOld}
		if b.Version == 5 {
			refusal.Code = unavailable
		}
		s.Send(refusal)
		s.Close(false)
		return
	}
	if b.client != nil {
		if b.Version == 5 {
			b.client.socket.Send(&Packet{Type: world.Disconnect, Code: takenOver})
		}
		b.close(false)
	}
	if p.Clean || b.Now < b.Calm && b.dice.Chance(b.Forgets) {
		b.endSession()
	}
	s.Send(&Packet{Type: world.Connack, Present: b.session != nil && b.Version > 3, Limits: b.Limits})
	if b.session == nil {
		b.session = new(session)
	}
	b.client = &client{socket: s, clean: p.Clean, keepAlive: time.Duration(p.KeepAlive) * time.Second, heard: b.Now}
	b.newest = max(b.newest, p.Conn)
	b.watch(b.client)
	for _, h := range b.session.held {
		if b.RepeatsPubrec {
			s.Send(&Packet{Type: world.Pubrec, ID: h.id, Unasked: true, Message: h.kept.Publish.Message})
		}
	}
	for _, command := range b.session.outbox {
		command.Dup = command.Type == world.Publish
		s.Send(&command)
	}
}

func (b *Broker) watch(c *client) {
	if c.keepAlive == 0 {
		return
	}
	heard := c.heard
	b.At(heard+c.keepAlive*3/2, func() {
		switch {
		case b.client != c:
		case c.heard == heard:
			b.drop(Silent)
		default:
			b.watch(c)
		}
	})
}

func (b *Broker) drop(breach Breach) {
	b.Dropped(b.client.socket, breach)
	b.close(false)
}

func (b *Broker) close(reset bool) {
	s := b.client.socket
	s.Close(reset)
	b.Lost(s)
}

// Lost implements Peer.
func (b *Broker) Lost(s Socket) {
	if c := b.client; c != nil && c.socket == s {
		if b.client = nil; c.clean {
			b.endSession()
		}
	}
}

func (b *Broker) endSession() {
	b.loseHeld()
	b.session = nil
}

// planRestart plans one that keeps all, or loses the messages on their way, or loses the session too.
func (b *Broker) planRestart(dice world.Dice) {
	at, pause, loses := dice.Millis(0, float64(b.Calm.Milliseconds())), dice.Millis(0, 1000), dice.IntN(3)
	b.At(at, func() {
		b.Note("the broker restarts, and loses " + [...]string{"nothing", "its messages", "its messages and the session"}[loses])
		if b.downUntil = b.Now + pause; b.client != nil {
			b.close(true)
		}
		if loses > 0 {
			b.loseHeld()
			b.loseQueued()
		}
		if loses > 1 {
			b.endSession()
		}
	})
}

// planCommands has the broker publish to the device, so that the proxy's packets must find a gap.
func (b *Broker) planCommands(dice world.Dice) {
	for i := range 4 {
		command := Packet{Type: world.Publish, Content: Content{Topic: topics[len(topics)-1], Value: i, QoS: uint8(dice.IntN(3)), Size: world.Pick(dice, 0, 0, 2000)}}
		b.At(dice.Millis(0, float64(b.Calm.Milliseconds())), func() {
			if b.client == nil || !b.session.subscribed {
				return
			}
			if s := b.session; command.QoS > 0 {
				s.lastID++
				command.ID = s.lastID
				s.outbox = append(s.outbox, command)
			}
			b.client.socket.Send(&command)
		})
	}
}

func (b *Broker) commandAcknowledged(p *Packet) {
	s := b.session
	switch i := slices.IndexFunc(s.outbox, func(command Packet) bool { return command.ID == p.ID }); {
	case i < 0:
	case p.Type == world.Pubrec:
		s.outbox[i] = Packet{Type: world.Pubrel, ID: p.ID}
		b.client.socket.Send(&Packet{Type: world.Pubrel, ID: p.ID})
	default:
		s.outbox = slices.Delete(s.outbox, i, i+1)
	}
}
