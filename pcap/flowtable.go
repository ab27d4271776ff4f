package pcap

import (
	"bytes"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
)

const (
	// linger is how long a connection that has ended waits for segments still under way.
	linger    = int64(2 * time.Second)
	cacheBits = 12
	// maxHoleAge is the longest that TCP waits between two retransmissions.
	maxHoleAge = int64(2 * time.Minute)
	// maxIdle exceeds one and a half times the longest Keep Alive.
	maxIdle = int64(28 * time.Hour)
)

// direction is 0 or 1. Which of them the client sends in is learnt later.
type direction uint8

// flowList orders flows by their latest segment.
type flowList struct {
	oldest, newest *flow
	count          int
}

func (l *flowList) append(f *flow) {
	f.list, f.older, f.newer = l, l.newest, nil
	if l.newest == nil {
		l.oldest = f
	} else {
		l.newest.newer = f
	}
	l.newest = f
	l.count++
}

func (f *flow) unlink() {
	l := f.list
	if l == nil {
		return
	}
	if f.older == nil {
		l.oldest = f.newer
	} else {
		f.older.newer = f.newer
	}
	if f.newer == nil {
		l.newest = f.older
	} else {
		f.newer.older = f.older
	}
	f.list, f.older, f.newer = nil, nil, nil
	l.count--
}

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
	// ending holds the flows that linger, in order.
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

// runDue does what is due between two segments.
func (t *flowTable) runDue(now int64) {
	for len(t.reconnects) > 0 {
		r := t.reconnects[0]
		t.reconnects = t.reconnects[1:]
		r.earlier.supersede(now, r.sameAddress)
	}
	for len(t.ending) > 0 && (t.ending[0].closed || now-t.ending[0].last.time > linger || len(t.ending) > t.limits.OtherFlows) {
		f := t.ending[0]
		t.ending[0], t.ending = nil, t.ending[1:]
		f.close()
	}
	for t.mqtt.count > t.limits.Connections {
		t.tally.omit(connectionsLimit, 1)
		t.remove(t.mqtt.oldest)
	}
	for t.other.count > t.limits.OtherFlows {
		if f := t.other.oldest; !f.closed && !f.ended && !f.isMQTT() && !f.ignored {
			t.tally.omit(otherFlowsLimit, 1)
		}
		t.remove(t.other.oldest)
	}
	// The count keeps the cost for a frame flat, however the timestamps jump.
	if t.sinceSweep++; (now-t.swept > t.timeouts.sweep || now < t.swept-t.timeouts.silence) && t.sinceSweep > t.mqtt.count/8 {
		t.sweep(now)
	}
}

// sweep ends the waiting of the silent connections, and forgets the dead ones.
func (t *flowTable) sweep(now int64) {
	t.swept, t.sinceSweep = now, 0
	for f, next := t.mqtt.oldest, (*flow)(nil); f != nil && now-f.last.time > t.timeouts.silence; f = next {
		next = f.newer
		if now-f.last.time > maxHoleAge {
			f.flush()
		} else {
			f.emit(event{kind: flushEvent, at: f.last})
		}
		dead := now-f.last.time > maxIdle
		if dead || t.timeouts.live {
			f.tickSilent(now - t.timeouts.silence)
		}
		if dead {
			t.remove(f)
		}
	}
}

func (t *flowTable) closeAll() {
	for _, list := range []*flowList{&t.mqtt, &t.other} {
		for list.oldest != nil {
			f := list.oldest
			f.flush()
			f.tickSilent(t.clock.frame)
			t.remove(f)
		}
	}
	t.ending, t.reconnects = nil, nil
}

// reconnect is a flow whose client has connected again, to the same broker address or to another.
type reconnect struct {
	earlier     *flow
	sameAddress bool
}

// allowSweep lets the next sweep that is due run at once. It is for a moment with no traffic.
func (t *flowTable) allowSweep() { t.sinceSweep = t.mqtt.count }

// tickBeforePause runs the timers up to the last frame before a pause in the capture. A flow that has been
// silent since the pause before has none to run.
func (t *flowTable) tickBeforePause(now int64) {
	var first *flow
	for f := t.mqtt.newest; f != nil && f.last.time >= t.clock.maybeMissedUntil; f = f.older {
		first = f
	}
	for f := first; f != nil; f = f.newer {
		f.tickSilent(now)
	}
}
