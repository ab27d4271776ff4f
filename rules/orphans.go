package rules

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
)

// An orphan is a connection whose CONNECT was not seen, as most are when a capture starts. It names
// no session, so what it leaves unfinished goes to the next client that resumes an unknown session
// from the same address. That is a guess, and grounds a suspicion and no more.

const (
	// orphansPerHost bounds the guesses, since many devices can share an address.
	orphansPerHost = 8
	// orphanMessages bounds what one orphan passes on.
	orphanMessages = 16
	// orphanSearches bounds the messages tried for that, since each costs a search of the history.
	orphanSearches   = 128
	maxClosedOrphans = 4096
	// orphanStall is how long a message of an open orphan must have waited.
	orphanStall = time.Second
)

// host is a client's address at a broker.
type host struct {
	addr   netip.Addr
	broker string
}

type orphan struct {
	host host
	// conn is nil once it has closed and left its legacy.
	conn *Conn
	legacy
}

// legacy is what an orphan has not finished, with the packets that show it.
type legacy struct {
	messages []trace
	trail    *pastTrail
}

// orphanTable finds orphans by their host. No connection is waited for under its lock.
type orphanTable struct {
	mu     sync.Mutex
	byHost map[host][]*orphan
	// closed is in the order of closing.
	closed []*orphan
}

func (c *Conn) host() host { return host{c.info.ClientAddr.Addr().Unmap(), c.brokerName()} }

func (t *orphanTable) add(c *Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byHost == nil {
		t.byHost = map[host][]*orphan{}
	}
	if h := c.host(); h.addr.IsValid() && len(t.byHost[h]) < orphansPerHost {
		t.byHost[h] = append(t.byHost[h], &orphan{host: h, conn: c})
	}
}

// retire lets go of a connection, and keeps what it leaves.
func (t *orphanTable) retire(c *Conn, left legacy) {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := t.byHost[c.host()]
	i := slices.IndexFunc(all, func(o *orphan) bool { return o.conn == c })
	if i < 0 {
		return
	}
	o := all[i]
	if o.conn, o.legacy = nil, left; len(left.messages) == 0 {
		t.remove(o)
	} else if t.closed = append(t.closed, o); len(t.closed) > maxClosedOrphans {
		t.remove(t.closed[0])
		t.closed = t.closed[1:]
	}
}

func (t *orphanTable) remove(o *orphan) {
	rest := slices.DeleteFunc(t.byHost[o.host], func(other *orphan) bool { return other == o })
	if t.byHost[o.host] = rest; len(rest) == 0 {
		delete(t.byHost, o.host)
	}
}

// hand returns the legacies of a host's orphans, each only once.
func (t *orphanTable) hand(h host, wall int64) (all []legacy) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, o := range slices.Clone(t.byHost[h]) {
		left := o.legacy
		// To wait for a connection could deadlock, and one that is busy is not the one that died.
		if o.conn != nil && o.conn.mu.TryLock() {
			left = o.conn.stalled(wall)
			o.conn.mu.Unlock()
		}
		if len(left.messages) > 0 {
			all = append(all, left)
			t.remove(o)
		}
	}
	return all
}

// adoptOrphans enters what the orphans of this host left unfinished, as messages whose ack was lost.
func (c *Conn) adoptOrphans() {
	for _, o := range c.engine.orphans.hand(c.host(), c.now.wall) {
		if o.trail != nil {
			c.trail.orphans = append(c.trail.orphans, o.trail)
		}
		for _, t := range o.messages {
			l := c.book.ledger(Client)
			l.serial++
			t.serial, t.marks = l.serial, t.marks|ackLost|carried|inDoubt|beforeGap
			l.restoreSettled(c.engine, t)
			l.visit.start, l.visit.confirmed = l.history.total, l.history.total
		}
	}
}

// stalled returns what an open orphan has waited too long to finish. The rest may be another
// device's, and about to be answered.
func (c *Conn) stalled(wall int64) legacy {
	switch {
	case c.phase != unseen:
		return legacy{}
	case c.ended():
		return c.unfinished(never)
	default:
		return c.unfinished(c.now.clock + time.Duration(wall-c.now.wall) - orphanStall)
	}
}

// unfinished returns the client's oldest messages that had their last step by a time, and whose ack
// it has not had. Habits are left out.
func (c *Conn) unfinished(by time.Duration) (left legacy) {
	if c.book == nil || c.book.ledgers[Client] == nil {
		return left
	}
	l := c.book.ledgers[Client]
	h := &l.history
	searches := 0
	offer := func(t trace) {
		if len(left.messages) == orphanMessages || searches == orphanSearches || t.clock > by || !t.content.known() {
			return
		}
		searches++
		if h.newest(t.content, func(s *settled) bool { return s.serial != t.serial }) == nil {
			left.messages = append(left.messages, t)
		}
	}
	read := c.readUpTo(Client)
	for place := max(l.visit.confirmed, h.oldest()); place < h.total; place++ {
		if s := h.at(place); s.ackEnd > read {
			offer(s.trace)
		}
	}
	for _, m := range l.flights.all() {
		if t := m.trace; t.has(owed) && m.kind == decode.Publish {
			t.marks = t.marks&^owed | presumed
			offer(t)
		}
	}
	if len(left.messages) > 0 {
		left.trail = c.retireTrail()
	}
	return left
}
