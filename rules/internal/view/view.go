// Package view is all that a check of one packet gets of its connection: a Conn, which can only be read,
// and a Reporter.
package view

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
	"github.com/mqttwarden/mqttwarden/rules/internal/subs"
)

// Conn is the state of a connection before the packet being checked.
type Conn struct{ t *delivery.Tracker }

// Reporter takes what a check finds.
type Reporter struct{ t *delivery.Tracker }

// Of returns both for a connection.
func Of(t *delivery.Tracker) (Conn, Reporter) { return Conn{t}, Reporter{t} }

// Version is that of the connection's CONNECT.
func (c Conn) Version() decode.Version { return c.t.Version() }

// Phase is how far the handshake has come.
func (c Conn) Phase() state.Phase { return c.t.Phase() }

// Is reports whether any of the facts holds.
func (c Conn) Is(f state.Facts) bool { return c.t.Is(f) }

// Restarting reports whether an allowed second CONNECT awaits its answer.
func (c Conn) Restarting() bool { return c.t.Restarting() }

// Connect returns what is kept of the CONNECT.
func (c Conn) Connect() state.ConnectInfo { return c.t.Connect }

// KeepAlive is the one in force, or 0.
func (c Conn) KeepAlive() time.Duration { return c.t.KeepAlive() }

// ConnackAt is when CONNACK passed.
func (c Conn) ConnackAt() time.Duration { return c.t.ConnackAt }

// HeardAt is when the client last sent bytes.
func (c Conn) HeardAt() time.Duration { return c.t.HeardAt }

// Disconnected reports whether a side has sent DISCONNECT.
func (c Conn) Disconnected(from packet.Side) bool { return c.t.Streams[from].Disconnected() }

// AliasMax is the highest Topic Alias that a side may use.
func (c Conn) AliasMax(from packet.Side) uint16 { return c.t.Streams[from].AliasMax }

// AliasesUnknown reports whether a side may have mapped a Topic Alias unseen.
func (c Conn) AliasesUnknown(from packet.Side) bool { return c.t.Streams[from].AliasesUnknown() }

// UsedAliasesWell reports whether a side has used Topic Aliases, all of them mapped and within the maximum.
func (c Conn) UsedAliasesWell(from packet.Side) bool { return c.t.UsedAliasesWell(from) }

// Negotiated returns what has been announced last, or nil for the defaults.
func (c Conn) Negotiated() *state.Negotiated { return c.t.Negotiated() }

// NegotiatedFor returns what binds a packet, or nil if that is not known.
func (c Conn) NegotiatedFor(p *packet.Current) *state.Negotiated { return c.t.NegotiatedFor(p) }

// AuthMethod returns a hash of a list's Authentication Method, which is 0 only if it has none.
func (c Conn) AuthMethod(list *decode.Properties) uint64 { return c.t.Env.AuthMethod(list) }

// AnsweredRequest returns the request that a SUBACK or UNSUBACK answers, if its codes fit the filters.
func (c Conn) AnsweredRequest(ack *packet.Current) *subs.Request {
	if r := c.t.FindRequest(ack.Kind-1, ack.ID); r != nil && r.Fits(ack) {
		return r
	}
	return nil
}

// Subscriptions are those of a session.
type Subscriptions struct{ table *subs.Table }

// KnownSubscriptions returns the session's, and whether they surely lack none. If not, they are of no use.
func (c Conn) KnownSubscriptions() (all Subscriptions, known bool) {
	table := c.t.KnownSubscriptions()
	return Subscriptions{table}, table != nil
}

// Match visits those that match a topic, and reports whether it came to the end.
func (s Subscriptions) Match(q subs.Query, visit func(subs.Subscription)) bool {
	return s.table.Match(q, visit)
}

// Holds reports whether the session is subscribed to exactly this filter.
func (s Subscriptions) Holds(filter []byte) bool { return s.table.Holds(filter) }

// Report hands a violation by the sender of ev to the policy.
func (r Reporter) Report(ev *packet.Event, v catalog.Violation) { r.t.Report(ev, v) }

// Reported reports whether a standing fault has had its finding.
func (r Reporter) Reported(f state.Once) bool { return r.t.Reported(f) }

// FirstReport reports whether it has not, and notes that it has.
func (r Reporter) FirstReport(f state.Once) bool { return r.t.FirstReport(f) }

// PickHarshest lets the policy say which of several rules that fit is to name a fault.
func (r Reporter) PickHarshest(candidates []catalog.Candidate) int {
	return r.t.Policy.PickHarshest(candidates...)
}

// GradeLimitBreach gives the confidence for a packet that breaks a limit that its receiver announced.
func (r Reporter) GradeLimitBreach(ev *packet.Event) catalog.Confidence {
	return r.t.GradeLimitBreach(ev)
}
