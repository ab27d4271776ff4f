package repair

import (
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

const (
	// maxPacket is the largest packet that is held whole. A larger one streams through.
	maxPacket = 1 << 20
	// maxPartWait is how long the start of a packet waits for its end.
	maxPartWait = time.Minute
)

// stream is what one side sends, on its way to the other.
type stream struct {
	// cleared counts the leading bytes of this call that pass as they are. It grows only while direct is set.
	cleared int
	direct  bool
	// output follows all that has been cleared.
	output []byte
	// total counts both. ownEnd is where the last bytes end that the sender did not send.
	total, ownEnd uint64
	// edited says that the bytes have differed from the sender's.
	edited bool

	// streaming says that the start of the packet under way has passed, for streamCause. Otherwise it is in held.
	streaming   bool
	streamCause Cause
	held        []byte
	heldSince   time.Duration
	// header is the held packet's, once it is known.
	header *partHeader
}

// partHeader is what is known of a PUBLISH whose payload is still arriving.
type partHeader struct {
	id, alias   uint16
	size        int
	hasID       bool
	mapsAlias   bool
	uniqueTopic bool
}

// pass forwards the next bytes of the call.
func (s *stream) pass(data []byte) {
	if s.total += uint64(len(data)); s.direct {
		s.cleared += len(data)
	} else {
		s.output = append(s.output, data...)
	}
}

// write forwards any other bytes.
func (s *stream) write(data []byte) {
	s.direct = false
	s.pass(data)
}

// insert forwards bytes that the sender did not send.
func (s *stream) insert(data []byte) {
	s.write(data)
	s.ownEnd, s.edited = s.total, true
}

// Begin starts a call with bytes from a side, of which some may have been cleared already.
func (r *Repairer) Begin(from packet.Side, cleared int) {
	s := &r.streams[from]
	s.cleared, s.direct = cleared, len(s.output) == 0
}

// Cleared ends that call, and returns how many of its leading bytes pass as they are.
func (r *Repairer) Cleared(from packet.Side) int {
	s := &r.streams[from]
	s.direct = false
	return s.cleared
}

// HasOutput reports whether Output has bytes for either side.
func (r *Repairer) HasOutput() bool {
	return len(r.streams[packet.Client].output)+len(r.streams[packet.Broker].output) > 0
}

// Output hands over the bytes for a side.
func (r *Repairer) Output(to packet.Side) (data []byte) {
	s := &r.streams[to.Peer()]
	data, s.output = s.output, nil
	return data
}

// DeliveredToBroker turns a count of the bytes that the broker has taken into one of those that the client sent.
// What was never forwarded counts as taken, since the answer must err high.
func (r *Repairer) DeliveredToBroker(written uint64) (sent uint64, known bool) {
	s, offset := &r.streams[packet.Client], r.c.Streams[packet.Client].Offset
	return offset - min(offset, s.total-min(written, s.total)), written >= s.ownEnd
}

// Unread takes bytes that belong to no packet that is read.
func (r *Repairer) Unread(from packet.Side, data []byte) {
	s := &r.streams[from]
	r.plain = false
	if !r.c.Killed() && from == packet.Client {
		r.passAll(NoOriginal)
		r.teachAll()
		r.takeAllIDs()
		r.own.local = nil // any PUBREL may be for these bytes
	}
	r.releasePart(from, NoOriginal)
	s.pass(data)
	s.streaming = true
}

// Part takes bytes that do not end a packet. header is nil until a PUBLISH has come as far as its payload.
func (r *Repairer) Part(from packet.Side, data []byte, header *decode.Packet) {
	s := &r.streams[from]
	if r.plain = false; len(s.held) == 0 && (s.streaming || !r.mayHold(from, data[0])) {
		if s.pass(data); from == packet.Client {
			r.noteSent()
		}
		if s.streaming = !r.c.Streams[from].Decoder.AtBoundary(); !s.streaming {
			s.streamCause = ""
		}
		return
	}
	if len(s.held) == 0 {
		s.heldSince = r.c.Elapsed
	}
	if s.held, s.direct = append(s.held, data...), false; from == packet.Broker {
		return
	}
	if header != nil && s.header == nil {
		s.header = r.readHeader(header)
		if !r.mustHold(s.header, header.Flags) {
			r.releasePart(from, TooLarge)
			return
		}
	}
	if len(s.held) > maxPacket {
		r.passAll(TooLarge)
		return
	}
	r.own.withheld = r.own.withheld || s.header != nil && s.header.uniqueTopic || r.queue.holdsCopy()
}

// mayHold decides by a packet's first byte whether its start must wait.
func (r *Repairer) mayHold(from packet.Side, first byte) bool {
	kind, flags := decode.Type(first>>4), decode.Flags(first&0x0f)
	switch {
	case r.c.Killed():
		return false
	case from == packet.Broker:
		return r.own.awaits(kind)
	case len(r.queue.items) > 0 || len(r.own.exchanges) > 0:
		return true
	case kind == decode.Pubrel:
		return len(r.own.local) > 0
	case kind != decode.Publish:
		return false
	default:
		return len(r.untaught) > 0 || flags.QoS() > 0 && (r.mayHaveOwn() || r.mayHaveOriginals() && (flags.Dup() || r.c.Policy.HasUniqueTopics()))
	}
}

func (r *Repairer) readHeader(d *decode.Packet) *partHeader {
	h := &partHeader{id: d.ID, size: d.Size, hasID: d.Flags.QoS() > 0, alias: aliasOf(d), mapsAlias: len(d.Topic) > 0}
	// The topic behind an alias is resolved only at the packet's end.
	h.uniqueTopic = h.hasID && r.c.Policy.HasUniqueTopics() && (len(d.Topic) == 0 || r.c.Policy.IsUnique(d.Topic))
	return h
}

// mustHold decides again by the header of a PUBLISH.
func (r *Repairer) mustHold(h *partHeader, flags decode.Flags) bool {
	return len(r.queue.items) > 0 || h.hasID && r.own.exchanges[h.id] != nil ||
		h.hasID && h.size <= maxPacket && (r.mayHaveOwn() || r.mayHaveOriginals() && (flags.Dup() || h.uniqueTopic))
}

// checkHeldPart is the timer for the start of a client's packet.
func (r *Repairer) checkHeldPart() {
	s := &r.streams[packet.Client]
	// The wait of those in the queue ends sooner.
	if len(s.held) == 0 || len(r.queue.items) > 0 || r.awaitsHeader() {
		return
	}
	limit := s.heldSince + maxPartWait
	if s.header == nil || !s.header.uniqueTopic {
		limit = min(limit, r.brokerNeedsSignOfLife())
	}
	if r.dueOrArm(limit) {
		r.releasePart(packet.Client, Timeout)
	}
}

// awaitsHeader reports whether the client's packet under way may have to change, or to wait for its identifier.
func (r *Repairer) awaitsHeader() bool {
	return r.streams[packet.Client].header == nil && (len(r.untaught) > 0 || len(r.own.exchanges) > 0)
}

// releasePart lets the packet under way stream through. Nothing may be queued ahead of it.
func (r *Repairer) releasePart(from packet.Side, cause Cause) {
	s := &r.streams[from]
	held, h := s.held, s.header
	if s.held, s.header = nil, nil; len(held) == 0 {
		return
	}
	if h != nil {
		if h.hasID {
			r.takeID(h.id, packet.Digest{})
		}
		held = r.teachAlias(held, h.size, h.alias, h.mapsAlias)
	} else if from == packet.Client && !r.draining && decode.Type(held[0]>>4) == decode.Publish {
		r.teachAll()
		r.takeAllIDs()
	}
	if s.write(held); from == packet.Client {
		r.noteSent()
	}
	s.streaming, s.streamCause = true, cause
}

// whole returns the bytes of a packet that has just ended, and whether they are still the caller's.
func (s *stream) whole(last []byte) (data []byte, borrowed bool) {
	if len(s.held) == 0 {
		return last, true
	}
	data, s.held, s.header = s.held, nil, nil
	return append(data, last...), false
}

// send forwards what whole has returned.
func (s *stream) send(data []byte, borrowed bool) {
	switch {
	case borrowed:
		s.pass(data)
	case len(s.output) == 0:
		s.output, s.direct, s.total = data, false, s.total+uint64(len(data))
	default:
		s.write(data)
	}
}
