package handover

import (
	"slices"
	"time"
)

const (
	// Interval is the longest time between two beats.
	Interval = 250 * time.Millisecond
	// ClaimTimeout is how long a claim waits for the other nodes' marks and the previous owner's record.
	ClaimTimeout = time.Second
	// MaxQueuedBytes bounds the records that wait to be written.
	MaxQueuedBytes = 128 << 20

	pause      = time.Millisecond
	batchOps   = 1024
	batchBytes = 4 << 20
)

// Counts is the state of a Node in numbers.
type Counts struct {
	// Up says that the last exchange with the server succeeded.
	Up bool
	// Nodes counts the live nodes, this one too. Queued counts the operations that wait.
	Nodes, Queued int
	// Each claim is one of: Current (nothing can have been missed), Stale (the server answered, but
	// something may have been) and Failed (the queue was full, or the server failed).
	Current, Stale, Failed uint64
	// Each record is one of: Written, Superseded (a later connection got there first) and Dropped
	// (the queue was full, or the server failed).
	Written, Superseded, Dropped uint64
	// Errors counts the exchanges that failed.
	Errors uint64
}

// Node is one proxy's half of the protocol. When Due has come, its driver takes a Request from
// Begin, and ends the exchange with Finish or Fail before it begins another. It is not safe for
// concurrent use.
type Node struct {
	id    string
	lease time.Duration
	limit int

	clock   clock
	highest Stamp
	peers   peers
	broken  bool
	leaving bool
	counts  Counts

	claims, waiting, releases []*Ticket
	queuedBytes               int

	// asked is the mark that another node waits for.
	asked Stamp
	// sent, request and tickets describe the last exchange; tickets[i] belongs to request.Ops[i].
	sent    time.Time
	request Request
	tickets []*Ticket
}

// NewNode returns a node with an id that no other process has had. It evicts a peer that is silent
// for lease, and keeps at most limit operations waiting.
func NewNode(id string, lease time.Duration, limit int) *Node {
	return &Node{id: id, lease: lease, limit: limit}
}

// Counts returns the numbers so far.
func (n *Node) Counts() Counts {
	counts := n.counts
	counts.Nodes, counts.Queued = len(n.peers)+1, n.queued()
	return counts
}

func (n *Node) queued() int { return len(n.claims) + len(n.waiting) + len(n.releases) }

// Claim queues a claim on a session. If it cannot, the answer comes at once.
func (n *Node) Claim(now time.Time, key string, loaded func(record []byte, current bool)) (*Ticket, []Answer) {
	ticket := &Ticket{key: key, opened: now, loaded: loaded}
	if !n.counts.Up || n.leaving || n.queued() >= n.limit {
		return ticket, []Answer{n.giveUp(ticket)}
	}
	n.claims = append(n.claims, ticket)
	return ticket, nil
}

func (n *Node) giveUp(ticket *Ticket) Answer {
	n.broken = true
	n.counts.Failed++
	if ticket.stage == queued {
		n.advance(ticket, unclaimed)
	}
	return ticket.answer(false)
}

// Release queues the record that a connection leaves, or nil if it cannot vouch for the session.
func (n *Node) Release(ticket *Ticket, record []byte) {
	if n.queued() >= n.limit || n.queuedBytes+len(record) > MaxQueuedBytes {
		count(&n.counts.Dropped, record)
		return
	}
	n.queuedBytes += len(record)
	ticket.ended, ticket.record = true, record
	n.advance(ticket, ticket.stage)
}

// advance queues a ticket's release once the connection has ended and the fate of its claim is known.
func (n *Node) advance(ticket *Ticket, stage stage) {
	ticket.stage = stage
	switch {
	case !ticket.ended || stage == queued:
	case stage == disordered || stage == unclaimed && ticket.record == nil:
		count(&n.counts.Superseded, n.takeRecord(ticket))
	default:
		n.releases = append(n.releases, ticket)
	}
}

func (n *Node) takeRecord(ticket *Ticket) []byte {
	record := ticket.record
	n.queuedBytes -= len(record)
	ticket.record = nil
	return record
}

func count(counter *uint64, record []byte) {
	if record != nil {
		*counter++
	}
}

// Ask brings the next beat forward, for a node that waits for this mark.
func (n *Node) Ask(mark Stamp) { n.asked = max(n.asked, mark) }

// Leave refuses further claims. Once the queues are empty, a last Beat signs the node off.
func (n *Node) Leave() { n.leaving = true }

// Due returns when to call Begin. It can move with any call.
func (n *Node) Due() time.Time {
	due := n.sent.Add(Interval)
	if !n.counts.Up {
		return due
	}
	soonest := n.sent.Add(pause)
	behind := n.asked >= n.request.Beat.Mark
	if behind || !n.clock.settled() || n.broken || n.leaving || len(n.claims)+len(n.releases) > 0 {
		return soonest
	}
	for _, ticket := range n.waiting {
		if ticket.poll.Before(due) {
			due = ticket.poll
		}
	}
	if due.Before(soonest) {
		return soonest
	}
	return due
}

// Begin returns the next exchange with the server.
func (n *Node) Begin(now time.Time) Request {
	n.sent, n.request, n.tickets = now, Request{}, nil
	beat := &n.request.Beat
	if n.counts.Up {
		n.addReleases()
		n.addClaims()
		n.addReads(now)
		beat.Evict = n.peers.dead(now, n.lease)
		beat.Leave = n.leaving && len(n.tickets)+n.queued() == 0
	}
	beat.Node, beat.Mark = n.id, n.mark(now)
	n.highest = max(n.highest, beat.Mark)
	beat.Highest = n.highest
	beat.Broken, n.broken = n.broken, false
	// An ask from before a step of the clock might never be met.
	if n.asked > beat.Mark+Stamp(ClaimTimeout.Microseconds()) {
		n.asked = 0
	}
	return n.request
}

func (n *Node) mark(now time.Time) Stamp {
	if !n.clock.known() {
		return 0
	}
	if len(n.claims) > 0 {
		now = n.claims[0].opened
	}
	earliest, _ := n.clock.bounds(now)
	return earliest
}

func (n *Node) add(ticket *Ticket, op Op) {
	op.Key = ticket.key
	n.request.Ops, n.tickets = append(n.request.Ops, op), append(n.tickets, ticket)
}

func (n *Node) addReleases() {
	taken := 0
	for size := 0; taken < min(len(n.releases), batchOps) && size < batchBytes; taken++ {
		ticket := n.releases[taken]
		op := Op{Kind: Release, Epoch: ticket.epoch, Record: n.takeRecord(ticket)}
		if ticket.stage == unclaimed {
			op.Epoch, _ = n.clock.bounds(ticket.opened)
		} else if op.Record != nil {
			op.Opened = ticket.earliest
		}
		size += len(op.Record)
		n.add(ticket, op)
	}
	n.releases = slices.Delete(n.releases, 0, taken)
}

func (n *Node) addClaims() {
	taken := min(len(n.claims), batchOps)
	for _, ticket := range n.claims[:taken] {
		ticket.earliest, ticket.latest = n.clock.bounds(ticket.opened)
		n.add(ticket, Op{Kind: Claim, Epoch: ticket.latest, Opened: ticket.earliest})
		if len(n.peers) > 0 {
			n.request.Beat.Ask = ticket.latest
		}
	}
	n.claims = slices.Delete(n.claims, 0, taken)
}

func (n *Node) addReads(now time.Time) {
	limit := len(n.tickets) + batchOps
	for _, ticket := range n.waiting {
		if len(n.tickets) < limit && !ticket.poll.After(now) && n.peers.passed(ticket.latest) {
			n.add(ticket, Op{Kind: Read, Epoch: ticket.row.Written})
		}
	}
}
