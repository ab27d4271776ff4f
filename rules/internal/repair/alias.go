package repair

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/budget"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// A copy that the broker never gets may have mapped a Topic Alias. The next packet that uses it then carries the topic.

// maxUntaughtBytes bounds what is kept for that. Beyond it, a copy that maps an alias passes.
const maxUntaughtBytes = 2 * maxPacket

// maxRemaining is the largest Remaining Length.
const maxRemaining = 1<<28 - 1

type untaughtAlias struct {
	topic []byte
	// copy is kept for a next packet that cannot be read, or has no room for the topic.
	copy []byte
}

func (u *untaughtAlias) memory() int { return cap(u.topic) + cap(u.copy) + 2*budget.MapEntryBytes }

func aliasOf(d *decode.Packet) uint16 { return uint16(d.Properties.Number(decode.TopicAlias, 0)) }

// headerBytes is the size of the fixed header of a packet that could be read.
func headerBytes(data []byte) int {
	_, width := binary.Uvarint(data[1:])
	return 1 + width
}

func (r *Repairer) maxPacket() int { return int(min(r.c.Negotiated().MaxPacket(packet.Client), 1<<30)) }

func (r *Repairer) untaughtBy(it *item) *untaughtAlias {
	if !it.mapsAlias || it.alias == 0 {
		return nil
	}
	return &untaughtAlias{topic: it.Topic, copy: it.data}
}

func (r *Repairer) mayKeepAlias(it *item) bool {
	u := r.untaughtBy(it)
	return u == nil || r.untaughtBytes+u.memory() <= maxUntaughtBytes
}

// noteUntaught takes a copy that is withheld.
func (r *Repairer) noteUntaught(it *item) {
	if u := r.untaughtBy(it); u != nil {
		if r.takeUntaught(it.alias); r.untaught == nil {
			r.untaught = map[uint16]*untaughtAlias{}
		}
		r.untaught[it.alias], r.untaughtBytes = u, r.untaughtBytes+u.memory()
	}
}

func (r *Repairer) takeUntaught(alias uint16) *untaughtAlias {
	u := r.untaught[alias]
	if u != nil {
		delete(r.untaught, alias)
		r.untaughtBytes -= u.memory()
	}
	return u
}

// teachAll maps every such alias now, ahead of bytes that we cannot read or change.
func (r *Repairer) teachAll() {
	if r.streams[packet.Client].streaming || !r.maySend() {
		return
	}
	for _, alias := range slices.Sorted(maps.Keys(r.untaught)) {
		r.sendAtQoS0(r.takeUntaught(alias).copy)
	}
}

// teachAlias runs just ahead of a PUBLISH of size bytes, whose header is in data. It returns what to send for data.
func (r *Repairer) teachAlias(data []byte, size int, alias uint16, mapsAlias bool) []byte {
	u := r.takeUntaught(alias)
	if u == nil || mapsAlias {
		return data
	}
	header := headerBytes(data)
	remaining := size - header + len(u.topic)
	taught := binary.AppendUvarint([]byte{data[0]}, uint64(remaining))
	if limit := r.maxPacket(); remaining > maxRemaining || limit != 0 && len(taught)+remaining > limit {
		r.sendAtQoS0(u.copy)
		return data
	}
	taught = append(binary.BigEndian.AppendUint16(taught, uint16(len(u.topic))), u.topic...)
	s := &r.streams[packet.Client]
	s.ownEnd, s.edited = s.total+uint64(len(taught)), true
	return append(taught, data[header+2:]...)
}

// sendAtQoS0 lets a copy map its alias after all. That costs a duplicate, and needs no identifier. It is not
// retained, since a newer message may be.
func (r *Repairer) sendAtQoS0(publish []byte) {
	body := publish[headerBytes(publish):]
	idAt := 2 + int(binary.BigEndian.Uint16(body))
	data := binary.AppendUvarint([]byte{byte(decode.Publish) << 4}, uint64(len(body)-2))
	r.send(append(append(data, body[:idAt]...), body[idAt+2:]...))
	r.stats.countCause(TooLarge)
}
