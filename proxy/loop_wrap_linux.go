package proxy

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/rules"
)

// maxReplies bounds what TLS may reply to a peer that takes nothing. It is some 600 answers to a key update.
const maxReplies = 16 << 10

// carriers is what a loopConn has beyond plain TCP.
type carriers struct {
	// of is nil for a plain side. An entry is set before its end is connected.
	of [2]*carrier
	// request is what a WebSocket client asked for, until the broker has been reached.
	request *upgradeRequest
}

func (c *loopConn) setCarrier(side rules.Side, k *carrier) {
	if c.carriers == nil {
		c.carriers = new(carriers)
	}
	c.carriers.of[side], c.wrapped[side] = k, true
	if k.websocket != nil {
		k.websocket.spawn, k.websocket.onText = nil, func() { c.carrierFault(side, rules.TextFrame) }
	}
}

// wantsCarrierRead is wantsRead for a wrapped side. What follows a TLS or WebSocket close is read and dropped:
// left unread, it would turn our own close into a reset.
func (c *loopConn) wantsCarrierRead(from rules.Side) bool {
	end, k := &c.ends[from], c.carriers.of[from]
	if c.directions[from].eof {
		return end.readable && k.inputErr == nil
	}
	return (end.readable || k.pending || c.hasUnread[from]) && c.mayRead(from)
}

// readCarrier is a wrapped side's turn.
func (c *loopConn) readCarrier(from rules.Side) {
	k, buffer := c.carriers.of[from], c.loop.buffer
	switch {
	case c.directions[from].eof:
		_, k.inputErr = c.receive(from, buffer)
		return
	case k.end != nil:
		c.ended(from, k.end)
		return
	}
	// The rest of the buffer has room for all that comes of a read, and for a record begun before it.
	received, plain := buffer[:0], buffer[carrierRead:]
	if !k.pending {
		if received, k.inputErr = c.receive(from, buffer[:min(carrierRead, c.loop.readSize())]); len(received) == 0 && k.inputErr == nil {
			return
		}
	}
	if c.inspector == nil {
		c.loop.readClock() // as in received: a text frame opens the connection too
	}
	data := k.unwrap(received, plain)
	c.sendReplies(from)
	switch {
	case len(data) == 0 || c.done:
	case c.directions[from].busy:
		// The finding for a text frame has released held bytes, or the engine's output.
		c.keepUnread(from, data)
	default:
		c.received(from, data)
	}
}

// wrap returns data as it goes on the wire, until the loop's next call to wrap.
func (c *loopConn) wrap(to rules.Side, data []byte, last bool) ([]byte, error) {
	l, k := c.loop, c.carriers.of[to]
	wire, err := k.wrap(l.wire[:0], data, last)
	if cap(wire) <= 2*loopBuffer {
		l.wire = wire
	}
	l.connectedMu.Lock()
	if len(data) > 0 {
		k.offsets.addWrite(len(data))
	}
	k.offsets.addWire(len(wire))
	l.connectedMu.Unlock()
	return wire, err
}

// writeCarrier is enqueue for a wrapped side.
func (c *loopConn) writeCarrier(to rules.Side, data []byte, last bool) {
	end := &c.ends[to]
	wire, err := c.wrap(to, data, last)
	switch {
	case err != nil:
	case end.backlog != nil:
		wire = slices.Concat(end.backlog.data, wire)
		c.loop.dropBacklog(end)
	default:
		wire, err = c.send(to, wire)
	}
	c.sent(to, wire, c.carriers.of[to].finished, err)
}

// sendReplies writes what a carrier answers by itself: pongs, key updates and alerts. Behind a backlog they
// wait in the carrier.
func (c *loopConn) sendReplies(to rules.Side) {
	end, k := &c.ends[to], c.carriers.of[to]
	switch {
	case c.done || len(k.output) == 0 && !k.owesPongs():
	case end.backlog == nil:
		if k.owesPongs() {
			k.websocket.sendPongs()
		}
		wire, _ := c.wrap(to, nil, false) // fails only for data
		if rest, err := c.send(to, wire); err != nil {
			c.replyFailed(to, err)
		} else if len(rest) > 0 && (end.watchesOutput || c.rewatch(to)) {
			end.backlog = c.loop.newBacklog(rest, false)
			end.backlog.replies = true
		}
	case len(k.output) > maxReplies:
		c.warn("closed a connection whose peer keeps asking for new TLS keys, and takes nothing", func(e logEvent) { e.Stringer("sender", to) })
		c.abort("one side kept asking for new TLS keys, and took nothing")
	}
}
