package pcap

import (
	"net/netip"

	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/rules"
)

// flowInfo is what the layers so far have learnt about a flow.
type flowInfo struct {
	env       *layerEnv
	tcp       *tcpState
	transport transport
	search    *searchBudget

	// client is the direction in which the client sends, if hasRoles.
	client   direction
	hasRoles bool
	// fromStart says that the layer's first bytes are the first that were sent.
	fromStart bool
	// startGuessed says that there was no SYN, so that what looks like a start may lie inside a payload.
	startGuessed bool
	carriers     carriers
	// offeredMQTT says that a WebSocket handshake named MQTT.
	offeredMQTT bool
	// proxiedClient and subject come from a PROXY header.
	proxiedClient netip.AddrPort
	subject       string
}

// goesToBroker reports whether the receiver of a direction is taken for a broker before a byte is read.
func (r *flowInfo) goesToBroker(from direction) bool {
	to := r.tcp.path(from).Dst
	if _, known := r.env.brokers[service{to, r.carriers}]; known {
		return true
	}
	return r.carriers&overWebSocket == 0 && to.Port == portMQTT || r.carriers == overTLS && to.Port == portMQTTTLS
}

// expectsMQTT reports whether the flow should be MQTT, whatever it turns out to hold.
func (r *flowInfo) expectsMQTT() bool {
	return r.offeredMQTT || r.goesToBroker(r.client) || !r.hasRoles && r.goesToBroker(r.client^1)
}

func (r *flowInfo) side(from direction) rules.Side {
	if from == r.client {
		return rules.Client
	}
	return rules.Broker
}

// countOther counts the flow as other traffic, given its first bytes.
func (r *flowInfo) countOther(start []byte) {
	port := min(r.tcp.key.Src.Port, r.tcp.key.Dst.Port)
	if r.hasRoles {
		port = r.ends().Dst.Port
	}
	r.env.tally.countOther(port, r.carriers&overWebSocket != 0, start)
}

// ends returns the path from the client to the broker.
func (r *flowInfo) ends() dissect.Path { return r.tcp.path(r.client) }
