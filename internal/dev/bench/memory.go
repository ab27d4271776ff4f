package main

import (
	"fmt"
	"os"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// firstConnections pay for pages of code and pools, which do not grow with the rest.
const firstConnections = 20

// idleRow compares the memory of idle connections. It opens only one in every few, where each costs a
// handshake and far more memory.
func idleRow(what string, every int, work workload) func(testbed.T, settings) []line {
	return func(t testbed.T, s settings) []line {
		connections := 1 + (s.idleConnections-1)/every
		measured := programs
		if work.websocket {
			measured = []program{warden}
		}
		each := make([]float64, len(measured))
		for _, p := range measured {
			var l *lane
			l, each[p] = fill(t, s, p, work, connections)
			l.finish()
		}
		return []line{compare(fmt.Sprintf("Resident memory for each of %d %s", connections, what), each, kilobytes)}
	}
}

// fill opens connections that each publish once. It returns the growth of resident memory for each, with no
// wait for a garbage collection.
func fill(t testbed.T, s settings, p program, work workload, connections int) (l *lane, each float64) {
	work.connections, work.window, work.room = firstConnections, 1, connections
	l = newLane(t, s, p, work)
	l.load(0)
	before, _ := l.process.Resident()
	for range connections {
		l.check(l.addDevice().publish(time.Time{}))
	}
	after, _ := l.process.Resident()
	return l, float64(after-before) / float64(connections)
}

// mostRow fills the limits of the machine with connections, and then keeps them all busy. The programs cannot
// take turns, since the generator has descriptors for one of them only.
func mostRow(t testbed.T, s settings) []line {
	const slices = 5
	connections := min(s.mostConnections, allowedConnections(t))
	var idle, busy, cpu [3]float64
	for _, p := range programs {
		var l *lane
		l, idle[p] = fill(t, s, p, workload{payload: 64}, connections)
		l.load(s.warmUp)
		for range min(s.slices, slices) {
			l.measureSlice(2 * s.slice)
		}
		resident, _ := l.process.Resident()
		busy[p], cpu[p] = float64(resident), median(l.costs)
		l.finish()
	}
	return []line{
		compare(fmt.Sprintf("%d connections, one message in flight on each", connections), cpu[:], microseconds),
		compare("Resident memory for each of them, while idle", idle[:], kilobytes),
		compare("Resident memory in all, after that load", busy[:], func(bytes float64) string { return fmt.Sprintf("%.0f MiB", bytes/(1<<20)) }),
	}
}

// allowedConnections follows from the descriptors of a process, two for each, and from the source ports.
func allowedConnections(t testbed.T) int {
	const spareDescriptors, sparePorts = 600, 1000
	var descriptors, low, high int
	ports, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	text := testbed.Run(t, "sh", "-c", "ulimit -Hn") + " " + string(ports)
	if _, err := fmt.Sscan(text, &descriptors, &low, &high); err != nil {
		t.Fatalf("reading the limits %q: %v", text, err)
	}
	return min((descriptors-spareDescriptors)/2, high-low-sparePorts)
}

// compare makes a line of a value for each program, or for mqttwarden alone.
func compare(title string, values []float64, format func(float64) string) line {
	l := line{work: title}
	for p, value := range values {
		l.cells[p] = format(value)
	}
	if len(values) > int(haproxy) {
		l.ratio = fmt.Sprintf("%.2f", values[warden]/values[haproxy])
	}
	return l
}
