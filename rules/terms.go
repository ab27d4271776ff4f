package rules

import "github.com/mqttwarden/mqttwarden/decode"

// terms holds what CONNECT and CONNACK announce, and what the rules about it must remember. The zero
// value is the standard's defaults, and a connection that keeps to them has none.
type terms struct {
	// method is a keyed hash of the Authentication Method, or 0 for none. lastMethod is that of the
	// latest AUTH.
	method, lastMethod uint64
	requests           *requestTable
	// maxPacket is indexed by the sending Side, and 0 is no limit.
	maxPacket [2]uint32
	flags     termFlags
	// misdirected has a bit for each of the client's packet types that the broker has sent.
	misdirected uint16
	auth        authStage
	// maxQoS counts only with qosLimited.
	maxQoS uint8
}

type termFlags uint32

const (
	bridge termFlags = 1 << iota
	// lasting: CONNECT had a Session Expiry Interval above 0.
	lasting
	wantsResponseInfo
	noProblemInfo

	qosLimited
	noRetain
	noWildcards
	noSubscriptionIDs
	noSharing

	// void: the answer to a second CONNECT has left the terms in force unknown.
	void
	// requestLost: a SUBSCRIBE could not be kept.
	requestLost
	// publishedEarly: a QoS 1 or 2 PUBLISH went ahead of CONNACK.
	publishedEarly
	// unmappedAlias is shifted left by the sending Side.
	unmappedAlias
	_

	// These keep a standing fault to one finding.
	toldImpatient
	toldUnsubscribed
	toldDeliveryQoS
	toldSubscriptionID
	toldRetained
)

const bridgeBit = 0x80

var defaultTerms terms

// termsMemory is what the allocator gives for a terms.
const termsMemory = 48

// memory returns the bytes that the terms and their pending requests hold.
func (t *terms) memory() int {
	if t == nil {
		return 0
	}
	return termsMemory + t.requests.memory()
}

func (t *terms) has(f termFlags) bool { return t.flags&f != 0 }

// terms returns what binds the packet, for reading only, or nil if that is not known.
func (x *inspection) terms() *terms {
	c := x.conn
	switch {
	case !c.hello.readable || x.packet.Version != c.version() || c.renewing():
		return nil
	case c.terms == nil:
		return &defaultTerms
	case c.terms.has(void):
		return nil
	default:
		return c.terms
	}
}

// ownTerms returns the terms, for changing.
func (c *Conn) ownTerms() *terms {
	if c.terms == nil {
		c.terms = new(terms)
	}
	return c.terms
}

func (c *Conn) setTerms(t terms) {
	if t == defaultTerms {
		c.terms = nil
		return
	}
	*c.ownTerms() = t
}

// firstTime reports whether f is new, and notes it.
func (c *Conn) firstTime(f termFlags) bool {
	t := c.ownTerms()
	first := !t.has(f)
	t.flags |= f
	return first
}

func flagIf(set bool, f termFlags) termFlags {
	if set {
		return f
	}
	return 0
}

var _ = observe(onConnect(nil, func(x *inspection, f *decode.ConnectFields) {
	list := &x.packet.Properties
	x.conn.setTerms(terms{
		method:    x.authMethod(),
		maxPacket: [2]uint32{Broker: list.Number(decode.MaximumPacketSize, 0)},
		flags: flagIf(f.Level&bridgeBit != 0, bridge) |
			flagIf(list.Number(decode.SessionExpiry, 0) != 0, lasting) |
			flagIf(list.Number(decode.RequestResponseInformation, 0) != 0, wantsResponseInfo) |
			flagIf(list.Number(decode.RequestProblemInformation, 1) == 0, noProblemInfo) |
			flagIf(x.conn.streams[Client].packets > 1, requestLost),
	})
}))

var _ = observe(check{on: on(decode.Connack), from: brokerOnly, run: func(x *inspection) {
	c, list := x.conn, &x.packet.Properties
	if x.code != 0 {
		if c.phase == accepted {
			c.ownTerms().flags |= void
		}
		return
	}
	var t terms
	if c.terms != nil {
		t = *c.terms
	}
	t.auth = authIdle
	t.maxPacket[Client] = list.Number(decode.MaximumPacketSize, 0)
	if limit := list.Number(decode.MaximumQoS, 2); limit < 2 {
		t.maxQoS, t.flags = uint8(limit), t.flags|qosLimited
	}
	t.flags |= flagIf(list.Number(decode.RetainAvailable, 1) == 0, noRetain) |
		flagIf(list.Number(decode.WildcardsAvailable, 1) == 0, noWildcards) |
		flagIf(list.Number(decode.SubscriptionIDsAvailable, 1) == 0, noSubscriptionIDs) |
		flagIf(list.Number(decode.SharedAvailable, 1) == 0, noSharing)
	c.setTerms(t)
}})
