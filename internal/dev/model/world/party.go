package world

import (
	"math"
	"slices"
	"time"
)

// The MQTT 5 reason codes in use.
const (
	noSubscribers    = 0x10
	noSubscription   = 0x11
	failure          = 0x80
	unavailable      = 0x88
	keepAliveTimeout = 0x8D
	takenOver        = 0x8E
	idNotFound       = 0x92
	quotaExceeded    = 0x97
)

// numbering is a way to choose Packet Identifiers.
type numbering uint8

const (
	counting numbering = iota
	wrapping
	// restarting counts from 1 on each connection.
	restarting
	lowestFree
	// cycling counts through a handful of identifiers.
	cycling
	random
	numberings
)

const (
	maxWindow = 6
	// cycle leaves room for a full window and the requests beside it.
	cycle   = maxWindow + 4
	backlog = 8
)

// message is a PUBLISH, SUBSCRIBE or UNSUBSCRIBE that has not been answered to the end.
type message struct {
	Packet
	firstID  uint16
	released bool
	// discarded says that it should have gone with its session, and has not been sent since.
	discarded bool
	// first and last are the links that it went out on.
	first, last  *link
	born, sentAt time.Duration
}

// receipt is a QoS 2 identifier that awaits PUBREL.
type receipt struct {
	id       uint16
	pubrecAt time.Duration
}

// party is what a client and a broker have in common: the session state of section 4.1, and the
// exchanges of sections 4.3 to 4.9.
type party struct {
	*world
	side Side

	numbering numbering
	window    int
	// retry is the time after which it re-sends within a connection, if not 0.
	retry time.Duration
	// resendDelay is how long it takes to start the re-sends, while new messages may overtake them.
	resendDelay time.Duration
	// anyOrder shuffles the re-sends on each connection, and spacing is what each takes on a slow link.
	anyOrder bool
	spacing  time.Duration
	// pubrecRetry is the time after which it repeats a PUBREC that has had no PUBREL, if not 0.
	pubrecRetry      time.Duration
	think            time.Duration
	aliases, expires bool
	fault            Fault
	// startsOver makes a sender that renumbers publish again when PUBCOMP does not come.
	startsOver bool

	lastID           uint16
	inFlight, queued []*message
	received         []receipt

	// link is nil while it may not send.
	link     *link
	resendAt time.Duration
	lastSent time.Duration
	// newestResent is the latest message from an earlier connection that it has re-sent on this one.
	newestResent int
	// unanswered counts against the peer's receiveMax.
	unanswered, receiveMax, aliasMax int
	aliased                          []string
}

func (p *party) start(w *world, side Side) {
	*p = party{world: w, side: side, numbering: numbering(w.IntN(int(numberings))), window: Pick(w.Dice, 1, 2, maxWindow, maxWindow)}
	if side == w.Culprit {
		p.fault = w.Fault
	}
	// MQTT-4.4.0-1 of 5.0 bans timer retries. A sender that renumbers has not read it.
	if (w.Version < 5 || p.renumbers()) && w.Chance(50) {
		p.retry = w.Millis(1000, 3000)
	}
	if w.Chance(25) {
		p.resendDelay = w.Millis(0, 400)
	}
	if p.anyOrder = w.Chance(25); p.anyOrder {
		p.spacing = w.Millis(0, Pick(w.Dice, 0., 1, 50))
	}
	if w.Version < 5 && w.Chance(25) {
		p.pubrecRetry = w.Millis(200, 3000)
	}
	p.startsOver = p.renumbers() && w.Chance(50)
	if p.numbering == wrapping {
		p.lastID = math.MaxUint16 - uint16(w.IntN(8))
	}
	p.think = w.Millis(0, Pick(w.Dice, 1., 1, 1, 1, 1, 1, 20, 20, 20, 1500))
	p.aliases, p.expires = w.Version == 5 && w.Chance(40), w.Version == 5 && w.Chance(30)
}

func (p *party) renumbers() bool { return p.fault == RenumberWithDup || p.fault == RenumberWithoutDup }

func (p *party) delay() time.Duration { return p.think }

func (p *party) timeout() time.Duration { return p.retry }

func (p *party) forget() { p.inFlight, p.queued, p.received = nil, nil, nil }

// attach lets the party send on a link, with no limits known yet. Its re-sends start after delay.
func (p *party) attach(l *link, delay time.Duration) {
	p.link, p.resendAt, p.newestResent = l, p.Now+delay, 0
	p.unanswered, p.receiveMax, p.aliasMax, p.aliased = 0, math.MaxUint16, 0, nil
	if p.numbering == restarting {
		p.lastID = 0
	}
	if p.anyOrder {
		p.Shuffle(len(p.inFlight), func(i, j int) { p.inFlight[i], p.inFlight[j] = p.inFlight[j], p.inFlight[i] })
	}
	p.At(p.resendAt, p.pump)
}

// limit takes the peer's limits from its CONNECT or CONNACK.
func (p *party) limit(from *Packet) {
	if from.ReceiveMax > 0 {
		p.receiveMax = int(from.ReceiveMax)
	}
	p.aliasMax = int(from.AliasMax)
}

// offerLimits draws the limits for a CONNECT or CONNACK.
func (p *party) offerLimits(packet Packet) Packet {
	if p.Version == 5 {
		packet.ReceiveMax, packet.AliasMax = Pick[uint16](p.Dice, 0, 0, 1, 2, 4), Pick[uint16](p.Dice, 0, 1, 5)
	}
	return packet
}

// reason returns a code that only MQTT 5 can carry.
func (p *party) reason(code uint8) uint8 {
	if p.Version == 5 {
		return code
	}
	return 0
}

// write returns the packet as the history will hold it.
func (p *party) write(packet Packet) *Packet {
	if p.link != nil {
		p.lastSent = p.Now
		p.link.send(p.side, &packet)
	}
	return &packet
}

func (p *party) holder(id uint16) *message {
	for _, m := range p.inFlight {
		if m.ID == id {
			return m
		}
	}
	return nil
}

func (p *party) freeID() uint16 {
	if p.numbering == lowestFree {
		p.lastID = 0
	}
	for {
		p.lastID++
		if p.numbering == random {
			p.lastID = uint16(p.Uint32())
		} else if p.numbering == cycling && p.lastID > cycle {
			p.lastID = 1
		}
		if p.lastID != 0 && p.holder(p.lastID) == nil {
			return p.lastID
		}
	}
}

func (p *party) finish(m *message) {
	p.inFlight = slices.DeleteFunc(p.inFlight, func(other *message) bool { return other == m })
}
