//go:build real

package interop

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// rawClient is a testbed.Client that builds its packets in one version.
type rawClient struct {
	*testbed.Client
	version decode.Version
}

func connectRaw(t *testing.T, addr string, version decode.Version, connect encode.Connect) rawClient {
	c := rawClient{testbed.Dial(t, addr), version}
	connect.Clean = true
	c.Connect(encode.Packet{Type: decode.Connect, Version: version, Connect: connect}.Bytes())
	return c
}

// send writes the packets with one write.
func (c rawClient) send(packets ...encode.Packet) {
	var data []byte
	for _, p := range packets {
		p.Version = c.version
		data = append(data, p.Bytes()...)
	}
	c.Send(data)
}

// ask sends a packet, and waits for its answer.
func (c rawClient) ask(p encode.Packet, answer decode.Type) {
	c.send(p)
	c.Expect(answer)
}

// watch subscribes straight at the broker. Its result returns the messages up to the valve's Will.
func watch(t *testing.T, broker string) func() []string {
	c := connectRaw(t, broker, decode.V311, encode.Connect{ClientID: "watcher"})
	c.ask(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "#"}}}, decode.Suback)
	return func() (messages []string) {
		for {
			p := c.Expect(decode.Publish)
			messages = append(messages, fmt.Sprintf("%s %s", p.Topic, p.Payload))
			if string(p.Topic) == "wills/valve" {
				return messages
			}
		}
	}
}

// sendTwice sends a QoS 2 message as 7, and again with DUP as 8.
func sendTwice(t *testing.T, proxy string, version decode.Version) rawClient {
	will := &encode.Will{Topic: "wills/valve", Payload: []byte("gone")}
	c := connectRaw(t, proxy, version, encode.Connect{ClientID: fmt.Sprint("valve-", version), Will: will})
	message := encode.Packet{Type: decode.Publish, QoS: 2, ID: 7, Topic: "plant/valve", Payload: []byte("open")}
	c.ask(message, decode.Pubrec)
	message.ID, message.Dup = 8, true
	c.send(message)
	return c
}

func playDuplicateInMonitor(t *testing.T, broker, proxy string, version decode.Version) {
	untilWill := watch(t, broker)
	c := sendTwice(t, proxy, version)
	c.Expect(decode.Pubrec)
	c.ask(encode.Packet{Type: decode.Pubrel, ID: 7}, decode.Pubcomp)
	c.ask(encode.Packet{Type: decode.Pubrel, ID: 8}, decode.Pubcomp)
	c.Close()
	assert.Equal(t, []string{"plant/valve open", "plant/valve open", "wills/valve gone"}, untilWill())
}

func playDuplicateInEnforce(t *testing.T, broker, proxy string, version decode.Version) {
	untilWill := watch(t, broker)
	farewell := sendTwice(t, proxy, version).ExpectClose()
	if version == decode.V5 {
		require.Len(t, farewell, 1)
		assert.Equal(t, decode.Disconnect, farewell[0].Type)
	} else {
		assert.Empty(t, farewell)
	}
	// Mosquitto delivers at PUBREL, so the kill loses the original too.
	assert.Equal(t, []string{"wills/valve gone"}, untilWill())
}

var duplicateRuns = []struct {
	mode, action string
	play         func(t *testing.T, broker, proxy string, version decode.Version)
	// copies is how many the broker logs from each device.
	copies int
}{
	{"monitor", "flag", playDuplicateInMonitor, 2},
	{"enforce", "kill", playDuplicateInEnforce, 1},
}

func TestRenumberedQoS2Message(t *testing.T) {
	for _, run := range duplicateRuns {
		for _, version := range everyVersion {
			t.Run(run.mode+"/"+version.String(), func(t *testing.T) {
				broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{Config: "log_type all"})
				proxy := testbed.StartProxy(t, testbed.ProxyOptions{Upstream: broker.Addr, Mode: run.mode})
				run.play(t, broker.Addr, proxy.Addr, version)

				findings := proxy.Finish()
				require.Len(t, findings, 1)
				f := findings[0]
				assert.Equal(t, []any{"resend-new-id", "certain", run.action, 8}, []any{f.Rule, f.Confidence, f.Action, f.PacketID})
				broker.Stop()
				assert.Equal(t, run.copies, strings.Count(broker.Output(), "Received PUBLISH from valve"))
			})
		}
	}
}

// A capture on the devices' side holds the faulty ones, and real clients that reconnect.
func TestCaptureGivesTheFindingsOfTheProxy(t *testing.T) {
	all := slices.DeleteFunc(profiles(t, 1, 2), func(p profile) bool { return p.Version == decode.V31 })
	for _, run := range duplicateRuns {
		t.Run(run.mode, func(t *testing.T) {
			broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{})
			proxy := testbed.StartProxy(t, testbed.ProxyOptions{Upstream: broker.Addr, Mode: run.mode})
			capture := testbed.StartCapture(t, testbed.Local, "lo", "host 127.0.0.1 and tcp port "+testbed.Port(proxy.Addr))
			for _, version := range everyVersion {
				run.play(t, broker.Addr, proxy.Addr, version)
			}
			together(t, all, func(t *testing.T, p profile) { startEcho(t, p, proxy.Addr).deliverAcrossReconnects(p) })
			playSuspicion(t, proxy)

			live := proxy.Finish()
			require.Greater(t, len(verdicts(live)), len(everyVersion))
			assert.ElementsMatch(t, verdicts(live), verdicts(testbed.Analyze(t, "--mode", run.mode, capture.Stop())))
		})
	}
}

// playSuspicion sends a message again with no DUP, and never releases the original.
func playSuspicion(t *testing.T, proxy *testbed.Proxy) {
	c := connectRaw(t, proxy.Addr, decode.V311, encode.Connect{ClientID: "valve-plain"})
	for _, id := range []uint16{7, 8} {
		c.ask(encode.Packet{Type: decode.Publish, QoS: 2, ID: id, Topic: "plant/valve", Payload: []byte("open")}, decode.Pubrec)
	}
	assert.Equal(t, "suspected", proxy.AwaitFinding("resend-new-id", "valve-plain").Confidence)
	c.ask(encode.Packet{Type: decode.Pingreq}, decode.Pingresp)
}

// verdicts leaves out what differs by nature between a proxy and a capture, such as time and frame.
// That includes suspicions about real clients: where a cut crosses an ack, the wire shows the two in
// one order, and the proxy may read its two sockets in the other.
func verdicts(findings []testbed.Finding) (all []string) {
	for _, f := range findings {
		if f.Confidence == "suspected" && !strings.HasPrefix(f.ClientID, "valve-") {
			continue
		}
		all = append(all, fmt.Sprintln(f.Rule, f.Confidence, f.Action, f.Sender, f.ClientID, f.ClientAddr, f.Protocol,
			f.PacketType, f.PacketID, f.Topic, f.Spec))
	}
	return all
}
