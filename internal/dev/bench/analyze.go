package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/rules"
)

// analyzeRow has both programs read one capture, each with both cores. Each must count every packet.
func analyzeRow(t testbed.T, s settings) []line {
	const runs, mib = 4, 1 << 20
	dir := t.TempDir()
	capture, summary := filepath.Join(dir, "small.pcap"), filepath.Join(dir, "summary.json")
	packets, err := writeCapture(capture, s.captureBytes)
	if err != nil {
		t.Fatalf("writing the capture: %v", err)
	}
	var clock, cpu []float64
	var peak int
	analyze := func() {
		for range min(runs, s.slices) {
			ours := s.runToEnd(t, testbed.Binary(t), "analyze", "--format", "json", "--summary", summary, capture)
			requireCount(t, "analyze", summarisedPackets(t, summary), packets)
			clock, cpu, peak = append(clock, ours.clock), append(cpu, ours.cpu), max(peak, ours.peak)
		}
	}
	// One run of tshark is long enough to even out the noise, and gives all three figures. Ours are short,
	// so they stand around it.
	analyze()
	theirs := s.runToEnd(t, testbed.Require(t, "tshark"), "-n", "-r", capture, "-Y", "mqtt",
		"-T", "fields", "-e", "mqtt.msgtype", "-e", "mqtt.msgid", "-e", "mqtt.topic")
	requireCount(t, "tshark", strings.Count(theirs.stdout, "\n"), packets)
	analyze()
	timed := func(work string, ours []float64, theirs float64) line {
		return line{
			work:  fmt.Sprintf("%s; tshark takes %.1f s", work, theirs),
			cells: [3]string{fmt.Sprintf("%.2f s", median(ours))},
			ratio: fmt.Sprintf("%.0f × as fast", theirs/median(ours)),
		}
	}
	return []line{
		timed(fmt.Sprintf("`analyze` on %.0f MB of small messages, by the clock on two cores", float64(s.captureBytes)/1e6), clock, theirs.clock),
		timed("Its CPU time", cpu, theirs.cpu),
		{work: fmt.Sprintf("Its peak memory; tshark takes %d MiB", theirs.peak/mib), cells: [3]string{fmt.Sprintf("%d MiB", peak/mib)}},
	}
}

// finishedRun is what a program printed and took: seconds, and bytes of resident memory.
type finishedRun struct {
	stdout     string
	clock, cpu float64
	peak       int
}

// runToEnd runs a command on both cores. It watches the peak memory in /proc, because the one in a child's
// resource usage starts from that of its parent.
func (s settings) runToEnd(t testbed.T, command ...string) (run finishedRun) {
	cores := strings.TrimSuffix(s.proxyCPU+","+s.loadCPU, ",")
	start := time.Now()
	p := testbed.Start(t, "taskset", append([]string{"--cpu-list", cores}, command...)...)
	for ; !p.Exited(); time.Sleep(2 * time.Millisecond) {
		_, highest := p.Resident()
		run.peak = max(run.peak, highest)
	}
	run.clock = time.Since(start).Seconds()
	if status := p.Wait(); status != 0 {
		t.Fatalf("%s: exit status %d", command[0], status)
	}
	run.stdout, run.cpu = p.Stdout(), p.CPU().Seconds()
	return run
}

func requireCount(t testbed.T, program string, got, want int) {
	if got != want {
		t.Fatalf("%s read %d of %d packets", program, got, want)
	}
}

func summarisedPackets(t testbed.T, path string) int {
	var summary struct{ Packets int }
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &summary)
	}
	if err != nil {
		t.Fatalf("reading the summary: %v", err)
	}
	return summary.Packets
}

// writeCapture records the work of the first row, one MQTT packet to a frame, and counts the packets.
func writeCapture(path string, size int64) (packets int, err error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }() // A short file fails the count.
	capture := synth.New(file, synth.Options{Classic: true, Step: 20 * time.Microsecond})
	conns, messages := make([]*synth.Conn, small.connections), make([][]byte, small.connections)
	for i := range conns {
		client := netip.AddrPortFrom(netip.MustParseAddr("192.0.2.10"), uint16(40000+i))
		conns[i], messages[i] = capture.Dial(client, netip.MustParseAddrPort("192.0.2.1:1883")), newMessage(i, small.payload)
		conns[i].Push(rules.Client, newConnect(fmt.Sprintf("device-%05d", i), true))
		conns[i].Push(rules.Broker, connack)
		packets += 2
	}
	for n := 0; capture.Size() < size; n++ {
		for i, conn := range conns {
			renumber(messages[i], small.payload, n, uint64(n))
			conn.Push(rules.Client, messages[i])
			conn.Push(rules.Broker, appendAck(nil, identifier(n)))
			packets += 2
		}
	}
	return packets, capture.Close()
}
