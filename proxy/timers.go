package proxy

import (
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// stage is how far the connection has got with CONNECT and its answer.
type stage uint8

const (
	established stage = iota
	// awaitingConnect runs under ConnectTimeout, and awaitingAnswer under DialTimeout.
	awaitingConnect
	awaitingDial
	awaitingAnswer
)

// timers holds the proxy's own waits for a connection that starts, has a slow reader, or closes.
type timers struct {
	stage     stage
	stageEnds instant
	// connect follows the client's first packet, unless that is notConnect.
	connect             packetFramer
	notConnect, dialled bool
	// answers is what brokerAddr.answers was when the broker was sent the CONNECT.
	answers uint32

	// nextCheck is never, unless progress is being watched. The sum of what both sides have taken was
	// last seen to change at movedAt.
	nextCheck, movedAt instant
	progress           uint64
	// checks counts the progress checks since a kill.
	checks int
	// closingAt is when a side ended or was killed. shutdownAt is never, unless the server is closing.
	closingAt, shutdownAt instant
}

// timersPool avoids garbage, which would stay resident beside idle connections.
var timersPool = sync.Pool{New: func() any { return new(timers) }}

func (r *relay) needTimers() *timers {
	if r.timers == nil {
		r.timers, _ = timersPool.Get().(*timers)
		*r.timers = timers{stageEnds: never, nextCheck: never, shutdownAt: never}
	}
	return r.timers
}

func (r *relay) dropIdleTimers() {
	if t := r.timers; t != nil && t.stage == established && t.nextCheck == never {
		r.timers = nil
		timersPool.Put(t)
	}
}

func (t *timers) postpone(pause time.Duration) {
	for _, at := range [...]*instant{&t.stageEnds, &t.nextCheck, &t.movedAt, &t.closingAt} {
		if *at != never {
			*at += pause
		}
	}
}

func (r *relay) inStage(s stage) bool { return r.timers != nil && r.timers.stage == s }

func (r *relay) enterStage(s stage) {
	t, limits := r.needTimers(), &r.server().limits
	switch t.stage, t.stageEnds = s, never; s {
	case awaitingConnect:
		t.stageEnds = r.instant() + limits.ConnectTimeout
	case awaitingAnswer:
		t.stageEnds, t.answers = r.instant()+limits.DialTimeout, r.broker.Load().expectAnswer()
		r.wakeBy(t.stageEnds)
	default:
	}
}

// followConnect is shown the client's bytes as they go to the broker, until CONNECT is whole.
func (r *relay) followConnect(data []byte) {
	t := r.timers
	if r.bytes[rules.Client].Load() == 0 {
		t.notConnect = decode.Type(data[0]>>4) != decode.Connect
	}
	if _, whole := t.connect.next(data); whole && !t.notConnect && !t.connect.lost {
		r.enterStage(awaitingDial)
		if t.dialled {
			r.dialled()
		}
	}
}

// dialled says that the broker has been reached.
func (r *relay) dialled() {
	if r.inStage(awaitingDial) {
		r.enterStage(awaitingAnswer)
	} else if r.timers != nil {
		r.timers.dialled = true
	}
}

// answered says that the broker has sent something or has closed. Either shows that it runs.
func (r *relay) answered() {
	if at := r.broker.Load(); at.noteAnswer() {
		r.listener.brokerAnswered(at.broker)
	}
	if r.timers != nil && r.timers.stage != established {
		r.enterStage(established)
		r.dropIdleTimers()
	}
}

// stageTimedOut closes a connection that has sent no CONNECT in time. It leaves one open whose broker is
// silent: a slow broker may yet answer, and sending the device's bytes to a second one could duplicate
// them.
func (r *relay) stageTimedOut() {
	at := r.broker.Load()
	switch t := r.timers; {
	case t.stage == awaitingConnect && !r.hasConnected():
		r.limitReached(limitConnectTimeout)
		r.abort("no CONNECT came in time")
		return
	case t.stage == awaitingAnswer && at.broker != nil && !at.answeredSince(t.answers):
		r.listener.brokerSilent(at)
	}
	r.enterStage(established)
}

// hasConnected reports whether ConnectTimeout is met: the client's first packet is whole, or it has had a
// finding. Bytes that are not MQTT never make a packet, and monitor mode must still pass them.
func (r *relay) hasConnected() bool {
	if r.inspector == nil {
		return false
	}
	state := r.inspector.State()
	return state.Packets[rules.Client] > 0 || state.Findings > 0 || r.closing
}
