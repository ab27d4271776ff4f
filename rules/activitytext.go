package rules

import (
	"cmp"
	"fmt"

	"github.com/mqttwarden/mqttwarden/decode"
)

// CodeName returns the standard's name of a packet's return or reason code, in lower case, or "" if it has none.
func CodeName(kind decode.Type, version decode.Version, code uint8) string {
	switch {
	case kind == decode.Suback && code <= 2:
		return fmt.Sprint("granted QoS ", code)
	case kind == decode.Connack && int(code) < len(connackNames):
		// A broker that knows only MQTT 3 answers an MQTT 5 client with one of these too.
		return connackNames[code]
	case kind == decode.Suback && code == 0x80 && version != decode.V5:
		return "failure"
	case kind == decode.Disconnect && code == 0:
		return "normal disconnection"
	default:
		return reasonNames[code]
	}
}

var connackNames = [...]string{
	"accepted", "unacceptable protocol version", "identifier rejected", "server unavailable", "bad user name or password", "not authorized",
}

var reasonNames = map[uint8]string{
	0x00: "success", 0x04: "disconnect with Will message", 0x10: "no matching subscribers", 0x11: "no subscription existed",
	0x18: "continue authentication", 0x19: "re-authenticate",
	0x80: "unspecified error", 0x81: "malformed packet", 0x82: "protocol error", 0x83: "implementation specific error",
	0x84: "unsupported protocol version", 0x85: "client identifier not valid", 0x86: "bad user name or password",
	0x87: "not authorized", 0x88: "server unavailable", 0x89: "server busy", 0x8A: "banned", 0x8B: "server shutting down",
	0x8C: "bad authentication method", 0x8D: "keep alive timeout", 0x8E: "session taken over", 0x8F: "topic filter invalid",
	0x90: "topic name invalid", 0x91: "packet identifier in use", 0x92: "packet identifier not found",
	0x93: "receive maximum exceeded", 0x94: "topic alias invalid", 0x95: "packet too large", 0x96: "message rate too high",
	0x97: "quota exceeded", 0x98: "administrative action", 0x99: "payload format invalid", 0x9A: "retain not supported",
	0x9B: "QoS not supported", 0x9C: "use another server", 0x9D: "server moved", 0x9E: "shared subscriptions not supported",
	0x9F: "connection rate exceeded", 0xA0: "maximum connect time", 0xA1: "subscription identifiers not supported",
	0xA2: "wildcard subscriptions not supported",
}

// Code returns the code of a Connect's CONNACK or of a Close, and its name, which is never empty if there is one.
func (a *Activity) Code() (code uint8, name string) {
	kind := decode.Connack
	switch {
	case a.Connect != nil && a.Connect.Answered:
		code = a.Connect.Code
	case a.Close == nil || !a.Close.HasCode:
		return 0, ""
	case a.Close.Reason == ReasonRefused:
		code = a.Close.Code
	default:
		kind, code = decode.Disconnect, a.Close.Code
	}
	return code, cmp.Or(CodeName(kind, a.Protocol, code), "unknown code")
}

// Message says what happened, in a few words. It holds no text from the wire.
func (a *Activity) Message() string {
	var text string
	switch {
	case a.Connect != nil:
		text = a.Connect.message()
	case a.Request != nil:
		text = a.Request.message(a.Event)
	case a.Event == Close:
		text = a.Close.message()
	default:
		return "the connection was still open at the end of the capture"
	}
	if code, name := a.Code(); code != 0 {
		text += fmt.Sprintf(": %s (0x%02x)", name, code)
	}
	return text
}

func (h *Handshake) message() string {
	switch {
	case h.Accepted && h.Answered:
		return "the broker accepted the client"
	case h.Accepted:
		return "the client connected, and its CONNACK was not seen"
	case h.Answered:
		return "the broker refused the client"
	default:
		return "the client's CONNECT had no answer"
	}
}

func (r *Request) message(event Event) string {
	answered, refused := 0, 0
	for _, f := range r.Filters {
		if f.Answered {
			answered++
		}
		if f.Refused() {
			refused++
		}
	}
	request, filters := "SUBSCRIBE", "1 filter"
	if event == Unsubscribe {
		request = "UNSUBSCRIBE"
	}
	if len(r.Filters) != 1 {
		filters = fmt.Sprint(len(r.Filters), " filters")
	}
	switch {
	case answered == 0:
		return fmt.Sprintf("the client's %s of %s had no answer", request, filters)
	case refused == len(r.Filters):
		return fmt.Sprintf("the broker refused the client's %s of %s", request, filters)
	case refused > 0:
		return fmt.Sprintf("the broker refused %d of %s in the client's %s", refused, filters, request)
	case event == Unsubscribe:
		return "the client unsubscribed from " + filters
	default:
		return "the client subscribed to " + filters
	}
}

func (e *Ending) message() string {
	switch {
	case e.Reason == ReasonDisconnect:
		return fmt.Sprintf("the %s sent DISCONNECT", e.By)
	case e.Reason == ReasonReset:
		return fmt.Sprintf("the %s reset the connection, or its link failed", e.By)
	case e.Reason == ReasonRefused:
		return "the broker refused the client"
	case e.Reason == ReasonTakenOver && e.TakenBy.IsValid():
		return fmt.Sprintf("a connection from %s took the client identifier over", e.TakenBy)
	case e.Reason == ReasonTakenOver:
		return "another connection took the client identifier over"
	case e.Reason == ReasonKeepAlive:
		return "the broker dropped the client for silence past its Keep Alive"
	case e.WouldKill:
		return "the broker's side closed right after a fault that the policy kills for, " + e.Rule
	case e.Reason == ReasonKilled:
		return "the proxy killed the connection for " + cmp.Or(e.Rule, "a fault")
	case e.Reason == ReasonShutdown:
		return fmt.Sprintf("the %s shut down", e.By)
	case e.Cause != "":
		return "the proxy closed the connection: " + e.Cause
	default:
		return fmt.Sprintf("the %s closed the connection with no DISCONNECT", e.By)
	}
}
