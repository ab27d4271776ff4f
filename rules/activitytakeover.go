package rules

import (
	"cmp"
	"net/netip"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/rules/internal/join"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file tells a takeover from any other close by the broker. A broker may drop the old connection before it
// answers the new, and a CONNECT that it refuses takes nothing over. So the Close waits for that answer.

// takeoverGrace is how long a broker may take to drop the connection that has lost.
const takeoverGrace = 5 * time.Second

// challengers are the connections that have asked for one connection's client identifier. They share this
// with it, and it outlasts that connection. Its lock is taken after theirs.
type challengers struct {
	mu         sync.Mutex
	unanswered int32
	// latest is the address of the one that asked last, or that was accepted.
	latest netip.AddrPort
	// acceptedAt is in Unix nanoseconds, and 0 until one is accepted.
	acceptedAt int64
	// close waits for an answer, to be told to watcher.
	close   *Activity
	watcher Watcher
}

// owner returns the accepted connection that has the session, if it is another. The session's lock guards it.
func (c *Conn) owner() *Conn {
	if c.mqtt.Session == nil {
		return nil
	}
	member := join.OwnerOf(c.mqtt.Session)
	if member == nil || member == &c.mqtt.Member {
		return nil
	}
	h, _ := member.Host().(*host)
	return (*Conn)(h)
}

// challengeOwner runs at CONNECT.
func (c *Conn) challengeOwner(o *observed) {
	owner := c.owner()
	if owner == nil || c.mqtt.Killed() {
		return
	}
	theirs := owner.observed()
	if theirs == nil || theirs.end.Reason != 0 || theirs.closed {
		return
	}
	if theirs.challengers == nil {
		theirs.challengers = new(challengers)
	}
	all := theirs.challengers
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.unanswered++; all.acceptedAt == 0 {
		all.latest = state.PlainAddr(c.mqtt.ClientAddr)
	}
	o.challenged = all
}

// settleChallenge takes the answer to this connection's CONNECT, and tells of a Close that has waited for it.
func (c *Conn) settleChallenge(o *observed, accepted bool) {
	all := o.challenged
	if all == nil {
		return
	}
	o.challenged = nil
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.unanswered--; accepted {
		all.latest, all.acceptedAt = state.PlainAddr(c.mqtt.ClientAddr), c.mqtt.Now.Wall
	}
	if a := all.close; a != nil && (accepted || all.unanswered == 0) {
		if all.close = nil; accepted {
			a.Close.Reason, a.Close.TakenBy = ReasonTakenOver, all.latest
		}
		all.watcher.Activity(*a)
	}
}

// askChallengers completes a Close by the broker with what they show. It reports whether they have taken it,
// to tell once one has its answer.
func (o *observed) askChallengers(a *Activity) (waits bool) {
	all, e := o.challengers, a.Close
	if all == nil || o.watcher == nil || e.Reason != ReasonTakenOver && !o.end.guessed {
		return false
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	switch {
	case e.Reason == ReasonTakenOver || all.acceptedAt != 0 && withinGrace(a.Time.UnixNano(), all.acceptedAt):
		e.Reason, e.TakenBy = ReasonTakenOver, cmp.Or(e.TakenBy, all.latest)
	case all.unanswered > 0:
		all.close, all.watcher = a, o.watcher
		for i, w := range o.packetWatchers {
			o.packetWatchers[i] = lockedWatcher{w, &all.mu}
		}
		return true
	}
	return false
}

// lockedWatcher keeps late packets from overlapping a Close that another connection tells.
type lockedWatcher struct {
	PacketWatcher
	mu *sync.Mutex
}

func (w lockedWatcher) Packet(p Packet) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.PacketWatcher.Packet(p)
}

func withinGrace(wall, since int64) bool { return time.Duration(wall-since) <= takeoverGrace }

// lostSession reports whether the session shows a takeover that no challenger does: by a connection whose
// CONNECT passed before this one was accepted.
func (c *Conn) lostSession(o *observed) (by netip.AddrPort, lost bool) {
	m := &c.mqtt
	if m.Session == nil || m.Phase() != state.Accepted || m.Is(state.Unanswered) {
		return by, false
	}
	if owner := c.owner(); owner != nil {
		theirs := &owner.mqtt
		if accepted := theirs.Backdated(theirs.ConnackAt, 0); withinGrace(m.Now.Wall, accepted.Wall) {
			return state.PlainAddr(theirs.ClientAddr), true
		}
	}
	return by, o.challengers == nil && m.Session.Unanswered > 0 && m.Now.Clock-m.ConnackAt <= takeoverGrace
}
