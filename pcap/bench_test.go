package pcap

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
)

// busyTalk has 100 devices send 64-byte QoS 1 messages in turn.
func busyTalk(messages int) func(*synth.Capture) {
	return func(c *synth.Capture) {
		var conns []*synth.Conn
		for device := range 100 {
			conn := c.Dial(withPort(deviceAddr, 40000+device), brokerAddr)
			conn.Send(client, connect(fmt.Sprint(device)))
			conn.Send(broker, connack)
			conns = append(conns, conn)
		}
		for n := range messages {
			id := uint16(1 + n/len(conns))
			conns[n%len(conns)].Push(client, publish(id, fmt.Sprintf("%064d", n)))
			conns[n%len(conns)].Push(broker, puback(id))
		}
	}
}

// discard stands in for the layers above TCP.
type discard struct{}

func (d discard) handle(event) stream { return d }

// reassemble dissects frames and puts their streams in order, and inspects nothing.
func reassemble(a *Analyzer, frames []capture.Frame) {
	for i := range frames {
		if a.frame(&frames[i], uint64(i+1)); a.flows.other.newest != nil {
			a.flows.other.newest.stream = discard{}
		}
	}
}

func BenchmarkReassembly(b *testing.B) {
	segments := record(b, busyTalk(20_000))
	for name, reform := range map[string]string{"in-order": "", "reordered": "reordered", "skewed": "client-lags"} {
		frames := form{}.frames(tcpForms[reform](segments))
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				analyzeWith(b, Options{}, func(a *Analyzer) error { reassemble(a, frames); return nil })
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(frames)), "ns/frame")
		})
	}
}

func BenchmarkAnalyze(b *testing.B) {
	file := form{}.encode(record(b, busyTalk(100_000)))
	b.SetBytes(int64(len(file)))
	b.ReportAllocs()
	for b.Loop() {
		require.Empty(b, analyzeFile(b, Options{}, file).findings)
	}
}

func TestAFrameInOrderCostsNoAllocation(t *testing.T) {
	const batch = 200
	frames := form{}.frames(record(t, busyTalk(1000)))
	analyzeWith(t, Options{}, func(a *Analyzer) error {
		rest := frames[len(frames)-6*batch:]
		reassemble(a, frames[:len(frames)-len(rest)])
		require.Zero(t, testing.AllocsPerRun(5, func() {
			reassemble(a, rest[:batch])
			rest = rest[batch:]
		}))
		return nil
	})
}
