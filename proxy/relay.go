package proxy

import (
	"math"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// instant is monotonic time since the server started.
type instant = time.Duration

const (
	never instant = math.MaxInt64
	// timerSlack is how late a timer may fire. It is not reset for a smaller change.
	timerSlack = time.Millisecond
)

// One side of a connection is inspected for maxTurn, rounded up to a slice, before others get their turn.
// Each slice is twice the one before, so that a large payload takes few calls.
const (
	maxTurn      = time.Millisecond
	firstSlice   = 4 << 10
	largestSlice = 16 << 10
)

// direction is the state of the bytes that one side sends.
type direction struct {
	// busy says that a write is under way. paused says that it waits, and that the engine's clock was
	// stopped for it.
	busy, paused bool
	// eof says that the sender has finished.
	eof bool
	// edited says that the engine may have output for the receiver.
	edited   bool
	receiver receiverState
}

// receiverState says what can still reach a side: at zero, everything. Each state implies those before it.
type receiverState uint8

const (
	// receiverClosed gets no more, so what its peer sends is dropped.
	receiverClosed receiverState = iota + 1
	// receiverGone will not even get what was written.
	receiverGone
	// receiverReset has reset the connection, or its link has failed.
	receiverReset
)

func (d *direction) closed() bool { return d.receiver >= receiverClosed }

func (d *direction) broken() bool { return d.receiver >= receiverGone }

func (d *direction) flushed() bool { return d.closed() && !d.busy }

func (d *direction) finished() bool { return d.eof && d.flushed() }

// relay inspects, forwards and kills for one connection. It never waits: its transport does.
type relay struct {
	transport transport
	listener  *listener
	inspector *rules.Conn
	// info is nil for most devices that have dialled a listener without TLS themselves.
	info *clientInfo
	// timers is nil while the proxy has no wait of its own.
	timers *timers
	// held is nil unless bytes from the client wait.
	held *heldBytes

	client netip.AddrPort
	// broker points into a list that its connections share, and is set along with inspector.
	broker atomic.Pointer[brokerAddr]
	// prev and next are guarded by the registry.
	prev, next *relay

	// due is when tick must next run.
	opened, due instant
	// bytes and directions are indexed by the sender.
	bytes      [2]atomic.Uint64
	directions [2]direction
	// shard picks one of the listener's counters.
	shard uint16

	// closing says that a side has ended or been killed, and counted that the client's address holds a
	// place under ConnectionsPerAddress.
	closing, counted, killed, done bool
}

// start sets up the relay of a connection that has just been admitted.
func (r *relay) start(via transport, l *listener, shard int, client netip.AddrPort) {
	r.transport, r.listener, r.client = via, l, client
	r.shard = uint16(shard % len(l.counters))
	r.opened, r.due = r.instant(), never
	r.enterStage(awaitingConnect)
}

// moveTo hands a connection that the engine does not know yet to the relay of another transport.
func (r *relay) moveTo(next *relay, via transport, shard int) {
	next.transport, next.listener, next.client, next.info = via, r.listener, r.client, r.info
	next.shard = uint16(shard % len(r.listener.counters))
	next.opened, next.due, next.timers, next.counted = r.opened, never, r.timers, r.counted
	r.timers, r.done = nil, true
}

func (r *relay) server() *Server { return r.listener.server }

func (r *relay) moment() rules.Moment { return rules.Moment{Time: r.transport.now()} }

func (r *relay) instant() instant { return r.server().since(r.transport.now()) }

// mayRead reports whether to read more from a side. While it is not read, TCP slows the sender down.
func (r *relay) mayRead(from rules.Side) bool {
	d := &r.directions[from]
	return !r.done && !d.busy && !d.eof
}

// forward inspects what a side sent, and writes as much of it as the engine clears. It returns the
// bytes that must wait for the connection's next turn. The direction must not be busy.
func (r *relay) forward(from rules.Side, now time.Time, data []byte) (rest []byte) {
	d := &r.directions[from]
	if from == rules.Broker {
		r.answered()
	}
	if r.done || d.eof || d.closed() && !r.wantsLastAcks(from) {
		return nil
	}
	if r.inspector == nil {
		r.warnIfNotMQTT(data)
		if !r.open() {
			return nil
		}
		now = r.transport.now()
	}
	verdict, taken := r.inspect(from, rules.Moment{Time: now}, data)
	data, rest = data[:taken], data[taken:]
	n := verdict.Cleared
	if verdict.Edited {
		data = data[:n]
		r.expectOutput()
	}
	switch {
	case d.closed():
		n = 0
	case from == rules.Client && !r.killed && (verdict.Hold || r.held != nil):
		r.hold(data, n)
		n = 0
	}
	if verdict.Kill {
		r.kill()
	}
	if n == 0 {
		r.advance(now)
		return rest
	}
	r.beginWrite(from, data[:n])
	// The write may block, so the timer and the other direction come first.
	r.advance(now)
	r.transport.write(from.Peer(), data[:n])
	return rest
}

// inspect gives the engine a read in slices, until maxTurn has passed. A limit in bytes would not do: a
// payload costs next to nothing, and as many bytes of tiny packets a thousand times that.
func (r *relay) inspect(from rules.Side, at rules.Moment, data []byte) (verdict rules.Verdict, taken int) {
	if len(data) <= firstSlice {
		return r.inspector.Inspect(from, at, data), len(data)
	}
	for start, size := time.Now(), firstSlice; ; size = min(2*size, largestSlice) {
		slice := data[taken:min(taken+max(size, r.inspector.PacketBytes(from, data[taken:])), len(data))]
		verdict = r.inspector.Inspect(from, at, slice)
		verdict.Cleared += taken
		taken += len(slice)
		if taken == len(data) || verdict.Kill || verdict.Hold || verdict.Edited || time.Since(start) >= maxTurn {
			return verdict, taken
		}
	}
}

// beginWrite notes a write of forwarded bytes, or of the engine's output.
func (r *relay) beginWrite(from rules.Side, data []byte) {
	if r.inStage(awaitingConnect) {
		r.followConnect(data)
	}
	r.directions[from].busy = true
	r.bytes[from].Add(uint64(len(data)))
	r.listener.counters[r.shard].bytes[from].Add(uint64(len(data)))
}

// stalled says that the write towards a side has to wait. Its sender is not read meanwhile, so the engine
// must not take that time for the sender's silence.
func (r *relay) stalled(to rules.Side) {
	if d := &r.directions[to.Peer()]; d.busy && !d.paused && !d.closed() && !r.done {
		at := r.moment()
		d.paused = true
		r.inspector.Pause(to.Peer(), at)
		r.watchProgress()
		r.armTimer(at.Time)
	}
}

// wrote ends the write towards a side. After an error that side is still read to its end: a device
// that closes right behind its DISCONNECT resets our next write, and that DISCONNECT must get through.
func (r *relay) wrote(to rules.Side, err error) {
	d := &r.directions[to.Peer()]
	d.busy = false
	if r.done || err == nil && !d.paused && !d.edited && !r.closing && r.held == nil {
		return
	}
	if d.paused {
		r.inspector.Resume(to.Peer(), r.moment())
		d.paused = false
	}
	if err != nil {
		r.markBrokenTowards(to, stateAfterWrite(err))
	}
	r.advance(r.transport.now())
}

// carrierFault reports a breach of the WebSocket rules.
func (r *relay) carrierFault(from rules.Side, fault rules.CarrierFault) {
	if r.done || r.killed || r.inspector == nil && !r.open() {
		return
	}
	at := r.moment()
	if r.inspector.Carrier(from, at, fault) {
		r.kill()
	}
	r.advance(at.Time)
}

// tick is called at due, and when the engine asks for it. An early call does no harm.
func (r *relay) tick() {
	if r.done {
		return
	}
	r.due = never
	at := r.moment()
	now := r.server().since(at.Time)
	if r.timers != nil && now >= r.timers.stageEnds {
		if r.stageTimedOut(); r.done {
			return
		}
	}
	if r.inspector != nil && !r.killed {
		if r.inspector.Tick(at) {
			r.kill()
		}
		r.expectOutput()
	}
	if r.timers != nil && now >= r.timers.nextCheck {
		r.checkProgress(now)
	}
	r.dropIdleTimers()
	r.advance(at.Time)
}

// advance writes held bytes and the engine's output, continues a close and sets the timer, as far as the
// latest event allows. The transport may call it again from within, so each step changes the state
// before it acts.
func (r *relay) advance(now time.Time) {
	if r.held != nil && !r.done {
		r.releaseHeld()
	}
	if r.directions[rules.Client].edited {
		r.writeOutput(rules.Broker)
	}
	if r.directions[rules.Broker].edited {
		r.writeOutput(rules.Client)
	}
	if r.closing {
		r.continueClosing()
	}
	if !r.done {
		r.armTimer(now)
	}
}

// armTimer brings the timer forward to the earliest deadline. One that has moved later is left to fire.
func (r *relay) armTimer(now time.Time) {
	if t := r.timers; t != nil {
		r.wakeBy(min(t.stageEnds, t.nextCheck))
	}
	if r.inspector == nil || r.killed {
		return
	}
	if deadline := r.inspector.Deadline(); !deadline.IsZero() {
		// Deadline is wall-clock time. Converting it to a wait keeps a step of that clock from making the
		// timer spin.
		r.wakeBy(r.server().since(now) + min(max(deadline.Sub(now), timerSlack), 24*time.Hour))
	}
}

func (r *relay) wakeBy(at instant) {
	if at < r.due-timerSlack {
		r.due = at
		r.transport.schedule()
	}
}
