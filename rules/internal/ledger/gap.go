package ledger

import (
	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

// This file says what is still known of the messages after packets have gone unread. All that it
// keeps is in doubt, so a copy of it is suspected at most.

// GapInSends is for a gap in what the sender sent, which may hold first copies, re-sends and PUBRELs.
// The answers to all three will still be seen. received is the offset of the receiver's stream.
func (l *SenderLog) GapInSends(b *budget.Budget, received uint64) {
	h, d := &l.History, l.doubts.need()
	d.markedBeforeGap = max(d.markedBeforeGap, h.Oldest())
	work.Count(int(h.total - d.markedBeforeGap))
	for ; d.markedBeforeGap < h.total; d.markedBeforeGap++ {
		h.At(d.markedBeforeGap).gapFollows()
	}
	for _, m := range l.InFlight.All() {
		m.Doubt()
		if m.gapFollows(); m.Awaits != decode.Pubrel {
			continue
		}
		var pubrecEnd uint64 // or a later offset
		if !m.Has(FromEarlierConn) {
			pubrecEnd = received
		}
		l.AssumeAnswered(b, m, pubrecEnd)
	}
	l.Conn.QuotaUsed = 0
}

// GapInAcks is for a gap that starts at this offset of the receiver's stream, and may hold the ack of
// anything that has been sent on this connection. If its first byte never arrives, no such ack has.
func (l *SenderLog) GapInAcks(b *budget.Budget, start uint64) {
	for _, m := range l.InFlight.All() {
		if m.Doubt(); m.Has(FromEarlierConn) || m.Awaits == decode.Pubrel {
			m.gapFollows()
		} else {
			l.AssumeAnswered(b, m, start+1)
		}
	}
	if l.Conn.QuotaUsed = 0; l.Conn.Acks.Stuck().LateUntil != 0 {
		l.Conn.Acks.stuck.need().LateUntil = 0
	}
}

// AssumeAnswered ends a message's exchange with no ack seen. That ends no earlier than ackEnd, or 0 if
// nothing is known of it.
func (l *SenderLog) AssumeAnswered(b *budget.Budget, m *Message, ackEnd uint64) {
	if s := l.Suspicion(m.Serial); s != nil && !m.Has(FromEarlierConn) {
		s.Drop()
	}
	if m.Has(Unacked) {
		m.assumeAck()
		l.Settle(b, m, m.Clock, ackEnd)
	} else {
		l.stopAwaitingPubcomp(m, ackEnd)
	}
	l.InFlight.Remove(m)
}

// AssumeResent takes all that earlier connections left unfinished for re-sent and answered.
func (l *SenderLog) AssumeResent(b *budget.Budget) {
	for _, m := range l.InFlight.All() {
		if m.Has(FromEarlierConn) {
			l.AssumeAnswered(b, m, 0)
		}
	}
	work.Count(len(l.Lost()))
	for _, place := range l.Lost() {
		if place >= l.History.Oldest() {
			l.History.At(place).CameBack()
		}
	}
	l.setLost(nil)
}

// Reopen undoes AssumeAnswered for a message whose real ack has come. It returns nil if there is no room.
func (l *SenderLog) Reopen(b *budget.Budget, s *Settled) *Message {
	m := l.InFlight.take(b)
	if m != nil {
		m.reopen(s)
		l.InFlight.add(m)
	}
	return m
}

// GapOfUnknownSize forgets what a side has sent, since a first copy may be missing from it, and takes
// what its peer has sent for answered.
func (g *Ledger) GapOfUnknownSize(b *budget.Budget, from packet.Side) {
	if l := g.senders[from]; l != nil {
		b.Refund(l.room())
	}
	g.senders[from], g.Subscriptions = nil, nil
	if l := g.senders[from.Peer()]; l != nil {
		for _, m := range l.InFlight.All() {
			l.AssumeAnswered(b, m, 0)
		}
		l.AssumeResent(b)
		l.Conn.Acks, l.Conn.QuotaUsed = AckWatch{Confirmed: l.History.total}, 0
	}
}
