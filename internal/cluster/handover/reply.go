package handover

import (
	"slices"
	"time"
)

// Finish ends an exchange with the server's reply.
func (n *Node) Finish(now time.Time, reply Reply) (answers []Answer) {
	if n.clock.observe(n.sent, now, reply.Roster.Now) {
		n.broken = true
	}
	if !n.counts.Up {
		n.counts.Up = true
		n.peers.renew(now)
	}
	n.peers.update(now, n.id, reply.Roster.Members)
	for i, ticket := range n.tickets {
		op, row := n.request.Ops[i], reply.Rows[i]
		switch op.Kind {
		case Claim:
			n.claimed(ticket, row)
		case Read:
			ticket.reread(row)
			ticket.backOff(now)
			if current, final := ticket.judge(reply.Roster.Since); final {
				answers = append(answers, n.conclude(ticket, current && !n.broken))
			}
		case Release:
			n.released(op, row)
		}
	}
	n.request.Ops, n.tickets = nil, nil
	return n.review(now, answers)
}

func (n *Node) claimed(ticket *Ticket, row Row) {
	ticket.epoch, ticket.previous, ticket.row = row.Epoch, row.Previous, row
	n.waiting = append(n.waiting, ticket)
	if row.Muddled < row.Epoch {
		n.advance(ticket, claimed)
	} else {
		n.advance(ticket, disordered)
	}
}

func (n *Node) released(op Op, row Row) {
	if row.Written == op.Epoch {
		count(&n.counts.Written, op.Record)
	} else {
		count(&n.counts.Superseded, op.Record)
	}
}

// review answers the waiting claims that can no longer be current, and spaces the polls of the others.
func (n *Node) review(now time.Time, answers []Answer) []Answer {
	peerIsAway := len(n.peers.dead(now, ClaimTimeout)) > 0
	for _, ticket := range n.waiting {
		switch {
		case ticket.loaded == nil:
		case ticket.stage == disordered || peerIsAway || now.Sub(ticket.opened) >= ClaimTimeout:
			answers = append(answers, n.conclude(ticket, false))
		case !n.peers.passed(ticket.latest):
			ticket.backOff(now)
		case ticket.row.Written == ticket.previous:
			ticket.poll = now
		}
	}
	n.waiting = slices.DeleteFunc(n.waiting, func(ticket *Ticket) bool { return ticket.loaded == nil })
	return answers
}

func (n *Node) conclude(ticket *Ticket, current bool) Answer {
	if current {
		n.counts.Current++
	} else {
		n.counts.Stale++
	}
	return ticket.answer(current)
}

// Fail ends an exchange that may have been carried out in part, in whole or not at all. The server
// may also have lost earlier writes, so this is a break.
func (n *Node) Fail() (answers []Answer) {
	n.counts.Up, n.broken = false, true
	n.counts.Errors++
	var unanswered []*Ticket
	for i, op := range n.request.Ops {
		count(&n.counts.Dropped, op.Record)
		if op.Kind == Claim {
			unanswered = append(unanswered, n.tickets[i])
		}
	}
	for _, ticket := range slices.Concat(n.waiting, unanswered, n.claims) {
		answers = append(answers, n.giveUp(ticket))
	}
	n.claims, n.waiting, n.request.Ops, n.tickets = nil, nil, nil, nil
	return answers
}
