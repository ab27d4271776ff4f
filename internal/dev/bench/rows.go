package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// row is one measurement, which gives one line of the table or more.
type row struct {
	name    string
	measure func(testbed.T, settings) []line
}

// optionalRow takes minutes to set up, so it runs only when named.
const optionalRow = "sessions"

var (
	small     = workload{connections: 200, window: 1, payload: 64}
	pipelined = workload{connections: 50, window: 32, payload: 64}
	few       = workload{connections: 4, window: 32, payload: 64}
)

var rows = []row{
	{"small", cpuRow("200 connections, one 64-byte message in flight on each", small)},
	{"pipelined", cpuRow("50 connections, 32 in flight on each", pipelined)},
	{"large", cpuRow("4 connections, 64 KiB messages", workload{connections: 4, window: 1, payload: 64 << 10})},
	{"churn", cpuRow("Connect, publish once, disconnect", workload{connections: 16, window: 1, payload: 64, churn: true})},
	{"tls", cpuRow("The first row over TLS", workload{connections: 200, window: 1, payload: 64, tls: true})},
	{"latency", latencyRow},
	{"paced", pacedRow},
	{"idle", idleRow("idle connections", 1, workload{payload: 64})},
	{"idle-tls", idleRow("idle TLS connections", 4, workload{payload: 64, tls: true})},
	{"idle-tls-large", idleRow("idle TLS connections, after a 64 KiB message", 4, workload{payload: 64 << 10, tls: true})},
	{"idle-websocket", idleRow("idle WebSocket connections", 1, workload{payload: 64, websocket: true})},
	{"most", mostRow},
	{"busy", flatRow("2,000 busy connections, against 200", small, workload{connections: 2000, window: 1, payload: 64})},
	{"inflight", flatRow("65,535 in flight, against 32", few, workload{connections: 4, window: 32, payload: 64, withheld: 65535 - 32})},
	{"equal", flatRow("Every payload equal, against none", pipelined, workload{connections: 50, window: 32, payload: 64, equal: true})},
	{"repair", optionRow("`repair` with a unique topic, against `enforce`", repairArgs)},
	{"admin", optionRow("`--admin`, against none", adminArgs)},
	{"flood", floodRow},
	{optionalRow, sessionsRow},
	{"analyze", analyzeRow},
}

func defaultRows() (names []string) {
	for _, r := range rows {
		if r.name != optionalRow {
			names = append(names, r.name)
		}
	}
	return names
}

// cpuRow compares the CPU time for each message with HAProxy's.
func cpuRow(title string, work workload) func(testbed.T, settings) []line {
	return func(t testbed.T, s settings) []line {
		lanes := newLanes(t, s, work)
		s.alternate(lanes)
		return []line{cpuLine(title, lanes)}
	}
}

func cpuLine(title string, lanes []*lane) line {
	l := line{work: title, ratio: spread(ratios(lanes[warden].costs, lanes[haproxy].costs))}
	for i := range l.cells {
		l.cells[i] = microseconds(median(lanes[i].costs))
	}
	return l
}

// flatRow compares the CPU time for each message with that under easier work. HAProxy is the
// control: it shows how much of a rise is the kernel's and the caches'.
func flatRow(title string, easy, hard workload) func(testbed.T, settings) []line {
	return func(t testbed.T, s settings) []line {
		lanes := []*lane{
			newLane(t, s, warden, hard), newLane(t, s, warden, easy),
			newLane(t, s, haproxy, hard), newLane(t, s, haproxy, easy),
		}
		s.alternate(lanes)
		l := flatLine(title, lanes[0], lanes[1])
		l.cells[haproxy] = against(lanes[2], lanes[3])
		return []line{l}
	}
}

// optionRow compares the CPU time for each small message with some further flags and without them.
func optionRow(title string, args func(testbed.T) []string) func(testbed.T, settings) []line {
	return func(t testbed.T, s settings) (lines []line) {
		for _, work := range []workload{small, pipelined} {
			with := s
			with.proxyArgs = slices.Concat(s.proxyArgs, args(t))
			lanes := []*lane{newLane(t, with, warden, work), newLane(t, s, warden, work)}
			s.alternate(lanes)
			lines = append(lines, flatLine(fmt.Sprintf("%s, with %d in flight", title, work.window), lanes[0], lanes[1]))
		}
		return lines
	}
}

func repairArgs(testbed.T) []string {
	return []string{"--mode", "repair", "--unique", "plant/+/+/reading"}
}

func adminArgs(t testbed.T) []string {
	return []string{"--admin", testbed.FreeAddr(t), "--data", t.TempDir()}
}

func flatLine(title string, hard, easy *lane) line {
	return line{work: title, cells: [3]string{against(hard, easy)}, ratio: spread(ratios(hard.costs, easy.costs))}
}

func against(hard, easy *lane) string {
	return microseconds(median(hard.costs)) + " / " + microseconds(median(easy.costs))
}

// latencyRow takes the round trip of a lone message with no proxy from that with each.
func latencyRow(t testbed.T, s settings) []line {
	work := workload{connections: 1, window: 1, payload: 64, timed: true}
	lanes := append(newLanes(t, s, work), newLane(t, s, direct, work))
	s.alternate(lanes)
	return latencyLines("Latency added to a round trip", lanes)
}

// pacedRow has devices that send by the clock, as real ones do, so that a program often runs out of work.
func pacedRow(t testbed.T, s settings) []line {
	work := workload{connections: 500, window: 1, payload: 64, every: 100 * time.Millisecond, timed: true}
	lanes := append(newLanes(t, s, work), newLane(t, s, direct, work))
	s.alternate(lanes)
	return append([]line{cpuLine("500 connections, ten messages a second on each", lanes)}, latencyLines("Latency added among those", lanes)...)
}

func latencyLines(title string, lanes []*lane) (lines []line) {
	for _, q := range []float64{0.5, 0.99} {
		var added [3]float64
		for i := range added {
			added[i] = float64(quantile(lanes[i].roundTrips(), q) - quantile(lanes[direct].roundTrips(), q))
		}
		lines = append(lines, compare(fmt.Sprintf("%s, p%.0f", title, 100*q), added[:], microseconds))
	}
	return lines
}

// sessionsRow leaves a million lasting sessions in the proxy, then measures devices that come and go.
func sessionsRow(t testbed.T, s settings) []line {
	const sessions = 1_000_000
	work := workload{connections: 16, window: 1, payload: 64, churn: true, lasting: true}
	full, empty := newLane(t, s, warden, work), newLane(t, s, warden, work)
	before, _ := full.process.Resident()
	full.newNames = true
	visits := 0
	for visits < sessions {
		visits += full.load(time.Second)
	}
	full.newNames = false
	after, _ := full.process.Resident()
	s.alternate([]*lane{full, empty})
	return []line{
		flatLine("Connect and publish among a million sessions, against 16", full, empty),
		{work: "Resident memory for each of those sessions", cells: [3]string{kilobytes(float64(after-before) / float64(visits))}},
	}
}
