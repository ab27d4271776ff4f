package ledger

import (
	"math/bits"
	"math/rand/v2"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

const (
	// shortScan is how many messages are cheaper to compare in turn than to look up.
	shortScan = 32
	// latestFirst is how many of the newest messages ContentRepeats tries before it searches.
	latestFirst = 4
	// scansPerLap is how many searches go without an index, each time that the ring fills. So a sender
	// that re-sends now and then never pays for one.
	scansPerLap = 8
)

// keyKind says what a search of the history compares.
type keyKind uint8

const (
	byContent keyKind = iota
	byContentAndID
	// byQoS2ID finds a QoS 2 message by its identifier.
	byQoS2ID
	// byEarlierContent finds the newest message with a content that is not a copy of the very newest.
	byEarlierContent

	keyKindBits = 2
)

type historyKey struct {
	content packet.Digest
	id      uint16
	kind    keyKind
}

func (k *historyKey) matches(s *Settled) bool {
	if k.kind == byQoS2ID {
		return s.ID == k.id && s.Has(QoS2)
	}
	return s.Content == k.content && (k.kind != byContentAndID || s.ID == k.id)
}

// WithContent returns the newest settled message with this content.
func (h *History) WithContent(content packet.Digest) (uint64, *Settled) {
	return h.find(historyKey{kind: byContent, content: content})
}

// WithContentAndID returns the newest settled message with this content and identifier.
func (h *History) WithContentAndID(content packet.Digest, id uint16) (uint64, *Settled) {
	return h.find(historyKey{kind: byContentAndID, content: content, id: id})
}

// WithQoS2ID returns the newest settled QoS 2 message with this identifier.
func (h *History) WithQoS2ID(id uint16) (uint64, *Settled) {
	return h.find(historyKey{kind: byQoS2ID, id: id})
}

// Holds reports whether a message has settled with this content.
func (h *History) Holds(content packet.Digest) bool {
	_, s := h.WithContent(content)
	return s != nil
}

// ContentRepeats reports whether a message other than this one has settled with its content.
func (h *History) ContentRepeats(t *Entry) bool {
	// A sender with a few payloads is answered from here, and never pays for an index.
	for place := h.total; place > h.total-uint64(min(h.count, latestFirst)); place-- {
		if s := h.At(place - 1); s.Content == t.Content && s.Serial != t.Serial {
			return true
		}
	}
	if h.index() == nil {
		_, other := h.scan(func(s *Settled) bool { return s.Content == t.Content && s.Serial != t.Serial })
		return other != nil
	}
	_, newest := h.WithContent(t.Content)
	_, earlier := h.find(historyKey{kind: byEarlierContent, content: t.Content})
	return newest != nil && newest.Serial != t.Serial || earlier != nil
}

func (h *History) find(key historyKey) (uint64, *Settled) {
	index := h.index()
	if index == nil {
		return h.scan(key.matches)
	}
	return index.at(h, *index.slot(h, &key))
}

func (h *History) scan(matches func(*Settled) bool) (uint64, *Settled) {
	for place, s := range h.Latest(int(h.count)) {
		if matches(s) {
			work.Count(int(h.total - place))
			return place, s
		}
	}
	work.Count(int(h.count))
	return 0, nil
}

// index returns the index, up to date, or nil if the next search goes without.
func (h *History) index() *historyIndex {
	index := h.long.get().index
	switch {
	case index != nil:
	case h.count <= shortScan:
		return nil
	case h.scans < scansPerLap:
		h.scans++
		return nil
	default:
		index = new(historyIndex)
		h.long.need().index = index
	}
	index.update(h)
	return index
}

// endLap drops an index that no search has used for a whole lap.
func (h *History) endLap() {
	h.scans = 0
	if index := h.long.get().index; index != nil && index.next < h.Oldest() {
		h.long.need().index = nil
	}
}

// historyIndex is an open hash table from keys to places. It holds no keys, since the messages have
// them, and so takes a fifth of the memory of Go maps. Forgotten messages stay until it is rebuilt.
type historyIndex struct {
	// A slot holds a keyKind, and above it 1 plus a place counted from base. 0 is free.
	slots []uint32
	used  int
	// next is the first place that has not been entered.
	base, next uint64
}

// slotsPerMessage keeps a rebuilt index half free, at three keys for each message.
const slotsPerMessage = 6

// idMixer is secret, so that a sender cannot choose identifiers that collide.
var idMixer = rand.Uint64() | 1

func (x *historyIndex) update(h *History) {
	if x.next < h.Oldest() || x.used+3*int(h.total-x.next) >= len(x.slots)/4*3 || h.total-x.base >= 1<<(31-keyKindBits) {
		if size := 1 << bits.Len(uint(h.count)*slotsPerMessage); size == len(x.slots) {
			clear(x.slots)
		} else {
			x.slots = make([]uint32, size)
		}
		x.used, x.base, x.next = 0, h.Oldest(), h.Oldest()
	}
	for ; x.next < h.total; x.next++ {
		s := h.At(x.next)
		if place, older := x.enter(h, historyKey{kind: byContent, content: s.Content}, x.next); older != nil && older.Serial != s.Serial {
			x.enter(h, historyKey{kind: byEarlierContent, content: s.Content}, place)
		}
		x.enter(h, historyKey{kind: byContentAndID, content: s.Content, id: s.ID}, x.next)
		if s.Has(QoS2) {
			x.enter(h, historyKey{kind: byQoS2ID, id: s.ID}, x.next)
		}
	}
}

// enter points a key at a place, and returns what it pointed at before.
func (x *historyIndex) enter(h *History, key historyKey, place uint64) (uint64, *Settled) {
	slot := x.slot(h, &key)
	before := *slot
	if before == 0 {
		x.used++
	}
	*slot = uint32(place-x.base+1)<<keyKindBits | uint32(key.kind)
	return x.at(h, before)
}

// slot returns the slot of a key, or the free one where it would go.
func (x *historyIndex) slot(h *History, key *historyKey) *uint32 {
	hi, lo := bits.Mul64(key.content.Lo+uint64(key.id)<<keyKindBits+uint64(key.kind)+idMixer, idMixer)
	hi, lo = bits.Mul64(hi^lo, idMixer)
	for i, steps := hi^lo, 1; ; i, steps = i+1, steps+1 {
		slot := &x.slots[i&uint64(len(x.slots)-1)]
		if *slot != 0 {
			if keyKind(*slot&(1<<keyKindBits-1)) != key.kind {
				continue
			}
			if _, s := x.at(h, *slot); s == nil || !key.matches(s) {
				continue
			}
		}
		work.Count(steps)
		return slot
	}
}

func (x *historyIndex) at(h *History, slot uint32) (uint64, *Settled) {
	place := x.base + uint64(slot>>keyKindBits) - 1
	if slot == 0 || place < h.Oldest() {
		return 0, nil
	}
	return place, h.At(place)
}
