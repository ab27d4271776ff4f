package repair

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/peers"
)

// Outcome is what the subscriber got, of the QoS 1 and 2 messages.
type Outcome struct {
	// Accepted counts the messages that the device saw accepted.
	Accepted   int
	Duplicates []Duplicate
	// Losses has the cause of each accepted message that it never got.
	Losses []Loss
	// SideEffects has each kind that the history shows.
	SideEffects []SideEffect
}

// Duplicate is a delivery of a message beyond its first.
type Duplicate struct {
	QoS   uint8
	Cause Cause
}

// Loss is a cause for which an accepted message is not delivered, and which breaks no promise of repair.
type Loss string

// The first three happen without repair too. In the others the copy might have made up for it, had it passed.
const (
	BrokerForgot    Loss = "The broker lost what it had acknowledged"
	IdentifierInUse Loss = "The device reused an identifier that the broker still held"
	WrongAck        Loss = "The device took the ack of one message for another's"
	OriginalForgot  Loss = "A copy was answered, and the broker lost the original that it had acknowledged"
	OriginalInUse   Loss = "A copy was answered, and the broker had discarded the original for a reused identifier that the proxy did not see"
	NotUnique       Loss = "A counter restarted on a topic that was declared unique"
)

func delivered(m *peers.Message) (receipts []*peers.Receipt) {
	for _, r := range m.Receipts {
		if r.Fate == peers.Delivered {
			receipts = append(receipts, r)
		}
	}
	return receipts
}

// count compares what the device saw accepted with what the subscriber got.
func (t *Trial) count() {
	// spare holds the deliveries that no accepted message needs. A subscriber cannot tell equal messages apart, so one
	// of these makes up for a missing one that is no younger.
	var spare []*peers.Receipt
	var missing []*peers.Message
	for _, m := range t.device.Messages {
		receipts := delivered(m)
		if m.Accepted != nil {
			if t.Accepted++; len(receipts) == 0 {
				missing = append(missing, m)
				continue
			}
			receipts = receipts[1:]
		}
		spare = append(spare, receipts...)
	}
	for _, m := range missing {
		if i := slices.IndexFunc(spare, func(r *peers.Receipt) bool { return r.Publish.Content == m.Content && r.Due >= m.Born }); i >= 0 {
			spare = slices.Delete(spare, i, i+1)
		} else {
			t.lost(m)
		}
	}
	for _, r := range spare {
		m := r.Publish.Message
		receipts := delivered(m)
		if i := slices.Index(receipts, r); i > 0 {
			d := Duplicate{m.QoS, t.cause(receipts[i-1], r)}
			t.Duplicates = append(t.Duplicates, d)
			t.note(nil, "message %d is delivered again, from PUBLISH %d on connection %d: %s", m.Number, r.Publish.ID, r.Publish.Conn, d.Cause)
		}
	}
}

func (t *Trial) lost(m *peers.Message) {
	loss, failure := t.whyLost(m)
	if failure != "" {
		t.fail(NoLoss, failure, "message %d", m.Number)
		return
	}
	t.Losses = append(t.Losses, loss)
	t.note(nil, "message %d is lost: %s", m.Number, loss)
}

func (t *Trial) whyLost(m *peers.Message) (loss Loss, failure string) {
	if m.Mistaken {
		return WrongAck, ""
	}
	vouched := slices.ContainsFunc(t.vouched, func(p *peers.Packet) bool { return p.Message == m })
	failure = "the broker never completed it"
	for _, r := range m.Receipts {
		switch {
		case r.Final == nil:
		case r.Fate == peers.Forgotten && vouched:
			return OriginalForgot, ""
		case r.Fate == peers.Forgotten:
			return BrokerForgot, ""
		case !r.Publish.Made && !r.Publish.Reused && !r.Clash.Reused && t.sawBoth(r.Publish, r.Clash):
			failure = "the broker discarded it, though the device misused no identifier"
		case t.Payloads == peers.Restarting && r.Clash.Content == m.Content && (vouched || r.Clash.Made):
			return NotUnique, ""
		case r.Clash.Made && t.sawBoth(r.Publish, r.Clash):
			failure = "the broker discarded it, for an identifier that a repair was using"
		case !vouched && !r.Clash.Made:
			return IdentifierInUse, ""
		case t.sawBoth(r.Publish, r.Clash):
			failure = "a copy was answered, though the proxy saw the original's identifier carry other content"
		default:
			return OriginalInUse, ""
		}
	}
	if vouched && t.UniqueTopics && t.Payloads == peers.Restarting && slices.ContainsFunc(t.device.Messages, func(other *peers.Message) bool {
		return other != m && other.Content == m.Content
	}) {
		return NotUnique, ""
	}
	return "", failure
}

// sawBoth reports whether one engine passed two packets, with the means to remember the first.
func (t *Trial) sawBoth(a, b *peers.Packet) bool {
	first, last := min(a.Conn, b.Conn), max(a.Conn, b.Conn)
	for _, c := range t.conns[first:last] {
		if c.node != t.conns[first-1].node {
			return false
		}
	}
	return first == last || t.view.limits == view{}.limits
}
