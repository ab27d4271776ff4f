package rules

import (
	"net/netip"
	"sync"
	"time"
	"unique"

	"github.com/mqttwarden/mqttwarden/decode"
)

// Conn inspects both directions of one connection. It is safe for concurrent use.
type Conn struct {
	// Each call holds mu, and then the session's lock. So a connection that takes the session over
	// may touch this one's book. What an idle connection does not need hangs from a pointer.
	mu     sync.Mutex
	engine *Engine
	info   origin
	serial uint64
	seed   uint64

	opened   Moment
	now      instant
	elapsed  time.Duration
	deadline time.Duration
	// answered is when CONNACK passed, heard when the client last sent bytes, and parted when a
	// side came to owe a close.
	answered, heard, parted time.Duration

	policies         *policySet
	profile, claimed *profile

	streams [2]stream
	hello   hello
	// session is set from a CONNECT that names one. book is what identifiers are judged against:
	// the session's while this connection owns it, or one of its own.
	session *session
	book    *book
	terms   *terms
	trail   *trail
	claim   *claim
	extra   *pending

	findings uint32
	phase    phase
	facts    facts
	// farewell is the reason code of a kill, and 0 before one.
	farewell uint8
}

// origin is what a Conn keeps of its ConnInfo.
type origin struct {
	ClientAddr netip.AddrPort
	Subject    string
	Link       Link
	venue      unique.Handle[venue]
}

// venue is the part of a ConnInfo that a whole fleet shares, and is kept once.
type venue struct {
	brokerAddr           netip.AddrPort
	brokerName, listener string
	// unnamed says that brokerName is only its address, of which it may have more.
	unnamed bool
}

func originOf(info *ConnInfo) origin {
	shared := venue{info.BrokerAddr, info.BrokerName, info.Listener, info.BrokerName == ""}
	if shared.unnamed {
		shared.brokerName = info.BrokerAddr.String()
	}
	return origin{ClientAddr: info.ClientAddr, Subject: info.Subject, Link: info.Link, venue: unique.Make(shared)}
}

// phase is how far the handshake has come.
type phase uint8

const (
	opening phase = iota
	// stray opened with something other than CONNECT, and has not sent one since.
	stray
	awaiting
	accepted
	refused
	// unseen had its CONNECT before we looked, or in a gap.
	unseen
)

// facts is a set of things known about a connection.
type facts uint32

const (
	// fresh: seen from its start, with no gap, and begun with a clean CONNECT.
	fresh facts = 1 << iota
	// newSession: no older message can be waiting for its re-send.
	newSession
	// clientHoled and brokerHoled: some packet from that side was not seen or not read.
	clientHoled
	brokerHoled
	// guessedVersion: the version was inferred.
	guessedVersion
	// guessedBytes: the caller is not sure that the bytes are the stream's own.
	guessedBytes
	// nameLost: the budget has cost it its name, so the policy that is meant for it is unknown.
	nameLost
	// renewed: an allowed second CONNECT has started the conversation anew.
	renewed
	// resumed and sessionGone: CONNACK said that a session that was asked for is there, or is not.
	resumed
	sessionGone
	// connackRead: the client has shown that it knows the limits in CONNACK.
	connackRead
	// serverKeepAlive: CONNACK replaced the Keep Alive.
	serverKeepAlive
	// firstSeen: no earlier connection of this client is known.
	firstSeen
	// unanswered: the session counts this connection's CONNECT as having had no answer.
	unanswered
	// outOfTurn: accepted after a connection that opened later.
	outOfTurn
	// deferring: packets wait in extra.early for the session.
	deferring
	holding
	// awaitingOriginal: twins wait in extra.twins.
	awaitingOriginal
	// hasTail: the session remembers messages from one that has ended.
	hasTail
	clientAtFault
	killTold
	closed

	// These keep a standing fault to one finding.
	toldConnackLate
	toldServed
	toldCloseMissing
	toldOverrun
	toldNotDropped
	toldStaleState
	toldCutConnect

	// blurred, as a fact to test, is a hole in either direction, and as one to set, in both.
	blurred = clientHoled | brokerHoled
)

func (c *Conn) is(f facts) bool { return c.facts&f != 0 }

// once reports whether f is new, and notes it.
func (c *Conn) once(f facts) bool {
	first := !c.is(f)
	c.facts |= f
	return first
}

// pending holds what few connections have waiting.
type pending struct {
	early      []event
	suspicions []*suspicion
	// unfinished is what the client had not finished when this connection lost the session.
	unfinished      []trace
	stragglers      int
	earlyTopicBytes int
	// counts is how many of repeats have a count running.
	counts  int
	account *account
	twins   [2]waitingTwins
	hold    hold
	repeats []repeatedFault
	// later lists the CONNECTs after the first that await their CONNACK. A forbidden one is nil.
	later []*hello
	// rival is the live connection that held the identifier when this one's CONNECT passed.
	rival *rival
	// carriers are the WebSocket faults that came before the version was known.
	carriers []carrierFault
	probes   *[2]linkProbe
	// crowdedAt is when the oldest ack in a crowded history was last found to be under way.
	crowdedAt  time.Duration
	cutConnect instant
	pings      int
	pinged     instant
}

func (c *Conn) pending() *pending {
	if c.extra == nil {
		c.extra = new(pending)
	}
	return c.extra
}

// enter starts a call. It reports false, with the locks held all the same, after Close.
func (c *Conn) enter(at Moment) bool {
	c.lock()
	if c.is(closed) {
		return false
	}
	c.advance(at)
	if set := c.engine.policies.Load(); set != c.policies {
		c.applyPolicy(set)
		if c.deadline != never {
			c.arm(c.now.clock)
		}
	}
	return true
}

// leave ends a call that enter has started.
func (c *Conn) leave() {
	if !c.is(closed) {
		c.updateAccount()
	}
	wall := c.now.wall
	c.unlock()
	c.engine.reclaim(wall)
}

func (c *Conn) lock() {
	c.mu.Lock()
	if c.session != nil {
		c.session.mu.Lock()
	}
}

func (c *Conn) unlock() {
	if c.session != nil {
		c.session.mu.Unlock()
	}
	c.mu.Unlock()
}

// version is that of the first CONNECT, or of an allowed one that was accepted.
func (c *Conn) version() decode.Version { return c.hello.version }

func (c *Conn) ended() bool { return c.streams[Client].ended || c.streams[Broker].ended }

// SetBrokerAddr names the broker once it is dialled, for later findings. The BrokerName stays.
func (c *Conn) SetBrokerAddr(addr netip.AddrPort) {
	c.lock()
	defer c.unlock()
	shared := c.info.venue.Value()
	shared.brokerAddr = addr
	c.info.venue = unique.Make(shared)
}

func (c *Conn) brokerName() string { return c.info.venue.Value().brokerName }

// End says that a side has closed or reset the connection. The other direction may still drain.
func (c *Conn) End(from Side, at Moment) {
	defer c.leave()
	if !c.enter(at) || c.streams[from].ended {
		return
	}
	if !c.stopped() {
		c.catchUp()
		c.judgeSilence()
		if from == Client {
			c.judgeCutConnect()
		} else {
			c.judgeDrop(0)
		}
		c.noteParting(from)
	}
	c.streams[from].ended = true
	c.ripenAll()
	if from == Broker {
		c.yieldToStore()
	}
	c.updateHold()
}

// Close releases the connection. Call it before closing the sockets, since it asks the Link what
// arrived. With no End before it, it is our own shutdown or the end of a capture, and ripens nothing.
// Verdicts that wait for a Store are reported when it answers, which may be after Close.
func (c *Conn) Close(at Moment) {
	defer c.leave()
	if !c.enter(at) {
		return
	}
	// Nothing is left to kill.
	c.facts |= closed
	if !c.closeAfterStore() {
		c.finishClose()
	}
}

func (c *Conn) finishClose() {
	if !c.stopped() {
		c.judgeCutConnect()
		c.judgeCarriers()
		c.noteUnansweredSends()
		c.stopDeferring()
		c.judgeWaitingTwins()
	}
	if c.ended() {
		c.ripenAll()
	}
	c.dropSuspicions()
	c.leaveSession()
	c.reportCounts(true)
	c.finishSequels()
	for i := range c.streams {
		c.streams[i].interrupt()
	}
	if c.extra != nil && c.extra.account != nil {
		c.extra.account.set(nil, 0)
	}
	c.deadline, c.extra = never, nil
}

// ConnState is a snapshot of a connection, for display.
type ConnState struct {
	ID                 string
	ClientID, Username string
	Protocol           decode.Version
	Accepted           bool
	Mode               Mode
	// KeepAlive is the one in force, and 0 if there is none.
	KeepAlive time.Duration
	// Packets and InFlight are indexed by the sending Side.
	Packets  [2]uint64
	InFlight [2]int
	Findings int
}

// ClientID is State().ClientID, at less cost.
func (c *Conn) ClientID() string {
	c.lock()
	defer c.unlock()
	return c.hello.clientID
}

// State returns a snapshot of the connection.
func (c *Conn) State() ConnState {
	c.lock()
	defer c.unlock()
	c.applyPolicy(c.engine.policies.Load())
	state := ConnState{
		ID: c.id(), ClientID: c.hello.clientID, Username: c.hello.username, Protocol: c.version(),
		Accepted: c.phase == accepted, Mode: max(c.profile.mode, c.claimed.mode), Findings: int(c.findings),
		KeepAlive: c.keepAlive(),
	}
	for from := range c.streams {
		state.Packets[from] = c.streams[from].packets
		if c.book != nil && c.book.ledgers[from] != nil {
			state.InFlight[from] = int(c.book.ledgers[from].flights.count)
		}
	}
	return state
}
