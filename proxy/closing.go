package proxy

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// checksAfterKill is how many progress checks the broker's side of a killed connection stays open for.
	// The DISCONNECT or CONNACK that tells the device why can go only between two of the broker's packets.
	checksAfterKill = 2
	// shutdownGrace is how long Server.Close gives a broker to take the bytes that were held.
	shutdownGrace = time.Second
)

// startClosing begins an orderly close.
//
// Closing a socket with unread input resets it, and throws away output that has not yet arrived. So
// each side is half-closed, and read until it closes too or nothing moves any more.
func (r *relay) startClosing() {
	if !r.closing {
		r.watchProgress()
		r.closing, r.timers.closingAt = true, r.instant()
	}
}

func (r *relay) kill() {
	if r.killed {
		return
	}
	if r.killed = true; r.held != nil {
		r.dropKilledPacket()
	}
	r.listener.kills.Add(1)
	r.expectOutput()
	r.startClosing()
	r.timers.checks = 0
}

// ended says that a side has half-closed, with io.EOF, or has failed.
func (r *relay) ended(from rules.Side, err error) {
	if r.done {
		return
	}
	if r.inspector == nil {
		r.endedUnopened(err)
		return
	}
	if from == rules.Broker {
		r.answered()
	}
	r.directions[from].eof = true
	r.explainEnd(from, err)
	if !errors.Is(err, io.EOF) {
		r.markBrokenTowards(from, stateAfterRead(err))
	}
	at := r.moment()
	if errors.Is(err, errFraming) {
		r.inspector.Abort(at, "the WebSocket framing was broken")
	}
	switch {
	case r.killed:
	case r.directions[from.Peer()].receiver == receiverReset:
		r.inspector.Reset(from, at)
	default:
		r.inspector.End(from, at)
	}
	r.expectOutput()
	r.startClosing()
	r.advance(at.Time)
}

// stateAfterRead tells a reset from a close in the middle of a TLS record.
func stateAfterRead(err error) receiverState {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return receiverGone
	}
	return receiverReset
}

// stateAfterWrite tells a reset from a peer that had closed, and so had to refuse our bytes. The system
// reports a reset only once, so if a write gets it, the read finds what looks like a close.
func stateAfterWrite(err error) receiverState {
	if errors.Is(err, syscall.EPIPE) {
		return receiverGone
	}
	return receiverReset
}

// replyFailed is for a write that TLS or WebSocket has made by itself. The reading ends too, behind the peer's last
// data, but can no longer tell of a reset.
func (r *relay) replyFailed(to rules.Side, err error) {
	if !r.done && r.inspector != nil && errors.Is(err, syscall.ECONNRESET) {
		r.markBrokenTowards(to, receiverReset)
	}
}

// endedUnopened closes a connection whose client has sent no MQTT.
func (r *relay) endedUnopened(err error) {
	if errors.Is(err, errFraming) {
		r.failHandshake(brokenFraming, withError(err))
		return
	}
	r.listener.probes.Add(1)
	r.close()
}

func (r *relay) markBrokenTowards(side rules.Side, state receiverState) {
	d := &r.directions[side.Peer()]
	d.receiver = max(d.receiver, state)
	if side == rules.Broker {
		r.held = nil
	}
	r.startClosing()
}

// continueClosing half-closes each direction that has nothing more to carry, and closes when both are over.
func (r *relay) continueClosing() {
	r.finishTowardsClient()
	r.finishTowardsBroker()
	if r.directions[rules.Client].finished() && r.directions[rules.Broker].finished() {
		r.close()
	}
}

func (r *relay) finishTowardsClient() {
	d := &r.directions[rules.Broker]
	if r.done || d.closed() || d.busy {
		return
	}
	var killPacket []byte
	ready := false
	if r.killed {
		if killPacket, ready = r.inspector.Farewell(); !ready {
			killPacket = nil
		}
	}
	if ready || d.eof {
		d.receiver, d.busy = receiverClosed, true
		r.transport.enqueue(rules.Client, killPacket, true)
	}
}

func (r *relay) finishTowardsBroker() {
	d, back := &r.directions[rules.Client], &r.directions[rules.Broker]
	if r.done || d.closed() || d.busy || r.held != nil {
		return
	}
	if cut := r.killed && (back.closed() || r.timers.checks >= checksAfterKill); !cut && !d.eof {
		return
	}
	d.receiver = receiverClosed
	if neverDialled := r.bytes[rules.Client].Load() == 0; neverDialled {
		back.eof = true
		r.finishTowardsClient()
		return
	}
	d.busy = true
	r.transport.enqueue(rules.Broker, nil, true)
}

// shutDown ends the connection because the server closes. Held bytes that no verdict has stopped by now,
// and the packets that wait for a repair, are written to the broker first.
func (r *relay) shutDown() {
	if r.done || r.closing && r.timers.shutdownAt != never {
		return
	}
	if r.inspector == nil {
		r.close()
		return
	}
	at := r.moment()
	if r.held != nil && r.inspector.Tick(at) {
		r.kill()
	}
	r.inspector.Flush(at)
	if output := r.inspector.Output(rules.Broker); len(output) > 0 && !r.directions[rules.Client].closed() {
		r.hold(output, len(output))
	}
	if r.held == nil {
		r.close()
		return
	}
	r.inspector.Close(at)
	r.held.cleared = len(r.held.data)
	back := &r.directions[rules.Broker]
	r.directions[rules.Client].eof, back.receiver = true, max(back.receiver, receiverClosed)
	r.startClosing()
	r.timers.shutdownAt = r.server().since(at.Time) + shutdownGrace
	r.advance(at.Time)
}

// close ends the connection now. The engine goes first, since it asks the sockets what arrived.
func (r *relay) close() {
	if r.done {
		return
	}
	r.done, r.held = true, nil
	defer r.server().releaseAdmission(r)
	defer r.transport.release()
	if r.inspector != nil {
		r.server().registry.remove(r)
		r.inspector.Close(r.moment())
	}
}

// abort closes for a cause of the proxy's own, which the activity event of the close then gives.
func (r *relay) abort(cause string) {
	defer r.close()
	if r.inspector != nil && !r.done {
		r.inspector.Abort(r.moment(), cause)
	}
}

const causeBug = "a bug in the proxy"

// closeAfterPanic ends the connection after a panic, which the caller has recovered.
func (r *relay) closeAfterPanic(cause any) {
	r.notePanic(cause)
	defer func() {
		if again := recover(); again != nil {
			r.notePanic(again)
		}
	}()
	r.abort(causeBug)
}

func (r *relay) notePanic(cause any) {
	r.server().panics.Add(1)
	r.warn("a bug ended one connection; please report it", func(e logEvent) {
		e.Str("panic", printable(fmt.Sprint(cause))).Bytes("stack", debug.Stack())
	})
}
