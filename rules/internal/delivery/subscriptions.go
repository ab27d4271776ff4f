package delivery

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
	"github.com/mqttwarden/mqttwarden/rules/internal/subs"
)

// This file keeps the session's subscriptions in step with the requests and their acks. Package checks
// judges deliveries against them.

// KnownSubscriptions returns the table, if it surely lacks nothing.
func (t *Tracker) KnownSubscriptions() *subs.Table {
	if t.Ledger == nil || t.Phase() != state.Accepted || !t.Ledger.Subscriptions.Complete() {
		return nil
	}
	// With a store, the client may have subscribed through another node.
	if t.UsesStore() && !t.sessionBeganHere() {
		return nil
	}
	return t.Ledger.Subscriptions
}

// sessionBeganHere reports whether this connection has shown all that its session holds.
func (t *Tracker) sessionBeganHere() bool {
	return t.Is(state.CleanNoGaps|state.SessionGone) && !t.Is(state.AnyGap|state.Restarted) && !t.Negotiated().Has(state.RequestLost)
}

// sessionSubscriptions returns the table that a SUBSCRIBE could change, even ahead of CONNACK.
func (t *Tracker) sessionSubscriptions() *subs.Table {
	switch {
	case t.Session != nil && t.Session.Ledger != nil:
		return t.Session.Ledger.Subscriptions
	case t.Ledger != nil:
		return t.Ledger.Subscriptions
	default:
		return nil
	}
}

// FindRequest returns the SUBSCRIBE or UNSUBSCRIBE that waits under an identifier, or nil.
func (t *Tracker) FindRequest(kind decode.Type, id uint16) *subs.Request {
	if t.Is(state.AnyGap) {
		return nil
	}
	return t.Requests().Find(kind, id)
}

// NoteRequest takes a SUBSCRIBE or UNSUBSCRIBE.
func (t *Tracker) NoteRequest(p *packet.Current) {
	r := t.FindRequest(p.Kind, p.ID)
	if r != nil {
		t.Requests().SentAgain(r, p.Content)
		return
	}
	if !t.Is(state.AnyGap) && !p.Decoded.Oversize {
		var requests *subs.Requests
		requests, r = t.Requests().Add(p, t.Budget())
		t.SetRequests(requests)
	}
	if r == nil {
		t.LoseRequest()
	}
	if table := t.sessionSubscriptions(); table != nil && p.Kind == decode.Subscribe {
		table.Await(r)
	}
}

// NoteRequestAck takes a SUBACK or UNSUBACK.
func (t *Tracker) NoteRequestAck(p *packet.Current) {
	r := t.FindRequest(p.Kind-1, p.ID) // the standard numbers each ack right after its request
	if r == nil {
		return
	}
	switch {
	case t.Ledger == nil:
		// While a store is awaited there is no table to take the answer, and a later one would lack it.
		t.LoseRequest()
	case t.Ledger.Subscriptions == nil && t.Phase() == state.Accepted && t.sessionBeganHere():
		// It is made only now, so that a client that only publishes has none.
		t.Ledger.Subscriptions = subs.NewTable(t.Requests())
	}
	if table := t.sessionSubscriptions(); table != nil {
		table.Answer(r, p, t.Budget())
	}
	t.SetRequests(t.Requests().Remove(r, p.ID))
}

// ForgetSubscriptions frees the filters and the pending requests. Later deliveries are not judged.
func (t *Tracker) ForgetSubscriptions() {
	t.sessionSubscriptions().Abandon()
	if t.Ledger != nil {
		t.Ledger.Subscriptions.Abandon()
	}
	if t.Requests() != nil {
		t.LoseRequest()
		t.SetRequests(nil)
	}
}
