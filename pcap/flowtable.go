package pcap

import (
	"bytes"

	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
)

const cacheBits = 12

// direction is 0 or 1. Which of them the client sends in is learnt later.
type direction uint8

// tcpEnv is what all flows share.
type tcpEnv struct {
	tally    *tally
	held     *heldBytes
	clock    *captureClock
	brokers  brokerSet
	limits   Limits
	timeouts timeouts
	// firstLayer makes the stream above a flow, once there is something to give it.
	firstLayer func(tcp *tcpState, transport transport, search *searchBudget, client direction, sawSYN bool) stream
}

// flowTable holds the flows. Those with MQTT are listed apart, so that no flood of others evicts one.
type flowTable struct {
	tcpEnv
	byPath      map[dissect.Path]*flow
	mqtt, other flowList
	// cache saves most lookups in byPath. A collision costs only one more.
	cache [1 << cacheBits]*flow
	// ending holds the flows that have ended and still wait for late segments, oldest first.
	ending []*flow
	// reconnects waits for the end of the segment, so that no flow is changed from within the layers of another.
	reconnects []reconnect
	// swept is when the silent flows were last looked at, and sinceSweep counts the calls since.
	swept      int64
	sinceSweep int
}

// directionOf returns 0 for the path from the higher port.
func directionOf(p *dissect.Path) direction {
	if p.Src.Port > p.Dst.Port || p.Src.Port == p.Dst.Port && bytes.Compare(p.Src.IP[:], p.Dst.IP[:]) >= 0 {
		return 0
	}
	return 1
}

// keyOf returns the path of direction 0.
func keyOf(p *dissect.Path) dissect.Path {
	if directionOf(p) == 0 {
		return *p
	}
	return p.Reverse()
}

// slot returns a flow's place in the cache, by either of its paths.
func (t *flowTable) slot(p *dissect.Path) **flow {
	mixed := (be.Uint32(p.Src.IP[12:]) ^ be.Uint32(p.Dst.IP[12:]) ^ uint32(p.Src.Port^p.Dst.Port)<<16) * 0x9e3779b1
	return &t.cache[mixed>>(32-cacheBits)]
}

func (t *flowTable) find(p *dissect.Path) (*flow, direction) {
	from, slot := directionOf(p), t.slot(p)
	high, low := &p.Src, &p.Dst
	if from == 1 {
		high, low = low, high
	}
	if f := *slot; f == nil || f.key.Src != *high || f.key.Dst != *low {
		*slot = t.byPath[keyOf(p)]
	}
	return *slot, from
}

// touch marks a flow as the most recently heard.
func (t *flowTable) touch(f *flow) {
	list := &t.other
	if f.isMQTT() {
		list = &t.mqtt
	}
	if list.newest != f {
		f.unlink()
		list.append(f)
	}
}

// open starts a flow at its first segment, in place of any that used the same ports. own and peer are
// the sequence numbers at which the two streams start.
func (t *flowTable) open(old *flow, from direction, s *segment, own, peer uint32) *flow {
	f := &flow{tcpState: tcpState{key: keyOf(&s.Path), last: s.at}, table: t, began: s.at.time, search: searchBudget{tally: t.tally}}
	if old != nil {
		f.reused, f.previousSeq = true, [2]uint32{old.half[0].nextSeq(), old.half[1].nextSeq()}
		old.endForPortReuse(from, s)
		t.remove(old)
	}
	if s.SYN {
		f.handshake, f.opener = true, from
		if s.ACK {
			f.opener ^= 1
		}
	}
	f.half[from].setBase(own)
	if s.ACK {
		f.half[from^1].setBase(peer)
	}
	t.byPath[f.key] = f
	t.other.append(f)
	return f
}

func (t *flowTable) remove(f *flow) {
	f.close()
	f.unlink()
	delete(t.byPath, f.key)
	*t.slot(&f.key) = nil
}

// reconnect is a flow whose client has connected again, to the same broker address or to another.
type reconnect struct {
	earlier     *flow
	sameAddress bool
}
