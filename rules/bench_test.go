package rules_test

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	distinctPayloads = true
	equalPayloads    = false
	payloadBytes     = 64
)

// load plays rounds of legal QoS 1 traffic: a batch of publishes, and then their acks.
type load struct {
	*testConn
	publishes, acks []byte
	batch           int
	distinct        bool
	sent            uint64
}

func newLoad(tb testing.TB, version decode.Version, batch int, distinct bool) *load {
	tb.Helper()
	return newTestEngine(tb, enforcing()).load(version, "dev1", batch, distinct)
}

// load returns a connection whose history is already full.
func (e *testEngine) load(version decode.Version, clientID string, batch int, distinct bool) *load {
	w := &load{testConn: e.connect(version, clientID, true, false), batch: batch, distinct: distinct}
	for range batch {
		w.publishes = append(w.publishes, w.encode(publish(1, strings.Repeat("x", payloadBytes)))...)
		w.acks = append(w.acks, w.encode(puback(1))...)
	}
	for w.sent <= 2*4096 {
		w.round()
	}
	return w
}

func (w *load) round() {
	size := len(w.publishes) / w.batch
	idAt := 4 + len(publish(1, "").Topic)
	for i := range w.batch {
		id, packet := uint16(w.sent%65535+1), w.publishes[i*size:(i+1)*size]
		w.sent++
		binary.BigEndian.PutUint16(packet[idAt:], id)
		binary.BigEndian.PutUint16(w.acks[i*4+2:], id)
		if w.distinct {
			binary.BigEndian.PutUint64(packet[size-8:], w.sent)
		}
	}
	w.engine.wait(10 * time.Microsecond)
	w.pass(rules.Client, w.publishes)
	w.pass(rules.Broker, w.acks)
}

// BenchmarkMessage gives the cost of one PUBLISH and its PUBACK, with all rules on.
func BenchmarkMessage(b *testing.B) {
	for _, work := range []struct {
		name                         string
		connections, batch, sessions int
		distinct                     bool
	}{
		{"1 in flight", 1, 1, 0, distinctPayloads},
		{"32 in flight", 1, 32, 0, distinctPayloads},
		{"65535 in flight", 1, 65535, 0, distinctPayloads},
		{"equal payloads", 1, 32, 0, equalPayloads},
		{"equal payloads, 65535 in flight", 1, 65535, 0, equalPayloads},
		{"2000 connections", 2000, 32, 0, distinctPayloads},
		{"a million sessions", 1, 32, 1_000_000, distinctPayloads},
	} {
		b.Run(work.name, func(b *testing.B) {
			e := newTestEngine(b, enforcing())
			for i := range work.sessions {
				e.leaveUnacked(fmt.Sprint("idle", i))
			}
			loads := make([]*load, work.connections)
			for i := range loads {
				loads[i] = e.load(decode.V311, fmt.Sprint("dev", i), work.batch, work.distinct)
			}
			runtime.GC()
			b.ReportAllocs()
			rounds := 0
			for ; b.Loop(); rounds++ {
				loads[rounds%len(loads)].round()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(rounds*work.batch), "ns/message")
			if len(e.findings) > 0 {
				b.Fatalf("legal traffic earned %v", e.verdicts())
			}
		})
	}
}

// shortConnection returns a function that connects, publishes once and closes.
func shortConnection(tb testing.TB) func() {
	e := newTestEngine(tb, enforcing())
	c := e.open(decode.V311)
	steps := [][]byte{c.encode(connect("dev1", true)), c.encode(connack(false)), c.encode(publish(1, "x")), c.encode(puback(1))}
	return func() {
		c.Conn = e.Open(e.at(), rules.ConnInfo{BrokerName: "broker"})
		for i, data := range steps {
			c.pass(rules.Side(i%2), data)
		}
		c.hangUp()
	}
}

// BenchmarkConnection gives the cost of a shortConnection.
func BenchmarkConnection(b *testing.B) {
	run := shortConnection(b)
	b.ReportAllocs()
	for b.Loop() {
		run()
	}
}

// BenchmarkMemory gives the live heap that the engine holds for each of many things.
func BenchmarkMemory(b *testing.B) {
	for _, work := range []struct {
		name  string
		count int
		add   func(e *testEngine, clientID string) any
	}{
		{"idle connection", 20_000, func(e *testEngine, id string) any {
			c := e.open(decode.V311)
			c.Conn = e.Open(e.at(), rules.ConnInfo{BrokerName: "broker"})
			c.send(connect(id, true))
			c.receive(connack(false))
			return c.Conn
		}},
		{"session with an unacked message", 100_000, func(e *testEngine, id string) any { e.leaveUnacked(id); return nil }},
		{"busy connection", 100, func(e *testEngine, id string) any { return e.load(decode.V311, id, 32, distinctPayloads).Conn }},
	} {
		b.Run(work.name, func(b *testing.B) {
			for b.Loop() {
				e, kept := newTestEngine(b, enforcing()), make([]any, work.count)
				before := liveHeap()
				for i := range kept {
					kept[i] = work.add(e, fmt.Sprint("device-", i))
				}
				b.ReportMetric(float64(liveHeap()-before)/float64(work.count), "bytes/each")
				runtime.KeepAlive([]any{e, kept})
			}
		})
	}
}

// BenchmarkTables gives what one client's table takes at a usual size and at ten times that: the live heap
// for each entry, and what it uses of Limits.Memory.
func BenchmarkTables(b *testing.B) {
	for _, table := range []struct {
		name string
		size int
		fill func(c *testConn, n int)
	}{
		{"in flight", 100, func(c *testConn, n int) { c.sendEach(n, numbered) }},
		{"history", 400, (*testConn).exchange},
		{"extra acks", 400, func(c *testConn, n int) { c.sendEach(n, puback) }},
		{"filters", 100, (*testConn).subscribeToMany},
		{"aliases", 100, func(c *testConn, n int) {
			c.sendEach(n, func(i uint16) encode.Packet {
				p := aliased(0, i, strings.Repeat("t", 40))
				p.QoS = 0
				return p
			})
		}},
		{"ahead of CONNACK", 100, nil},
	} {
		for _, n := range []int{table.size, 10 * table.size} {
			b.Run(fmt.Sprint(table.name, "/", n), func(b *testing.B) {
				const clients = 100
				for b.Loop() {
					e, conns := newTestEngine(b, rules.Options{}), make([]*testConn, clients)
					for i := range conns {
						if table.fill != nil {
							conns[i] = e.connectV5(fmt.Sprint("dev", i), 60)
						} else {
							conns[i] = e.open(decode.V5)
							conns[i].send(connect(fmt.Sprint("dev", i), false))
						}
					}
					before := liveHeap()
					for _, c := range conns {
						if table.fill != nil {
							table.fill(c, n)
						} else {
							c.sendEach(n, numbered)
						}
					}
					b.ReportMetric(float64(liveHeap()-before)/float64(clients*n), "bytes/entry")
					b.ReportMetric(float64(e.Stats().Memory)/float64(clients*n), "budget/entry")
					runtime.KeepAlive(conns)
				}
			})
		}
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools let go at the second
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
