package ledger

import (
	"math"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// ConnScope is the part of a SenderLog that lasts for one connection.
type ConnScope struct {
	// Start is the first place in the history that this connection filled.
	Start uint64
	Acks  AckWatch
	rare  optional[rareScope]
	// QuotaUsed counts the publishes that use up the peer's Receive Maximum.
	QuotaUsed int32
	// OpeningBurst counts the packets that may be re-sends, and the new messages ahead of a possible copy.
	// Once it reaches Receive Maximum, the sender may be unable to re-send the original, so the copy is not certain.
	OpeningBurst int32
	order        [decode.Pubrel - decode.Puback + 1]ackOrder
	// LastResent is the serial of the newest message that has been re-sent.
	LastResent uint32
	// Counter follows the identifiers of a sender whose session does not.
	Counter IDCounter
	// sentNew says that a new packet has taken an identifier.
	sentNew  bool
	Reported Reported
	// HadDupWithoutOriginal says that the sender has replayed a message of an ended session.
	HadDupWithoutOriginal bool
	// ResendsChecked says that the search for missing re-sends is over.
	ResendsChecked bool
}

// rareScope is the part of a ConnScope that only faults, re-sends and timers fill.
type rareScope struct {
	// extraAcks holds what each identifier may still get beside the ack of its holder.
	extraAcks map[uint16]extraAcks
	// resent holds the contents that were sent with DUP=1 and were no renumbered copy.
	resent map[packet.Digest]struct{}
	// copies holds the originals whose copy has had a finding, by serial, and whether that was certain.
	copies               map[uint32]bool
	nextScan, resendsDue time.Duration
}

// NextScan is the earliest time to search for overdue answers again.
func (c *ConnScope) NextScan() time.Duration { return c.rare.get().nextScan }

// SetNextScan changes it.
func (c *ConnScope) SetNextScan(at time.Duration) { c.rare.need().nextScan = at }

// ResendsDue puts off the search for missing re-sends, while something may hold them back.
func (c *ConnScope) ResendsDue() time.Duration { return c.rare.get().resendsDue }

// SetResendsDue changes it.
func (c *ConnScope) SetResendsDue(at time.Duration) { c.rare.need().resendsDue = at }

// Reported keeps a sender's standing faults to one finding each. It is never evidence.
type Reported struct{ AckOrder, ResendOrder, OverQuota bool }

// CopyReported reports whether a copy of the message with this serial has had a finding, and a certain one.
func (c *ConnScope) CopyReported(serial uint32) (reported, certain bool) {
	certain, reported = c.rare.get().copies[serial]
	return reported, certain
}

// NoteCopyReported notes such a finding.
func (c *ConnScope) NoteCopyReported(serial uint32, certain bool) {
	r := c.rare.need()
	if r.copies == nil || len(r.copies) >= MaxAckAge {
		r.copies = map[uint32]bool{} // a full one starts afresh, which at worst repeats a finding
	}
	r.copies[serial] = certain
}

// AckWatch follows the last acks of one sender's messages, on their way to it.
type AckWatch struct {
	// The acks before the place Confirmed are known to have arrived.
	Confirmed uint64
	// Since is when the sender began its longest wait for one of the rest.
	Since time.Duration
	stuck optional[StuckAck]
}

// StuckAck says that at a time the ack at a place was overdue and had not arrived, with Read bytes delivered. The
// acks that were overdue with it count as lost until LateUntil, even if they arrive meanwhile: a sender that had
// given up on them has its copy queued in TCP.
type StuckAck struct {
	Place, Read   uint64
	At, LateUntil time.Duration
}

// Stuck returns the latest, or the zero value.
func (w *AckWatch) Stuck() StuckAck { return w.stuck.get() }

// NoteStuck replaces it.
func (w *AckWatch) NoteStuck(s StuckAck) { *w.stuck.need() = s }

// WasResent reports whether NoteResent has had this content.
func (c *ConnScope) WasResent(content packet.Digest) bool {
	_, found := c.rare.get().resent[content]
	return found
}

// FirstNew notes a new packet, and reports whether it is the connection's first.
func (c *ConnScope) FirstNew() bool {
	first := !c.sentNew
	c.sentNew = true
	return first
}

// NoteResent notes a content that was sent with DUP=1 and was no renumbered copy.
func (c *ConnScope) NoteResent(content packet.Digest) {
	r := c.rare.need()
	if r.resent == nil || len(r.resent) >= MaxAckAge {
		r.resent = map[packet.Digest]struct{}{} // a full one starts afresh, which at worst allows a suspicion
	}
	r.resent[content] = struct{}{}
}

// CountOpening adds a packet to OpeningBurst.
func (c *ConnScope) CountOpening() { c.OpeningBurst = min(c.OpeningBurst+1, math.MaxUint16) }

// ackOrder numbers the packets that await one type of ack, in the order of their arrival.
type ackOrder struct{ arrived, answered uint32 }

// NextTurn places a packet among those that await the same ack. A request's ack keeps no order.
func (c *ConnScope) NextTurn(ack decode.Type) uint32 {
	if ack > decode.Pubrel {
		return 0
	}
	order := &c.order[ack-decode.Puback]
	order.arrived++
	return order.arrived
}

// AnswerTurn notes the ack for the packet with this turn, and returns the latest turn answered before.
func (c *ConnScope) AnswerTurn(ack decode.Type, turn uint32) (last uint32) {
	order := &c.order[ack-decode.Puback]
	if last = order.answered; Precedes(last, turn) {
		order.answered = turn
	}
	return last
}

// extraAcks is what an identifier may still get on one connection: each copy sent earns an answer.
type extraAcks struct {
	byType [decode.Unsuback - decode.Puback + 1]uint16
	// repeated says that it has carried a re-send or an unexpected ack, so an ack may settle the wrong message.
	repeated bool
}

// IDRepeated reports whether the identifier has carried a re-send or an unexpected ack.
func (c *ConnScope) IDRepeated(id uint16) bool {
	extra := c.rare.get().extraAcks
	return len(extra) > 0 && extra[id].repeated
}

// NoteIDRepeated notes that it has.
func (c *ConnScope) NoteIDRepeated(id uint16) { c.expect(id, decode.Reserved, true) }

// ExpectExtra notes that one more such ack may come under the identifier.
func (c *ConnScope) ExpectExtra(id uint16, ack decode.Type) { c.expect(id, ack, false) }

// ExpectRepeated is ExpectExtra and NoteIDRepeated.
func (c *ConnScope) ExpectRepeated(id uint16, ack decode.Type) { c.expect(id, ack, true) }

func (c *ConnScope) expect(id uint16, ack decode.Type, repeated bool) {
	r := c.rare.need()
	if r.extraAcks == nil {
		r.extraAcks = map[uint16]extraAcks{}
	}
	extra := r.extraAcks[id]
	extra.repeated = extra.repeated || repeated
	if ack != decode.Reserved && extra.byType[ack-decode.Puback] < math.MaxUint16 {
		extra.byType[ack-decode.Puback]++
	}
	r.extraAcks[id] = extra
}

// HasExtra reports whether any ack under the identifier may be for another packet than its holder.
func (c *ConnScope) HasExtra(id uint16) bool { return c.rare.get().extraAcks[id] != extraAcks{} }

// TakeExtra reports whether such an ack was expected. After a count has overflowed, all are.
func (c *ConnScope) TakeExtra(id uint16, ack decode.Type) bool {
	extra := c.rare.get().extraAcks[id]
	count := &extra.byType[ack-decode.Puback]
	if *count == 0 {
		return false
	}
	if *count < math.MaxUint16 {
		*count--
	}
	c.rare.need().extraAcks[id] = extra
	return true
}
