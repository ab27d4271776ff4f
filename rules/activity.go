package rules

import (
	"net/netip"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// Observer is told of ordinary traffic. It and its watchers are called under the terms of Options.Report,
// and the calls for one connection never overlap. None of them sees a payload or a password.
type Observer interface {
	// Watch is called once for a connection, ahead of its first packet or Activity. It may return nil.
	// The names in a later Connect that is accepted replace these, since a broker can assign an identifier
	// and a policy can allow a second CONNECT.
	Watch(Identity) Watcher
}

// OptionalObserver is an Observer that can be off. A connection that opens while all are off costs nothing,
// and is never watched.
type OptionalObserver interface {
	Observer
	Observing() bool
}

func isObserving(o Observer) bool {
	optional, ok := o.(OptionalObserver)
	return !ok || optional.Observing()
}

// Watcher follows one connection. Its last Activity is one Close or one StillOpen.
type Watcher interface {
	Activity(Activity)
}

// PacketWatcher is a Watcher that is also shown each packet, ahead of any Activity that the packet completes.
// Packets that cross the broker's close come after the Close.
type PacketWatcher interface {
	Watcher
	Packet(Packet)
}

// ActivityFunc is an Observer that receives the Activity of every connection.
type ActivityFunc func(Activity)

// Watch returns f.
func (f ActivityFunc) Watch(Identity) Watcher { return f }

// Activity calls f.
func (f ActivityFunc) Activity(a Activity) { f(a) }

// Identity names a connection, as the same fields of a Finding do.
type Identity struct {
	ClientID, Username     string
	Protocol               decode.Version
	ClientAddr, BrokerAddr netip.AddrPort
	ConnID                 string
	Sensor, Listener       string
	Subject                string

	// WholeClientID is ClientID before it was cut. It may have 64 KiB, so hash it, and do not keep it.
	WholeClientID string
	// BrokerName is what scopes the client identifier: ConnInfo.BrokerName, or else the broker's address.
	BrokerName string
	// LocalAddr is the address from which a proxy dialled the broker, once it has.
	LocalAddr netip.AddrPort
	Opened    time.Time
	TLS       bool
	// MidStream says that the start of the connection was not seen, so that its names may be unknown.
	MidStream bool
}

// Event is the kind of an Activity.
type Event uint8

// The events.
const (
	// Connect is a CONNECT with its answer. One that the policy forbids as a second has a Finding instead.
	Connect Event = iota + 1
	// Subscribe and Unsubscribe are a request with its answer.
	Subscribe
	Unsubscribe
	// Close is the end of the connection.
	Close
	// StillOpen takes the place of Close where a capture does not show the end. Nobody has closed anything.
	StillOpen
)

var eventNames = []string{"", "connect", "subscribe", "unsubscribe", "close", "still-open"}

// String returns "connect", "subscribe", "unsubscribe", "close" or "still-open".
func (e Event) String() string { return nameOf(eventNames, e) }

// Activity is something ordinary that a connection did. It owns its memory, but for what several watchers
// share, so do not change it. Its strings come from the wire, and are cut as those of a Finding are.
type Activity struct {
	Time time.Time
	// ID has 32 hex digits. The same input gives the same ID.
	ID    string
	Event Event
	Identity
	File  string
	Frame uint64

	// Connect is set for that event, Request for Subscribe and Unsubscribe, and Close for Close and StillOpen.
	Connect *Handshake
	Request *Request
	Close   *Ending
}

// Handshake is a CONNECT and its CONNACK.
type Handshake struct {
	// Answered says that a CONNACK was read, which has the Code and SessionPresent. Accepted without it
	// means that a capture lacks the CONNACK.
	Answered, Accepted bool
	Code               uint8
	SessionPresent     bool
	// Readable says that the CONNECT could be read to its end. If not, the rest may be incomplete.
	Readable bool
	Flags    decode.ConnectFlags
	// KeepAlive and SessionExpiry are those in force, in seconds. Only MQTT 5 has the latter.
	KeepAlive     uint16
	SessionExpiry uint32
	// AssignedID says that the broker chose the client identifier.
	AssignedID bool
	// Second says that it is a later CONNECT on the connection, which the policy allows.
	Second bool
}

// MaxFilters is the most filters in one Request. A packet with more gives several.
const MaxFilters = 16

// Request is a SUBSCRIBE or UNSUBSCRIBE and its ack.
type Request struct {
	PacketID uint16
	Filters  []Filter
}

// Filter is one topic filter of a Request.
type Filter struct {
	Filter string
	// QoS is the one that a SUBSCRIBE asks for.
	QoS uint8
	// Answered says that an ack had a Code for it: the QoS that was granted, or an error from 0x80 up. An
	// UNSUBACK before MQTT 5 counts as 0.
	Answered bool
	Code     uint8
}

// Refused reports whether the broker answered with an error.
func (f Filter) Refused() bool { return f.Answered && f.Code >= 0x80 }

// Ending says how a connection ended. For StillOpen it has only the duration and the counts.
type Ending struct {
	Reason CloseReason
	By     Closer
	// Code is that of an MQTT 5 DISCONNECT or of a refusing CONNACK, if HasCode is set.
	Code    uint8
	HasCode bool
	// Rule is the one that killed the connection. WouldKill says that it only would have: a capture shows
	// the broker's side closing right after a fault that the policy kills for.
	Rule      string
	WouldKill bool
	// TakenBy is the address of the connection that took the client identifier over, if that was seen.
	TakenBy netip.AddrPort
	// Cause is what was given to Conn.Abort.
	Cause    string
	Duration time.Duration
	// The counts are indexed by the sending Side.
	Packets, Publishes, Bytes [2]uint64
}

// CloseReason says why a connection ended.
type CloseReason uint8

// The reasons.
const (
	// ReasonDisconnect: a side sent DISCONNECT, for none of the reasons below.
	ReasonDisconnect CloseReason = iota + 1
	// ReasonClosed: a side closed its socket with no DISCONNECT.
	ReasonClosed
	// ReasonReset: a side reset the connection, or its link failed.
	ReasonReset
	// ReasonRefused: CONNACK had an error.
	ReasonRefused
	// ReasonTakenOver: the broker gave the client identifier to another connection.
	ReasonTakenOver
	// ReasonKeepAlive: the broker dropped a client that was silent for too long.
	ReasonKeepAlive
	// ReasonKilled: a rule cut the connection.
	ReasonKilled
	// ReasonShutdown: the proxy stopped, or an MQTT 5 broker said that it does.
	ReasonShutdown
)

var closeReasonNames = []string{"", "disconnect", "closed", "reset", "refused", "taken-over", "keep-alive", "killed", "shutdown"}

// String returns the reason's name, such as "taken-over".
func (r CloseReason) String() string { return nameOf(closeReasonNames, r) }

// Closer is who ended a connection.
type Closer uint8

// The closers.
const (
	ByClient Closer = iota + 1
	ByBroker
	ByProxy
)

var closerNames = []string{"", "client", "broker", "proxy"}

// String returns "client", "broker" or "proxy".
func (c Closer) String() string { return nameOf(closerNames, c) }

func closerOf(side Side) Closer { return ByClient + Closer(side) }

// Observers returns one that tells all that are not nil, or nil if none is left.
func Observers(all ...Observer) Observer {
	var list observers
	for _, o := range all {
		if o != nil {
			list = append(list, o)
		}
	}
	switch len(list) {
	case 0:
		return nil
	case 1:
		return list[0]
	default:
		return list
	}
}

type observers []Observer

func (list observers) Observing() bool { return slices.ContainsFunc(list, isObserving) }

func (list observers) Watch(id Identity) Watcher {
	var all watchers
	for _, o := range list {
		if w := o.Watch(id); w != nil {
			all = append(all, w)
		}
	}
	return all
}

type watchers []Watcher

func (all watchers) Activity(a Activity) {
	for _, w := range all {
		w.Activity(a)
	}
}

// appendPacketWatchers picks them out once, so that a packet costs one call for each.
func appendPacketWatchers(list []PacketWatcher, w Watcher) []PacketWatcher {
	switch w := w.(type) {
	case PacketWatcher:
		list = append(list, w)
	case watchers:
		for _, one := range w {
			list = appendPacketWatchers(list, one)
		}
	}
	return list
}
