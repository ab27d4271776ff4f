package pcap

import "github.com/mqttwarden/mqttwarden/rules"

// maxUnacknowledged bounds the entries of an offsetMap. Beyond it the oldest counts as delivered.
const maxUnacknowledged = 1024

// offsetMap maps offsets in a TCP stream to offsets in the MQTT stream that it carries, for the bytes
// that are not yet acknowledged. It errs high: an ACK for one byte of a segment counts for all.
type offsetMap struct {
	fed, delivered uint64
	unacked        []offsetEntry
}

type offsetEntry struct {
	// tcpOffset is where the segment starts, and fed how many MQTT bytes the engine had after it.
	tcpOffset int64
	fed       uint64
	time      int64
}

func (o *offsetMap) add(e *event, size uint64, sender, receiver *half) {
	o.dropAcked(sender.acked, maxUnacknowledged-1)
	o.fed += size
	switch last := len(o.unacked) - 1; {
	case e.tcpOffset < sender.acked, !receiver.seen:
		o.delivered, o.unacked = o.fed, o.unacked[:0]
	case last >= 0 && e.tcpOffset <= o.unacked[last].tcpOffset:
		o.unacked[last].fed, o.unacked[last].time = o.fed, max(o.unacked[last].time, e.at.time)
	default:
		o.unacked = append(o.unacked, offsetEntry{tcpOffset: e.tcpOffset, fed: o.fed, time: e.at.time})
	}
}

// dropAcked removes the entries that start before acked, and the oldest beyond most.
func (o *offsetMap) dropAcked(acked int64, most int) {
	settled := 0
	for settled < len(o.unacked) && (o.unacked[settled].tcpOffset < acked || len(o.unacked)-settled > most) {
		o.delivered = o.unacked[settled].fed
		settled++
	}
	if settled == len(o.unacked) {
		o.unacked = o.unacked[:0]
	} else {
		o.unacked = o.unacked[settled:]
	}
}

// Delivered implements rules.Link, from the ACK numbers.
func (m *mqttStream) Delivered(to rules.Side) (bytes uint64, known bool) {
	tcp, clock, receiver := m.tcp, m.env.mqtt.clock, m.client
	if to == rules.Broker {
		receiver ^= 1
	}
	if h := &tcp.half[receiver]; !h.bareAcks || h.lastSegment < clock.missedUntil {
		return 0, false
	}
	o := &m.offsets[receiver^1]
	o.dropAcked(tcp.half[receiver^1].acked, maxUnacknowledged)
	// If this capture records one direction late, the receiver's ACK may be yet to come.
	if n := len(o.unacked); n > 0 && tcp.skew > 0 && tcp.lastFrom != receiver && clock.segment-o.unacked[n-1].time <= 2*tcp.skew {
		return o.fed, true
	}
	return o.delivered, true
}

// Wake implements rules.Link. The next segment brings a Tick anyway.
func (m *mqttStream) Wake() {}
