package model

import (
	"bytes"
	"strconv"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/cluster/handover"
	"github.com/mqttwarden/mqttwarden/internal/dev/model/world"
	"github.com/mqttwarden/mqttwarden/rules"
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

// server is a store that fails: it goes down, comes back empty or with older data, and its clock steps.
type server struct {
	trial  *Trial
	dice   world.Dice
	memory handover.Memory
	outage span
	// restarts counts the outages, each of which breaks every node's connection.
	restarts int
	offset   time.Duration
	// cuts holds the time for which each node cannot reach it.
	cuts  []span
	nodes []*node
	// released holds the record of each claim, in their true order.
	released [][]byte
}

func newServer(t *Trial) *server {
	s := &server{trial: t, dice: world.NewDice(t.Seed, storeStream), cuts: make([]span, t.Nodes)}
	if !t.Failing {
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
		t.agenda.At(s.drawSpan(0).from, func() { s.offset += s.dice.Millis(-3000, 3000) })
	}
	return s
}

func (s *server) drawSpan(longest float64) span {
	from := s.dice.Millis(0, float64(world.Busy.Milliseconds()))
	return span{from, from + s.dice.Millis(0, longest)}
}

func (s *server) planOutage() {
	s.outage = s.drawSpan(world.Pick(s.dice, 10., 1000, 6000))
	var kept handover.Memory
	if s.dice.Chance(70) {
		lag := world.Pick(s.dice, 0, s.dice.Millis(0, 5000))
		s.trial.agenda.At(s.outage.from-lag, func() { kept = s.memory.Snapshot() })
	}
	s.trial.agenda.At(s.outage.from, func() {
		s.memory = kept
		s.restarts++
	})
}

// node is one inspector process. With a store it drives a handover.Node, and is the engine's rules.Store.
type node struct {
	*server
	place  int
	engine *rules.Engine
	shared *handover.Node
	// skew is how far its clock is off, and restartsSeen is server.restarts as it last knew it.
	skew, latency time.Duration
	restartsSeen  int
	alarm         time.Duration
	busy, stopped bool
}

func (t *Trial) newNode(place int) *node {
	n := &node{server: t.store, place: place, alarm: world.Never}
	options := rules.Options{Limits: t.View.Limits, Report: func(f rules.Finding) { t.Findings = append(t.Findings, f) }}
	options.Policy.Rules = map[string]rules.Setting{resendRule: t.setting}
	if s := t.store; s != nil {
		options.Store = n
		queue := 100
		if t.View.Limits != (rules.Limits{}) {
			queue = world.Pick(s.dice, 1, 2, queue)
		}
		n.shared = handover.NewNode(strconv.Itoa(len(s.nodes)), lease, queue)
		n.skew, n.latency = s.dice.Millis(-1e6, 1e6), s.dice.Millis(0.1, world.Pick(s.dice, 1., 1, 40))
		n.restartsSeen, s.nodes = s.restarts, append(s.nodes, n)
		n.plan()
	}
	var err error
	if n.engine, err = rules.New(options); err != nil {
		panic(err) // The default policy is valid.
	}
	n.engine.SetSeed([16]byte{1})
	return n
}

func (t *Trial) replaceNode(place int, orderly bool) {
	if old := t.nodes[place]; orderly {
		old.shared.Leave()
		old.plan()
	} else {
		old.stopped = true
	}
	for i, tap := range t.taps {
		if tap != nil && t.Conns[i].Node == place {
			tap.conn = nil
		}
	}
	t.nodes[place] = t.newNode(place)
}

func (n *node) clock() time.Time { return n.trial.now().Add(n.skew) }

// Claim implements rules.Store.
func (n *node) Claim(key string, loaded func([]byte, bool)) func([]byte) {
	turn := len(n.released)
	n.released = append(n.released, nil)
	ticket, answers := n.shared.Claim(n.clock(), key, func(record []byte, current bool) {
		if current && record != nil && !bytes.Equal(record, n.released[turn-1]) {
			n.trial.Misled = true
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

func (n *node) deliver(answers []handover.Answer) {
	for _, answer := range answers {
		answer.Deliver()
	}
	n.plan()
}

// plan sets the alarm for the next exchange.
func (n *node) plan() {
	agenda := &n.trial.agenda
	due := agenda.Now + max(n.shared.Due().Sub(n.clock()), 0)
	if n.busy || due >= n.alarm {
		return
	}
	n.alarm = due
	agenda.At(due, func() {
		if n.alarm == due && !n.stopped {
			n.alarm, n.busy = world.Never, true
			n.sendOps(n.shared.Begin(n.clock()))
		}
	})
}

// travel carries a message to or from the server, or fails the exchange.
func (n *node) travel(arrived func()) {
	agenda := &n.trial.agenda
	agenda.After(n.latency, func() {
		switch {
		case n.stopped:
		case n.outage.holds(agenda.Now) || n.restartsSeen != n.restarts:
			n.restartsSeen = n.restarts
			n.fail()
		case n.cuts[n.place].holds(agenda.Now):
			agenda.After(storeTimeout, n.fail)
		default:
			arrived()
		}
	})
}

func (n *node) fail() {
	if !n.stopped {
		n.busy = false
		n.deliver(n.shared.Fail())
	}
}

func (n *node) sendOps(request handover.Request) {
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

func (n *node) sendBeat(beat handover.Beat, rows []handover.Row) {
	n.travel(func() {
		roster := n.memory.Beat(beat, handover.Stamp(n.trial.now().Add(n.offset).UnixMicro()))
		if beat.Ask != 0 {
			n.broadcast(beat.Ask)
		}
		n.travel(func() {
			n.busy, n.stopped = false, beat.Leave
			n.deliver(n.shared.Finish(n.clock(), handover.Reply{Rows: rows, Roster: roster}))
		})
	})
}

func (s *server) broadcast(ask handover.Stamp) {
	for _, n := range s.nodes {
		s.trial.agenda.After(n.latency, func() {
			n.shared.Ask(ask)
			n.plan()
		})
	}
}
