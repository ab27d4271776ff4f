package proxy

import (
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// transport moves the bytes of one relay and does its waiting: in an event loop, or in goroutines.
// It calls the relay from one goroutine at a time.
type transport interface {
	now() time.Time
	// write sends borrowed bytes, and dials the broker if need be. It may block the goroutine that read
	// them. It ends, now or later, with a call to relay.wrote or relay.close.
	write(to rules.Side, data []byte)
	// enqueue is like write, but owns data and never blocks. With last it then half-closes.
	enqueue(to rules.Side, data []byte, last bool)
	// schedule arranges a call to relay.tick at relay.due.
	schedule()
	// hungUp reports whether a side has closed or reset, behind input that is still unread.
	hungUp(side rules.Side) bool
	// release closes the sockets.
	release()

	// These are called from any goroutine, as rules.Link's methods are.
	acked(to rules.Side) (bytes uint64, known bool)
	wake()
	// visit runs f, now or soon, where it may call the relay. The connection may have ended by then.
	visit(f func())
}

// link is the relay as the engine sees it.
type link relay

// Delivered is unknown behind a load balancer, whose TCP acknowledges what the device may never get.
func (l *link) Delivered(to rules.Side) (uint64, bool) {
	if to == rules.Client && l.info != nil && l.info.viaBalancer {
		return 0, false
	}
	acked, known := l.transport.acked(to)
	return min(acked, l.bytes[to.Peer()].Load()), known
}

func (l *link) Wake() { l.transport.wake() }
