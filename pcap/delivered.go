package pcap

import "github.com/mqttwarden/mqttwarden/rules"

// maxUnacknowledged bounds the entries of a ledger. Beyond it the oldest counts as delivered.
const maxUnacknowledged = 1024

// ledger maps offsets in a TCP stream to offsets in the MQTT stream that it carries, for the bytes
// that are not yet acknowledged. It errs high: an ACK for one byte of a segment counts for all.
type ledger struct {
	given, delivered uint64
	open             []entry
}

type entry struct {
	// wire is where the segment starts, and given where the MQTT stream stood after it.
	wire  int64
	given uint64
	time  int64
}

func (l *ledger) add(e *event, size uint64, sender, receiver *half) {
	l.settle(sender.acked, maxUnacknowledged-1)
	l.given += size
	switch last := len(l.open) - 1; {
	case e.wire < sender.acked, !receiver.seen:
		l.delivered, l.open = l.given, l.open[:0]
	case last >= 0 && e.wire <= l.open[last].wire:
		l.open[last].given, l.open[last].time = l.given, max(l.open[last].time, e.at.time)
	default:
		l.open = append(l.open, entry{wire: e.wire, given: l.given, time: e.at.time})
	}
}

// settle removes the entries that start before an offset, and leaves at most so many.
func (l *ledger) settle(acked int64, most int) {
	settled := 0
	for settled < len(l.open) && (l.open[settled].wire < acked || len(l.open)-settled > most) {
		l.delivered = l.open[settled].given
		settled++
	}
	if settled == len(l.open) {
		l.open = l.open[:0]
	} else {
		l.open = l.open[settled:]
	}
}

// Delivered implements rules.Link, from the ACK numbers.
func (m *mqttStream) Delivered(to rules.Side) (bytes uint64, known bool) {
	f, receiver := m.flow, m.client
	if to == rules.Broker {
		receiver ^= 1
	}
	if h := &f.half[receiver]; !h.bareAcks || h.lastHeard < f.a.blindUntil {
		return 0, false
	}
	l := &m.ledger[receiver^1]
	l.settle(f.half[receiver^1].acked, maxUnacknowledged)
	// In a skewed capture the receiver's ACK may only be recorded late.
	if n := len(l.open); n > 0 && f.skew > 0 && f.lastFrom != receiver && f.a.flows.now-l.open[n-1].time <= 2*f.skew {
		return l.given, true
	}
	return l.delivered, true
}

// Wake implements rules.Link. The next segment brings a Tick anyway.
func (m *mqttStream) Wake() {}
