package dissect

import (
	"bytes"
	"container/list"
	"slices"
	"time"

	"github.com/google/gopacket/layers"
)

const (
	maxDatagrams     = 4096
	maxFragmentBytes = 4 << 20
	maxFragments     = 256
	// maxDatagram is what an IP length can state. With overlaps, a datagram may hold twice that.
	maxDatagram = 1 << 16
	// fragmentOverhead is what holding a fragment costs beside its bytes.
	fragmentOverhead = 64
	fragmentLifetime = int64(30 * time.Second)
	// A whole datagram is remembered this long, to know the copies that a mirror port makes.
	echoLifetime = int64(100 * time.Millisecond)
)

type datagramKey struct {
	src, dst [16]byte
	id       uint32
	protocol layers.IPProtocol
}

type fragment struct {
	offset int
	data   []byte
}

type datagram struct {
	key    datagramKey
	began  int64
	pieces []fragment
	// size is 0 until the last fragment has come.
	size, held int
	whole      bool
}

// fragments reassembles IPv4 and IPv6 datagrams. The zero value is ready to use.
type fragments struct {
	byKey map[datagramKey]*list.Element
	byAge list.List
	held  int
	// abandoned counts the datagrams that never became whole.
	abandoned uint64
}

// add takes a fragment, and returns the datagram's payload if that completes it.
func (f *fragments) add(key datagramKey, now int64, offset int, more bool, data []byte) []byte {
	f.expire(now)
	d := f.datagramFor(key, now, fragment{offset, data})
	at, repeated := slices.BinarySearchFunc(d.pieces, offset, func(p fragment, offset int) int { return p.offset - offset })
	size := len(data) + fragmentOverhead
	full := len(d.pieces) == maxFragments || offset+len(data) > maxDatagram || d.held+size > 2*maxDatagram+maxFragments*fragmentOverhead
	if d.whole || full || repeated && len(d.pieces[at].data) >= len(data) {
		return nil
	}
	d.pieces = slices.Insert(d.pieces, at, fragment{offset, bytes.Clone(data)})
	d.held, f.held = d.held+size, f.held+size
	if !more {
		d.size = offset + len(data)
	}
	return d.join()
}

// datagramFor starts anew if the piece shows that its identifier has come round again.
func (f *fragments) datagramFor(key datagramKey, now int64, piece fragment) *datagram {
	if element := f.byKey[key]; element != nil {
		d := element.Value.(*datagram)
		if stale := d.whole && now-d.began > echoLifetime; !stale && !slices.ContainsFunc(d.pieces, piece.contradicts) {
			return d
		}
		f.remove(element)
	}
	if f.byKey == nil {
		f.byKey = map[datagramKey]*list.Element{}
	}
	d := &datagram{key: key, began: now}
	f.byKey[key] = f.byAge.PushBack(d)
	return d
}

func (p fragment) contradicts(other fragment) bool {
	start, end := max(p.offset, other.offset), min(p.offset+len(p.data), other.offset+len(other.data))
	return start < end && !bytes.Equal(p.data[start-p.offset:end-p.offset], other.data[start-other.offset:end-other.offset])
}

func (d *datagram) join() []byte {
	reach := 0
	for _, piece := range d.pieces {
		if piece.offset > reach {
			return nil
		}
		reach = max(reach, piece.offset+len(piece.data))
	}
	if d.size == 0 || reach < d.size {
		return nil
	}
	payload := make([]byte, reach)
	for _, piece := range d.pieces {
		copy(payload[piece.offset:], piece.data)
	}
	d.whole = true
	return payload[:d.size]
}

func (f *fragments) expire(now int64) {
	for oldest := f.byAge.Front(); oldest != nil; oldest = f.byAge.Front() {
		age := now - oldest.Value.(*datagram).began
		if age < fragmentLifetime && f.byAge.Len() < maxDatagrams && f.held < maxFragmentBytes {
			return
		}
		f.remove(oldest)
	}
}

func (f *fragments) remove(element *list.Element) {
	d := f.byAge.Remove(element).(*datagram)
	delete(f.byKey, d.key)
	if f.held -= d.held; !d.whole {
		f.abandoned++
	}
}

func (f *fragments) clear() {
	for f.byAge.Len() > 0 {
		f.remove(f.byAge.Front())
	}
}
