package pcap

import (
	"bytes"
	"crypto/tls"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
	"github.com/mqttwarden/mqttwarden/internal/capture/synth"
	"github.com/mqttwarden/mqttwarden/rules"
)

// feed gives frames to an Analyzer with no file around them.
func feed(t *testing.T, options Options, segments []segment) outcome {
	return analyzeWith(t, options, func(a *Analyzer) error {
		for i, f := range (form{}).frames(segments) {
			a.frame(&f, uint64(i+1))
		}
		return nil
	})
}

func FuzzFile(f *testing.F) {
	segments := record(f, faultyTalk)[3:6]
	random := rand.New(rand.NewPCG(3, 4))
	nextIP, nextTunnel, nextFile := deck(random, ipForms), deck(random, tunnelForms), deck(random, fileForms)
	for _, link := range slices.Sorted(maps.Keys(linkForms)) {
		f.Add(form{nextIP(), nextTunnel(), link, nextFile()}.encode(segments))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		o := analyzeFile(t, Options{}, file)
		require.Equal(t, o.faults(), o.Findings)
	})
}

// checker is a stream that compares all it gets with what was sent.
type checker struct {
	t     *testing.T
	sent  []byte
	reach [2]int
}

func (c *checker) handle(e event) stream {
	at := &c.reach[e.from]
	if e.kind == dataEvent && !bytes.Equal(c.sent[*at:*at+len(e.data)], e.data) {
		c.t.Fatalf("wrong bytes at offset %d", *at)
	}
	*at += len(e.data) + int(e.lost)
	return c
}

// FuzzReassembly cuts two known streams into any segments, in any order and with any ACKs. Every byte
// that comes out must be the right one for its offset, and the last that was captured must be reached.
func FuzzReassembly(f *testing.F) {
	f.Add(uint32(1<<32-9), []byte{0, 4, 8, 0, 1, 0, 9, 12, 0, 0, 6, 9, 2, 40, 9, 0})
	sent := make([]byte, 600)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	forward := record(f, faultyTalk)[0].Path
	f.Fuzz(func(t *testing.T, first uint32, steps []byte) {
		check, captured, now := &checker{t: t, sent: sent}, [2]int{}, int64(0)
		analyzeWith(t, Options{Limits: Limits{HeldBytes: 2000}}, func(a *Analyzer) error {
			a.window.offer(&segment{Segment: dissect.Segment{Path: forward.Reverse(), SYN: true, ACK: true, Seq: first - 1, Ack: first}})
			a.flows.other.newest.stream = check
			for ; len(steps) >= 4; steps = steps[4:] {
				from, start, size := steps[0]&1, int(steps[1]), int(steps[2])
				now += int64(steps[0]>>6) * 1e9
				s := segment{Segment: dissect.Segment{Path: forward, Seq: first + uint32(start), ACK: steps[0]&2 == 0, Ack: first + uint32(steps[3])}, at: moment{time: now}}
				if s.Data = sent[start : start+size]; steps[0]&4 != 0 {
					s.Data, s.Missing = s.Data[:size/2], size-size/2
				}
				if from == 1 {
					s.Path = forward.Reverse()
				}
				if size > 0 {
					captured[from] = max(captured[from], start+size)
				}
				a.clock.frame = now
				a.window.offer(&s)
			}
			return nil
		})
		require.GreaterOrEqual(t, check.reach[0], captured[0])
		require.GreaterOrEqual(t, check.reach[1], captured[1])
	})
}

// FuzzConversation sends any bytes with any flags and gaps through every layer above TCP.
func FuzzConversation(f *testing.F) {
	for _, k := range carrierForms {
		var script []byte
		add := func(control byte, data []byte) { script = append(append(script, control, byte(len(data))), data...) }
		add(0, []byte(k.request))
		add(1, []byte(k.response))
		for i, packet := range [][]byte{connect("a"), connack, publish(1, "x"), puback(1), ping, pong} {
			if k.wrap != nil {
				packet = k.wrap(rules.Side(i%2), packet)
			}
			add(byte(i%2|i/4*2), packet)
		}
		f.Add(uint8(len(script)), script)
	}
	f.Fuzz(func(t *testing.T, setting uint8, script []byte) {
		segments := record(t, func(c *synth.Capture) {
			to := withPort(brokerAddr, 1883+int(setting&1))
			conn := c.Join(deviceAddr, to)
			if setting&2 == 0 {
				conn = c.Dial(deviceAddr, to)
			}
			for len(script) >= 2 {
				control, data := script[0], script[2:min(len(script), 2+int(script[1]))]
				from := rules.Side(control & 1)
				c.Blind(control&2 != 0)
				switch script = script[2+len(data):]; control >> 5 {
				case 1:
					conn.Close(from)
				case 2:
					conn.Reset(from)
				case 3:
					conn = c.Dial(withPort(deviceAddr, 40001+int(control>>2&1)), to)
				case 4:
					c.Wait(time.Duration(control&31) * time.Minute)
				}
				conn.Send(from, data)
			}
		})
		names := slices.Sorted(maps.Keys(tcpForms))
		o := feed(t, Options{Limits: Limits{Connections: 1 + int(setting>>7), OtherFlows: 2, HeldBytes: 4000}}, tcpForms[names[int(setting>>2)%len(names)]](segments))
		require.Equal(t, o.faults(), o.Findings)
	})
}

// FuzzTLS changes and drops parts of real TLS conversations whose secrets are known. No forged record
// may pass, so the legal traffic in them can never earn a certain finding.
func FuzzTLS(f *testing.F) {
	var talks [][]segment
	var keyLog string
	for _, kind := range [][2]uint16{{tls.VersionTLS13, 0}, tlsKinds[1], tlsKinds[3], tlsKinds[4]} {
		segments, keys := recordTLS(f, kind[0], kind[1], func(_ *synth.Capture, say sayFunc) {
			say(client, connect("dev1"))
			say(broker, connack)
			for id := range uint16(3) {
				say(client, publish(id+1, string(rune('a'+id))))
				say(broker, puback(id+1))
			}
		})
		f.Add(uint8(len(talks)), []byte{9, 0, 3, 1, 13, 0, 0, 0})
		talks, keyLog = append(talks, segments), keyLog+keys
	}
	f.Fuzz(func(t *testing.T, which uint8, edits []byte) {
		segments := slices.Clone(talks[int(which)%len(talks)])
		for ; len(edits) >= 4 && len(segments) > 4; edits = edits[4:] {
			// The ClientHello's first bytes stay, or the flow would rightly be no TLS.
			at := 4 + int(edits[0])%(len(segments)-4)
			if s := &segments[at]; edits[3] == 0 {
				segments = slices.Delete(segments, at, at+1)
			} else if len(s.Data) > 0 {
				s.Data = bytes.Clone(s.Data)
				s.Data[int(be.Uint16(edits[1:]))%len(s.Data)] ^= edits[3]
			}
		}
		for _, finding := range feed(t, withKeys(keyLog), segments).findings {
			require.Equal(t, rules.Suspected, finding.Confidence, finding.Message)
		}
	})
}
