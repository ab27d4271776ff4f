package pcap

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/dev/transcript"
	"github.com/mqttwarden/mqttwarden/internal/wire/websocket"
	"github.com/mqttwarden/mqttwarden/rules"
)

// part returns some of a segment's bytes as a segment.
func part(s segment, start, end int) segment {
	s.Seq, s.Data = s.Seq+uint32(start), s.Data[start:end]
	return s
}

// eachData replaces every segment that has data.
func eachData(replace func(segment) []segment) func([]segment) []segment {
	return func(segments []segment) (out []segment) {
		for _, s := range segments {
			if len(s.Data) == 0 {
				out = append(out, s)
			} else {
				out = append(out, replace(s)...)
			}
		}
		return out
	}
}

// lagging records one side late, as a tap with a queue for each direction does.
func lagging(clients bool, lag time.Duration) func([]segment) []segment {
	return func(segments []segment) []segment {
		out := slices.Clone(segments)
		for i := range out {
			if sentByClient(out[i]) == clients {
				out[i].at.time += int64(lag)
			}
		}
		slices.SortStableFunc(out, func(x, y segment) int { return cmp.Compare(x.at.time, y.at.time) })
		return out
	}
}

var tcpForms = map[string]func([]segment) []segment{
	"": slices.Clone[[]segment],
	"bytewise": eachData(func(s segment) (out []segment) {
		n := min(len(s.Data), 40)
		for i := range n - 1 {
			out = append(out, part(s, i, i+1))
		}
		return append(out, part(s, n-1, len(s.Data)))
	}),
	"reordered": eachData(func(s segment) []segment {
		return []segment{part(s, len(s.Data)/2, len(s.Data)), part(s, 0, len(s.Data)/2)}
	}),
	"retransmitted": eachData(func(s segment) []segment { return []segment{part(s, 0, 1), s, s} }),
	"keep-alive-probes": eachData(func(s segment) []segment {
		probe := part(s, len(s.Data)-1, len(s.Data))
		probe.Data = []byte{0}
		return []segment{s, probe}
	}),
	"mirrored": func(segments []segment) (out []segment) {
		for _, s := range segments {
			out = append(out, s, s)
		}
		return out
	},
	"client-lags": lagging(true, 25*time.Microsecond),
	"broker-lags": lagging(false, 25*time.Microsecond),
	"sequence-wraps": func(segments []segment) []segment {
		out, shift := slices.Clone(segments), map[dissect.Path]uint32{}
		for i, s := range out {
			if s.SYN {
				shift[s.Path] = -s.Seq - 20
			}
			out[i].Seq, out[i].Ack = s.Seq+shift[s.Path], s.Ack+shift[s.Reverse()]
		}
		return out
	},
}

const (
	upgradeRequest  = "GET /mqtt HTTP/1.1\r\nHost: broker\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n"
	upgradeResponse = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n"
	proxyV1         = "PROXY TCP4 203.0.113.7 192.0.2.1 5555 1883\r\n"
	proxyV2         = "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xcb\x00\x71\x07\xc0\x00\x02\x01\x15\xb3\x07\x5b"
)

func wsFrame(from rules.Side, op ws.OpCode, final bool, data []byte) []byte {
	if from == client {
		return websocket.Frame(op, final, &[4]byte{0x11, 0x22, 0x33, 0x44}, data)
	}
	return websocket.Frame(op, final, nil, data)
}

// carrier is what a connection opens with, and how it wraps a packet.
type carrier struct {
	request, response string
	wrap              func(from rules.Side, data []byte) []byte
}

func binaryFrame(from rules.Side, data []byte) []byte { return wsFrame(from, ws.OpBinary, true, data) }

var carrierForms = map[string]carrier{
	"":                {},
	"proxy-v1":        {request: proxyV1},
	"proxy-v2":        {request: proxyV2},
	"websocket":       {upgradeRequest, upgradeResponse, binaryFrame},
	"proxy-websocket": {proxyV2 + upgradeRequest, upgradeResponse, binaryFrame},
	"websocket-split": {upgradeRequest, upgradeResponse, func(from rules.Side, data []byte) []byte {
		return slices.Concat(wsFrame(from, ws.OpBinary, false, data[:1]), wsFrame(from, ws.OpPing, true, []byte("hi")),
			wsFrame(from, ws.OpContinuation, true, data[1:]))
	}},
}

func (k carrier) dial(c *synth.Capture, from, port int) *synth.Conn {
	conn := c.Dial(withPort(deviceAddr, from), withPort(brokerAddr, port))
	if k.request != "" {
		conn.Send(client, []byte(k.request))
	}
	if k.response != "" {
		conn.Send(broker, []byte(k.response))
	}
	return conn
}

func (k carrier) send(conn *synth.Conn, from rules.Side, data []byte) {
	if k.wrap != nil {
		data = k.wrap(from, data)
	}
	conn.Send(from, data)
}

// play returns a script's segments and counts its packets.
func play(t *testing.T, script *transcript.Script, k carrier, port int) (segments []segment, packets uint64) {
	return record(t, func(c *synth.Capture) {
		conns, deaf := map[int]*synth.Conn{}, map[int]bool{}
		hangUp := func(n int) {
			if deaf[n] {
				conns[n].Reset(client)
			} else {
				conns[n].Close(client)
			}
			delete(conns, n)
		}
		for _, step := range script.Steps {
			switch step.Kind {
			case transcript.Send:
				if conns[step.Conn] == nil {
					// Each connection takes the lowest port that is free, so a reconnect reuses one.
					conns[step.Conn] = k.dial(c, 40001+len(conns), port)
				}
				k.send(conns[step.Conn], step.From, step.Data)
				packets++
			case transcript.Wait:
				c.Wait(step.Duration)
			case transcript.Capture:
				c.Blind(!step.On)
			case transcript.Downlink:
				deaf[step.Conn] = !step.On
				conns[step.Conn].Deaf(client, !step.On)
			case transcript.Close:
				hangUp(step.Conn)
			default:
				t.Fatalf("line %d has no form in a capture", step.Line)
			}
		}
		for _, n := range slices.Sorted(maps.Keys(conns)) {
			hangUp(n)
		}
	}), packets
}

// deck deals every key of a table in turn, in an order that changes each round.
func deck[V any](random *rand.Rand, table map[string]V) func() string {
	var left []string
	return func() string {
		if len(left) == 0 {
			left = slices.Sorted(maps.Keys(table))
			random.Shuffle(len(left), func(i, j int) { left[i], left[j] = left[j], left[i] })
		}
		key := left[0]
		left = left[1:]
		return key
	}
}

func TestScriptsKeepTheirVerdictInEveryCombinationOfForms(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	nextIP, nextTunnel, nextLink := deck(random, ipForms), deck(random, tunnelForms), deck(random, linkForms)
	nextFile, nextTCP, nextCarrier := deck(random, fileForms), deck(random, tcpForms), deck(random, carrierForms)
	for _, folder := range []string{"forms", "gaps", "lost-acks", "verdicts"} {
		scripts, err := transcript.Load("../rules/testdata/" + folder)
		require.NoError(t, err)
		require.NotEmpty(t, scripts)
		for _, script := range scripts {
			for range race.Rounds(len(tcpForms), 3) * rounds {
				f, tcp, carried := form{nextIP(), nextTunnel(), nextLink(), nextFile()}, nextTCP(), nextCarrier()
				port := []int{1883, 8083, 51883}[random.IntN(3)]
				name := fmt.Sprint(script.Name, f, " ", tcp, " ", carried, " ", port)
				segments, sent := play(t, script, carrierForms[carried], port)
				o := analyzeFile(t, Options{Rules: rules.Options{Policy: rules.Policy{Rules: script.Policy.Rules}}}, f.encode(tcpForms[tcp](segments)))
				require.NoError(t, o.err, name)
				assert.NoError(t, transcript.Compare(script.Expects(), o.findings, false), name)
				if folder == "forms" || folder == "lost-acks" {
					assert.Equal(t, sent, o.Packets, name)
					assert.Empty(t, o.NotInspected, name)
				}
			}
		}
	}
}
