package devices

import (
	"sync"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// This file is the packet's path. The acks of one read, and its messages on one topic, are gathered with no
// lock and counted together.

const (
	// maxHashedPayload bounds the payloads that are compared at QoS 0, where the engine has no hash of its own.
	maxHashedPayload = 1024
	gatheredMessages = 64
)

// gathered is what a side has sent that its record does not have yet.
type gathered struct {
	from           rules.Side
	at             int64
	packets, bytes uint64
	// lastAcks counts the broker's acks that end an exchange.
	lastAcks uint16
	// messages has count of them, all on the watcher's topic.
	count    int
	messages *[gatheredMessages]message
}

type message struct {
	sent rules.Message
	// digest is 0 if the content is not compared.
	digest uint64
	size   int32
	flags  decode.Flags
}

// messageLists are held only during a read, so an idle connection has none.
var messageLists = sync.Pool{New: func() any { return new([gatheredMessages]message) }}

// Packet implements rules.PacketWatcher.
func (w *watcher) Packet(p rules.Packet) {
	g, kind, from := &w.gathered, p.Type(), p.From()
	ordinary := kind >= decode.Publish && kind <= decode.Pubcomp && w.conn.Accepted && !p.Stopped()
	if g.packets > 0 && (!ordinary || from != g.from) {
		w.EndRead()
	}
	if w.midStream != nil {
		w.settleMidStream(kind == decode.Connect)
	}
	if kind == decode.Publish && !p.Stopped() {
		if t := w.topics[from]; t == nil || t.name != string(p.Topic()) || !p.Readable() || g.count == gatheredMessages {
			w.turnTo(p)
		}
		if g.messages == nil {
			g.messages, _ = messageLists.Get().(*[gatheredMessages]message)
		}
		m := &g.messages[g.count]
		g.count++
		m.sent, m.digest, m.size, m.flags = p.Message(), 0, int32(p.PayloadSize()), p.Flags()
		if from == rules.Client && (m.flags.QoS() > 0 || m.size <= maxHashedPayload) {
			m.digest = p.Digest()
		}
	} else if from == rules.Broker && (kind == decode.Puback || kind == decode.Pubcomp || kind == decode.Pubrec && p.Code() >= 0x80) {
		g.lastAcks++
	}
	g.from, g.at, g.packets, g.bytes = from, p.UnixNano(), g.packets+1, g.bytes+uint64(p.Size())
	if !ordinary {
		w.count(kind == decode.Disconnect && from == rules.Client)
	}
	if w.table.traces.Load() != nil {
		w.tracePacket(p)
	}
}

// turnTo counts what is gathered, and makes a PUBLISH's topic the watcher's. That is nil if it cannot be listed.
func (w *watcher) turnTo(p rules.Packet) {
	r, from, name, isNew := w.record, p.From(), p.Topic(), false
	var t *topic
	r.mu.Lock()
	if w.countLocked(); len(name) > 0 && p.Readable() {
		if t = r.topics[from].find(name); t == nil && r.hasRoom() {
			if t = r.topics[from].add(shownName(name), from); t != nil {
				isNew = true
				r.charge()
			}
		}
	}
	if isNew {
		// Whoever looks before the end of this read sees a topic with a size.
		t.minSize, t.maxSize, t.lastSeen = int32(p.PayloadSize()), int32(p.PayloadSize()), p.UnixNano()
	}
	r.mu.Unlock()
	if w.topics[from] = t; isNew {
		w.topicIsNew = true
	}
}

// EndRead implements rules.ReadWatcher.
func (w *watcher) EndRead() {
	if w.gathered.packets > 0 {
		w.count(false)
	}
}

func (w *watcher) count(disconnects bool) {
	r, g := w.record, &w.gathered
	r.mu.Lock()
	if w.countLocked(); disconnects {
		r.sending.disconnected()
	}
	r.mu.Unlock()
	if g.messages != nil {
		messageLists.Put(g.messages)
		g.messages = nil
	}
	if w.topicIsNew {
		w.topicIsNew = false
		w.table.lockAndNoteChange(r)
	}
}

func (w *watcher) countLocked() {
	r, g := w.record, &w.gathered
	counts, t := Traffic{Packets: g.packets, Bytes: g.bytes, Messages: uint64(g.count)}, w.topics[g.from]
	if g.from == rules.Client {
		w.conn.FromClient.add(counts)
	} else {
		w.conn.FromBroker.add(counts)
	}
	if t == nil {
		counts.Unlisted = counts.Messages
	}
	r.traffic[g.from].add(counts)
	r.changed, r.lastSeen = true, max(r.lastSeen, g.at)
	r.sending.answered(g.lastAcks)
	for i := range g.count {
		m := &g.messages[i]
		if t != nil {
			if t.count(m.size, m.flags, g.at); m.digest != 0 && !t.repeats {
				t.compare(&r.sending, m, r.accepted)
			}
		}
		if g.from == rules.Client && m.flags.QoS() > 0 {
			r.sending.sent()
		}
	}
	g.packets, g.bytes, g.lastAcks, g.count = 0, 0, 0, 0
}
