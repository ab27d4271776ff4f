package repair

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// This file sends packets of our own to the broker, and keeps their answers from the client.

const (
	// orderWait is how long a PUBREL of ours waits for those that should go ahead of it.
	orderWait = time.Second
	// maxRequests bounds the identifiers that are remembered of SUBSCRIBEs and UNSUBSCRIBEs with no answer.
	maxRequests = 256

	dupBit      = 0b1000
	pubrelFlags = 0b0010
)

// exchange is one with the broker that the proxy finishes, under the identifier of an original.
type exchange struct {
	// original is in use until the exchange is done.
	original *originals.Message
	id       uint16
	// awaitsFirstAck says that we have sent its PUBLISH, and restored that we did so at all.
	awaitsFirstAck, restored bool
	released, done           bool
	// code is that of the first ack, and lost says that PUBCOMP had an error.
	code uint8
	lost bool
	// pubrels counts those from the client that have lost their turn, and still wait for its end.
	pubrels int
	turn    uint32
	due     time.Duration
}

// ownPackets is what the proxy has sent or must still send, to either side.
type ownPackets struct {
	exchanges map[uint16]*exchange
	// toRelease is in the order of the PUBRECs. pubrecs counts those, and lastReleased is the turn of the latest
	// that has had its PUBREL.
	toRelease             []*exchange
	pubrecs, lastReleased uint32
	// requests lists the identifiers of the client's that await SUBACK or UNSUBACK.
	requests []uint16
	// closed says that nothing more may be sent to the broker.
	closed bool

	// pings counts our PINGREQs with no answer. withheld says that the broker has missed a sign of life since lastToBroker.
	pings        int
	withheld     bool
	lastToBroker time.Duration

	// acks wait for the end of the broker's packet.
	acks []ownAck
	// awaited is for the client's latest PUBLISH at QoS 1 and 2.
	awaited [2]awaitedAcks
	// local holds the identifiers whose last use by the client or by us the other has not seen.
	local map[uint16]localID
	// pubcomps wait for those ahead of them. pubrelsSeen counts the client's PUBRELs, and pubcompsSent their answers.
	pubcomps                  []pendingPubcomp
	pubrelsSeen, pubcompsSent uint32
	// detached holds the copies that wait outside the queue.
	detached []*item
}

type awaitedAcks struct {
	id  uint16
	due uint8
}

func (a *awaitedAcks) answered(id uint16) {
	if a.id == id && a.due > 0 {
		a.due--
	}
}

// localID says whether we answer the client's PUBREL under it: at once, or at the end of an exchange.
type localID struct {
	answersPubrel bool
	exchange      *exchange
	// unreleased is the content of a copy that has had our PUBREC, and no PUBREL.
	unreleased packet.Digest
}

func (o *ownPackets) busy() bool {
	return o.withheld || len(o.exchanges)+len(o.pubcomps)+len(o.detached) > 0
}

// awaits reports whether a packet of this type from the broker may be an answer to one of ours.
func (o *ownPackets) awaits(kind decode.Type) bool {
	if kind == decode.Pingresp {
		return o.pings > 0
	}
	return len(o.exchanges) > 0 && (kind == decode.Puback || kind == decode.Pubrec || kind == decode.Pubcomp)
}

func (o *ownPackets) noteRequest(id uint16) {
	o.requests = append(o.requests[max(0, len(o.requests)+1-maxRequests):], id)
}

func (o *ownPackets) detach(it *item) {
	kept := *it
	kept.data, kept.Topic = nil, nil
	o.detached = append(o.detached, &kept)
}

func (r *Repairer) maySend() bool { return !r.own.closed && !r.c.Streams[packet.Broker].Ended() }

func (r *Repairer) send(data []byte) {
	r.streams[packet.Client].insert(data)
	r.noteSent()
}

func (r *Repairer) startExchange(m *originals.Message) *exchange {
	x := &exchange{original: m, id: m.ID}
	m.Use()
	if r.own.exchanges == nil {
		r.own.exchanges = map[uint16]*exchange{}
	}
	r.own.exchanges[m.ID] = x
	// The client may finish the original too, unless it has used the identifier for a copy.
	if old := r.own.local[m.ID]; !old.answersPubrel || old.exchange != nil || m.Conn == r.conn {
		r.own.noteLocal(m.ID, localID{answersPubrel: m.QoS2, exchange: x})
	}
	r.table.Own(m)
	return x
}

// restore sends a copy under the identifier of its original, once that is free.
func (r *Repairer) restore(it *item) {
	m := it.copy.original
	if !r.maySend() || !r.owns() || r.own.exchanges[m.ID] != nil || slices.Contains(r.own.requests, m.ID) {
		return
	}
	data := slices.Clone(r.teachAlias(it.data, len(it.data), it.alias, it.mapsAlias))
	data[0] |= dupBit
	body := data[headerBytes(data):]
	binary.BigEndian.PutUint16(body[2+binary.BigEndian.Uint16(body):], m.ID)
	r.send(data)
	x := r.startExchange(m)
	x.awaitsFirstAck, x.restored, it.copy.restored = true, true, x
	r.table.Restore(m, r.conn, r.c.Now.Wall)
}

// wantRelease takes a message that a copy waits for, and sees to its PUBREL once it has had its PUBREC here.
func (r *Repairer) wantRelease(m *originals.Message) {
	if m.Stage == originals.Received && m.Conn == r.conn && m.Flaw == originals.NoFlaw && r.own.exchanges[m.ID] == nil && r.maySend() {
		r.queueRelease(r.startExchange(m))
	}
}

func (r *Repairer) queueRelease(x *exchange) {
	o := &r.own
	x.turn, x.due = x.original.Turn, r.c.Elapsed+orderWait-time.Duration(max(0, r.c.Now.Wall-x.original.At))
	i, _ := slices.BinarySearchFunc(o.toRelease, x, func(a, b *exchange) int { return cmp.Compare(int32(a.turn-b.turn), 0) })
	o.toRelease = slices.Insert(o.toRelease, i, x)
}

// sendPubrels keeps to the order of the PUBRECs, for as long as the client may still release an earlier message.
func (r *Repairer) sendPubrels(all bool) {
	for o := &r.own; len(o.toRelease) > 0; o.toRelease = o.toRelease[1:] {
		x := o.toRelease[0]
		if !all && !x.released && int32(x.turn-o.lastReleased) > 1 && !r.dueOrArm(x.due) {
			return
		}
		r.release(x)
	}
}

// sendPubrelsUpTo is for a client's PUBREL, which those of earlier messages must precede.
func (r *Repairer) sendPubrelsUpTo(turn uint32) {
	for o := &r.own; len(o.toRelease) > 0 && int32(turn-o.toRelease[0].turn) >= 0; o.toRelease = o.toRelease[1:] {
		r.release(o.toRelease[0])
	}
}

func (r *Repairer) release(x *exchange) {
	if x.released || x.done || !r.maySend() {
		return
	}
	x.released = true
	r.send(binary.BigEndian.AppendUint16([]byte{byte(decode.Pubrel)<<4 | pubrelFlags, 2}, x.id))
	r.noteReleased(x.original)
}

func (r *Repairer) noteReleased(m *originals.Message) {
	if m.Stage == originals.Received && m.Conn == r.conn && int32(m.Turn-r.own.lastReleased) > 0 {
		r.own.lastReleased = m.Turn
	}
	if m.Stage != originals.Finished {
		m.Release(r.conn, r.c.Now.Wall)
	}
}

// ownHolder returns the message that an exchange of ours has left at the broker under an identifier, if that has
// other content.
func (r *Repairer) ownHolder(id uint16, content packet.Digest) *originals.Message {
	if r.table == nil || r.mode != repairs || !r.table.MayHaveOwn() || !r.owns() {
		return nil
	}
	if m := r.table.Holder(id); m != nil && m.Own && m.QoS2 && m.Stage != originals.Finished && m.Content != content {
		return m
	}
	return nil
}

// idBusy reports whether a client's packet must wait for an exchange of ours under its identifier.
func (r *Repairer) idBusy(it *item) bool {
	return usesID(it) && (r.own.exchanges[it.ID] != nil || it.Kind == decode.Publish && r.ownHolder(it.ID, it.Content) != nil)
}

// freeID ends an exchange of ours that an earlier connection has left, so that the broker does not take the
// client's next message under its identifier for a duplicate.
func (r *Repairer) freeID(id uint16) {
	if r.own.exchanges[id] != nil || !r.maySend() {
		return
	}
	if m := r.ownHolder(id, packet.Digest{}); m != nil {
		m.Doubt()
		r.release(r.startExchange(m))
	}
}

// takeID runs just ahead of a client's packet that takes an identifier, and cannot wait for it any longer.
func (r *Repairer) takeID(id uint16, content packet.Digest) {
	if r.ownHolder(id, content) != nil {
		r.freeID(id)
	}
	if x := r.own.exchanges[id]; x != nil {
		if x.restored = false; x.original.QoS2 {
			r.release(x)
		}
	}
	r.own.clientTakes(id)
}

// takeAllIDs is takeID for a packet whose identifier is not known.
func (r *Repairer) takeAllIDs() {
	if r.streams[packet.Client].streaming {
		return
	}
	ids := slices.Collect(maps.Keys(r.own.exchanges))
	if r.table != nil && r.table.MayHaveOwn() {
		ids = append(ids, r.table.OwnIDs()...)
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		r.takeID(id, packet.Digest{})
	}
}

// Keeps takes a packet from the broker before it is judged, and reports whether it answers one of ours. The client
// then never gets it.
func (r *Repairer) Keeps(d *decode.Packet) bool { return !r.plain && r.keeps(d) }

func (r *Repairer) keeps(d *decode.Packet) bool {
	o, s := &r.own, &r.streams[packet.Broker]
	if !o.awaits(d.Type) || s.streaming || !d.Readable() {
		return false
	}
	if d.Type == decode.Pingresp {
		o.pings--
	} else if x := o.exchanges[d.ID]; x == nil || !r.takeAnswer(x, d.Type, d.ReasonCode) {
		return false
	}
	s.held, s.direct, s.edited = nil, false, true
	r.moveQueue()
	return true
}

func (r *Repairer) takeAnswer(x *exchange, ack decode.Type, code uint8) (ours bool) {
	m := x.original
	switch {
	case ack == decode.Pubcomp && x.released:
		m.Answer(ack, code, r.c.Now.Wall)
		x.lost = code != 0 && x.code == 0 || x.awaitsFirstAck
		r.endExchange(x)
	case ack == decode.Pubcomp || m.QoS2 != (ack == decode.Pubrec):
		return false
	case x.awaitsFirstAck:
		x.awaitsFirstAck, x.code = false, code
		if r.answerOf(m, ack, code); x.released {
			break
		}
		if ack == decode.Pubrec && code < packet.FirstErrorCode {
			r.queueRelease(x)
		} else {
			r.endExchange(x)
		}
	default:
		return x.restored // a broker may repeat its PUBREC after a reconnect
	}
	r.wakeLaterConn()
	return true
}

func (r *Repairer) endExchange(x *exchange) {
	o := &r.own
	x.original.Done()
	x.done, x.original = true, nil
	if delete(o.exchanges, x.id); len(o.exchanges) == 0 {
		o.exchanges = nil
	}
	for ; x.pubrels > 0; x.pubrels-- {
		r.own.acks = append(r.own.acks, pubcompFor(x.id, x))
	}
}

// dropOwnPackets lets go of the originals. An exchange that is under way goes on with a message of its own.
func (r *Repairer) dropOwnPackets() {
	for _, x := range r.own.exchanges {
		x.original.Done()
		x.original = &originals.Message{Conn: new(originals.Conn), ID: x.id, QoS2: x.original.QoS2}
		x.original.Use()
	}
	r.dropAcks()
}
