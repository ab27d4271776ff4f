// Package store simulates the store that nodes share, and its failures, around the real hand-over protocol.
package store

import (
	"bytes"
	"strconv"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/cluster/handover"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
)

const (
	// A node is cut off from the store for less than its lease, as the protocol assumes.
	lease        = 4 * time.Second
	longestCut   = 2500 // milliseconds
	storeTimeout = 500 * time.Millisecond
)

// span is a stretch of simulated time.
type span struct{ from, until time.Duration }

func (s span) holds(at time.Duration) bool { return at >= s.from && at < s.until }

// Server is a store that fails: it goes down, comes back empty or with older data, and its clock steps.
type Server struct {
	// Misled says that a record was called current that was not the last connection's.
	Misled bool

	agenda     *world.Agenda
	dice       world.Dice
	failsUntil time.Duration
	memory     handover.Memory
	outage     span
	// restarts counts the outages, each of which breaks every node's connection.
	restarts int
	offset   time.Duration
	// cuts holds the time for which each node cannot reach it.
	cuts  []span
	nodes []*Node
	// released holds the record of each claim, in their true order.
	released [][]byte
}

// New returns the store of so many nodes. If it is failing, each failure starts before until.
func New(agenda *world.Agenda, dice world.Dice, nodes int, failing bool, until time.Duration) *Server {
	s := &Server{agenda: agenda, dice: dice, failsUntil: until, cuts: make([]span, nodes)}
	if !failing {
		return s
	}
	for i := range s.cuts {
		if s.dice.Chance(30) {
			s.cuts[i] = s.drawSpan(longestCut)
		}
	}
	if s.dice.Chance(40) {
		s.planOutage()
	}
	if s.dice.Chance(10) {
		agenda.At(s.drawSpan(0).from, func() { s.offset += s.dice.Millis(-3000, 3000) })
	}
	return s
}

func (s *Server) drawSpan(longest float64) span {
	from := s.dice.Millis(0, float64(s.failsUntil.Milliseconds()))
	return span{from, from + s.dice.Millis(0, longest)}
}

func (s *Server) planOutage() {
	s.outage = s.drawSpan(world.Pick(s.dice, 10., 1000, 6000))
	var kept handover.Memory
	if s.dice.Chance(70) {
		lag := world.Pick(s.dice, 0, s.dice.Millis(0, 5000))
		s.agenda.At(s.outage.from-lag, func() { kept = s.memory.Snapshot() })
	}
	s.agenda.At(s.outage.from, func() {
		s.memory = kept
		s.restarts++
	})
}

// Node is one process's client of the Server. It drives a handover.Node, and is a rules.Store.
type Node struct {
	*Server
	place  int
	shared *handover.Node
	// skew is how far its clock is off, and restartsSeen is Server.restarts as it last knew it.
	skew, latency time.Duration
	restartsSeen  int
	alarm         time.Duration
	busy, stopped bool
}

// Join starts a process in one of the places. With tiny limits its queue may be short.
func (s *Server) Join(place int, tiny bool) *Node {
	n, queue := &Node{Server: s, place: place, alarm: world.Never}, 100
	if tiny {
		queue = world.Pick(s.dice, 1, 2, queue)
	}
	n.shared = handover.NewNode(strconv.Itoa(len(s.nodes)), lease, queue)
	n.skew, n.latency = s.dice.Millis(-1e6, 1e6), s.dice.Millis(0.1, world.Pick(s.dice, 1., 1, 40))
	n.restartsSeen, s.nodes = s.restarts, append(s.nodes, n)
	n.plan()
	return n
}

// Stop ends the process, with a shutdown or a crash.
func (n *Node) Stop(orderly bool) {
	if !orderly {
		n.stopped = true
		return
	}
	n.shared.Leave()
	n.plan()
}

func (n *Node) clock() time.Time { return n.agenda.Time().Add(n.skew) }

// Claim implements rules.Store.
func (n *Node) Claim(key string, loaded func([]byte, bool)) func([]byte) {
	turn := len(n.released)
	n.released = append(n.released, nil)
	ticket, answers := n.shared.Claim(n.clock(), key, func(record []byte, current bool) {
		if current && record != nil && !bytes.Equal(record, n.released[turn-1]) {
			n.Misled = true
		}
		loaded(record, current)
	})
	n.deliver(answers)
	return func(record []byte) {
		n.released[turn] = record
		n.shared.Release(ticket, record)
		n.plan()
	}
}

func (n *Node) deliver(answers []handover.Answer) {
	for _, answer := range answers {
		answer.Deliver()
	}
	n.plan()
}

// plan sets the alarm for the next exchange.
func (n *Node) plan() {
	due := n.agenda.Now + max(n.shared.Due().Sub(n.clock()), 0)
	if n.busy || due >= n.alarm {
		return
	}
	n.alarm = due
	n.agenda.At(due, func() {
		if n.alarm == due && !n.stopped {
			n.alarm, n.busy = world.Never, true
			n.sendOps(n.shared.Begin(n.clock()))
		}
	})
}

// travel carries a message to or from the server, or fails the exchange.
func (n *Node) travel(arrived func()) {
	n.agenda.After(n.latency, func() {
		switch {
		case n.stopped:
		case n.outage.holds(n.agenda.Now) || n.restartsSeen != n.restarts:
			n.restartsSeen = n.restarts
			n.fail()
		case n.cuts[n.place].holds(n.agenda.Now):
			n.agenda.After(storeTimeout, n.fail)
		default:
			arrived()
		}
	})
}

func (n *Node) fail() {
	if !n.stopped {
		n.busy = false
		n.deliver(n.shared.Fail())
	}
}

func (n *Node) sendOps(request handover.Request) {
	if len(request.Ops) == 0 {
		n.sendBeat(request.Beat, nil)
		return
	}
	n.travel(func() {
		rows := make([]handover.Row, len(request.Ops))
		for i, op := range request.Ops {
			rows[i] = n.memory.Apply(op)
		}
		n.travel(func() { n.sendBeat(request.Beat, rows) })
	})
}

func (n *Node) sendBeat(beat handover.Beat, rows []handover.Row) {
	n.travel(func() {
		roster := n.memory.Beat(beat, handover.Stamp(n.agenda.Time().Add(n.offset).UnixMicro()))
		if beat.Ask != 0 {
			n.broadcast(beat.Ask)
		}
		n.travel(func() {
			n.busy, n.stopped = false, beat.Leave
			n.deliver(n.shared.Finish(n.clock(), handover.Reply{Rows: rows, Roster: roster}))
		})
	})
}

func (s *Server) broadcast(ask handover.Stamp) {
	for _, n := range s.nodes {
		s.agenda.After(n.latency, func() {
			n.shared.Ask(ask)
			n.plan()
		})
	}
}
