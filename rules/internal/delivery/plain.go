package delivery

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// TrackPlain is Submit for most packets: a new PUBLISH that can be a copy of nothing, or the PUBACK that one awaits, where
// the ledger has room. For any other it does nothing, and reports false. The connection must be Steady.
func (t *Tracker) TrackPlain(ev *packet.Event) bool {
	if ev.Kind == decode.Publish {
		l := t.Ledger.Find(ev.From)
		if l == nil || ev.ID == 0 || ev.Unique && l.History.MayHoldRecently(ev.Content) ||
			!l.InFlight.HasRoom() || l.InFlight.ByID(ev.ID) != nil || !t.plainlyNew(l, ev) {
			return false
		}
		if t.judgeQuota(l, ev); !t.Killed() {
			t.add(l, ev, nil)
		}
		return true
	}
	l := t.Ledger.Find(ev.From.Peer())
	if l == nil || ev.ID == 0 || !l.History.HasRoom() {
		return false
	}
	m := l.InFlight.ByID(ev.ID)
	if m == nil || m.Awaits != decode.Puback {
		return false
	}
	if l.Conn.QuotaUsed = max(l.Conn.QuotaUsed-1, 0); ev.From == packet.Client {
		t.judgeClientAnswer(l, m, ev)
	}
	if !t.Killed() {
		t.finish(l, m, ev)
	}
	return true
}
