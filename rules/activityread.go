package rules

import (
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// ReadWatcher is a PacketWatcher that is told when a call has shown its last packet. So it can gather the
// packets of one read, and take a lock of its own once for all of them.
type ReadWatcher interface {
	PacketWatcher
	// EndRead may overlap a Close that another connection tells.
	EndRead()
}

// observeRead runs at the end of each call that may have shown packets.
func (c *Conn) observeRead() {
	if c.trail != nil {
		c.trail.leftOut = nil
	}
	switch o := c.observed(); {
	case o == nil:
	case o.readWatcher != nil:
		o.readWatcher.EndRead()
	default:
		tellEndRead(o.watcher)
	}
}

func tellEndRead(w Watcher) {
	switch w := w.(type) {
	case ReadWatcher:
		w.EndRead()
	case watchers:
		for _, one := range w {
			tellEndRead(one)
		}
	}
}

// Message stands for a PUBLISH. Unlike its Packet, it is valid until EndRead has returned.
type Message struct {
	conn    *Conn
	content packet.Digest
	id      uint16
	from    packet.Side
}

// Message returns that of a PUBLISH.
func (p Packet) Message() Message {
	return Message{p.conn, p.current.Content, p.current.ID, p.current.From}
}

// AwaitsAck reports whether the sender is still without the last ack of an earlier message with equal content, so
// that this one may be its re-send or its copy. It searches the session's messages, so ask only about content
// that has come before.
func (m Message) AwaitsAck() bool {
	mqtt := &m.conn.mqtt
	l := mqtt.Ledger.Find(m.from)
	if l == nil || !m.content.Known() {
		return false
	}
	// The message itself is in flight by now.
	if oldest := l.InFlight.OldestUnacked(m.content); oldest != nil && (oldest.ID != m.id || oldest.Has(ledger.Resent)) {
		return true
	}
	switch place, settled := l.History.WithContent(m.content); {
	case settled == nil:
		return false
	case settled.Has(ledger.AckLost | ledger.AckAssumed):
		return true
	default:
		return place >= l.Conn.Start && settled.AckEnd > mqtt.ReadUpTo(m.from)
	}
}
