//go:build real

package interop

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// uniqueTopics is the filter under which no content repeats.
const uniqueTopics = "meters/#"

// chain is a proxy with an inspector on each side, and a subscriber at the broker. The inspector in front is a
// capture, since a proxy there would acknowledge what a device's link loses.
type chain struct {
	*subscriber
	capture       *testbed.Capture
	proxy, behind *testbed.Proxy
}

func newChain(t *testing.T, broker, mode string) *chain {
	c := new(chain)
	c.behind = testbed.StartProxy(t, testbed.ProxyOptions{Upstream: broker, Mode: "monitor"})
	c.proxy = testbed.StartProxy(t, testbed.ProxyOptions{Upstream: c.behind.Addr, Mode: mode, Args: []string{"--unique", uniqueTopics}})
	c.capture = testbed.StartCapture(t, testbed.Local, "lo", "host 127.0.0.1 and tcp port "+testbed.Port(c.proxy.Addr))
	c.subscriber = subscribe(t, broker)
	return c
}

func (c *chain) finish() (front, own, behind []testbed.Finding) {
	own, behind = c.proxy.Finish(), c.behind.Finish()
	file := c.capture.Stop()
	// No two runs are alike, so "go test -artifacts" keeps the evidence.
	testbed.Run(c.t, "cp", file, testbed.WriteFile(c.t, "proxy.jsonl", c.proxy.Stdout()), c.t.ArtifactDir())
	return testbed.Analyze(c.t, "--unique", uniqueTopics, file), own, behind
}

// assertProxyCausedNothing wants each fault that a side's inspector finds in the proxy to be one that the other
// inspector finds in the peer for which the proxy speaks.
func assertProxyCausedNothing(t *testing.T, front, behind []testbed.Finding) {
	t.Helper()
	passedOn := func(f testbed.Finding, source []testbed.Finding) bool {
		return slices.ContainsFunc(source, func(g testbed.Finding) bool {
			return g.ClientID == f.ClientID && g.Rule == f.Rule && g.Sender == f.Sender
		})
	}
	for _, f := range front {
		assert.True(t, f.Sender != "broker" || passedOn(f, behind), "towards the device: %s", f.Line)
	}
	for _, f := range behind {
		// Behind any TCP proxy, a connection whose link has died looks alive when the next one takes over.
		assert.True(t, f.Sender != "client" || f.Rule == "client-id-conflict" || passedOn(f, front), "towards the broker: %s", f.Line)
	}
}

// subscriber takes every message straight from the broker, at QoS 0, so that it adds no duplicate of its own.
type subscriber struct {
	t      *testing.T
	client rawClient

	mu sync.Mutex
	// payloads is keyed by topic.
	payloads map[string][]string
	marks    int
}

func subscribe(t *testing.T, broker string) *subscriber {
	s := &subscriber{t: t, client: connectRaw(t, broker, decode.V311, encode.Connect{ClientID: "subscriber"}), payloads: map[string][]string{}}
	s.client.ask(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "#"}}}, decode.Suback)
	go func() {
		for p, err := s.client.Read(); err == nil; p, err = s.client.Read() {
			s.mu.Lock()
			s.payloads[string(p.Topic)] = append(s.payloads[string(p.Topic)], string(p.Payload))
			s.mu.Unlock()
		}
	}()
	return s
}

func (s *subscriber) got(topic string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.payloads[topic])
}

// delivered is got, once all that the broker has sent so far has arrived.
func (s *subscriber) delivered(topic string) []string {
	s.catchUp()
	return s.got(topic)
}

// catchUp waits for a message of its own to come round.
func (s *subscriber) catchUp() {
	s.mu.Lock()
	s.marks++
	mark := fmt.Sprint("marks/", s.marks)
	s.mu.Unlock()
	s.client.send(encode.Packet{Type: decode.Publish, Topic: mark})
	testbed.Await(s.t, "the subscriber's own message", func() bool { return len(s.got(mark)) > 0 })
}
