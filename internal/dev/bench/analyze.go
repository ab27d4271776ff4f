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

// analyzeRow has both programs read one capture on one core. Each must count every packet.
func analyzeRow(t testbed.T, s settings) []line {
	const runs, mib = 4, 1 << 20
	dir := t.TempDir()
	capture, summary := filepath.Join(dir, "small.pcap"), filepath.Join(dir, "summary.json")
	packets, err := writeCapture(capture, s.captureBytes)
	if err != nil {
		t.Fatalf("writing the capture: %v", err)
	}
	var ours []float64
	var ourPeak int
	analyze := func() {
		for range min(runs, s.slices) {
			p, peak := s.runToEnd(t, testbed.Binary(t), "analyze", "--format", "json", "--summary", summary, capture)
			requireCount(t, "analyze", summarisedPackets(t, summary), packets)
			ours, ourPeak = append(ours, p.CPU().Seconds()), max(ourPeak, peak)
		}
	}
	// One run of tshark is long enough to even out the noise. Ours are short, so they stand around it.
	analyze()
	tshark, theirPeak := s.runToEnd(t, testbed.Require(t, "tshark"), "-n", "-r", capture, "-Y", "mqtt",
		"-T", "fields", "-e", "mqtt.msgtype", "-e", "mqtt.msgid", "-e", "mqtt.topic")
	requireCount(t, "tshark", strings.Count(tshark.Stdout(), "\n"), packets)
	analyze()
	theirs := tshark.CPU().Seconds()
	speed := theirs / median(ours)
	return []line{{
		work:  fmt.Sprintf("`analyze` on %.0f MB of small messages; tshark takes %.1f s", float64(s.captureBytes)/1e6, theirs),
		cells: [3]string{fmt.Sprintf("%.2f s", median(ours))},
		ratio: fmt.Sprintf("%.0f × as fast", speed),
	}, {
		work:  fmt.Sprintf("Its peak memory; tshark takes %d MiB", theirPeak/mib),
		cells: [3]string{fmt.Sprintf("%d MiB", ourPeak/mib)},
	}}
}

// runToEnd watches the peak memory in /proc, because the one in a child's resource usage starts
// from that of its parent.
func (s settings) runToEnd(t testbed.T, command ...string) (p *testbed.Process, peak int) {
	p = testbed.Start(t, "taskset", s.pinned(command)...)
	for ; !p.Exited(); time.Sleep(2 * time.Millisecond) {
		_, highest := p.Resident()
		peak = max(peak, highest)
	}
	if status := p.Wait(); status != 0 {
		t.Fatalf("%s: exit status %d", command[0], status)
	}
	return p, peak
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
