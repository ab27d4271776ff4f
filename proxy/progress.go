package proxy

import (
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// backlogTimeoutFactor multiplies CloseTimeout while a peer has bytes left to acknowledge.
const backlogTimeoutFactor = 6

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
	if !r.closing && !r.directions[rules.Client].paused && !r.directions[rules.Broker].paused {
		t.nextCheck = never
		return
	}
	t.checks++
	t.nextCheck = now + r.checkInterval()
	progress, pending := r.delivery(rules.Broker)
	toClient, pendingToClient := r.delivery(rules.Client)
	// A killed device cannot keep its connection by reading slowly.
	if !r.killed {
		progress, pending = progress+toClient, pending || pendingToClient
	}
	// A wait for a verdict or for the broker's first answer has its own bound, and counts as progress.
	if progress != t.progress || r.awaitsVerdict() || t.stage == awaitingAnswer && !r.killed {
		t.progress, t.movedAt = progress, now
	}
	timeout := r.server().limits.CloseTimeout
	if pending {
		timeout *= backlogTimeoutFactor
	}
	switch {
	case now >= t.shutdownAt, r.killed && r.directions[rules.Broker].finished() && r.directions[rules.Client].flushed() && !pending && !pendingToClient:
		r.close()
	case r.closing && now-max(t.movedAt, t.closingAt) >= timeout:
		r.limitReached(limitCloseTimeout)
		r.abort("one side had left, and the other took nothing")
	case r.deviceIsGone(now - t.movedAt):
		r.listener.limitReachedAs(limitCloseTimeout, "closed a connection whose device has a backlog, and takes and sends nothing", r.client)
		r.abort("the device took and sent nothing")
	}
}

// checkPaused starts the close if a sender has hung up while it was not being read. Otherwise a receiver
// that never reads would keep the connection for ever.
func (r *relay) checkPaused() {
	for side := range r.directions {
		if r.directions[side].paused && r.transport.hungUp(rules.Side(side)) {
			r.startClosing()
		}
	}
}

// deviceIsGone reports whether a device with a backlog has taken and sent nothing for so long that the
// broker must have closed on it. We would not see that FIN, since the broker is not being read. If the
// device is not being read either, its silence shows nothing.
func (r *relay) deviceIsGone(still time.Duration) bool {
	grace := r.server().limits.CloseTimeout
	if still < grace || !r.directions[rules.Broker].paused || r.directions[rules.Client].paused {
		return false
	}
	keepAlive := r.inspector.State().KeepAlive
	return keepAlive > 0 && still >= keepAlive*3/2+grace
}

// delivery returns how many bytes a side has acknowledged, and whether more wait for it.
func (r *relay) delivery(to rules.Side) (progress uint64, pending bool) {
	d, sent := &r.directions[to.Peer()], r.bytes[to.Peer()].Load()
	acked, known := r.transport.acked(to)
	if !known {
		acked = sent
	}
	return acked, !d.broken() && (d.busy || acked < sent)
}
