package pcap

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// trickyPayload returns a unique payload, most often one that holds what looks like packets.
func trickyPayload(random *rand.Rand, n int) []byte {
	payload, inner := fmt.Appendf(nil, "%c%d", random.IntN(2)*'{', n), append(connect("inner"), "\xe0\x00\xff"...)
	for range []int{0, 3, 600}[random.IntN(3)] {
		switch n % 4 {
		case 0:
			payload = le.AppendUint64(payload, random.Uint64())
		case 1:
			payload = be.AppendUint32(payload, math.Float32bits(2.032+random.Float32()/100))
		case 2:
			payload = append(payload, inner...)
		default:
			payload = append(payload, "\xc0\x00\xe0\x00"...)
		}
	}
	return payload
}

// legalTalk is a correct device over three connections, whose writes fall anywhere in its packets.
func legalTalk(random *rand.Rand, k carrier, port int) func(*synth.Capture) {
	version := []decode.Version{decode.V31, decode.V311, decode.V5}[random.IntN(3)]
	return func(c *synth.Capture) {
		n := 0
		for visit := range 3 {
			conn := k.dial(c, 40001+visit, port)
			send := func(from rules.Side, packets ...encode.Packet) {
				var data []byte
				for _, p := range packets {
					p.Version = version
					data = append(data, p.Bytes()...)
				}
				if cut := random.IntN(4 * len(data)); cut > 0 && cut < len(data) {
					k.send(conn, from, data[:cut])
					data = data[cut:]
				}
				k.send(conn, from, data)
			}
			send(client, encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "dev1", Clean: true, KeepAlive: 30}})
			send(broker, encode.Packet{Type: decode.Connack})
			send(client, encode.Packet{Type: decode.Subscribe, ID: 100, Filters: []encode.Filter{{Filter: "plant/#", Options: 2}}})
			send(broker, encode.Packet{Type: decode.Suback, ID: 100, Codes: []byte{2}})
			for range 6 {
				from := rules.Side(random.IntN(2))
				var messages, acks []encode.Packet
				for id := range uint16(1 + random.IntN(3)) {
					n++
					messages = append(messages, encode.Packet{Type: decode.Publish, QoS: 1, ID: id + 1, Topic: "plant/t", Payload: trickyPayload(random, n)})
					acks = append(acks, encode.Packet{Type: decode.Puback, ID: id + 1})
				}
				send(from, messages...)
				send(from.Peer(), acks...)
				c.Wait(time.Duration(random.IntN(3)) * 14 * time.Second)
				send(client, encode.Packet{Type: decode.Pingreq})
				send(broker, encode.Packet{Type: decode.Pingresp})
			}
			send(client, encode.Packet{Type: decode.Disconnect})
			conn.Close(client)
		}
	}
}

// damages spare the FINs: a connection whose whole end is lost leaves no trace of the loss.
var damages = map[string]func(*rand.Rand, []segment) []segment{
	"drops": func(random *rand.Rand, segments []segment) []segment {
		return only(segments, func(s segment) bool { return s.FIN || random.IntN(12) > 0 })
	},
	"bursts": func(random *rand.Rand, segments []segment) []segment {
		for range 4 {
			at := random.IntN(len(segments) - 20)
			end := at + random.IntN(20)
			segments = slices.Replace(segments, at, end, only(segments[at:end], func(s segment) bool { return s.FIN })...)
		}
		return segments
	},
	"late start": func(random *rand.Rand, segments []segment) []segment { return segments[random.IntN(60):] },
	"early end": func(random *rand.Rand, segments []segment) []segment {
		return segments[:10+random.IntN(len(segments)-10)]
	},
	"snap length": func(random *rand.Rand, segments []segment) []segment {
		snap := []int{2, 14, 30, 200, 1000}[random.IntN(5)]
		for i, s := range segments {
			segments[i].Data, segments[i].Missing = s.Data[:min(snap, len(s.Data))], s.Missing+max(0, len(s.Data)-snap)
		}
		return segments
	},
	"one direction": func(random *rand.Rand, segments []segment) []segment {
		clients := random.IntN(2) == 0
		return only(segments, func(s segment) bool { return sentByClient(s) == clients })
	},
	"no bare acks": func(_ *rand.Rand, segments []segment) []segment {
		return only(segments, func(s segment) bool { return s.Size() > 0 })
	},
	"skew": func(random *rand.Rand, segments []segment) []segment {
		return lagging(random.IntN(2) == 0, time.Duration(random.IntN(3000))*time.Microsecond)(segments)
	},
}

func TestWhatTheCaptureLostIsNoFinding(t *testing.T) {
	var packets uint64
	seeds := uint64(race.Rounds(64, 8) * rounds)
	for seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		nextDamage := deck(random, damages)
		carried, port := []string{"", "", "websocket", "proxy-v2"}[random.IntN(4)], []int{1883, 51883}[random.IntN(2)]
		segments := record(t, legalTalk(random, carrierForms[carried], port))
		if seed%8 == 0 {
			segments = tcpForms["bytewise"](segments)
		}
		first, second := nextDamage(), nextDamage()
		if segments = damages[first](random, segments); len(segments) > 100 {
			segments = damages[second](random, segments)
		}
		o := analyzeSegments(t, Options{}, segments)
		for _, f := range o.findings {
			t.Errorf("seed %d (%s, %s, %q, %d): %s %s in frame %d: %s", seed, first, second, carried, port, f.Confidence, f.Rule, f.Frame, f.Message)
		}
		packets += o.Packets
	}
	assert.Greater(t, packets, seeds*50, "most packets must still be inspected")
}

func TestABoundaryIsFoundInsideASegment(t *testing.T) {
	var stream []byte
	for id := range uint16(100) {
		stream = append(stream, publish(id+1, fmt.Sprintf("%090d", id))...)
	}
	segments := record(t, func(c *synth.Capture) {
		accepted(c, deviceAddr, connack).Send(client, append(stream, connect("dev2")...))
	})
	o := analyzeSegments(t, Options{}, slices.Delete(segments, 8, 9))
	assert.Equal(t, secondConnect, o.verdicts())
	assert.EqualValues(t, 86, o.PacketsByType["PUBLISH"], "the lost segment touches 14 messages")
	assert.Contains(t, o.NotInspected, Omission{Kind: "gaps", Count: 1, Bytes: 1400, Text: "1 gap in MQTT connections (1,400 bytes)"})
}

func TestAGapInsideAPayloadKeepsTheFraming(t *testing.T) {
	for _, carried := range []string{"", "websocket"} {
		k := carrierForms[carried]
		segments := record(t, func(c *synth.Capture) {
			conn := k.dial(c, 40001, 1883)
			k.send(conn, client, connect("dev1"))
			k.send(conn, client, append(publish(1, strings.Repeat("x", 4000)), connect("dev1")...))
		})
		o := analyzeSegments(t, Options{}, slices.Delete(segments, len(segments)-3, len(segments)-2))
		assert.Equal(t, secondConnect, o.verdicts(), carried)
		assert.Equal(t, map[string]uint64{"gaps": 1}, o.omitted(), carried)
	}
}

func TestTheEndOfAPayloadIsNotTakenForAFault(t *testing.T) {
	for name, tail := range map[string][]byte{"CONNECT": connect("dev2"), "DISCONNECT": {0xe0, 0}} {
		o := analyze(t, func(c *synth.Capture) {
			conn := accepted(c, deviceAddr, connack)
			conn.Skip(client, 20)
			conn.Send(client, tail)
			conn.Send(client, ping)
			conn.Send(broker, pong)
		})
		assert.Empty(t, o.verdicts(), name)
		assert.EqualValues(t, 4, o.Packets, name)
		assert.EqualValues(t, len(tail), o.omitted()["skipped_bytes"], name)
	}
}

func TestAOneByteSegmentIsNoSignOfABoundary(t *testing.T) {
	o := analyze(t, func(c *synth.Capture) {
		conn := accepted(c, deviceAddr, connack)
		conn.Skip(client, 20)
		// All of this is the end of a payload.
		for _, data := range []string{"x", "\xc0", "\x00", "\xe0\x00\xc0\x00\xff"} {
			conn.Send(client, []byte(data))
		}
		conn.Send(client, publish(1, "a"))
	})
	assert.Empty(t, o.verdicts())
	assert.EqualValues(t, 7, o.omitted()["skipped_bytes"])
	assert.EqualValues(t, 1, o.PacketsByType["PUBLISH"])
}

func TestAFixedHeaderMayComeInSegmentsOfItsOwn(t *testing.T) {
	o := analyze(t, func(c *synth.Capture) {
		conn := c.Join(deviceAddr, brokerAddr)
		for _, data := range [][]byte{connack[:1], connack[1:2], connack[2:]} {
			conn.Send(broker, data)
		}
	})
	assert.EqualValues(t, 1, o.PacketsByType["CONNACK"])
}

func TestAKeepAliveProbeDoesNotStandInForALostByte(t *testing.T) {
	message := publish(1, "payload")
	for _, lost := range []int{1, 5} {
		for _, acked := range []bool{false, true} {
			o := analyze(t, func(c *synth.Capture) {
				conn := accepted(c, deviceAddr, connack)
				// The last byte that is lost is the first of a PINGREQ.
				conn.Send(client, message[:len(message)+1-lost])
				if conn.Skip(client, lost); acked {
					conn.Ack(broker)
				}
				c.Wait(time.Minute)
				conn.Skip(client, -1)
				conn.Send(client, []byte{0})
				conn.Send(client, ping[1:])
			})
			assert.Empty(t, o.verdicts(), "%d bytes, acknowledged: %t", lost, acked)
			assert.EqualValues(t, 1, o.omitted()["gaps"], "%d bytes, acknowledged: %t", lost, acked)
		}
	}
}

func TestTheVersionIsInferredInMidStream(t *testing.T) {
	typed := []encode.Property{encode.Text(decode.ContentType, "text")}
	for want, first := range map[decode.Version]encode.Packet{
		decode.V5:             {Type: decode.Publish, Version: decode.V5, Topic: "a/b", Properties: typed},
		decode.V311:           {Type: decode.Publish, Topic: "a/b", Payload: []byte("{}")},
		decode.V31:            {Type: decode.Pubrel, ID: 1, Dup: true},
		decode.UnknownVersion: {Type: decode.Publish, Topic: "a/b", Payload: []byte{0, 1}},
	} {
		o := analyze(t, func(c *synth.Capture) {
			conn := c.Join(deviceAddr, brokerAddr)
			conn.Send(client, first.Bytes())
			conn.Send(client, encode.Packet{Type: decode.Connect, Connect: encode.Connect{Level: new(uint8(4))}}.Bytes())
		})
		require.Equal(t, secondConnect, o.verdicts(), want)
		if want != decode.UnknownVersion {
			assert.Equal(t, want, o.findings[0].Protocol)
		}
	}
}

func TestRolesAreInferredAgainstThePortNumbers(t *testing.T) {
	highPort := withPort(brokerAddr, 51883)
	for _, pause := range []time.Duration{0, time.Minute} {
		o := analyze(t, func(c *synth.Capture) {
			conn := c.Join(deviceAddr, highPort)
			conn.Send(client, publish(1, "a"))
			c.Wait(pause)
			conn.Send(broker, puback(1))
			conn.Send(client, ping)
			conn.Send(broker, pong)
			conn.Send(client, connect("dev1"))
		})
		require.Equal(t, secondConnect, o.verdicts(), pause)
		assert.Equal(t, deviceAddr, o.findings[0].ClientAddr)
		assert.Equal(t, highPort, o.findings[0].BrokerAddr)
		assert.EqualValues(t, 1, o.Connections)
	}
}

func TestOneDirectionStillShowsItsFaults(t *testing.T) {
	segments := record(t, func(c *synth.Capture) {
		conn := accepted(c, deviceAddr, connack)
		conn.Send(client, publish(1, "a"))
		conn.Send(broker, puback(1))
		c.Wait(time.Minute)
		conn.Send(client, publish(1, "b"))
		conn.Send(client, connect("dev1"))
	})
	o := analyzeSegments(t, Options{}, only(segments, sentByClient))
	assert.Equal(t, secondConnect, o.verdicts())
	assert.Equal(t, map[string]uint64{"one_way_connections": 1}, o.omitted())
}

func TestAFlowWithNoSYNThatOpensWithConnectIsSeenFromItsStart(t *testing.T) {
	o := analyze(t, func(c *synth.Capture) {
		conn := c.Join(deviceAddr, withPort(brokerAddr, 51883))
		conn.Send(client, connect("dev1"))
		conn.Send(broker, connack)
		conn.Send(client, connect("dev2"))
	})
	require.Equal(t, secondConnect, o.verdicts())
	assert.Equal(t, "client-id", o.findings[0].Details["case"])
	assert.Empty(t, o.NotInspected)
}

func TestAReusedPortWhoseHandshakeWasMissedIsANewConnection(t *testing.T) {
	o := analyze(t, func(c *synth.Capture) {
		conn := accepted(c, deviceAddr, connack)
		conn.Skip(client, 1<<20)
		conn.Skip(broker, 1<<20)
		conn.Send(client, connect("dev1"))
		conn.Send(broker, resumed)
	})
	assert.Empty(t, o.verdicts())
	assert.EqualValues(t, 2, o.Connections)
}

func TestAStackThatAlwaysCountsFromTheSameNumberReconnects(t *testing.T) {
	first := record(t, func(c *synth.Capture) { accepted(c, deviceAddr, connack) })
	second := record(t, func(c *synth.Capture) {
		c.Wait(time.Minute)
		accepted(c, deviceAddr, resumed).Send(client, connect("dev1"))
	})
	o := analyzeSegments(t, Options{}, append(first, second...))
	assert.Equal(t, secondConnect, o.verdicts())
	assert.EqualValues(t, 2, o.Connections)
}

func TestASecondCaptureOfAShortConnectionIsKnownByItsTimestamps(t *testing.T) {
	for laterStamp, connections := range map[uint32]int{7: 1, 8: 2} {
		var frames []capture.Frame
		for i, stamp := range []uint32{7, laterStamp} {
			for _, s := range record(t, func(c *synth.Capture) {
				c.Wait(time.Duration(i) * 20 * time.Millisecond)
				accepted(c, deviceAddr, connack).Close(client)
			}) {
				s.Stamp = stamp
				data := slices.Concat(unhex(macs+"0800"), ipv4Bytes(s.Path, 6, 0, 0, tcpBytes(s)))
				frames = append(frames, capture.Frame{Data: data, Link: capture.LinkEthernet, Time: s.at.time})
			}
		}
		assert.EqualValues(t, connections, analyzeFile(t, Options{}, classicFile(le, magicMicros, frames)).Connections)
	}
}

func TestASegmentLostBeforeTheTapIsWaitedFor(t *testing.T) {
	segments := record(t, func(c *synth.Capture) {
		conn := accepted(c, deviceAddr, connack)
		conn.Push(client, ping)
		conn.Push(client, connect("dev1"))
	})
	late := segments[len(segments)-2]
	late.at.time += int64(time.Minute)
	o := analyzeSegments(t, Options{}, append(slices.Delete(segments, len(segments)-2, len(segments)-1), late))
	require.Equal(t, secondConnect, o.verdicts())
	assert.Equal(t, late.at.time, o.findings[0].Time.UnixNano(), "the broker could read it only then")
	assert.Empty(t, o.NotInspected)
}

func TestAWaitRunsOnTheTimeOfOtherTrafficButNotPastTheEnd(t *testing.T) {
	for silence, want := range map[time.Duration][]string{900 * time.Millisecond: nil, 2 * time.Second: {"resend-new-id suspected"}} {
		o := analyze(t, func(c *synth.Capture) {
			conn := accepted(c, deviceAddr, connack)
			conn.Send(client, publish(7, "open"))
			conn.Send(client, publish(8, "open"))
			c.Wait(silence)
			c.Knock(withPort(deviceAddr, 9), brokerAddr)
		})
		assert.Equal(t, want, o.verdicts(), silence)
	}
}

func TestAnAnswerThatTheCaptureMissedEndsItsWait(t *testing.T) {
	o := analyze(t, func(c *synth.Capture) {
		conn := accepted(c, deviceAddr, connack)
		conn.Send(client, publish(7, "open"))
		conn.Send(client, publish(8, "open"))
		c.Blind(true)
		conn.Send(broker, append(puback(7), puback(8)...))
		c.Blind(false)
		for port := range 20 {
			c.Wait(time.Minute)
			c.Knock(withPort(deviceAddr, port+1), brokerAddr)
		}
		conn.Send(client, ping)
	})
	assert.Empty(t, o.verdicts())
}

func TestALostAckIsClaimedOnlyWhereTheCaptureProvesIt(t *testing.T) {
	// The device says the same again after a reset, and the PUBACK did or did not arrive.
	talk := func(lost bool, reset rules.Side) []segment {
		return record(t, func(c *synth.Capture) {
			conn := accepted(c, deviceAddr, connack)
			conn.Deaf(client, lost)
			conn.Send(client, publish(7, "online"))
			conn.Send(broker, puback(7))
			conn.Reset(reset)
			conn = accepted(c, withPort(deviceAddr, 40002), resumed)
			conn.Send(client, publish(8, "online"))
			conn.Send(broker, puback(8))
			c.Wait(2 * time.Second)
			conn.Close(client)
		})
	}
	verdicts := func(segments []segment) []string { return analyzeSegments(t, Options{}, segments).verdicts() }
	assert.Equal(t, []string{"resend-new-id suspected"}, verdicts(talk(true, client)))
	assert.Equal(t, []string{"resend-new-id suspected"}, verdicts(talk(true, broker)))
	assert.Empty(t, verdicts(talk(false, client)))
	assert.Empty(t, verdicts(only(talk(false, client), func(s segment) bool { return s.Size() > 0 })), "an export of the MQTT frames")
	assert.Empty(t, verdicts(lagging(true, time.Millisecond)(talk(false, broker))), "the reset is recorded ahead of the ACK")
}

func TestLimitsAreKeptAndReported(t *testing.T) {
	segments := record(t, func(c *synth.Capture) {
		conn := accepted(c, deviceAddr, connack)
		for port := range 100 {
			c.Knock(withPort(deviceAddr, port+1), brokerAddr)
		}
		conn.Skip(client, 10)
		conn.Push(client, publish(1, string(bytes.Repeat([]byte{'x'}, 5000))))
		conn.Push(client, connect("dev1"))
		for port := range 2 {
			c.Dial(withPort(deviceAddr, 50000+port), brokerAddr).Send(client, connect(fmt.Sprint(port)))
		}
	})
	o := analyzeSegments(t, Options{Limits: Limits{Connections: 2, OtherFlows: 10, HeldBytes: 2000}}, segments)
	assert.Equal(t, secondConnect, o.verdicts(), "a flood must not evict an MQTT connection")
	assert.EqualValues(t, 1, o.omitted()["limit_connections"])
	assert.EqualValues(t, 91, o.omitted()["limit_other_flows"])
	assert.NotZero(t, o.omitted()["limit_held_bytes"])
}

func TestTimersRunBeforeAnAckCountsUnlessItsSegmentShowsAHole(t *testing.T) {
	for _, carried := range []string{"", "websocket"} {
		for name, lost := range map[string][2]int{"no hole": {}, "its sender's": {client: 4}, "its peer's": {broker: 4}} {
			k := carrierForms[carried]
			segments := record(t, func(c *synth.Capture) {
				conn := k.dial(c, 40001, 1883)
				k.send(conn, client, connect("dev1"))
				k.send(conn, broker, connack)
				k.send(conn, client, append(publish(7, "open"), publish(8, "open")...))
				conn.Deaf(client, true)
				k.send(conn, broker, publish(1, "late"))
				c.Wait(2 * time.Second)
				conn.Skip(client, lost[client])
				conn.Skip(broker, lost[broker])
				conn.Deaf(client, false)
			})
			analyzeWith(t, Options{}, func(a *Analyzer) error {
				for i, f := range (form{}).frames(segments) {
					a.frame(&f, uint64(i+1))
				}
				a.window.drain(true)
				assert.Equal(t, name == "no hole", a.summary.Findings == 1, "%s %s", carried, name)
				return nil
			})
		}
	}
}
