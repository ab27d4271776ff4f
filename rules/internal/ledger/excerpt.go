package ledger

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// excerptMessages bounds the messages in flight, and the settled ones, of each side in an Excerpt.
const excerptMessages = 128

// Excerpt is a copy of some of a ledger's messages, from which another ledger can start.
type Excerpt struct {
	inFlight [2][]Message
	settled  [2][]Entry
}

// Excerpt copies the oldest messages in flight and the newest settled ones. readUpTo says how much a
// sender can have read, so that the acks beyond that count as lost.
func (g *Ledger) Excerpt(readUpTo func(packet.Side) uint64) *Excerpt {
	x := new(Excerpt)
	for sender, l := range g.Logs {
		for _, m := range l.InFlight.All() {
			if m.Kind == decode.Publish && len(x.inFlight[sender]) < excerptMessages {
				x.inFlight[sender] = append(x.inFlight[sender], Message{Entry: m.Entry, Awaits: m.Awaits})
			}
		}
		read := readUpTo(sender)
		for place, s := range l.History.Latest(excerptMessages) {
			e := s.Entry
			if place >= l.Conn.Start && s.AckEnd > read {
				e.ackNeverArrived()
			}
			x.settled[sender] = append(x.settled[sender], e)
		}
		slices.Reverse(x.settled[sender])
	}
	return x
}

// Restore returns a ledger that holds the excerpt.
func (x *Excerpt) Restore(b *budget.Budget) *Ledger {
	g := new(Ledger)
	for from := range g.senders {
		l := g.Log(packet.Side(from))
		for _, e := range x.settled[from] {
			l.restoreSettled(b, e)
			l.noteSerial(e.Serial)
		}
		for _, m := range x.inFlight[from] {
			l.restoreInFlight(b, m.Entry, m.Awaits)
			l.noteSerial(m.Serial)
		}
	}
	return g
}

func (l *SenderLog) noteSerial(serial uint32) {
	if l.serial == 0 || Precedes(l.serial, serial) {
		l.serial = serial
	}
}
