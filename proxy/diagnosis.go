package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/mqttwarden/mqttwarden/internal/wire/proxyheader"
	"github.com/mqttwarden/mqttwarden/rules"
)

// The protocols that the first bytes of a stream give away.
const (
	speaksMQTT   = "plain MQTT"
	speaksTLS    = "TLS"
	speaksHTTP   = "HTTP"
	speaksHeader = "a PROXY header"
)

func protocolOf(first []byte) string {
	switch {
	case first[0] == 0x10:
		return speaksMQTT
	case first[0] == 0x16 && (len(first) == 1 || first[1] == 3):
		return speaksTLS
	case bytes.HasPrefix(first, []byte("GET ")):
		return speaksHTTP
	case proxyheader.Starts(first):
		return speaksHeader
	}
	return ""
}

var mismatchHints = map[string]string{
	speaksMQTT:   "give the device this listener's scheme, or add an mqtt:// or mqtts:// listener for it",
	speaksTLS:    "listen on mqtts:// or wss:// with a certificate, or turn TLS off on the device",
	speaksHTTP:   "WebSocket clients need a ws:// or wss:// listener that matches their scheme",
	speaksHeader: "add the load balancer's network to the listener's trusted proxies",
}

// warnOfMismatch logs a client that speaks a protocol other than the wanted one, and reports it.
func (r *relay) warnOfMismatch(first []byte, wanted, port string) bool {
	got := protocolOf(first)
	if got == "" || got == wanted {
		return false
	}
	r.warn(fmt.Sprintf("%s was sent to a %s port", got, port), func(e logEvent) { e.Str("hint", mismatchHints[got]) })
	return true
}

// warnIfNotMQTT logs which protocol a client speaks instead of MQTT. The engine's finding will only say
// that the packet is wrong.
func (r *relay) warnIfNotMQTT(first []byte) { r.warnOfMismatch(first, speaksMQTT, "plain MQTT") }

const brokenFraming = "closed a connection whose WebSocket framing is broken"

// explainEnd logs the ends that point to a wrong setting, and not to a link that failed.
func (r *relay) explainEnd(from rules.Side, err error) {
	switch {
	case r.closing && (r.killed || r.directions[from.Peer()].eof):
	case errors.Is(err, errFraming):
		r.warn(brokenFraming, func(e logEvent) { e.Stringer("sender", from).Err(err) })
	// A broker may close on a faulty client without a CONNACK, so that is no sign of a wrong setting.
	case from == rules.Broker && r.bytes[rules.Broker].Load() == 0 && r.inspector.State().Findings == 0:
		r.warn("the broker closed a connection without an answer", func(e logEvent) {
			if !errors.Is(err, io.EOF) {
				withError(err)(e)
			}
			e.Stringer("broker", r.broker.Load()).Str("hint", "if it always does, check the upstream's scheme, client certificate or issuer, and PROXY header")
		})
	}
}
