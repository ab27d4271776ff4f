// Package ledger stores a session's messages: those in flight, those that have settled, and the record
// that a store keeps of them. It judges nothing, and names no rule.
package ledger

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/subs"
)

// Ledger holds the messages of a session, or of a connection that has none.
type Ledger struct {
	// senders is indexed by side. Each is made on first use.
	senders       [2]*SenderLog
	Subscriptions *subs.Table
}

// Log returns what a side has sent.
func (g *Ledger) Log(from packet.Side) *SenderLog {
	if g.senders[from] == nil {
		g.senders[from] = new(SenderLog)
	}
	return g.senders[from]
}

// Find is Log, but returns nil if the side has sent nothing or g is nil.
func (g *Ledger) Find(from packet.Side) *SenderLog {
	if g == nil {
		return nil
	}
	return g.senders[from]
}

// Logs yields the sides that have sent something. g may be nil.
func (g *Ledger) Logs(yield func(packet.Side, *SenderLog) bool) {
	if g == nil {
		return
	}
	for from, l := range g.senders {
		if l != nil && !yield(packet.Side(from), l) {
			return
		}
	}
}

// InFlight counts the messages in flight in both directions.
func (g *Ledger) InFlight() (count int) {
	for _, l := range g.Logs {
		count += l.InFlight.Len()
	}
	return count
}

// ResendDue reports whether a sender lacks an ack.
func (g *Ledger) ResendDue() bool {
	for _, l := range g.Logs {
		if l.InFlight.count > 0 || len(l.Lost()) > 0 {
			return true
		}
	}
	return false
}

// Resume readies the ledger for a new connection. sessionPresent says that CONNACK has confirmed the session.
func (g *Ledger) Resume(sessionPresent bool) {
	for from, l := range g.Logs {
		// Without Session Present, nothing says that the broker still has its messages.
		doubted := l.History.cut || from == packet.Broker && !sessionPresent
		// A QoS 1 message of a shared subscription may go to another member.
		reassigned := from == packet.Broker && g.Subscriptions.MayShare()
		for _, m := range l.InFlight.unordered() {
			if m.carryOver(); doubted || reassigned && !m.Has(QoS2) {
				m.Doubt()
			}
			if m.Kind != decode.Publish {
				l.InFlight.Remove(m)
			}
		}
		l.Conn = ConnScope{Start: l.History.total, Acks: AckWatch{Confirmed: l.History.total}}
		l.History.cut = false
	}
}

// Doubt notes that either side may have finished with its messages unseen.
func (g *Ledger) Doubt() {
	for _, l := range g.Logs {
		// A CONNECT from anyone can cause this, so a large table is doubted as a whole.
		if l.InFlight.TooWide() {
			l.History.cut = true
			continue
		}
		for m := range l.InFlight.WithID {
			m.Doubt()
		}
	}
}
