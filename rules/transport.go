package rules

import (
	"net/netip"
	"time"
)

// Moment is when something happened and, in a capture, where.
type Moment struct {
	Time time.Time
	// Frame identifies a frame of a capture, in any way that Options.Locate can read. It is 0 in a proxy.
	Frame uint64
}

// ConnInfo describes a connection as it opens.
type ConnInfo struct {
	ClientAddr, BrokerAddr netip.AddrPort
	// BrokerName scopes client identifiers. Without it they are scoped by BrokerAddr, and a client
	// is followed from one address to the next only as far as a suspicion.
	BrokerName string
	Listener   string
	// Subject is that of the client's TLS certificate.
	Subject string
	// TLS says that the client's side of the connection has it.
	TLS bool
	// MidStream says that the start of the connection was not seen. The first bytes of each
	// direction must still start a packet.
	MidStream bool
	// Link may be nil. Lost acks then go unnoticed.
	Link Link
}

// Link is what the engine asks of the transport under a Conn. Its methods may be called from any
// goroutine, until Conn.Close returns. They must not block, call the engine, or take a lock that is
// held around a call to any Conn.
type Link interface {
	// Delivered returns how much of the MQTT stream towards a side its TCP has acknowledged, counted
	// in the bytes given to Inspect and Gap or, with Options.Edits, in those that were written to it. In
	// doubt it must err high, or return false.
	Delivered(to Side) (bytes uint64, known bool)
	// Wake asks for a call to Tick soon, because a Store has answered or a hold has ended.
	Wake()
}

// Verdict says what to do with the bytes given to Inspect.
type Verdict struct {
	// Cleared counts the leading bytes to forward. It is all of them unless Kill, Hold or Edited is set.
	Cleared int
	// Kill says to forward the cleared bytes and cut the connection. See Conn.Farewell.
	Kill bool
	// Hold says that the rest of a client's bytes has been inspected, and waits for a verdict that may
	// be a kill. Keep it, and go on giving Inspect what the client sends, since that may clear it. After
	// each later call, forward what you keep but for the last Conn.Held bytes, ahead of newer ones. A
	// hold ends by itself, after the wait of resend-new-id plus 4s or behind 1 MiB at most. It never
	// happens in Monitor or a dry run.
	Hold bool
	// Edited says that the engine has taken the bytes behind the cleared ones, if there are any, and that
	// Conn.Output may have bytes for either side. It needs Options.Edits, and never comes with Hold.
	Edited bool
}

// Store keeps sessions where several engines can reach them.
type Store interface {
	// Claim is called at each CONNECT that names a session, and must not block. It calls loaded once,
	// at once or from any goroutine, but not inside a release or another Claim: with the session's record,
	// or nil if there is none or the store failed. current promises that no connection has used the
	// session since the record was written, or, with nil, that there is no record. Until then verdicts
	// wait, for 2s at most while the connection is open, and a packet that may be killed is held.
	//
	// The engine calls release once, when the connection is done with the session, and it must not block
	// either. That may be inside loaded. It gets the new record, or nil if this connection cannot vouch
	// for the session, which then stays stale.
	Claim(key string, loaded func(record []byte, current bool)) (release func(record []byte))
}

// CarrierFault is a breach of MQTT's rules for WebSocket.
type CarrierFault uint8

// The carrier faults.
const (
	// TextFrame is a data frame that is not binary.
	TextFrame CarrierFault = iota + 1
	// WrongSubprotocol is a client's offer that lacks "mqtt", or a broker's choice of something else.
	WrongSubprotocol
)
