package pcap

import (
	"slices"
	"strconv"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
)

const (
	// maxPerClient bounds the connections that are listed under one client identifier.
	maxPerClient = 8
	maxLegs      = 8
	// A proxy may take maxProxyDial to reach its broker. Address translation takes less than maxNATDelay.
	maxProxyDial = int64(30 * time.Second)
	maxNATDelay  = int64(time.Second)
)

// register makes this the latest connection of a client. The earlier ones first give the engine all that
// they hold, since it is about to compare their packets with those of this one.
func (m *mqttStream) register(clientID string) {
	clients := m.env.mqtt.clients
	var kept []*mqttStream
	for _, other := range clients[clientID] {
		sameAddress := other.ends().Dst == m.ends().Dst
		if clientID != "" && other.leg == m.leg {
			other.transport.clientReconnected(sameAddress)
		}
		if !sameAddress || other.leg != m.leg {
			kept = append(kept, other)
		}
	}
	m.registered, m.clientID = true, clientID
	clients[clientID] = append(kept[max(0, len(kept)+1-maxPerClient):], m)
}

func (m *mqttStream) unregister() {
	if !m.registered {
		return
	}
	clients := m.env.mqtt.clients
	rest := slices.DeleteFunc(clients[m.clientID], func(other *mqttStream) bool { return other == m })
	if clients[m.clientID] = rest; len(rest) == 0 {
		delete(clients, m.clientID)
	}
}

// findLeg sets leg if the capture has already shown this CONNECT on its way to a proxy or a NAT.
func (m *mqttStream) findLeg(clientID string, now int64) {
	clients, ends := m.env.mqtt.clients, m.ends()
	for _, other := range slices.Backward(clients[clientID]) {
		if theirs := other.ends(); theirs.Src.IP == ends.Src.IP && theirs.Dst == ends.Dst && clientID != "" {
			m.leg = other.leg
			break
		}
		if m.leg == 0 && other.continuesOn(ends, now) {
			m.leg = min(other.leg+1, maxLegs)
		}
	}
	if m.leg > 0 {
		m.env.tally.summary.SecondLegs++
	}
}

// continuesOn reports whether a new connection with the same client identifier looks like this one's
// next leg, and not like its client's next try.
func (m *mqttStream) continuesOn(next dissect.Path, now int64) bool {
	own, waited := m.ends(), now-m.clock
	unanswered := !m.hadData[m.client^1]
	switch {
	case m.tcp.ended && !unanswered:
		return false
	case next.Src.IP == own.Dst.IP && next.Dst != own.Dst:
		// On one host, this may also be a client that tries a second port of its broker. It is a proxy
		// only if the first CONNECT is still unanswered.
		return waited < maxProxyDial && (unanswered || own.Src.IP != own.Dst.IP && m.clientID != "")
	case next.Src == own.Src, next.Src.IP != own.Src.IP && m.clientID != "":
		return waited < maxNATDelay && unanswered
	}
	return false
}

// brokerName differs for each leg. The legs have the same client identifier, and the engine would
// otherwise see a takeover of one session.
func (m *mqttStream) brokerName() string {
	name := m.env.mqtt.brokerName
	if m.leg > 0 {
		name += " behind proxy " + strconv.Itoa(int(m.leg))
	}
	return name
}
