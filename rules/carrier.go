package rules

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
)

// CarrierFault is a breach of MQTT's rules for WebSocket.
type CarrierFault uint8

// The carrier faults.
const (
	// TextFrame is a data frame that is not binary.
	TextFrame CarrierFault = iota + 1
	// WrongSubprotocol is a client's offer that lacks "mqtt", or a broker's choice of something else.
	WrongSubprotocol
)

var (
	citeBinaryFrames = clause{"MQTT-6.0.0-1", "MQTT-6.0.0-1"}
	citeSubprotocol  = bySender{{"MQTT-6.0.0-3", "MQTT-6.0.0-3"}, {"MQTT-6.0.0-4", "MQTT-6.0.0-4"}}
)

var websocketTextFrame = register(rule{
	Rule: Rule{
		ID: "websocket-text-frame", Severity: Medium,
		Summary: "MQTT travels in a WebSocket frame that is not binary.",
		Why:     "The receiver must close the connection, and a gateway may re-encode the bytes as text.",
		Cause:   "The packet is handed to the WebSocket library as a string.",
		Fix:     "Send each packet as bytes, in binary frames.",
	},
	cites: []clause{citeBinaryFrames},
})

var websocketSubprotocol = register(rule{
	Rule: Rule{
		ID: "websocket-subprotocol", Severity: Low,
		Summary: `The WebSocket handshake does not offer or select the subprotocol "mqtt".`,
		Why:     "A strict broker, gateway or browser refuses the upgrade.",
		Cause:   `The header is missing, or still says "mqttv3.1".`,
		Fix:     `Offer "mqtt" in Sec-WebSocket-Protocol, and select it in the answer.`,
	},
	cites: flatten(citeSubprotocol),
})

type carrierFault struct {
	at    instant
	from  Side
	fault CarrierFault
	told  bool
}

// Carrier reports a WebSocket fault by a side, and whether to kill the connection. One that comes
// before CONNECT is judged once the version is known. Each counts once on a connection.
func (c *Conn) Carrier(from Side, at Moment, fault CarrierFault) (kill bool) {
	defer c.leave()
	if !c.enter(at) || c.stopped() {
		return c.tellKill()
	}
	if p := c.pending(); !p.hasCarrier(from, fault) {
		p.carriers = append(p.carriers, carrierFault{at: c.now, from: from, fault: fault})
	}
	if c.phase != opening {
		c.judgeCarriers()
	}
	return c.tellKill()
}

func (p *pending) hasCarrier(from Side, fault CarrierFault) bool {
	return slices.ContainsFunc(p.carriers, func(f carrierFault) bool { return f.from == from && f.fault == fault })
}

func (c *Conn) judgeCarriers() {
	if c.extra == nil {
		return
	}
	// MQTT 3.1 says nothing of WebSocket, and a peer that sent no CONNECT may speak no MQTT at all.
	bound := c.version() == decode.V311 || c.version() == decode.V5
	for i := range c.extra.carriers {
		f := &c.extra.carriers[i]
		if f.told || !bound {
			continue
		}
		f.told = true
		ev := &event{at: f.at, from: f.from}
		switch {
		case f.fault == TextFrame:
			c.accuse(ev, charge{rule: websocketTextFrame, cites: citeBinaryFrames, message: "a WebSocket data frame is not binary"})
		case f.from == Client:
			c.accuse(ev, charge{rule: websocketSubprotocol, cites: citeSubprotocol[Client], message: `the client did not offer the WebSocket subprotocol "mqtt"`})
		case !c.extra.hasCarrier(Client, WrongSubprotocol):
			c.accuse(ev, charge{rule: websocketSubprotocol, cites: citeSubprotocol[Broker], message: `the broker did not select the WebSocket subprotocol "mqtt"`})
		}
	}
}
