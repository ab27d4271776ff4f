package pcap

import (
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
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

// brokerSet holds the services that have answered a CONNECT with a CONNACK.
type brokerSet map[service]struct{}

func (b brokerSet) add(s service) {
	if len(b) < maxBrokers {
		b[s] = struct{}{}
	}
}

// mayServe reports whether an endpoint is one for MQTT, over any carriers.
func (b brokerSet) mayServe(e dissect.Endpoint) bool {
	for layers := range (overTLS | overWebSocket) + 1 {
		if _, known := b[service{e, layers}]; known {
			return true
		}
	}
	return e.Port == portMQTT || e.Port == portMQTTTLS
}
