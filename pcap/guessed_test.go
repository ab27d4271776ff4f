package pcap

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
)

func TestAStartWithNoSYNIsAGuessUntilItsCONNACK(t *testing.T) {
	for name, start := range map[string][]byte{
		"CONNECT": connect("inner"), "PROXY header": append([]byte(proxyV1), connect("inner")...),
		"upgrade": append([]byte(upgradeRequest), binaryFrame(client, append(connect("inner"), connect("inner")...))...),
	} {
		for _, brokerFirst := range []bool{false, true} {
			o := analyze(t, func(c *synth.Capture) {
				conn := c.Join(deviceAddr, brokerAddr)
				if brokerFirst {
					conn.Send(broker, pong)
				}
				// All of this is the end of a payload.
				conn.Send(client, start)
				conn.Send(client, append(connect("inner"), 0xff, 0xff, 0xff))
			})
			require.True(t, brokerFirst || len(o.findings) > 0, name)
			assertNoneCertain(t, o, name)
		}
	}
	segments := record(t, func(c *synth.Capture) {
		conn := c.Join(deviceAddr, brokerAddr)
		conn.Send(client, connect("dev1"))
		conn.Send(broker, connack)
		conn.Send(client, connect("dev2"))
	})
	assert.Equal(t, secondConnect, analyzeSegments(t, Options{}, tcpForms["bytewise"](segments)).verdicts())
}

func TestAByteAloneAfterASilenceIsAGuessUntilMoreFollows(t *testing.T) {
	o := analyze(t, func(c *synth.Capture) {
		conn := accepted(c, deviceAddr, connack)
		conn.Send(client, ping[:1])
		// The probe stands in for the length, which the capture lost.
		c.Wait(time.Minute)
		conn.Send(client, []byte{2})
		c.Wait(time.Minute)
		conn.Send(client, publish(1, "payload"))
	})
	require.NotEmpty(t, o.findings)
	assertNoneCertain(t, o, "probe")

	o = analyze(t, func(c *synth.Capture) {
		conn := accepted(c, deviceAddr, connack)
		c.Wait(time.Minute)
		conn.Send(client, connect("dev2")[:1])
		conn.Send(client, connect("dev2")[1:])
	})
	assert.Equal(t, secondConnect, o.verdicts())
}

func TestTheTrailerOfASendersFirstOffloadedSegmentIsFoundFromWhatFollows(t *testing.T) {
	segments := record(t, faultyTalk)
	offloaded := form{ip: "offloaded", link: "trailer"}
	for name, kept := range map[string][]segment{
		"no handshake": segments[3:],
		"no bare ACKs": only(segments, func(s segment) bool { return s.Size() > 0 }),
	} {
		o := analyzeFile(t, Options{}, offloaded.encode(kept))
		assert.Equal(t, secondConnect, o.verdicts(), name)
		assert.Empty(t, o.NotInspected, name)
	}
	// Nothing follows the client's only segment.
	o := analyzeFile(t, Options{}, offloaded.encode(segments[3:4]))
	require.NotEmpty(t, o.findings)
	assertNoneCertain(t, o, "alone")
}

func TestPaddingIsNoDataBeforeAnyFrameHasShownIt(t *testing.T) {
	var frames []capture.Frame
	for _, s := range record(t, faultyTalk) {
		tcp := tcpBytes(s)
		if len(s.Data) > 0 {
			tcp = slices.Concat(tcp[:20], s.Data)
			tcp[12] = 5 << 4
		}
		data := slices.Concat(unhex(macs+"0800"), ipForms["offloaded"](s.Path, 0, tcp)[0])
		frames = append(frames, capture.Frame{Data: append(data, make([]byte, max(0, 60-len(data)))...), Link: capture.LinkEthernet, Time: s.at.time})
	}
	assert.Equal(t, secondConnect, analyzeFile(t, Options{}, classicFile(le, magicMicros, frames)).verdicts())
}
