package pcap

import (
	"net/netip"

	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	portMQTT    = 1883
	portMQTTTLS = 8883
	maxBrokers  = 65_536
)

// carriers is the set of layers between TCP and MQTT.
type carriers uint8

const (
	overTLS carriers = 1 << iota
	overWebSocket
)

// service is a broker's endpoint and the way that MQTT reaches it. The same port may serve web pages.
type service struct {
	dissect.Endpoint
	carriers carriers
}

// flowInfo is what the layers so far have learnt about a flow.
type flowInfo struct {
	flow *flow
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
	to := r.flow.path(from).Dst
	if _, known := r.flow.a.brokers[service{to, r.carriers}]; known {
		return true
	}
	return r.carriers&overWebSocket == 0 && to.Port == portMQTT || r.carriers == overTLS && to.Port == portMQTTTLS
}

// mayServe reports whether an endpoint is one for MQTT, over any layers.
func (a *Analyzer) mayServe(e dissect.Endpoint) bool {
	for layers := range (overTLS | overWebSocket) + 1 {
		if _, known := a.brokers[service{e, layers}]; known {
			return true
		}
	}
	return e.Port == portMQTT || e.Port == portMQTTTLS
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
