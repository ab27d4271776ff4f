package ledger

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file holds every change to a message's flags, in the order of its life. A test keeps it so.

// FirstSend is what the connection knows of a new message beside its packet.
type FirstSend struct {
	// AfterGap says that packets may have gone unread, so an ack for an unseen one may be under way.
	AfterGap bool
	// HistoryCut says that a settled message has been forgotten. A request has no DUP, so only the history
	// can tell that it is a retry.
	HistoryCut bool
	// AfterResends says that the sender has no older message left to re-send.
	AfterResends bool
}

// sent starts a message. idRepeated says that an extra ack for its identifier may be under way.
func (m *Message) sent(ev *packet.Event, first FirstSend, idRepeated bool) {
	flags := Unacked
	if ev.Dup() {
		flags |= FirstHadDup | Resent | InDoubt
	}
	if first.AfterGap || idRepeated || !ev.Content.Known() || ev.Kind != decode.Publish && first.HistoryCut {
		flags |= InDoubt
	}
	// A broker may drop a message that expires, and so need not re-send it.
	if first.AfterResends && (!ev.Expires || ev.From == packet.Client) {
		flags |= SentAfterResends
	}
	if ev.BeforeConnack {
		flags |= BeforeConnack
	}
	if ev.QoS() == 2 {
		flags |= QoS2
	}
	// In place: a literal would be built aside and copied. The table sets the links.
	m.Content, m.Clock, m.Frame, m.ID, m.flags = ev.Content, ev.At.Clock, ev.At.Frame, ev.ID, flags
	m.Items, m.Kind, m.Awaits = ev.Items, ev.Kind, ev.Ack()
}

// continues makes a message that has just been sent the re-send of one that had left the table.
func (m *Message) continues(earlier *Entry) {
	m.Serial, m.Frame = earlier.Serial, earlier.Frame
	m.flags = m.flags&^FirstHadDup | earlier.flags&(FirstHadDup|HadPubrec) | Resent | InDoubt
}

// sentOnOldConn starts a message that came on a connection that does not own the session.
func (m *Message) sentOnOldConn(ev *packet.Event, serial uint32) {
	*m = Message{Kind: decode.Publish, Awaits: ev.Ack()}
	m.Content, m.Frame, m.Serial, m.ID = ev.Content, ev.At.Frame, serial, ev.ID
	m.flags = Unacked | FromEarlierConn | IDTaken | InDoubt
}

// SentAgain notes a re-send under the message's own identifier. Either copy's ack may finish it.
func (m *Message) SentAgain(ev *packet.Event) {
	if m.Has(FromEarlierConn) && m.Has(Unacked) {
		m.Awaits = ev.Ack()
	}
	m.Clock, m.flags = ev.At.Clock, m.flags&^(FromEarlierConn|Overdue|BeforeConnack)|Resent|InDoubt
}

// GotPubrec notes the PUBREC that accepts a QoS 2 message. turn is its place among those that await PUBREL.
func (m *Message) GotPubrec(clock time.Duration, turn uint32) {
	m.Awaits, m.Turn, m.Clock, m.flags = decode.Pubrel, turn, clock, m.flags&^Overdue|HadPubrec
}

// Released notes the sender's PUBREL.
func (m *Message) Released(clock time.Duration) {
	m.Awaits, m.Clock, m.flags = decode.Pubcomp, clock, m.flags&^(FromEarlierConn|Overdue)
}

// ReleasedAgain notes the re-send of its PUBREL after a reconnect.
func (m *Message) ReleasedAgain(clock time.Duration) {
	m.Released(clock)
	m.Doubt()
}

// Reject notes an ack with an error code.
func (m *Message) Reject() { m.flags |= Rejected }

// settle ends the wait for its ack.
func (m *Message) settle() { m.flags &^= Unacked }

// MarkOverdue notes that the wait for its answer or its re-send has run out.
func (m *Message) MarkOverdue() { m.flags |= Overdue }

// MarkRenumbered notes that a packet under another identifier has been taken for its copy.
func (m *Message) MarkRenumbered() { m.flags |= Renumbered }

// Doubt notes that the sender may have finished with it unseen.
func (m *Message) Doubt() { m.flags |= InDoubt }

// loseID notes that other content has taken its identifier.
func (m *Message) loseID() { m.flags |= IDTaken | InDoubt }

// regainID undoes loseID, for a message that was as given before.
func (m *Message) regainID(was *Entry) { m.flags = was.flags }

// IgnoringLostID returns the entry without the doubt that the loss of its identifier has cast.
func (e Entry) IgnoringLostID() Entry {
	if e.Has(IDTaken) {
		e.flags &^= InDoubt
	}
	return e
}

// carryOver notes that a new connection has resumed its session.
func (m *Message) carryOver() {
	if !m.Has(FromEarlierConn) {
		m.flags &^= Overdue // its answer was overdue, and its re-send is not yet
	}
	m.flags |= FromEarlierConn
}

// gapFollows notes that packets have gone unread since it was sent.
func (e *Entry) gapFollows() { e.flags |= BeforeGap }

// assumeAck notes that it settles with no ack seen.
func (m *Message) assumeAck() { m.flags |= AckAssumed }

// reopen puts a message in flight again whose ack was only assumed, and blanks its entry in the history,
// which then matches no packet.
func (m *Message) reopen(s *Settled) {
	*m = Message{Entry: s.Entry, Kind: decode.Publish, Awaits: s.FirstAck()}
	m.flags = m.flags&^(AckAssumed|AckLost|IDTaken) | Unacked | InDoubt
	*s = Settled{Entry: Entry{Clock: s.Clock, flags: s.flags & BeforeGap}}
}

// MarkAckLost notes that its last ack is overdue, and has not reached the sender.
func (s *Settled) MarkAckLost() { s.flags |= AckLost }

// ClearAckLost notes that its last ack has arrived after all, or that its loss has explained a copy.
func (e *Entry) ClearAckLost() { e.flags &^= AckLost }

// ackNeverArrived notes that its connection ended with the sender still lacking its last ack.
func (e *Entry) ackNeverArrived() { e.flags |= AckLost | FromEarlierConn }

// WithoutAck returns the entry of a message whose sender lacks its last ack.
func (s *Settled) WithoutAck() Entry {
	e := s.Entry
	if s.AckEnd == NoPubcompYet {
		e.flags |= AckAssumed
	}
	return e
}

// CameBack notes that it has been sent or released again, so that its lost ack no longer matters.
func (s *Settled) CameBack() { s.flags, s.AckEnd = s.flags&^AckLost, 0 }

// markEarlierConn notes that it settled on an earlier connection.
func (s *Settled) markEarlierConn() { s.flags |= FromEarlierConn }

// SeenFromOwnConn returns the entry as the connection sees it that has just lost the session: to that
// one, a message whose ack it lacks is from no earlier connection.
func (e Entry) SeenFromOwnConn() Entry {
	if !e.Has(Unacked) {
		e.flags &^= FromEarlierConn
	}
	return e
}

// What a sender has shown of how it re-sends is evidence too, and changes only here.

// NoteResentOutOfOrder notes a re-send that overtook an older one. It holds for the whole session.
func (l *SenderLog) NoteResentOutOfOrder() { l.ResentOutOfOrder = true }

// NoteDupWithoutOriginal notes that the sender has replayed a message of an ended session.
func (c *ConnScope) NoteDupWithoutOriginal() { c.HadDupWithoutOriginal = true }
