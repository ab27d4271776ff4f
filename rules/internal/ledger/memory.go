package ledger

import (
	"unsafe"

	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
)

// What an entry takes.
const (
	messageBytes = int(unsafe.Sizeof(Message{}))
	settledBytes = int(unsafe.Sizeof(Settled{}))
	logBytes     = int(unsafe.Sizeof(SenderLog{})) + 64
)

// Measure adds what the ledger holds to u.
func (g *Ledger) Measure(u *budget.Usage) {
	if g == nil {
		return
	}
	u[budget.SubscriptionsPart] += g.Subscriptions.Memory()
	for _, l := range &g.senders {
		if l != nil {
			u[budget.HistoryPart] += l.History.memory()
			u[budget.ExchangesPart] += l.exchangeMemory()
		}
	}
}

// exchangeMemory is all of a log but its history.
func (l *SenderLog) exchangeMemory() int {
	t, c := &l.InFlight, l.Conn.rare.get()
	return logBytes + t.withoutID.memory() + l.doubts.memory() + l.Conn.rare.memory() + l.Conn.Acks.stuck.memory() +
		int(t.room)*messageBytes + len(t.buckets)*int(unsafe.Sizeof(bucket{})) + 8*(cap(t.withoutID.get())+cap(l.Lost())) +
		(len(c.extraAcks)+len(c.resent)+len(c.copies))*budget.MapEntryBytes
}

// Room is how many messages the ledger has reserved in the budget.
func (g *Ledger) Room() (room int) {
	for _, l := range g.Logs {
		room += l.room()
	}
	return room
}

func (l *SenderLog) room() int { return int(l.InFlight.room) + int(l.History.size) }

// KeepOldest bounds the messages in flight that outlast a connection, and so the work of each reconnect.
func (g *Ledger) KeepOldest(b *budget.Budget) {
	for _, l := range g.Logs {
		if l.InFlight.count <= MaxAckAge {
			continue
		}
		for _, m := range l.InFlight.All()[MaxAckAge:] {
			l.InFlight.Remove(m)
		}
		b.Refund(l.InFlight.shrink())
		b.Reached(budget.History)
		l.History.cut = true
	}
}

// EndConn frees what only a connection needs.
func (g *Ledger) EndConn(b *budget.Budget) {
	for _, l := range g.Logs {
		l.Conn = ConnScope{}
		b.Refund(l.InFlight.shrink())
	}
}

// ShrinkInFlight frees the room that a burst has left, if that is most of it. It reports whether it was.
func (g *Ledger) ShrinkInFlight(b *budget.Budget) (shrunk bool) {
	for _, l := range g.Logs {
		if t := &l.InFlight; t.room > 2*t.count+budget.AssuredMessages {
			b.Refund(t.shrink())
			shrunk = true
		}
	}
	return shrunk
}

// HalveHistory frees half of the longer history.
func (g *Ledger) HalveHistory(b *budget.Budget) {
	var longer *History
	for _, l := range g.Logs {
		if longer == nil || l.History.memory() > longer.memory() {
			longer = &l.History
		}
	}
	longer.keepNewest(b, longer.count/2)
}

// DropHistory frees the settled messages.
func (g *Ledger) DropHistory(b *budget.Budget) {
	for _, l := range g.Logs {
		l.History.keepNewest(b, 0)
		l.setLost(nil)
	}
}

// Clear frees everything. g may be nil.
func (g *Ledger) Clear(b *budget.Budget) {
	if g != nil {
		b.Refund(g.Room())
		*g = Ledger{}
	}
}
