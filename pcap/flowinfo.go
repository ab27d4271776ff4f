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
	// offeredMQTT says that a WebSocket request offered MQTT as a subprotocol.
	offeredMQTT bool
	// proxiedClient, proxiedTLS and subject come from a PROXY header.
	proxiedClient netip.AddrPort
	proxiedTLS    bool
	subject       string
}

// goesToBroker reports whether a direction goes to an MQTT port, or to an endpoint that has sent a
// CONNACK.
func (i *flowInfo) goesToBroker(from direction) bool {
	to := i.tcp.path(from).Dst
	if _, known := i.env.brokers[service{to, i.carriers}]; known {
		return true
	}
	return i.carriers&overWebSocket == 0 && to.Port == portMQTT || i.carriers == overTLS && to.Port == portMQTTTLS
}

// expectsMQTT reports whether the flow should be MQTT, whatever it turns out to hold.
func (i *flowInfo) expectsMQTT() bool {
	return i.offeredMQTT || i.goesToBroker(i.client) || !i.hasRoles && i.goesToBroker(i.client^1)
}

func (i *flowInfo) side(from direction) rules.Side {
	if from == i.client {
		return rules.Client
	}
	return rules.Broker
}

// countOther counts the flow as other traffic, given its first bytes.
func (i *flowInfo) countOther(start []byte) {
	port := min(i.tcp.key.Src.Port, i.tcp.key.Dst.Port)
	if i.hasRoles {
		port = i.ends().Dst.Port
	}
	i.env.tally.countOther(port, i.carriers&overWebSocket != 0, start)
}

// ends returns the path from the client to the broker.
func (i *flowInfo) ends() dissect.Path { return i.tcp.path(i.client) }
