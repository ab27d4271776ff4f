package repair

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file follows the broker's acks to the client, and puts ours among them.

const (
	// ackBytes is what one of ours takes while it waits.
	ackBytes = 32
	// maxWaitingPubrels bounds the repeats of one that wait for the end of its exchange.
	maxWaitingPubrels = 16
	// maxPubcomps bounds ours that wait for their turn.
	maxPubcomps = 4096

	reasonUnspecified = 0x80
	reasonIDNotFound  = 0x92
)

// ownAck is one for the client that the broker never sent.
type ownAck struct {
	kind decode.Type
	id   uint16
	code uint8
	// of is the original that it answers a copy of, or nil. It is in use.
	of *originals.Message
}

// pendingPubcomp is due once as many have been sent as the client had sent PUBRELs before its own.
type pendingPubcomp struct {
	id       uint16
	exchange *exchange
	after    uint32
	due      time.Duration
}

// FromBroker takes a packet that has been judged, with its bytes in this call.
func (r *Repairer) FromBroker(p *packet.Current, last []byte) (plain bool) {
	if r.plain && p.Kind == decode.Puback && p.Code == 0 && p.Decoded.Readable() && r.table.CompletePlain(&p.Event, r.conn, r.c.Now.Wall) {
		r.streams[packet.Broker].pass(last)
		r.own.awaited[0].answered(p.ID)
		return true
	}
	r.takeFromBroker(p, last)
	r.updatePlain()
	return false
}

func (r *Repairer) takeFromBroker(p *packet.Current, last []byte) {
	s := &r.streams[packet.Broker]
	s.send(s.whole(last))
	s.streaming = !r.c.Streams[packet.Broker].Decoder.AtBoundary()
	switch {
	case !p.Decoded.Readable() && (p.Faulty() || p.Kind != decode.Publish):
		r.Gap()
	case p.Kind == decode.Connack:
		r.own.lastToBroker = r.c.Elapsed
		r.Advance()
	case !p.HasID || p.Kind == decode.Publish || p.Kind == decode.Pubrel:
	case r.table == nil && r.mode != off:
		r.noteEarly(&item{Event: p.Event})
	default:
		if r.noteAck(&p.Event); r.busy() {
			r.moveQueue()
		}
	}
}

// noteAck takes an ack that goes on to the client.
func (r *Repairer) noteAck(ev *packet.Event) {
	o := &r.own
	switch ev.Kind {
	case decode.Puback, decode.Pubrec:
		o.awaited[ev.Kind-decode.Puback].answered(ev.ID)
	case decode.Pubcomp:
		o.countPubcomp()
	default:
		o.requests = slices.DeleteFunc(o.requests, func(id uint16) bool { return id == ev.ID })
		return
	}
	if r.table == nil {
		return
	}
	m := r.table.SentOn(r.conn, ev.ID)
	if m == nil && ev.Kind == decode.Pubrec && r.owns() {
		m = r.table.ReceivedAgain(r.conn, ev.ID)
	}
	if m == nil {
		r.noteAckOfUnknown(ev)
		return
	}
	if r.answerOf(m, ev.Kind, ev.Code) {
		r.table.Acknowledged(m, r.conn, ev.End, r.c.Now.Wall)
	}
	if m.Copies > 0 {
		r.wakeLaterConn()
		if r.owns() {
			r.wantRelease(m)
		}
	}
}

// noteAckOfUnknown takes an ack for no message that is in flight on this connection.
func (r *Repairer) noteAckOfUnknown(ev *packet.Event) {
	const qos2 = 0b100
	switch {
	case r.mode == off:
	case ev.Kind == decode.Pubcomp && r.owns():
		r.table.CompletedAgain(ev, r.conn, r.c.Now.Wall)
	case ev.Kind != decode.Pubrec || ev.Code >= packet.FirstErrorCode:
	case r.mode == repairs && r.table.Holder(ev.ID) == nil:
		// The broker has something under this identifier, from before a crash perhaps.
		r.add(&packet.Event{Kind: decode.Publish, Flags: qos2, ID: ev.ID}, originals.Publish{Doubtful: true})
		r.answerOf(r.table.Holder(ev.ID), ev.Kind, ev.Code)
	default:
		r.own.pubrecs++
	}
}

// answerOf moves a message on by the broker's ack, and reports whether that has finished it.
func (r *Repairer) answerOf(m *originals.Message, ack decode.Type, code uint8) (finished bool) {
	before := m.Stage
	if finished = m.Answer(ack, code, r.c.Now.Wall); m.Stage == originals.Received && before != m.Stage {
		r.own.pubrecs++
		m.Turn = r.own.pubrecs
	}
	return finished
}

// awaitsEarlierAck reports whether an ack of ours would overtake the broker's for an earlier PUBLISH.
func (o *ownPackets) awaitsEarlierAck() bool { return o.awaited[0].due > 0 || o.awaited[1].due > 0 }

func (o *ownPackets) noteLocal(id uint16, use localID) {
	if o.local == nil {
		o.local = map[uint16]localID{}
	}
	o.local[id] = use
}

// clientTakes notes that an identifier is the broker's business again.
func (o *ownPackets) clientTakes(id uint16) {
	if len(o.local) > 0 {
		delete(o.local, id)
	}
}

// forgetAnswered leaves the PUBRELs of finished exchanges to the broker, which answers any.
func (o *ownPackets) forgetAnswered() {
	maps.DeleteFunc(o.local, func(_ uint16, use localID) bool { return use.exchange == nil || use.exchange.done })
	o.local = maps.Clone(o.local)
}

// backlogged reports whether so much waits for the client that nothing more of ours may.
func (r *Repairer) backlogged() bool {
	return len(r.streams[packet.Broker].output)+len(r.own.acks)*ackBytes >= maxBacklog || len(r.own.detached) >= maxQueuedPackets
}

// takePubrel runs just ahead of a client's PUBREL, and reports whether we answer it in the broker's place.
func (r *Repairer) takePubrel(id uint16) bool {
	o := &r.own
	use := o.local[id]
	x := use.exchange
	finished := x == nil || x.done
	if use.unreleased.Known() {
		use.unreleased = packet.Digest{}
		o.local[id] = use
	}
	if !use.answersPubrel || finished && r.backlogged() {
		if len(o.toRelease) > 0 {
			if m := r.table.SentOn(r.conn, id); m != nil && m.Stage == originals.Received {
				r.sendPubrelsUpTo(m.Turn)
			}
		}
		return false
	}
	if !finished && !x.awaitsFirstAck {
		r.sendPubrelsUpTo(x.turn)
	}
	o.pubcomps = append(o.pubcomps, pendingPubcomp{id: id, exchange: x, after: o.pubrelsSeen, due: r.c.Elapsed + maxWait})
	o.pubrelsSeen++
	return true
}

// notePubrel takes a client's PUBREL that has gone to the broker.
func (r *Repairer) notePubrel(ev *packet.Event) {
	if r.own.pubrelsSeen++; r.table == nil || !r.conn.Answering {
		return
	}
	m := r.table.SentOn(r.conn, ev.ID)
	if m == nil && r.owns() {
		m = r.table.Holder(ev.ID)
	}
	if m == nil || !m.QoS2 {
		return
	}
	// A broker may drop a message that its sender says it does not know.
	if r.noteReleased(m); ev.Code >= packet.FirstErrorCode && m.Stage != originals.Finished {
		m.Doubt()
	}
}

func (o *ownPackets) countPubcomp() {
	if o.pubcompsSent != o.pubrelsSeen {
		o.pubcompsSent++
	}
}

// answerPubrels sends our PUBCOMPs whose turn has come.
func (r *Repairer) answerPubrels() {
	for o := &r.own; len(o.pubcomps) > 0; o.pubcomps = o.pubcomps[1:] {
		p := o.pubcomps[0]
		early, unfinished := int32(p.after-o.pubcompsSent) > 0, p.exchange != nil && !p.exchange.done
		if (early || unfinished) && len(o.pubcomps) <= maxPubcomps && r.conn.Answering && !r.dueOrArm(p.due) {
			return
		}
		if early {
			o.pubcompsSent = p.after
		}
		if o.countPubcomp(); unfinished {
			p.exchange.pubrels = min(p.exchange.pubrels+1, maxWaitingPubrels)
		} else {
			o.acks = append(o.acks, pubcompFor(p.id, p.exchange))
		}
	}
}

// pubcompFor answers a client's PUBREL for a copy, or for the original of an exchange that is done.
func pubcompFor(id uint16, x *exchange) ownAck {
	ack := ownAck{kind: decode.Pubcomp, id: id}
	if x != nil && (x.lost || x.code >= packet.FirstErrorCode) {
		ack.code = reasonIDNotFound
	}
	return ack
}

// answerDetached answers the copies outside the queue, in their order.
func (r *Repairer) answerDetached() {
	for o := &r.own; len(o.detached) > 0; o.detached = o.detached[1:] {
		it := o.detached[0]
		switch x, m := it.copy.restored, it.copy.original; {
		case x != nil && !x.done, x == nil && (m.Stage != originals.Finished || m.Complete() && o.awaitsEarlierAck()):
			return
		case x != nil && x.lost && r.c.Version() == decode.V5:
			r.answer(it, reasonUnspecified)
		case x != nil && !x.lost:
			r.answer(it, x.code)
		case x == nil && m.Complete():
			r.answer(it, 0)
		default:
			r.finishAs(it, Withheld)
		}
	}
}

// HasAcks reports whether NextAck may have one.
func (r *Repairer) HasAcks() bool { return len(r.own.acks) > 0 }

// NextAck puts our next ack in the stream to the client if it fits in now, and returns it to be judged with the
// broker's packets.
func (r *Repairer) NextAck() []byte {
	o, s := &r.own, &r.c.Streams[packet.Broker]
	if s.FramingLost() || s.Disconnected() {
		r.dropAcks()
	}
	if len(o.acks) == 0 || !s.Decoder.AtBoundary() {
		return nil
	}
	ack := o.acks[0]
	if o.acks = o.acks[1:]; len(o.acks) == 0 {
		o.acks = nil
	}
	data := binary.BigEndian.AppendUint16(append(make([]byte, 0, 5), byte(ack.kind)<<4, 2), ack.id)
	if ack.code != 0 && r.c.Version() == decode.V5 {
		data = append(data, ack.code)
		data[1]++
	}
	r.streams[packet.Broker].insert(data)
	if m := ack.of; m != nil {
		r.table.Acknowledged(m, r.conn, s.Offset+uint64(len(data)), r.c.Now.Wall)
		m.Done()
	}
	return data
}

func (r *Repairer) dropAcks() {
	for _, ack := range r.own.acks {
		if ack.of != nil {
			ack.of.Done()
		}
	}
	r.own.acks = nil
}
