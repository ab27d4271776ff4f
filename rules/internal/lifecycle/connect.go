package lifecycle

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var citeConnectFirst = catalog.Clause{V311: "MQTT-3.1.0-1", V5: "MQTT-3.1.0-1"}

var connectNotFirst = &catalog.Rule{
	ID: "connect-not-first", Severity: catalog.High, Kills: true,
	Summary: "The client opens with something other than CONNECT.",
	Why:     "Nothing may be served before the client has said who it is.",
	Cause: "A client that reconnects flushes its old queue first, or the peer is no MQTT client: " +
		"TLS, HTTP or a PROXY header sent to a plain MQTT port.",
	Fix:   "Send CONNECT first on every new socket, and check that both ends agree on the port and the transport.",
	Cites: []catalog.Clause{citeConnectFirst},
}

// foreignOpenings explains first bytes that are known from other protocols.
var foreignOpenings = map[byte]string{
	'G':  "it looks like HTTP or WebSocket sent to a plain MQTT port",
	'P':  "it looks like HTTP, or a PROXY header that this listener does not expect",
	'\r': "it looks like a PROXY header that this listener does not expect",
}

// judgeOpening reports a first byte that starts no CONNECT.
func (c *Conn) judgeOpening(first byte) {
	kind, flags := decode.Type(first>>4), decode.Flags(first&0x0f)
	hint, foreign := foreignOpenings[first]
	ev := packet.Event{At: c.Now, From: packet.Client, Kind: kind, Number: c.Streams[packet.Broker].Packets + 1}
	if !foreign && kind != decode.Reserved && (kind == decode.Publish || flags == kind.ReservedFlags()) {
		c.OpenWithoutConnect()
		ev.HasKind = true
		c.reportCertain(&ev, connectNotFirst, citeConnectFirst, "the client opened with "+kind.String()+" instead of CONNECT")
		return
	}
	if !foreign {
		hint = "its first byte starts no MQTT packet"
	}
	c.reportOtherProtocol(&ev, hint)
}

func (c *Conn) reportOtherProtocol(ev *packet.Event, hint string) {
	c.OpenWithoutConnect()
	c.Report(ev, catalog.Violation{
		Rule: connectNotFirst, Confidence: catalog.Certain, Cites: citeConnectFirst, Unreadable: true,
		Message: "the client did not open with CONNECT: " + hint,
	})
	c.loseFraming(packet.Client)
	c.loseFraming(packet.Broker)
}

// connectInTurn takes the identity from a first CONNECT, and judges any other.
func (c *Conn) connectInTurn(p *packet.Current) bool {
	// A TLS record starts with 16 03, which reads as a CONNECT of three bytes.
	if c.Phase() == state.Opening && p.Flags == 6 && p.Decoded.Remaining == 3 {
		p.HasKind = false
		c.reportOtherProtocol(&p.Event, "it looks like TLS sent to a plain MQTT port")
		return false
	}
	if c.connectSeen(1) {
		return c.judgeSecondConnect(p)
	}
	c.DropLedger()
	c.FirstConnect(c.ReadConnect(p))
	c.judgeWebSocket()
	return !c.Killed()
}

// connectSeen reports whether a CONNECT would be a second one. counted is 1 if Packets includes it.
func (c *Conn) connectSeen(counted uint64) bool {
	if c.Phase() == state.MidStream {
		// A broker sends nothing before it has had a CONNECT.
		return c.Streams[packet.Client].Packets+c.Streams[packet.Broker].Packets > counted
	}
	return c.Phase() != state.Opening && c.Phase() != state.NoConnect
}

// connectPassed prepares for the packets that may follow a CONNECT ahead of its CONNACK.
func (c *Conn) connectPassed() {
	if len(c.LaterConnects()) > 0 {
		c.StartDeferring()
	} else {
		c.AwaitConnack()
		c.Attach()
		c.NoteCleanStart()
		if c.Session == nil || c.Connect.Flags.Clean() {
			c.NeedLedger()
		} else {
			c.StartDeferring()
		}
	}
	if c.Streams[packet.Broker].InGap() {
		c.assumeAccepted()
	}
}
