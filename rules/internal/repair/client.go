package repair

import (
	"bytes"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/originals"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file takes each of the client's packets to the broker, and enters it in the table.

// item is a client's packet.
type item struct {
	packet.Event
	data []byte
	// borrowed says that data is the caller's, and passed that it has gone to the broker already, for passCause.
	borrowed, passed bool
	passCause        Cause
	// passes says that it is a copy that cannot be repaired.
	passes            bool
	size, queuedBytes int
	since             time.Duration
	expiry            uint32
	alias             uint16
	mapsAlias         bool
	// inOrder says that nothing may overtake it in the queue.
	inOrder bool
	copy    *possibleCopy
}

func (it *item) isCopy() bool { return it.copy != nil && it.copy.known }

// StartPacket takes a client's packet before it is judged.
func (r *Repairer) StartPacket(p *packet.Current) {
	if r.reading = true; !r.plain && p.Unique {
		p.Unique = r.stillUnique(&p.Event)
	}
}

// FromClient takes it afterwards, with its bytes in this call. A plain one leaves nothing to Advance.
func (r *Repairer) FromClient(p *packet.Current, last []byte) (plain bool) {
	if r.reading = false; r.plain && !r.c.Killed() && p.Decoded.Readable() && r.notePlain(p) {
		r.streams[packet.Client].pass(last)
		r.own.lastToBroker = r.c.Elapsed
		return true
	}
	r.takePacket(p, last)
	r.updatePlain()
	return false
}

// Plain reports whether nothing is under way that concerns the next packet, unless that is a copy.
func (r *Repairer) Plain() bool { return r.plain }

// Idle reports whether Advance would find nothing to do.
func (r *Repairer) Idle() bool {
	return r.plain && r.due == state.Never && !r.HasAcks() && !r.HasFindings() && r.owns() && r.mode == r.wantedMode() && !r.c.Killed() && !r.c.Ended()
}

// updatePlain runs after all that can change what plain stands for.
func (r *Repairer) updatePlain() {
	client, broker := &r.streams[packet.Client], &r.streams[packet.Broker]
	r.plain = r.table != nil && r.mode != off && !r.busy() && len(r.untaught)+r.own.pings == 0 && r.conn.Answering && r.owns() &&
		!r.table.MayHaveOwn() && !r.table.AnyRepeats() && !client.streaming && !broker.streaming && len(broker.held) == 0
}

// notePlain is the short way for most packets. For any other it does nothing, and reports false.
func (r *Repairer) notePlain(p *packet.Current) bool {
	switch {
	case p.Kind != decode.Publish:
		return p.Kind == decode.Puback || p.Kind == decode.Pubrec || p.Kind == decode.Pubcomp || p.Kind == decode.Pingreq
	case !p.HasID:
		r.noteQoS0(&p.Event)
		return true
	case p.Flags.Dup() || p.Expires || p.ID == 0 || r.verdict != nil || !p.Content.Known() || !r.table.AddPlain(&p.Event, r.conn, r.c.Now.Wall):
		return false
	}
	r.own.clientTakes(p.ID)
	r.own.awaited[p.Flags.QoS()>>1] = awaitedAcks{p.ID, 1}
	return true
}

func (r *Repairer) takePacket(p *packet.Current, last []byte) {
	s := &r.streams[packet.Client]
	if r.c.Killed() {
		r.reportVerdict(&p.Event)
		return
	}
	if !p.Decoded.Readable() || p.Kind == decode.Connect {
		r.Gap()
		r.Unread(packet.Client, last)
		r.reportVerdict(&p.Event)
		s.streaming, s.streamCause = !r.c.Streams[packet.Client].Decoder.AtBoundary(), ""
		return
	}
	it := item{Event: p.Event, size: p.Decoded.Size, since: r.c.Elapsed, passed: s.streaming, passCause: s.streamCause}
	it.data, it.borrowed = s.whole(last)
	s.streaming, s.streamCause = false, ""
	if p.Kind == decode.Publish && !p.Decoded.Properties.Empty() {
		it.expiry, it.alias, it.mapsAlias = p.Decoded.Properties.Number(decode.MessageExpiry, 0), aliasOf(&p.Decoded), len(p.Decoded.Topic) > 0
	}
	r.submit(&it)
}

func (r *Repairer) submit(it *item) {
	r.openCopy(it)
	if r.table != nil {
		r.classifyOnArrival(it)
	}
	q := &r.queue
	if it.passed || !r.mustQueue(it) {
		r.forward(it)
		r.moveQueue()
		return
	}
	kept := new(*it)
	if kept.Event = it.Clone(); it.borrowed {
		kept.data, kept.borrowed = bytes.Clone(it.data), false
	}
	if it.mapsAlias && it.alias != 0 {
		kept.Topic = bytes.Clone(it.Topic)
	}
	r.streams[packet.Client].direct = false
	kept.inOrder = it.Kind == decode.Disconnect || r.undecided(it) && !it.Unique
	q.push(kept)
	r.own.withheld = r.own.withheld || it.Unique || q.items[0].isCopy() || len(r.own.exchanges) > 0
	switch {
	case it.Kind == decode.Disconnect:
		r.Drain()
	case q.bytes > maxQueuedBytes || len(q.items) > maxQueuedPackets:
		r.passAll(Memory)
	default:
		r.moveQueue()
	}
}

// forward gives the broker a packet that is no copy, or one that cannot be repaired.
func (r *Repairer) forward(it *item) {
	s := &r.streams[packet.Client]
	if it.Kind == decode.Pubrel && !it.passed && r.takePubrel(it.ID) {
		s.direct, s.edited, r.own.withheld = false, true, true
		return
	}
	if !it.passed {
		r.prepare(it)
	} else if usesID(it) {
		r.own.clientTakes(it.ID)
	}
	s.send(it.data, it.borrowed)
	r.noteSent()
	r.notePassed(it)
	r.own.closed = r.own.closed || it.Kind == decode.Disconnect
}

func usesID(it *item) bool {
	return it.HasID && (it.Kind == decode.Publish || it.Kind == decode.Subscribe || it.Kind == decode.Unsubscribe)
}

// prepare sends what must go ahead of a packet, and makes the changes to it that earlier repairs call for.
func (r *Repairer) prepare(it *item) {
	// To the broker it is a first send, or else a retry of an exchange that we have finished, which MQTT 5 forbids.
	_, newToBroker := r.own.local[it.ID]
	if usesID(it) {
		r.takeID(it.ID, it.Content)
	}
	if it.Kind != decode.Publish {
		return
	}
	data := r.teachAlias(it.data, len(it.data), it.alias, it.mapsAlias)
	if newToBroker && it.Dup() {
		data = slices.Clone(data)
		data[0] &^= dupBit
	}
	if &data[0] != &it.data[0] {
		it.data, it.borrowed = data[:len(data):len(data)], false
	}
}

// notePassed enters a packet that has gone to the broker in the table, and ends its case.
func (r *Repairer) notePassed(it *item) {
	switch {
	case it.Kind == decode.Disconnect && r.table != nil && !r.own.closed:
		r.table.NoteDisconnect(r.conn)
	case !it.HasID || it.Kind != decode.Pubrel && !usesID(it):
	case r.table == nil && r.mode != off:
		r.noteEarly(it)
	case it.Kind == decode.Pubrel:
		r.notePubrel(&it.Event)
	case it.Kind != decode.Publish:
		r.own.noteRequest(it.ID)
	case r.mode == marks && it.isCopy() && r.mark(it.copy):
		r.finish(it, "")
	default:
		r.finish(it, it.passCause)
		r.notePublish(&it.Event, it.expiry)
	}
}

func (r *Repairer) notePublish(ev *packet.Event, expiry uint32) {
	if r.mode != off && r.conn.Answering {
		r.own.awaited[ev.QoS()-1] = awaitedAcks{ev.ID, r.add(ev, originals.Publish{Expiry: expiry, Doubtful: !r.owns() || ev.ID == 0})}
	}
}

func (r *Repairer) add(ev *packet.Event, p originals.Publish) (acksDue uint8) {
	p.Conn = r.conn
	return r.table.Add(ev, p, r.c.Now.Wall, r.c.Budget().Limits.History)
}

// knownTable is the table, or ahead of CONNACK the one that this connection may get. It may be nil.
func (r *Repairer) knownTable() *originals.Table {
	if r.table == nil && r.c.Phase() != state.Refused {
		return r.c.KnownOriginals()
	}
	return r.table
}

func (r *Repairer) mayHaveOriginals() bool {
	t := r.knownTable()
	return r.mode == repairs && (t != nil && t.Len() > 0 || r.table == nil && (r.c.UsesStore() || len(r.early) > 0))
}

func (r *Repairer) mayHaveOwn() bool {
	t := r.knownTable()
	return r.mode == repairs && t != nil && t.MayHaveOwn()
}
