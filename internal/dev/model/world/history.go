// Package world simulates an MQTT client and a broker on failing links, and records what passes a
// point between them. It is written from the standards, and imports nothing else of this module.
package world

import (
	"math"
	"time"
)

// Never is the time of what does not happen.
const Never = time.Duration(math.MaxInt64)

// Side is one end of a connection.
type Side uint8

// The two ends.
const (
	Client Side = iota
	Broker
)

// Type is the number of a control packet.
type Type uint8

// The packet types that the simulation sends.
const (
	Connect Type = iota + 1
	Connack
	Publish
	Puback
	Pubrec
	Pubrel
	Pubcomp
	Subscribe
	Suback
	Unsubscribe
	Unsuback
	Pingreq
	Pingresp
	Disconnect
)

// Content is what an application publishes.
type Content struct {
	Topic   string
	Payload int
	QoS     uint8
	Retain  bool
}

// Packet is a control packet, with the truth behind it.
type Packet struct {
	Type Type
	ID   uint16
	Code uint8
	Dup  bool
	// Content is that of a PUBLISH. A SUBSCRIBE or UNSUBSCRIBE has its filter in Topic.
	Content
	// Clean, KeepAlive and ClientID are for CONNECT, and Present for CONNACK.
	Clean, Present bool
	KeepAlive      uint16
	ClientID       string
	// These are MQTT 5 properties, absent if 0. Expiry is the session's or the message's.
	Alias, AliasMax, ReceiveMax, Expiry, SubscriptionID uint16
	// OmitTopic says that the alias stands for the topic.
	OmitTopic bool

	// Message is the same in all copies of one message, and Copy counts them from 0.
	Message, Copy int
	// Faulty marks a renumbered re-send or a second CONNECT.
	Faulty bool
	// Replayed marks a PUBLISH that its sender has kept from a session that it had to discard.
	Replayed bool
	// Acked is when the receiver's TCP acknowledgement passed the inspector.
	Acked time.Duration

	// overtook marks a new message that left ahead of re-sends.
	overtook bool
	// resumes marks the first re-send of a message on a connection. skips marks one that leaves the
	// re-sends out of order, and is written together with the next.
	resumes, skips bool
	// forgotten counts the clean CONNECTs that the client has sent.
	forgotten int
}

// Kind says what an Event is.
type Kind uint8

// The kinds of Event.
const (
	// Open starts a connection, and Close is the last event on it.
	Open Kind = iota
	Close
	// Pass is a packet going by.
	Pass
	// End is a side's FIN or RST.
	End
	// Crash and Restart replace a node by a new process, without and with an orderly shutdown.
	Crash
	Restart
)

// Event is something that happens at the inspector.
type Event struct {
	At   time.Duration
	Kind Kind
	From Side
	// Conn indexes History.Conns. In a Crash or Restart it is the node.
	Conn   int
	Packet *Packet
}

// Conn is the truth about one connection.
type Conn struct {
	Node int
	// Session is the same for connections on which the broker had one session, and 0 if it accepted none.
	Session int
}

// Fault is a breach that one side commits throughout a history.
type Fault uint8

// The faults.
const (
	NoFault Fault = iota
	RenumberWithDup
	RenumberWithoutDup
	SecondConnect
)

// Options chooses the kind of history. All else follows from the seed.
type Options struct {
	// Unique makes every published payload different. Otherwise they take two or three values.
	Unique  bool
	Fault   Fault
	Culprit Side
	// Nodes is the number of inspectors behind a load balancer. Failing lets them and their store fail.
	Nodes   int
	Failing bool
}

// History is all that passed the inspector in one simulation.
type History struct {
	Options
	Seed uint64
	// Version is the protocol level: 3, 4 or 5.
	Version uint8
	Events  []Event
	Conns   []Conn
}

// The applications publish until Busy, and a history ends at Length.
const (
	Busy   = 12 * time.Second
	Length = Busy + 3*time.Second
)
