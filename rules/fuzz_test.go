package rules_test

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

const (
	fuzzBudget   = 64
	fuzzSessions = 2
	fuzzConns    = 3
	whole        = 1 << 20
)

// program turns bytes into calls. Its small choices make identifiers and contents collide.
type program struct {
	rest     []byte
	wroteRaw bool
	// floods lets a packet be repeated many times. sent and calls count what the engine has been given.
	floods                   bool
	sent, calls, connections int
}

func (p *program) choose(n int) int {
	if len(p.rest) == 0 {
		return 0
	}
	b := p.rest[0]
	p.rest = p.rest[1:]
	return int(b) % n
}

func (p *program) raw(most int) []byte {
	data := p.rest[:min(p.choose(most), len(p.rest))]
	p.rest, p.wroteRaw = p.rest[len(data):], true
	return data
}

func (p *program) packet(kind decode.Type) encode.Packet {
	a, b := p.choose(256), p.choose(256)
	packet := encode.Packet{Type: kind, ID: uint16(a % 5), AckFlags: uint8(a & 1)}
	switch kind {
	case decode.Connect:
		packet = connect([]string{"a", "a", "b", "c", ""}[a%5], b&3 == 0)
		packet.Connect.KeepAlive = uint16(b >> 6)
	case decode.Publish:
		packet.QoS, packet.Dup = uint8(1+b&1), b&6 == 0
		packet.Topic, packet.Payload = []string{"t", "t", "u", ""}[b>>6], []byte([]string{"", "on", "é€", "\xff"}[b>>4&3])
		if a > 200 {
			packet.Properties = []encode.Property{encode.Number(decode.TopicAlias, 1), encode.Number(decode.PayloadFormat, 1)}
		}
	case decode.Subscribe, decode.Unsubscribe, decode.Suback, decode.Unsuback:
		packet.Filters, packet.Codes = []encode.Filter{{Filter: "t", Options: uint8(b % 3)}}, []byte{0}
	default:
		if b > 240 {
			packet.Code = 0x80
		}
	}
	return packet
}

// flood repeats a packet, with identifiers that count and, if it chooses, payloads and aliases too.
func (p *program) flood(c *testConn, packet encode.Packet) (data []byte) {
	if !p.floods || p.choose(3) != 0 {
		return c.encode(packet)
	}
	style, first := p.choose(4), p.choose(4)*500
	for i := range 1 + 4*p.choose(256) {
		if packet.ID = uint16(first + i + 1); style&1 != 0 {
			packet.Payload = strconv.AppendInt(nil, int64(first+i), 10)
		}
		if style == 3 && packet.Type == decode.Publish {
			packet.Properties = []encode.Property{encode.Number(decode.TopicAlias, uint32(packet.ID))}
		}
		data = append(data, c.encode(packet)...)
	}
	return data
}

var tinyLimits = rules.Limits{Sessions: fuzzSessions, History: 8, TotalHistory: fuzzBudget, HeaderBytes: 40, EarlyPackets: 4, AliasBytes: 60}

// play runs a program, with the bytes of each write given in pieces of at most this size.
func (p *program) play(t *testing.T, limits rules.Limits, piece int) []rules.Finding {
	t.Helper()
	e := newTestEngine(t, rules.Options{
		Policy: rules.Policy{
			Mode: rules.Mode(1 + p.choose(3)),
			Rules: map[string]rules.Setting{
				"second-connect": {Allow: rules.Allow(1 + p.choose(3))},
				"resend-new-id":  {Payloads: rules.Payloads(p.choose(3))},
			},
		},
		Limits: limits,
		DryRun: p.choose(2) == 0, Trail: 3,
	})
	e.SetSeed([16]byte{1})
	var conns [fuzzConns]*testConn
	for len(p.rest) > 0 {
		i := p.choose(2*fuzzConns) % fuzzConns
		if conns[i] == nil {
			conns[i] = e.open(decode.Version(3 + p.choose(3)))
			p.connections++
			switch p.choose(8) {
			case 0:
			case 1:
				conns[i].Gap(rules.Client, e.at(), 1)
				conns[i].AssumeVersion(conns[i].version)
			default:
				conns[i].send(p.packet(decode.Connect))
			}
		}
		if !p.step(conns[i], piece) {
			conns[i].Close(e.at())
			conns[i] = nil
		}
		// Beyond the budget, each of a ledger's four tables is assured room for 16.
		if stats := e.Stats(); p.floods {
			require.LessOrEqual(t, stats.Memory, limits.Memory)
		} else {
			require.LessOrEqual(t, stats.History, fuzzBudget+(2*fuzzConns+fuzzSessions)*4*16)
		}
	}
	for _, c := range conns {
		if c != nil {
			c.Close(e.at())
		}
	}
	findings := e.findings
	for _, clientID := range []string{"a", "b", "c"} {
		e.connect(decode.V311, clientID, true, false).hangUp()
	}
	e.wait(time.Hour)
	e.open(decode.V311).Close(e.at())
	// Raw bytes can name other clients, whose sessions may hold a little room even after they end.
	if stats := e.Stats(); !p.wroteRaw {
		require.Zero(t, stats.History, "room that outlasts every session")
		require.Zero(t, stats.Memory, "memory that outlasts every session")
	}
	return findings
}

// step makes one call, and reports whether the connection goes on.
func (p *program) step(c *testConn, piece int) bool {
	op := p.choose(64)
	from, at := rules.Side(op&1), c.engine.at()
	var data []byte
	switch op >>= 1; {
	case op < 16:
		data = p.flood(c, p.packet(decode.Type(op)))
	case op < 21:
		data = p.flood(c, p.packet(decode.Publish))
	case op < 24:
		from, data = rules.Broker, p.flood(c, p.packet([]decode.Type{decode.Connack, decode.Connack, decode.Puback}[op-21]))
	case op == 24:
		data = p.raw(24)
	case op == 25:
		data = encode.Frame(byte(p.choose(256)), p.raw(64))
	case op == 26:
		c.Gap(from, at, uint64(p.choose(8)))
	case op == 27:
		c.downlinkDead = !c.downlinkDead
	case op == 28:
		c.End(from, at)
	case op == 29:
		return false
	default:
		c.engine.wait(time.Duration(p.choose(64)) * 300 * time.Millisecond)
	}
	p.sent, p.calls = p.sent+len(data), p.calls+1
	arrived := c.arrived
	for ; len(data) > 0; data = data[min(piece, len(data)):] {
		size := min(piece, len(data))
		if verdict := c.pass(from, data[:size]); verdict.Kill {
			c.arrived = arrived // else the Link's answer would depend on the split
			return false
		} else if verdict.Hold {
			c.arrived[from.Peer()] += uint64(size - verdict.Cleared)
		}
	}
	return !c.Tick(c.engine.at())
}

func checkSplits(t *testing.T, data []byte) {
	t.Helper()
	withoutDigests := func(findings []rules.Finding) []rules.Finding {
		for i := range findings {
			// The digests of credentials are keyed anew in each engine.
			for j := range findings[i].Trail {
				findings[i].Trail[j].Connect = nil
			}
		}
		return findings
	}
	unsplit := withoutDigests((&program{rest: data}).play(t, tinyLimits, whole))
	for _, piece := range []int{1, 2 + len(data)%7} {
		require.Equal(t, unsplit, withoutDigests((&program{rest: data}).play(t, tinyLimits, piece)), "in pieces of %d", piece)
	}
}

// checkBounds plays a program with floods, under the default limits but for a small budget.
func checkBounds(t *testing.T, data []byte) {
	t.Helper()
	// A timer or a gap may go through what is in flight, and a connection through all that is remembered.
	const stepsPerByte, stepsPerCall, stepsPerConnection = 32, 4096, 8 * 4096
	p := &program{rest: data[:min(len(data), 400)], floods: true}
	limits := rules.Limits{Memory: 64 << 10 << (2 * (len(data) % 3))}
	steps := work.StepsOf(func() { p.play(t, limits, whole) })
	require.LessOrEqual(t, steps, stepsPerByte*p.sent+stepsPerCall*p.calls+stepsPerConnection*p.connections)
}

func randomProgram(seed uint64) []byte {
	data := make([]byte, 400)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data)
	return data
}

// FuzzEngine feeds both directions of several connections: no panic, bounded work and memory, and
// the same findings however the bytes are split.
func FuzzEngine(f *testing.F) {
	for seed := range race.Rounds[uint64](30, 3) {
		f.Add(randomProgram(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkSplits(t, data)
		checkBounds(t, data)
	})
}
