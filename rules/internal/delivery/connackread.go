package delivery

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// A client may have sent a packet before CONNACK's limits reached it, however late the packet passes
// us. Neither time nor a TCP acknowledgement shows that it has read them. Only a packet shows that: one
// that it may not send until it has read CONNACK, or something behind CONNACK.

// GradeLimitBreach grades a packet that breaks a limit that its receiver announced. If the packet shows
// that the client has read CONNACK, that is noted for later ones too.
func (t *Tracker) GradeLimitBreach(ev *packet.Event) catalog.Confidence {
	if ev.From == packet.Client && !t.Is(state.ConnackRead) && t.connackCameFirst() && (t.mustAwaitConnack(ev) || t.reusesFreedID(ev)) {
		t.NoteConnackRead()
	}
	return catalog.CertainIf(!t.Is(state.Restarted) && (ev.From == packet.Broker || t.Is(state.ConnackRead)))
}

// connackCameFirst reports whether all that the broker has sent stands behind its CONNACK.
func (t *Tracker) connackCameFirst() bool {
	return t.Phase() == state.Accepted && !t.Is(state.BrokerSpokeFirst|state.AnyGap)
}

// noteClientAnswer takes a client's answer to a packet that only this connection has carried. Where the
// broker has lost the session, a PUBACK or PUBREC may be left over from it.
func (t *Tracker) noteClientAnswer(ev *packet.Event) {
	if !ev.BeforeConnack && t.connackCameFirst() && (ev.Kind == decode.Pubrel || t.Is(state.CleanNoGaps|state.Resumed)) {
		t.NoteConnackRead()
	}
}

// mustAwaitConnack reports whether the client named an Authentication Method, after which it may send
// only AUTH and DISCONNECT until CONNACK. One that has been seen not to wait proves nothing.
func (t *Tracker) mustAwaitConnack(ev *packet.Event) bool {
	n := t.Negotiated()
	return n.Method() != 0 && !n.Has(state.SentDuringAuth) && ev.Kind != decode.Auth && ev.Kind != decode.Disconnect
}

// recentlySettled bounds the search for an identifier.
const recentlySettled = 64

// reusesFreedID reports whether a new packet takes an identifier that an ack on this connection has freed.
func (t *Tracker) reusesFreedID(ev *packet.Event) bool {
	isNew := ev.Kind == decode.Publish && !ev.Dup() || ev.Kind == decode.Subscribe || ev.Kind == decode.Unsubscribe
	l := t.Ledger.Find(packet.Client)
	if !isNew || !ev.HasID || l == nil {
		return false
	}
	for place, s := range l.History.Latest(recentlySettled) {
		if place >= l.Conn.Start && s.ID == ev.ID {
			return !s.Has(ledger.FromEarlierConn|ledger.InDoubt|ledger.BeforeConnack) && l.InFlight.ByID(ev.ID) == nil
		}
	}
	return false
}
