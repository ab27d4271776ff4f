package proxy

import (
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// backlogPatience multiplies CloseTimeout while a peer has yet to take bytes that we owe it.
const backlogPatience = 6

// watchProgress starts the checks that give up on a connection where nothing moves. They run while it
// closes or has a slow reader.
func (r *relay) watchProgress() {
	if t := r.needTimers(); t.nextCheck == never {
		now := r.instant()
		t.nextCheck, t.movedAt = now+r.checkInterval(), now
	}
}

func (r *relay) checkInterval() time.Duration {
	return min(time.Second, max(r.server().limits.CloseTimeout/4, timerSlack))
}

func (r *relay) checkProgress(now instant) {
	t := r.timers
	r.checkPaused()
	if !r.closing && !r.flows[rules.Client].paused && !r.flows[rules.Broker].paused {
		t.nextCheck = never
		return
	}
	t.checks++
	t.nextCheck = now + r.checkInterval()
	progress, owing := r.delivery(rules.Broker)
	toClient, owingClient := r.delivery(rules.Client)
	// A killed device cannot keep its connection by reading slowly.
	if !r.killed {
		progress, owing = progress+toClient, owing || owingClient
	}
	// These two waits have bounds of their own.
	if progress != t.progress || r.awaitsVerdict() || t.stage == awaitingAnswer && !r.killed {
		t.progress, t.movedAt = progress, now
	}
	patience := r.server().limits.CloseTimeout
	if owing {
		patience *= backlogPatience
	}
	switch {
	case now >= t.shutdownAt, r.killed && r.flows[rules.Broker].over() && r.flows[rules.Client].flushed() && !owing && !owingClient:
		r.close()
	case r.closing && now-max(t.movedAt, t.closingAt) >= patience:
		r.reached(limitCloseTimeout)
		r.close()
	case r.hasVanished(now - t.movedAt):
		r.listener.reachedAs(limitCloseTimeout, "closed a connection whose device has a backlog, and takes and sends nothing", r.client)
		r.close()
	}
}

// checkPaused starts the deadline for a sender that has left while it was not being read. Otherwise a
// reader that never reads would keep the connection for ever.
func (r *relay) checkPaused() {
	for side := range r.flows {
		if r.flows[side].paused && r.wires.hungUp(rules.Side(side)) {
			r.startClosing()
		}
	}
}

// hasVanished reports whether the broker must have dropped the device by now. Its close would wait
// unseen behind the backlog. A device that is not being read cannot be called silent.
func (r *relay) hasVanished(still time.Duration) bool {
	grace := r.server().limits.CloseTimeout
	if still < grace || !r.flows[rules.Broker].paused || r.flows[rules.Client].paused {
		return false
	}
	keepAlive := r.inspector.State().KeepAlive
	return keepAlive > 0 && still >= keepAlive*3/2+grace
}

// delivery returns a count that moves as a side takes bytes, and whether more wait for it.
func (r *relay) delivery(to rules.Side) (progress uint64, owing bool) {
	f, sent := &r.flows[to.Peer()], r.bytes[to.Peer()].Load()
	acked, known := r.wires.acked(to)
	if !known {
		acked = sent
	}
	return acked, !f.broken && (f.busy || acked < sent)
}
