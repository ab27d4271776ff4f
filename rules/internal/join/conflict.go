package join

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/session"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var citeOneClientPerID = catalog.Clause{V311: "MQTT-3.1.3-2 MQTT-3.1.4-2", V5: "MQTT-3.1.3-2 MQTT-3.1.4-3"}

var clientIDConflict = &catalog.Rule{
	ID: "client-id-conflict", Severity: catalog.High,
	Summary:    "Live connections keep taking one client identifier from each other.",
	Why:        "The broker drops one device each time the other connects, so both lose messages and fire their Wills.",
	Cause:      "An identifier is built into the firmware or copied with an image, or a process runs twice.",
	Fix:        "Derive each identifier from something unique to the device, such as its serial number.",
	Cites:      []catalog.Clause{citeOneClientPerID},
	ReasonCode: packet.ReasonTakenOver,
}

// noteRival runs at CONNECT, since a broker may drop the old connection before it answers the new.
func (m *Member) noteRival() {
	old := OwnerOf(m.Session)
	if old == nil || old.Killed() || old.Ended() || old.Disconnected() || old.linkDead(m.Now.Wall) {
		return
	}
	m.Rare().Rival = &state.Rival{Serial: old.Serial, Addr: old.ClientAddr, SameUser: old.Connect.Username == m.Connect.Username}
	if m.Session.Takeovers == nil {
		m.Session.Takeovers = new(session.Takeovers)
	}
}

// linkDead reports whether bytes to the client are stuck. One that has just been heard may only be delaying its ACK.
func (m *Member) linkDead(wall int64) bool {
	return time.Duration(wall-m.LastHeard()) > delivery.TCPAckDelay && m.Undelivered(packet.Client)
}

// NoteTakeover is for a CONNACK that accepts the client.
func (m *Member) NoteTakeover() {
	if !m.HasRare() || m.Rare().Rival == nil {
		return
	}
	loser := m.Rare().Rival
	m.Rare().Rival = nil
	next := session.Takeover{Wall: m.Now.Wall, Loser: loser.Serial, Winner: m.ClientAddr, OneAddress: loser.Addr.Addr() == m.ClientAddr.Addr()}
	m.reportConflict(m.Session.Takeovers.Accepted(next, loser.SameUser), loser.Addr)
}

// NoteEnding is for a side's DISCONNECT or close, before the state has it. Only the first counts.
func (m *Member) NoteEnding(from packet.Side) {
	switch {
	case m.Session == nil || m.Session.Takeovers == nil || m.Ended() || m.Disconnected():
	case from == packet.Client:
		m.Session.Takeovers.ClientEnded(m.Serial)
	default:
		m.reportConflict(m.Session.Takeovers.BrokerEnded(m.Serial, m.Now.Wall))
	}
}

func (m *Member) reportConflict(conflict session.Conflict, other netip.AddrPort) {
	severity, doubt := clientIDConflict.Severity, ""
	switch conflict {
	case session.NoConflict:
		return
	case session.FromOneAddress:
		severity, doubt = catalog.Low, "; all came from one address, so it may be one device that reconnects behind a load balancer"
	default:
	}
	own, theirs := state.PlainAddr(m.ClientAddr).String(), state.PlainAddr(other).String()
	m.Report(&packet.Event{At: m.Now, From: packet.Client}, catalog.Violation{
		Rule: clientIDConflict, Confidence: catalog.Suspected, Severity: severity, Cites: citeOneClientPerID,
		Message: fmt.Sprintf("live connections took this identifier from each other %d times in a minute, last %s and %s%s", session.ConflictTakeovers, own, theirs, doubt),
		Details: catalog.Details{"other_addr": theirs, "addresses": []string{own, theirs}, "takeovers": int64(session.ConflictTakeovers)},
	})
}
