package proxy

import (
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Connection is a snapshot of an open connection whose client has sent MQTT bytes.
type Connection struct {
	rules.ConnState
	Listener string
	// ClientAddr is the device's address, also behind a trusted load balancer.
	ClientAddr, BrokerAddr netip.AddrPort
	// Subject is that of the client's TLS certificate, if it was verified.
	Subject string
	Opened  time.Time
	// Bytes is indexed by the sending rules.Side.
	Bytes [2]uint64
}

// Connections returns the open connections, oldest first: at most limit of them, if that is positive.
func (s *Server) Connections(limit int) []Connection {
	return s.connections(limit, func(*relay) bool { return true })
}

// ConnectionsOf is like Connections, for those with one client identifier.
func (s *Server) ConnectionsOf(clientID string, limit int) []Connection {
	return s.connections(limit, func(r *relay) bool { return r.inspector.ClientID() == clientID })
}

func (s *Server) connections(limit int, wanted func(*relay) bool) []Connection {
	list, now := []Connection{}, time.Now()
	for r := range s.registry.all() {
		if !wanted(r) {
			continue
		}
		c := Connection{
			ConnState:  r.inspector.State(),
			Listener:   r.listener.name,
			ClientAddr: r.client,
			BrokerAddr: r.broker.Load().AddrPort,
			Opened:     now.Add(r.opened - s.since(now)),
			Bytes:      [2]uint64{r.bytes[rules.Client].Load(), r.bytes[rules.Broker].Load()},
		}
		if r.info != nil {
			c.Subject = r.info.subject
		}
		if list = append(list, c); len(list) == limit {
			break
		}
	}
	return list
}
