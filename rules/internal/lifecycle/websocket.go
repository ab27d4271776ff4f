package lifecycle

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var (
	citeBinaryFrames = catalog.Clause{V311: "MQTT-6.0.0-1", V5: "MQTT-6.0.0-1"}
	citeSubprotocol  = catalog.BySender{{V311: "MQTT-6.0.0-3", V5: "MQTT-6.0.0-3"}, {V311: "MQTT-6.0.0-4", V5: "MQTT-6.0.0-4"}}
)

var websocketTextFrame = &catalog.Rule{
	ID: "websocket-text-frame", Severity: catalog.Medium,
	Summary: "MQTT travels in a WebSocket frame that is not binary.",
	Why:     "The receiver must close the connection, and a gateway may re-encode the bytes as text.",
	Cause:   "The packet is handed to the WebSocket library as a string.",
	Fix:     "Send each packet as bytes, in binary frames.",
	Cites:   []catalog.Clause{citeBinaryFrames},
}

var websocketSubprotocol = &catalog.Rule{
	ID: "websocket-subprotocol", Severity: catalog.Low,
	Summary: `The WebSocket handshake does not offer or select the subprotocol "mqtt".`,
	Why:     "A strict broker, gateway or browser refuses the upgrade.",
	Cause:   `The header is missing, or still says "mqttv3.1".`,
	Fix:     `Offer "mqtt" in Sec-WebSocket-Protocol, and select it in the answer.`,
	Cites:   catalog.Flatten(citeSubprotocol),
}

// WebSocketFault takes a data frame that is not binary, or else a wrong subprotocol. Each counts once for
// each side, and one that comes before CONNECT is judged once the version is known.
func (c *Conn) WebSocketFault(from packet.Side, textFrame bool) {
	if r := c.Rare(); !c.hadWebSocketFault(from, textFrame) {
		r.WebSocket = append(r.WebSocket, state.WebSocketFault{At: c.Now, From: from, TextFrame: textFrame})
	}
	if c.Phase() != state.Opening {
		c.judgeWebSocket()
	}
}

func (c *Conn) hadWebSocketFault(from packet.Side, textFrame bool) bool {
	return slices.ContainsFunc(c.Rare().WebSocket, func(f state.WebSocketFault) bool { return f.From == from && f.TextFrame == textFrame })
}

func (c *Conn) judgeWebSocket() {
	// MQTT 3.1 says nothing of WebSocket, and a peer that sent no CONNECT may speak no MQTT at all.
	if !c.HasRare() || c.Version() != decode.V311 && c.Version() != decode.V5 {
		return
	}
	for i := range c.Rare().WebSocket {
		f := &c.Rare().WebSocket[i]
		if f.Judged {
			continue
		}
		f.Judged = true
		switch ev := (&packet.Event{At: f.At, From: f.From}); {
		case f.TextFrame:
			c.reportCertain(ev, websocketTextFrame, citeBinaryFrames, "a WebSocket data frame is not binary")
		case f.From == packet.Client:
			c.reportCertain(ev, websocketSubprotocol, citeSubprotocol[packet.Client], `the client did not offer the WebSocket subprotocol "mqtt"`)
		case !c.hadWebSocketFault(packet.Client, false):
			c.reportCertain(ev, websocketSubprotocol, citeSubprotocol[packet.Broker], `the broker did not select the WebSocket subprotocol "mqtt"`)
		}
	}
}
