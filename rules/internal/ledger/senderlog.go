package ledger

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// SenderLog holds what one side has sent under Packet Identifiers.
type SenderLog struct {
	InFlight InFlight
	History  History
	doubts   optional[doubts]
	serial   uint32
	// ResentOutOfOrder says that the sender has been seen to re-send in another order than at first.
	ResentOutOfOrder bool
	Conn             ConnScope
}

// doubts is what only a lost ack, a possible copy or a gap gives a log.
type doubts struct {
	// lost lists the places in History whose last ack never arrived on an earlier connection.
	lost []uint64
	// suspicions are by the serial of their original.
	suspicions map[uint32]Suspicion
	// markedBeforeGap is the first place in History that no gap has marked.
	markedBeforeGap uint64
}

// Add puts a packet in flight, or returns nil if the budget has no room. earlier is the message that it
// re-sends under the same identifier, if that has left the table.
func (l *SenderLog) Add(b *budget.Budget, ev *packet.Event, first FirstSend, earlier *Entry) *Message {
	m := l.InFlight.take(b)
	if m == nil {
		return nil
	}
	m.sent(ev, first, l.Conn.IDRepeated(ev.ID))
	m.Turn = l.Conn.NextTurn(m.Awaits)
	if earlier != nil {
		m.continues(earlier)
	} else {
		l.serial++
		m.Serial = l.serial
	}
	if m.Has(Resent) {
		l.Conn.NoteIDRepeated(ev.ID)
	}
	l.InFlight.add(m)
	return m
}

// AddFromOldConn takes a PUBLISH that came on a connection that does not own the session, unless its
// content is known. It holds no identifier and is in doubt, so a copy of it is suspected at most.
func (l *SenderLog) AddFromOldConn(b *budget.Budget, ev *packet.Event) {
	known := l.InFlight.OldestUnacked(ev.Content) != nil || l.History.Holds(ev.Content)
	if known || len(l.InFlight.withoutID.get()) >= maxWithoutID(b) {
		return
	}
	if m := l.InFlight.take(b); m != nil {
		l.serial++
		m.sentOnOldConn(ev, l.serial)
		l.InFlight.add(m)
	}
}

// TakeID frees the identifier of a message in flight, which other content has taken. Its ack may still come.
func (l *SenderLog) TakeID(b *budget.Budget, holder *Message) {
	l.Conn.ExpectExtra(holder.ID, holder.Awaits)
	l.stopAwaitingPubcomp(holder, 0)
	if !l.InFlight.takeID(holder, maxWithoutID(b)) {
		l.History.cut = true
	}
}

// LastSerial is that of the newest message.
func (l *SenderLog) LastSerial() uint32 { return l.serial }

// Withdraw takes the messages that are newer than a serial out of flight.
func (l *SenderLog) Withdraw(after uint32) {
	for _, m := range l.InFlight.unordered() {
		if Precedes(after, m.Serial) {
			l.InFlight.Remove(m)
		}
	}
}

// Settle enters a message in the history. Its sender has waited for the ack from waitStart. It keeps its
// identifier until it is removed from InFlight.
func (l *SenderLog) Settle(b *budget.Budget, m *Message, waitStart time.Duration, ackEnd uint64) {
	l.InFlight.settle(m)
	if !m.Content.Known() {
		l.History.cut = true
	}
	if slot := l.History.push(b); slot != nil {
		slot.Entry, slot.AckEnd = m.Entry, ackEnd
		slot.Clock = waitStart
		m.Turn = uint32(l.History.total - 1)
		if long := l.History.long.value; long != nil && long.recent != nil {
			long.recent.add(l.History.total-1, m.Content)
		}
	}
}

// SettleAndForget is Settle with no entry in the history.
func (l *SenderLog) SettleAndForget(m *Message) { l.InFlight.settle(m) }

// SettledHere returns the entry of a message that awaits PUBCOMP, if it settled on this connection.
func (l *SenderLog) SettledHere(m *Message) *Settled { return l.History.entryOf(m, l.Conn.Start) }

// stopAwaitingPubcomp is for a message that leaves the table with no PUBCOMP seen. ackEnd is where one
// may have been, or 0.
func (l *SenderLog) stopAwaitingPubcomp(m *Message, ackEnd uint64) {
	if s := l.SettledHere(m); s != nil && m.Awaits == decode.Pubcomp {
		s.AckEnd = ackEnd
	}
}

// OriginalAt returns the settled message at a place, marked if an earlier connection sent it.
func (l *SenderLog) OriginalAt(place uint64) *Settled {
	s := l.History.At(place)
	if place < l.Conn.Start {
		s.markEarlierConn()
	}
	return s
}

// Suspicion is a verdict that waits to see what becomes of a message. The log only finds it again.
type Suspicion interface {
	// Drop ends the wait with no finding.
	Drop()
}

// Suspicion returns the one about the message with this serial, or nil.
func (l *SenderLog) Suspicion(serial uint32) Suspicion { return l.doubts.get().suspicions[serial] }

// Suspicions counts them.
func (l *SenderLog) Suspicions() int { return len(l.doubts.get().suspicions) }

// AddSuspicion makes s the one about a message.
func (l *SenderLog) AddSuspicion(serial uint32, s Suspicion) {
	d := l.doubts.need()
	if d.suspicions == nil {
		d.suspicions = map[uint32]Suspicion{}
	}
	d.suspicions[serial] = s
}

// RemoveSuspicion does nothing if another has replaced s.
func (l *SenderLog) RemoveSuspicion(serial uint32, s Suspicion) {
	if l.Suspicion(serial) == s {
		d := l.doubts.need()
		if delete(d.suspicions, serial); len(d.suspicions) == 0 {
			d.suspicions = nil // a map never shrinks
		}
	}
}
