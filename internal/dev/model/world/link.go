package world

import "time"

// endpoint is the program at one end of a link.
type endpoint interface {
	receive(l *link, p *Packet)
	// lost says that the link has closed, whoever closed it.
	lost(l *link)
	// delay is how long the program takes to read what its TCP has received.
	delay() time.Duration
	// timeout is how long it waits for an ack before it re-sends within a connection, or 0.
	timeout() time.Duration
}

// lane is one direction of one hop. Like TCP it keeps order, and repeats what a stall held up.
type lane struct {
	latency, stallFrom, stallUntil, death time.Duration
	last                                  time.Duration
}

// arrival returns when something that is sent now comes out.
func (l *lane) arrival(now time.Duration) time.Duration {
	at := max(now+l.latency, l.last)
	if at >= l.stallFrom && at < l.stallUntil {
		at = l.stallUntil
	}
	if at >= l.death {
		at = Never
	}
	l.last = at
	return at
}

// occupy keeps what is sent next so far behind what has been sent.
func (l *lane) occupy(now, span time.Duration) {
	if l.last != Never {
		l.last = max(now+l.latency, l.last) + span
	}
}

// hop joins one side to the inspector.
type hop struct {
	inward, outward lane
	closed          bool
	// ended says that the inspector has seen this side's end.
	ended bool
	// read is when the program will have read all that has arrived, and heard when the last of it did.
	read, heard time.Duration
	// outageFrom is the time from which the next ack for this side meets an outage.
	outageFrom time.Duration
	// holdsBack says that the side's TCP acknowledges what it gets before it repeats what it has sent.
	holdsBack bool
}

// acknowledge returns when TCP's acknowledgement of what arrives now passes the inspector.
func (h *hop) acknowledge(now time.Duration) time.Duration {
	at := now + h.inward.latency
	if h.holdsBack && now >= h.outward.stallUntil && at < min(h.inward.stallUntil, h.inward.death) {
		return at
	}
	return h.inward.arrival(now)
}

// link is one TCP connection through the inspector.
type link struct {
	*world
	number int
	hops   [2]hop
	// gone says that the inspector has let go of it.
	gone bool
	// session is the broker's, once it has accepted the connection.
	session int
}

func (w *world) dial() *link {
	l := &link{world: w, number: len(w.links)}
	w.links = append(w.links, l)
	w.Conns = append(w.Conns, Conn{Node: w.IntN(max(w.Nodes, 1))})
	l.record(Open, Client, nil)
	l.planHop(Client, 85, 30, 20)
	l.planHop(Broker, 10, 8, 2)
	return l
}

// planHop draws how a hop will fail, given the chances that it dies, that it stalls, and else that it has an outage.
func (l *link) planHop(side Side, dies, stalls, outages int) {
	h := &l.hops[side]
	h.inward = lane{latency: l.latency[side], death: Never}
	h.outward, h.heard, h.outageFrom = h.inward, l.Now, Never
	if l.Chance(stalls) {
		from := l.troubleTime()
		until := from + l.Millis(200, 3500)
		for _, stalled := range Pick(l.Dice, []*lane{&h.inward, &h.outward}, []*lane{&h.inward}, []*lane{&h.outward}) {
			stalled.stallFrom, stalled.stallUntil = from, until
		}
	} else if l.Chance(outages) {
		h.outageFrom = l.troubleTime()
	}
	if !l.Chance(dies) {
		return
	}
	death := l.troubleTime()
	h.inward.death, h.outward.death = death, death
	switch kind := l.IntN(100); {
	case kind < 30:
		h.inward.death += l.Millis(0, 4000)
	case kind < 40:
		h.outward.death += l.Millis(0, 4000)
	case kind < 55:
		// A middlebox that has forgotten the connection resets both of its ends.
		l.At(death+l.Millis(0, 500), func() {
			l.shut(side)
			l.end(side)
			l.letGo()
		})
	}
}

// beginOutage stops both directions of a hop, if that is due, for longer than its side waits for an ack.
// The TCP at the inspector is the first to try again, so the late ack is taken just ahead of all that the
// side has written meanwhile. A plain stall gives the other order.
func (l *link) beginOutage(side Side) {
	h := &l.hops[side]
	if l.Now < h.outageFrom {
		return
	}
	h.outageFrom, h.holdsBack = Never, true
	until := l.Now + max(l.endpoint(side).timeout(), time.Second) + l.Millis(0, 1500)
	h.outward.stallFrom, h.outward.stallUntil = l.Now, until
	h.inward.stallFrom, h.inward.stallUntil = l.Now, until+h.inward.latency+l.Millis(0, Pick(l.Dice, 1., 40, 150))
}

// troubleTime favours the handshake, where most of the hard cases lie.
func (l *link) troubleTime() time.Duration {
	if l.Chance(15) {
		return l.Now + time.Duration(l.Float64()*4*float64(l.latency[Client]+l.latency[Broker]))
	}
	return l.Now + l.Around(l.linkLife)
}

func (l *link) record(kind Kind, from Side, p *Packet) {
	l.Events = append(l.Events, Event{At: l.Now, Kind: kind, From: from, Conn: l.number, Packet: p})
}

func (l *link) send(from Side, p *Packet) {
	if l.hops[from].closed {
		return
	}
	p.Acked = Never
	l.At(l.hops[from].inward.arrival(l.Now), func() {
		if l.gone || l.hops[from].ended {
			return
		}
		l.record(Pass, from, p)
		if p.Type == Puback || p.Type == Pubrec || p.Type == Pubcomp {
			l.beginOutage(from ^ 1)
		}
		l.At(l.hops[from^1].outward.arrival(l.Now), func() { l.arrive(from^1, p) })
	})
}

func (l *link) arrive(to Side, p *Packet) {
	h := &l.hops[to]
	if h.closed {
		return
	}
	p.Acked, h.heard = h.acknowledge(l.Now), l.Now
	l.whenRead(to, func() { l.endpoint(to).receive(l, p) })
}

func (l *link) whenRead(side Side, do func()) {
	h := &l.hops[side]
	h.read = max(h.read, l.Now+l.endpoint(side).delay())
	l.At(h.read, do)
}

// close is a side's own close. Its FIN follows what it has sent.
func (l *link) close(side Side) {
	if l.shut(side) {
		l.At(l.hops[side].inward.arrival(l.Now), func() { l.end(side) })
	}
}

func (l *link) shut(side Side) bool {
	if l.hops[side].closed {
		return false
	}
	l.hops[side].closed = true
	l.endpoint(side).lost(l)
	return true
}

// end is the inspector seeing that a side has closed, and passing that on.
func (l *link) end(side Side) {
	if l.gone || l.hops[side].ended {
		return
	}
	l.hops[side].ended = true
	l.record(End, side, nil)
	l.tellClosed(side ^ 1)
	if l.hops[side^1].ended {
		l.letGo()
	} else {
		l.After(l.linger, l.letGo)
	}
}

func (l *link) tellClosed(side Side) {
	l.At(l.hops[side].outward.arrival(l.Now), func() { l.whenRead(side, func() { l.close(side) }) })
}

func (l *link) letGo() {
	if !l.gone {
		l.gone = true
		l.record(Close, Client, nil)
	}
}

// abort ends the link with its node.
func (l *link) abort(orderly bool) {
	if l.gone {
		return
	}
	if orderly {
		l.letGo()
	}
	l.gone = true
	l.tellClosed(Client)
	l.tellClosed(Broker)
}
