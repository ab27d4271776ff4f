package repair

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/model/peers"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/rules"
)

// longestTrouble bounds a stall, and the time that a slow program does not read.
const longestTrouble = 3500 * time.Millisecond

// segment is something that TCP carries. It is one of: bytes, an acknowledgement, a FIN or a reset.
type segment struct {
	due  time.Duration
	data []byte
	// packet is the one that ends here, and offset the place in the proxy's stream that it reaches or acknowledges.
	packet     *peers.Packet
	offset     uint64
	fin, reset bool
}

// lane keeps order as TCP does. What a stall holds up comes out together.
type lane struct {
	agenda  *world.Agenda
	latency time.Duration
	// stalledUntil is Never for one that is dead.
	stalledUntil time.Duration
	queue        []segment
	// arrive takes each segment, and last says that no other comes with it.
	arrive func(s segment, last bool)
	wake   func()
}

func (l *lane) init(agenda *world.Agenda, latency time.Duration, arrive func(segment, bool)) {
	l.agenda, l.latency, l.arrive, l.wake = agenda, latency, arrive, l.deliver
}

func (l *lane) send(s segment, gap time.Duration) {
	s.due = l.agenda.Now + l.latency
	if n := len(l.queue); n > 0 {
		s.due = max(s.due, l.queue[n-1].due)
	}
	s.due += gap
	if l.queue = append(l.queue, s); len(l.queue) == 1 {
		l.agenda.At(s.due, l.wake)
	}
}

func (l *lane) deliver() {
	now, n := l.agenda.Now, 0
	for ; now >= l.stalledUntil && n < len(l.queue) && l.queue[n].due <= now; n++ {
		l.arrive(l.queue[n], n+1 == len(l.queue) || l.queue[n+1].due > now)
	}
	if l.queue = slices.Delete(l.queue, 0, n); len(l.queue) > 0 {
		l.agenda.At(max(l.queue[0].due, l.stalledUntil), l.wake)
	}
}

// hop joins a peer to the proxy, and is its peers.Socket.
type hop struct {
	conn *conn
	side rules.Side
	peer peers.Peer
	// inward leads to the proxy, outward to the peer's TCP, and reading from there to its program.
	inward, outward, reading lane
	// closed says that the peer has closed its socket.
	closed bool
	// unread is what has reached the proxy's socket, with the packets that end in it.
	unread  []byte
	packets []*peers.Packet
	// written and acked count the proxy's bytes.
	written, acked uint64
	// troubledUntil is 0 for a hop on which nothing has gone wrong, and Never for one that will not recover.
	troubledUntil time.Duration
}

func (h *hop) init(c *conn, side rules.Side, peer peers.Peer) {
	h.conn, h.side, h.peer = c, side, peer
	h.inward.init(&c.agenda, c.latency[side], h.atProxy)
	h.outward.init(&c.agenda, c.latency[side], h.atPeer)
	h.reading.init(&c.agenda, 0, h.atProgram)
}

// Send implements peers.Socket. Now and then it splits the packet, anywhere.
func (h *hop) Send(p *peers.Packet) {
	if h.closed {
		return
	}
	c := h.conn
	p.Raw, p.Conn, p.Sent = p.Encode(c.env.Version), c.number, c.agenda.Now
	data, gap := p.Raw, time.Duration(0)
	for len(data) > 1 && c.splitter.Chance(c.splits) {
		n := 1 + c.splitter.IntN(min(len(data)-1, world.Pick(c.splitter, 4, 40, len(data))))
		h.inward.send(segment{data: data[:n]}, gap)
		data, gap = data[n:], c.splitter.Millis(0.01, world.Pick(c.splitter, 0.1, 0.1, 20))
	}
	h.inward.send(segment{data: data, packet: p}, gap)
	c.countPacket()
}

// Close implements peers.Socket.
func (h *hop) Close(reset bool) {
	if !h.closed {
		h.closed = true
		h.inward.send(segment{fin: true, reset: reset}, 0)
	}
}

func (h *hop) atProxy(s segment, last bool) {
	if h.conn.closed {
		return
	}
	h.unread, h.acked = append(h.unread, s.data...), max(h.acked, s.offset)
	if s.packet != nil {
		h.packets = append(h.packets, s.packet)
	}
	if (last || s.fin) && len(h.unread) > 0 {
		h.conn.read(h.side, h.unread, h.packets)
		// The proxy reuses its buffer, so an engine that keeps a part of it must notice.
		clear(h.unread)
		h.unread, h.packets = h.unread[:0], h.packets[:0]
	}
	if s.fin {
		h.conn.end(h.side, s.reset)
	}
}

func (h *hop) atPeer(s segment, last bool) {
	if h.closed {
		return
	}
	if last && h.conn.engine != nil {
		h.inward.send(segment{offset: s.offset}, 0)
	}
	if s.packet != nil || s.fin {
		h.reading.send(s, 0)
	}
}

func (h *hop) atProgram(s segment, _ bool) {
	switch {
	case h.closed:
	case s.fin:
		h.lose()
	default:
		h.peer.Receive(h, s.packet)
	}
}

func (h *hop) lose() {
	if !h.closed {
		h.Close(false)
		h.peer.Lost(h)
	}
}
