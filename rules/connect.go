package rules

import (
	"hash/maphash"

	"github.com/mqttwarden/mqttwarden/decode"
)

var citeConnectFirst = clause{"MQTT-3.1.0-1", "MQTT-3.1.0-1"}

var connectNotFirst = register(rule{
	Rule: Rule{
		ID: "connect-not-first", Severity: High, Action: Kill,
		Summary: "The client opens with something other than CONNECT.",
		Why:     "Nothing may be served before the client has said who it is.",
		Cause: "A client that reconnects flushes its old queue first, or the peer is no MQTT client: " +
			"TLS, HTTP or a PROXY header sent to a plain MQTT port.",
		Fix: "Send CONNECT first on every new socket, and check that both ends agree on the port and the transport.",
	},
	cites: []clause{citeConnectFirst},
})

// hello is what is kept of a CONNECT.
type hello struct {
	clientID, username string
	// will, credentials and options are keyed hashes of those groups of fields.
	will, credentials, options uint64
	frame                      uint64
	// expiry is the Session Expiry Interval in force, in seconds.
	expiry                     uint32
	keepAlive, quota, aliasMax uint16
	flags                      decode.ConnectFlags
	version                    decode.Version
	readable                   bool
	// assigned says that the broker chose the clientID.
	assigned bool
}

const (
	neverExpires = ^uint32(0)

	willBits       = 0b0011_1100
	credentialBits = 0b1100_0000

	authProperties propertySet = 1<<decode.AuthMethod | 1<<decode.AuthData
)

func (x *inspection) readHello() hello {
	p, f := &x.packet, &x.packet.Connect
	h := hello{
		clientID: string(f.ClientID), username: string(f.Username), frame: x.at.frame,
		keepAlive: f.KeepAlive, flags: f.Flags, version: p.Version, readable: p.Readable(),
		expiry:   p.Properties.Number(decode.SessionExpiry, 0),
		quota:    uint16(p.Properties.Number(decode.ReceiveMaximum, 0)),
		aliasMax: uint16(p.Properties.Number(decode.TopicAliasMaximum, 0)),
	}
	if p.Version != decode.V5 && !f.Flags.Clean() {
		h.expiry = neverExpires
	}
	e, seed := x.conn.engine, x.conn.seed
	method, _ := p.Properties.Find(decode.AuthMethod)
	data, _ := p.Properties.Find(decode.AuthData)
	if bits := uint64(f.Flags & willBits); bits != 0 {
		h.will = e.keyedHash(bits+hashProperties(f.WillProperties, seed, 0), f.WillTopic, f.WillPayload)
	}
	if bits := uint64(f.Flags & credentialBits); bits != 0 || method.ID != 0 || data.ID != 0 {
		h.credentials = e.keyedHash(bits, f.Username, f.Password, method.Value, data.Value)
	}
	fixed := uint64(f.Level) | uint64(f.KeepAlive)<<8 | uint64(f.Flags&1)<<24 | uint64(p.Flags)<<25
	h.options = e.keyedHash(fixed+hashProperties(p.Properties, seed, authProperties), f.ProtocolName)
	return h
}

func (e *Engine) keyedHash(sum uint64, fields ...[]byte) uint64 {
	for _, field := range fields {
		sum = maphash.Comparable(e.secret, [2]uint64{sum, maphash.Bytes(e.secret, field)})
	}
	return sum
}

// hear notes that the client has sent bytes, which start with first.
func (c *Conn) hear(first byte) {
	c.judgeSilence()
	c.heard = c.now.clock
	if c.streams[Client].blind && c.hello.keepAlive != 0 {
		c.arm(c.heard + c.keepAlive()) // the timer has rested since the gap
	}
	if c.is(toldOverrun) {
		c.facts &^= toldOverrun | toldNotDropped
		c.awaitKeepAlive()
	}
	if c.phase == opening && c.streams[Client].offset == 0 && decode.Type(first>>4) != decode.Connect {
		c.judgeOpening(first)
	}
}

// foreignOpenings explains first bytes that are known from other protocols.
var foreignOpenings = map[byte]string{
	'G':  "it looks like HTTP or WebSocket sent to a plain MQTT port",
	'P':  "it looks like HTTP, or a PROXY header that this listener does not expect",
	'\r': "it looks like a PROXY header that this listener does not expect",
}

// judgeOpening reports a first byte that starts no CONNECT.
func (c *Conn) judgeOpening(first byte) {
	kind, flags := decode.Type(first>>4), decode.Flags(first&0x0f)
	hint, foreign := foreignOpenings[first]
	ev := event{at: c.now, from: Client, kind: kind, number: c.streams[Broker].packets + 1}
	if !foreign && kind != decode.Reserved && (kind == decode.Publish || flags == kind.ReservedFlags()) {
		c.phase, ev.hasKind = stray, true
		c.accuse(&ev, charge{rule: connectNotFirst, cites: citeConnectFirst, message: "the client opened with " + kind.String() + " instead of CONNECT"})
		return
	}
	if !foreign {
		hint = "its first byte starts no MQTT packet"
	}
	c.accuseForeign(&ev, hint)
}

func (c *Conn) accuseForeign(ev *event, hint string) {
	c.phase = stray
	c.accuse(ev, charge{rule: connectNotFirst, cites: citeConnectFirst, unreadable: true, message: "the client did not open with CONNECT: " + hint})
	c.loseFraming(Client)
	c.loseFraming(Broker)
}

// strayHidesKill reports whether a client that was only flagged for its opening could go on to blind us.
func (c *Conn) strayHidesKill() bool {
	return !c.streams[Client].lost && c.ruling(malformedPacket, Certain) > c.ruling(connectNotFirst, Certain)
}

// connectInTurn takes the identity from a first CONNECT, and judges any other.
func (x *inspection) connectInTurn() bool {
	c, p := x.conn, &x.packet
	// A TLS record starts with 16 03, which reads as a CONNECT of three bytes.
	if c.phase == opening && p.Flags == 6 && p.Remaining == 3 {
		x.hasKind = false
		c.accuseForeign(&x.event, "it looks like TLS sent to a plain MQTT port")
		return false
	}
	if c.connectSeen(1) {
		return x.judgeSecondConnect()
	}
	if c.phase == stray {
		c.facts |= blurred
	}
	c.dropBook()
	c.phase, c.hello = awaiting, x.readHello()
	c.facts &^= guessedVersion
	c.streams[Client].shaky = 0
	c.streams[Broker].quota, c.streams[Broker].aliasMax = c.hello.quota, c.hello.aliasMax
	c.expectVersion(c.hello.version)
	c.applyPolicy(c.policies)
	c.judgeCarriers()
	return !c.stopped()
}

// connectSeen reports whether a CONNECT would be a second one. inHand is 1 if it has been counted.
func (c *Conn) connectSeen(inHand uint64) bool {
	if c.phase == unseen {
		// A broker sends nothing before it has had a CONNECT.
		return c.streams[Client].packets+c.streams[Broker].packets > inHand
	}
	return c.phase != opening && c.phase != stray
}

// connectPassed prepares for the packets that may follow a CONNECT ahead of its CONNACK.
func (c *Conn) connectPassed() {
	if c.extra != nil && len(c.extra.later) > 0 {
		c.facts |= deferring
	} else {
		c.announce()
		if c.hello.flags.Clean() && !c.is(blurred) {
			c.facts |= fresh | newSession
		}
		if c.session == nil || c.hello.flags.Clean() {
			c.book = new(book)
		} else {
			c.facts |= deferring
		}
	}
	if c.streams[Broker].blind {
		c.assumeAccepted()
	}
}
