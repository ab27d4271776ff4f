package main

import (
	"fmt"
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
	{"idle", idleRow},
	{"idle-tls", idleTLSRow},
	{"busy", flatRow("2,000 busy connections, against 200", small, workload{connections: 2000, window: 1, payload: 64})},
	{"inflight", flatRow("65,535 in flight, against 32", few, workload{connections: 4, window: 32, payload: 64, withheld: 65535 - 32})},
	{"equal", flatRow("Every payload equal, against none", pipelined, workload{connections: 50, window: 32, payload: 64, equal: true})},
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
		ratio := ratios(lanes[warden].costs, lanes[haproxy].costs)
		l := line{work: title, ratio: spread(ratio)}
		for i, lane := range lanes {
			l.cells[i] = microseconds(median(lane.costs))
		}
		return []line{l}
	}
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
	var lines []line
	for _, q := range []float64{0.5, 0.99} {
		l := line{work: fmt.Sprintf("Latency added to a round trip, p%.0f", 100*q)}
		for i := range l.cells {
			added := quantile(lanes[i].devices[0].roundTrips, q) - quantile(lanes[direct].devices[0].roundTrips, q)
			l.cells[i] = microseconds(float64(added))
		}
		lines = append(lines, l)
	}
	return lines
}

func idleRow(t testbed.T, s settings) []line {
	l := idleMemory(t, s, s.idleConnections, false)
	l.work = fmt.Sprintf("Resident memory for each of %d idle connections", s.idleConnections)
	return []line{l}
}

// idleTLSRow has fewer connections, since each costs a handshake and far more memory.
func idleTLSRow(t testbed.T, s settings) []line {
	connections := 1 + (s.idleConnections-1)/4
	l := idleMemory(t, s, connections, true)
	l.work = fmt.Sprintf("Resident memory for each of %d idle TLS connections", connections)
	return []line{l}
}

// idleMemory compares the growth of resident memory, with no wait for a garbage collection.
func idleMemory(t testbed.T, s settings, connections int, tls bool) (l line) {
	var each [3]float64
	for _, p := range programs {
		// The first connections pay for pages of code and pools, which do not grow with the rest.
		lane := newLane(t, s, p, workload{connections: 20, window: 1, payload: 64, room: connections, tls: tls})
		lane.load(0)
		before, _ := lane.process.Resident()
		for range connections {
			lane.check(lane.addDevice().publish(time.Time{}))
		}
		after, _ := lane.process.Resident()
		lane.finish()
		each[p] = float64(after-before) / float64(connections)
		l.cells[p] = fmt.Sprintf("%.2f kB", each[p]/1000)
	}
	l.ratio = fmt.Sprintf("%.2f", each[warden]/each[haproxy])
	return l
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
		{work: "Resident memory for each of those sessions", cells: [3]string{fmt.Sprintf("%.2f kB", float64(after-before)/float64(visits)/1000)}},
	}
}
