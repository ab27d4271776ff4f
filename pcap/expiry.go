package pcap

import (
	"time"
)

const (
	// linger is how long a connection that has ended waits for segments still under way.
	linger = int64(2 * time.Second)
	// maxHoleAge is the longest that TCP waits between two retransmissions.
	maxHoleAge = int64(2 * time.Minute)
	// maxIdle exceeds one and a half times the longest Keep Alive.
	maxIdle = int64(28 * time.Hour)
)

// runDue does the work between two segments: reconnects, flows that have ended, the limits, and the sweep.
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
	// A sweep may visit every connection. Requiring enough segments between two keeps the cost for each
	// frame constant, however the timestamps jump.
	if t.sinceSweep++; (now-t.swept > t.timeouts.sweep || now < t.swept-t.timeouts.silence) && t.sinceSweep > t.mqtt.count/8 {
		t.sweep(now)
	}
}

// sweep flushes the silent connections, and removes those that no Keep Alive can still hold open.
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
