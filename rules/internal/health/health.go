// Package health tells of trouble that breaks no statement of the standard. Most of it shows only over several
// connections, so it is counted for each client or address, apart from the sessions.
package health

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/counts"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// Rules lists the rules of this package.
var Rules = []*catalog.Rule{connectRefused, requestsRefused, poisonMessage, reconnectLoop, packetIncomplete}

// Monitor holds the counts of one engine.
type Monitor struct {
	refusedConnects, refusedRequests counts.Table[refusals]
	histories                        counts.Pair[history]
	codeName                         func(decode.Type, decode.Version, uint8) string
}

// Init gives each table its part of the memory. codeName is rules.CodeName.
func (m *Monitor) Init(b *budget.Budget, codeName func(decode.Type, decode.Version, uint8) string) {
	m.codeName = codeName
	m.refusedConnects.Init(b, &b.Unaccepted, 6)
	m.histories.Unaccepted.Init(b, &b.Unaccepted, 12)
	m.refusedRequests.Init(b, &b.Accepted, 64)
	m.histories.Accepted.Init(b, &b.Accepted, 16)
}

// Wants reports whether Packet needs to see one. It spares ordinary traffic the call.
func Wants(t *delivery.Tracker, p *packet.Current) bool {
	const types = 1<<decode.Connack | 1<<decode.Suback
	return p.Code >= packet.FirstErrorCode || types&(uint16(1)<<p.Kind) != 0 || t.Is(state.Watched)
}

// Packet takes one that is in turn, before it is applied.
func (m *Monitor) Packet(t *delivery.Tracker, p *packet.Current) {
	if t.Is(state.Watched) {
		m.watch(t, p)
	}
	switch {
	case t.Killed() || p.From == packet.Client:
	case p.Kind != decode.Connack:
		m.countRefusedRequest(t, p)
	case t.Phase() != state.AwaitingConnack:
	case p.Code != 0:
		m.forgetSilence(t, clientKey(t))
		m.countRefusedConnect(t, p)
	default:
		m.judgeTakeover(t)
		key := clientKey(t)
		m.forgetSilence(t, key)
		m.watchForPoison(t, key)
		m.watchForRefusals(t, key)
	}
}

// Tick runs the timers.
func (m *Monitor) Tick(t *delivery.Tracker) {
	m.checkSilence(t, packet.Client)
	m.checkSilence(t, packet.Broker)
	if t.ConnackOverdue() && m.firstInHistory(t, toldNoConnack) {
		t.ReportNoConnack()
	}
}

// The salts of the keys.
const (
	byName uint64 = iota
	byAddress
)

// clientKey stands for a client. Without an identifier, its address is all that it can be known by.
func clientKey(t *delivery.Tracker) uint64 {
	if t.Connect.Named() {
		return t.NameKey(byName, t.Connect.ClientID)
	}
	return t.AddressKey(t.NameKey(byName, t.Connect.Username))
}

func isOn(t *delivery.Tracker, r *catalog.Rule) bool {
	return t.Policy.Outcome(r, catalog.Suspected) != policy.Ignored
}

// episode counts events, and lasts until a whole window has passed without one.
type episode struct {
	counts.Window
	// told says that it has had its finding.
	told bool
}

// add counts an event, and reports whether that earns the finding.
func (e *episode) add(now int64, limit policy.Threshold) (total int, fires bool) {
	if total = e.Total(now, limit.Within) + 1; total == 1 {
		e.told = false
	}
	e.Add(1)
	fires = total >= limit.Count && !e.told
	e.told = e.told || fires
	return total, fires
}

// rounded is a time as a message gives it.
func rounded(d time.Duration) time.Duration {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond)
	case d < time.Minute:
		return d.Round(100 * time.Millisecond)
	default:
		return d.Round(time.Second)
	}
}
