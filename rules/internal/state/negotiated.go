package state

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/subs"
)

// Negotiated holds what CONNECT and CONNACK announce, and what the checks of that need to know of earlier
// packets. The zero value is the standard's defaults, and a connection that keeps to them has none. Has,
// Method, MaxPacket and Misdirected take nil for those.
type Negotiated struct {
	// method is a keyed hash of the Authentication Method, or 0 for none. lastMethod is that of the
	// latest AUTH.
	method, lastMethod uint64
	requests           *subs.Requests
	// maxPacket is indexed by the sending side, and 0 is no limit.
	maxPacket [2]uint32
	flags     Feature
	// misdirected has a bit for each of the client's packet types that the broker has sent.
	misdirected uint16
	auth        AuthStage
	maxQoS      uint8
}

// Feature is a set of things that Negotiated knows.
type Feature uint32

// The features.
const (
	// Bridge: CONNECT had the bit in its level that Mosquitto's bridges set.
	Bridge Feature = 1 << iota
	// LastingSession: CONNECT had a Session Expiry Interval above 0.
	LastingSession
	WantsResponseInfo
	NoProblemInfo
	QoSLimited
	NoRetain
	NoWildcards
	NoSubscriptionIDs
	NoSharing
	// RequestLost: a SUBSCRIBE or UNSUBSCRIBE could not be followed.
	RequestLost
	// PublishedBeforeConnack: a QoS 1 or 2 PUBLISH went ahead of CONNACK.
	PublishedBeforeConnack
	// SentDuringAuth: the client named an Authentication Method, and did not wait for CONNACK.
	SentDuringAuth
	// unknown: the answer to a second CONNECT has left it open what is in force.
	unknown
	// unmappedAlias is shifted left by the sending side.
	unmappedAlias
)

func featureIf(set bool, f Feature) Feature {
	if set {
		return f
	}
	return 0
}

// AuthStage says whose turn it is in an exchange of AUTH packets.
type AuthStage uint8

// The stages.
const (
	AuthIdle AuthStage = iota
	AuthAsked
	AuthChallenged
)

// AuthMethod returns a hash of a list's Authentication Method, which is 0 only if it has none.
func (e *Env) AuthMethod(list *decode.Properties) uint64 {
	method, ok := list.Find(decode.AuthMethod)
	if !ok {
		return 0
	}
	return e.KeyedHash(0, method.Value) | 1
}

// Has reports whether any of the features is set.
func (n *Negotiated) Has(f Feature) bool { return n != nil && n.flags&f != 0 }

// Method is CONNECT's Env.AuthMethod.
func (n *Negotiated) Method() uint64 {
	if n == nil {
		return 0
	}
	return n.method
}

// MaxPacket is the most bytes that a side may send in a packet, or 0 for no limit.
func (n *Negotiated) MaxPacket(from packet.Side) uint32 {
	if n == nil {
		return 0
	}
	return n.maxPacket[from]
}

// Misdirected reports whether the broker has sent a type that only a client may.
func (n *Negotiated) Misdirected(kind decode.Type) bool {
	return n != nil && n.misdirected&(1<<kind) != 0
}

// MaxQoS counts only with QoSLimited.
func (n *Negotiated) MaxQoS() uint8 { return n.maxQoS }

// Auth says whose turn it is.
func (n *Negotiated) Auth() AuthStage { return n.auth }

// AnswersAuth reports whether a side's packet answers its peer's AUTH.
func (n *Negotiated) AnswersAuth(from packet.Side) bool {
	return from == packet.Client && n.auth == AuthChallenged || from == packet.Broker && n.auth == AuthAsked
}

// EchoesMethod reports whether a packet only repeats the method of the AUTH that it answers.
func (n *Negotiated) EchoesMethod(from packet.Side, method uint64) bool {
	return method != 0 && method == n.lastMethod && n.AnswersAuth(from)
}

// AsksAboveMaxQoS reports whether a SUBSCRIBE that awaits its ack does so.
func (n *Negotiated) AsksAboveMaxQoS() bool { return n.requests.AsksAbove(n.maxQoS) }

// negotiatedMemory is what the allocator gives for a Negotiated.
const negotiatedMemory = 48

func (n *Negotiated) memory() int {
	if n == nil {
		return 0
	}
	return negotiatedMemory + n.requests.Memory()
}

var defaults Negotiated

// Negotiated returns what has been announced last, or nil for the defaults.
func (c *Conn) Negotiated() *Negotiated { return c.negotiated }

// NegotiatedFor returns what binds a packet, or nil if that is not known.
func (c *Conn) NegotiatedFor(p *packet.Current) *Negotiated {
	switch {
	case !c.Connect.Readable || p.Decoded.Version != c.Version() || c.Restarting() || c.negotiated.Has(unknown):
		return nil
	case c.negotiated == nil:
		return &defaults
	default:
		return c.negotiated
	}
}

func (c *Conn) ownNegotiated() *Negotiated {
	if c.negotiated == nil {
		c.negotiated = new(Negotiated)
	}
	return c.negotiated
}

func (c *Conn) setNegotiated(n Negotiated) {
	if n == defaults {
		c.negotiated = nil
		return
	}
	*c.ownNegotiated() = n
}

// Requests returns the SUBSCRIBEs and UNSUBSCRIBEs that await their ack, or nil.
func (c *Conn) Requests() *subs.Requests {
	if c.negotiated == nil {
		return nil
	}
	return c.negotiated.requests
}

// SetRequests replaces them.
func (c *Conn) SetRequests(requests *subs.Requests) {
	n := c.ownNegotiated()
	if n.requests = requests; *n == defaults {
		c.negotiated = nil
	}
}
