package rules

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/lifecycle"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// refusedLevel is the CONNACK code that every version knows for a protocol level that is not served.
const refusedLevel = 0x01

func (c *Conn) kill(offender *packet.Event, v *catalog.Violation) {
	m := &c.mqtt
	if m.Killed() {
		return
	}
	m.StopAt(offender)
	switch {
	case v.UnknownLevel && m.Phase() == state.AwaitingConnack:
		m.Kill(refusedLevel)
	case v.Unreadable && v.Rule != lifecycle.SecondConnect:
		m.Kill(packet.ReasonMalformed)
	default:
		m.Kill(cmp.Or(v.Rule.ReasonCode, packet.ReasonProtocolError))
	}
}

// maxKills is how often one message costs its client the connection.
const maxKills = 3

// endsKillLoop counts a kill for a copy, and reports whether to spare it: a device that replays the message after
// each kill would otherwise never get past it.
func (c *Conn) endsKillLoop(offender *packet.Event, v *catalog.Violation) bool {
	if c.mqtt.Killed() {
		return false
	}
	kills := c.countKill(offender.Content)
	if kills == maxKills+1 {
		v.Details["kills"] = int64(maxKills)
		v.Message += fmt.Sprintf("; it passes, since %d kills have not stopped it: set action: repair on %s to cure it", maxKills, v.Rule.ID)
	}
	return kills > maxKills
}

// unnamedKills counts those of the clients that have no session: with no identifier, or not yet accepted.
type unnamedKills struct {
	sync.Mutex
	originals.Table
}

func (c *Conn) countKill(content packet.Digest) int {
	m, unnamed := &c.mqtt, &c.engine.unnamedKills
	if table := m.Originals(); table != nil {
		return table.CountKill(content, m.Now.Wall)
	}
	content.Lo = m.Env.KeyedHash(content.Lo, m.ClientAddr.Addr().AsSlice(), []byte(m.Connect.ClientID), []byte(m.Connect.Username))
	unnamed.Lock()
	defer unnamed.Unlock()
	return unnamed.CountKill(content, m.Now.Wall)
}

// Farewell returns what to send the client after a Kill: a DISCONNECT for an accepted MQTT 5 client, the
// CONNACK that lets one with an unknown protocol level fall back, else nothing. While ready is false
// a packet from the broker is under way, and must end first.
func (c *Conn) Farewell() (packet []byte, ready bool) {
	c.lock()
	defer c.unlock()
	s := &c.mqtt.Streams[Broker]
	if c.mqtt.KillReason() == refusedLevel && s.Offset == 0 {
		return []byte{byte(decode.Connack) << 4, 2, 0, refusedLevel}, true
	}
	if !c.mqtt.Killed() || c.mqtt.Phase() != state.Accepted || c.mqtt.Version() != decode.V5 || s.FramingLost() || s.Disconnected() {
		return nil, true
	}
	if !s.Decoder.AtBoundary() {
		return nil, s.Ended()
	}
	return []byte{byte(decode.Disconnect) << 4, 2, c.mqtt.KillReason(), 0}, true
}

// Held returns how many of the latest bytes from the client must still wait. The caller forwards the
// rest of what it has kept. After a Kill it counts those that must never pass.
func (c *Conn) Held() int {
	c.lock()
	defer c.unlock()
	return int(min(c.mqtt.Held(), 1<<30))
}

// Holding reports whether some bytes of a Verdict with Hold must still wait. After a Kill they wait for ever.
func (c *Conn) Holding() bool {
	c.lock()
	defer c.unlock()
	return c.mqtt.Is(state.Holding) || c.mqtt.Killed()
}
