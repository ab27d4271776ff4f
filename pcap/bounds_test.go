package pcap

import (
	"bytes"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
)

// enlarge replaces the one byte of the last segment with data, in segments of the given sizes. The
// last size repeats.
func enlarge(segments []segment, data []byte, sizes ...int) []segment {
	whole, out := segments[len(segments)-1], slices.Clone(segments[:len(segments)-1])
	whole.Data = data
	for at := 0; at < len(data); sizes = sizes[min(1, len(sizes)-1):] {
		end := min(at+sizes[0], len(data))
		out, at = append(out, part(whole, at, end)), end
	}
	return out
}

func TestASearchStaysWithinItsFlowsBudget(t *testing.T) {
	behindGap := func(carried string) []segment {
		return record(t, func(c *synth.Capture) {
			k := carrierForms[carried]
			conn := k.dial(c, 40001, 1883)
			k.send(conn, client, connect("dev1"))
			conn.Skip(client, 500)
			conn.Ack(broker)
			conn.Push(client, []byte{0})
		})
	}
	midStream := record(t, func(c *synth.Capture) { c.Join(deviceAddr, brokerAddr).Push(client, []byte{0}) })
	// Each offset starts a SUBSCRIBE that reaches past the end, and each pair of bytes an empty frame.
	size := race.Rounds(60_000, 12_000)
	subscribes, frames := bytes.Repeat([]byte{0x82, 0xff, 0xff, 3}, size/4), bytes.Repeat([]byte{0x82, 0x80, 0, 0, 0, 0}, size/6)
	first := size - size/60
	for name, segments := range map[string][]segment{
		"behind a gap":         enlarge(behindGap(""), subscribes, first, 1),
		"in mid-stream":        enlarge(midStream, subscribes, first, 1),
		"frames in mid-stream": enlarge(midStream, frames, first, 1),
		"frames behind a gap":  enlarge(behindGap("websocket"), frames[:size/20], 1),
	} {
		var earned, spent uint64
		o := analyzeWith(t, Options{}, func(a *Analyzer) error {
			for i, f := range (form{}).frames(segments) {
				a.frame(&f, uint64(i+1))
				earned += workPerByte * uint64(len(segments[i].Data)+pieceOverhead)
			}
			a.window.drain(true)
			a.flows.closeAll()
			spent = a.searchWork
			return nil
		})
		assert.Greater(t, spent, earned/4, "%s: the input must be a hard one", name)
		assert.Less(t, spent, earned+earned/10, name)
		assertNoneCertain(t, o, name)
	}
}

// heapGrowth returns how much more is live after the frames, and checks the count of held bytes.
func heapGrowth(t *testing.T, options Options, frames []capture.Frame) (growth int64) {
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // pools let go at the second
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	analyzeWith(t, options, func(a *Analyzer) error {
		before := live()
		for i := range frames {
			a.frame(&frames[i], uint64(i+1))
		}
		a.window.drain(true)
		growth = live() - before
		return nil
	})
	runtime.KeepAlive(frames)
	return growth
}

func TestMemoryFollowsTheLimitsAndTheNumberOfFlows(t *testing.T) {
	const perFlow = 8 << 10
	flows := race.Rounds(100, 25)
	budget := flows << 10
	large := bytes.Repeat([]byte("x"), 16_000)
	for name, phases := range map[string][]func(conn *synth.Conn){
		"unfinished TLS records": {func(conn *synth.Conn) {
			conn.Push(client, append(slices.Clip(plainHello), tlsRecord(recordData, large)[:len(large)]...))
		}},
		"large pieces behind small ones": {
			func(conn *synth.Conn) {
				conn.Send(client, connect(""))
				for range 12 {
					conn.Skip(client, 2)
					conn.Push(client, ping)
				}
			},
			func(conn *synth.Conn) { conn.Push(client, large) },
		},
		"a queue that was long": {func(conn *synth.Conn) {
			for _, b := range connect(string(large[:150])) {
				conn.Send(client, []byte{b})
			}
		}},
	} {
		frames := form{}.frames(record(t, func(c *synth.Capture) {
			var conns []*synth.Conn
			for n := range flows {
				conns = append(conns, c.Dial(withPort(deviceAddr, 40000+n), brokerAddr))
			}
			for _, phase := range phases {
				for _, conn := range conns {
					phase(conn)
				}
			}
		}))
		assert.Less(t, heapGrowth(t, Options{Limits: Limits{HeldBytes: budget}}, frames), int64(2*budget+flows*perFlow), name)
	}
}

func allocated(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestSmallUnitsDoNotEachCostTheLargeOneThatHoldsThem(t *testing.T) {
	opened := record(t, func(c *synth.Capture) { c.Dial(deviceAddr, brokerAddr).Push(client, []byte{0}) })
	fragment := func(place int, data []byte) capture.Frame {
		return capture.Frame{Data: ipv4Bytes(dissect.Path{}, 17, 1, place, data), Link: capture.LinkRaw}
	}
	fragments := []capture.Frame{fragment(0x2000, make([]byte, 60_000)), fragment(60_000/8, make([]byte, 8))}
	for n := range 250 {
		fragments = append(fragments, fragment(0x2000|(n+1), make([]byte, 8)))
	}
	for name, frames := range map[string][]capture.Frame{
		"PROXY headers":                 form{}.frames(enlarge(opened, bytes.Repeat([]byte(proxyV2), 2000), 1, 60_000)),
		"fragments of a whole datagram": fragments,
		"key updates": form{}.frames(record(t, func(c *synth.Capture) {
			conn := c.Dial(deviceAddr, withPort(brokerAddr, 8883))
			conn.Send(client, plainHello)
			conn.Send(broker, serversHello)
			conn.Send(client, sealer(t, 1)(recordHandshake, bytes.Repeat(handshakeMessage(keyUpdate), 4000)))
		})),
	} {
		analyzeWith(t, withKeys(trafficKeys), func(a *Analyzer) error {
			assert.Less(t, allocated(func() {
				for i := range frames {
					a.frame(&frames[i], uint64(i+1))
				}
			}), uint64(2<<20), name)
			return nil
		})
	}
}

func TestRepeatedFaultsAreCountedInFull(t *testing.T) {
	o := analyze(t, func(c *synth.Capture) {
		accepted(c, deviceAddr, connack).Send(client, bytes.Repeat(connect("dev1"), 500))
	})
	require.Len(t, o.findings, 101)
	assert.EqualValues(t, 500, o.Findings)
}
