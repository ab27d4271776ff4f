package pcap

import "github.com/mqttwarden/mqttwarden/internal/capture/dissect"

// Bytes go up from TCP as events, through the stream interface. This file holds all else that TCP
// and the layers above it know of each other.

// tcpState is what the layers may read of their TCP connection.
type tcpState struct {
	// key is the path of direction 0.
	key  dissect.Path
	half [2]half
	// last is the latest segment, and lastFrom its direction.
	last     moment
	lastFrom direction
	// ended says that both sides have sent a FIN, or one a RST.
	ended bool
	// guessed says that a byte was delivered that may not be the one that was sent.
	guessed bool
	// skew is the longest that a segment was recorded after the ACK for it.
	skew int64
}

func (s *tcpState) path(from direction) dissect.Path {
	if from == 0 {
		return s.key
	}
	return s.key.Reverse()
}

// transport is what the layers may tell or ask their TCP connection.
type transport interface {
	// attach says that the connection carries MQTT, and isMQTT reports whether that was said.
	attach(mqttTimers)
	isMQTT() bool
	// clientReconnected says that the client has sent a CONNECT on another connection, to the same
	// broker address or to another.
	clientReconnected(sameAddress bool)
}

// mqttTimers lets TCP run the engine's timers between events. Only TCP can tell whether a silence
// was real, or the capture missed something.
type mqttTimers interface {
	// due reports whether a timer has run out by a time, and tick runs those that have.
	due(now int64) bool
	tick(at moment)
	// missedBytes reports whether any byte of a direction was not inspected.
	missedBytes(from direction) bool
	// assumeGaps says that both sides may have sent more than was captured.
	assumeGaps(at moment)
}
