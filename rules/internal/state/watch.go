package state

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// Watch is what package health notes of the packets of a client that is in trouble, so that a finding can name them.
type Watch struct {
	// Requests asks for the client's latest PUBLISH or SUBSCRIBE to be kept in Request.
	Requests bool
	Request  WatchedPacket
	// Poison is indexed by the sending side.
	Poison [2]WatchedMessage
}

// WatchedPacket owns its topic, which is cut.
type WatchedPacket struct {
	Kind  decode.Type
	ID    uint16
	Topic []byte
}

// WatchedMessage is one at which the client's last connection ended.
type WatchedMessage struct {
	// Wanted says that it has not come again yet. Content and ID are what it is known by.
	Wanted  bool
	Content uint64
	ID      uint16
	// Seen and Size describe it from then until it is answered.
	Seen WatchedPacket
	Size int
}

func (w *Watch) idle() bool {
	for _, m := range &w.Poison {
		if m.Wanted || m.Seen.ID != 0 {
			return false
		}
	}
	return !w.Requests
}

// NoteCertainFault is for a finding that proves the client at fault.
func (c *Conn) NoteCertainFault() {
	c.Rare().brokerPacketsAtFault = c.Streams[packet.Broker].Packets + 1
}

// BrokerSilentSinceFault reports whether the broker has sent nothing since such a finding, but for a DISCONNECT.
func (c *Conn) BrokerSilentSinceFault() bool {
	s := &c.Streams[packet.Broker]
	if c.rare == nil || c.rare.brokerPacketsAtFault == 0 {
		return false
	}
	since := s.Packets + 1 - c.rare.brokerPacketsAtFault
	return since == 0 || since == 1 && s.Disconnected()
}
