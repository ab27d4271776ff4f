package peers

import "time"

// Message is one thing that the application wants subscribers to get.
type Message struct {
	Number int
	Content
	// Owner is the user name under which it is sent, and Born when it was first sent.
	Owner string
	Born  time.Duration
	// Expiry is its Message Expiry in seconds, or 0.
	Expiry int
	// Accepted is the last ack, if the device has seen the message accepted.
	Accepted   *Packet
	AcceptedAt time.Duration
	// Mistaken says that the device took an answer to another message for one to this.
	Mistaken bool
	// Receipts lists each time that the broker took it in.
	Receipts []*Receipt

	tries int
	done  bool
}

// Fate is what a broker does with a PUBLISH.
type Fate uint8

// The fates.
const (
	// Pending waits for a PUBREL.
	Pending Fate = iota
	Delivered
	// Discarded was mistaken for another message that held its identifier, or was replaced by one that took it.
	Discarded
	// Forgotten went with the broker's state, or expired on the way to the subscriber.
	Forgotten
)

// Receipt is the broker's record of a PUBLISH.
type Receipt struct {
	Publish *Packet
	Fate    Fate
	// First is when it came, and Last when it last came again under its identifier.
	First, Last time.Duration
	// Due is when the subscriber gets it.
	Due time.Duration
	// Final is the PUBACK or PUBCOMP that completed it, or nil.
	Final *Packet
	// Clash is the PUBLISH of the other message, for one that is Discarded.
	Clash *Packet

	// latest is the last PUBLISH of it.
	latest *Packet
}
