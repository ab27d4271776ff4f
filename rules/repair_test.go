package rules_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

func repairingAll() rules.Options {
	options := repairing()
	options.Policy.Rules["resend-new-id"] = rules.Setting{Payloads: rules.PayloadsUnique}
	return options
}

func atQoS2(p encode.Packet) encode.Packet {
	p.QoS = 2
	return p
}

func TestWithoutEditsARepairIsOnlyMarked(t *testing.T) {
	options := repairingAll()
	options.Edits = false
	e := newTestEngine(t, options)
	c := e.connect(decode.V311, "dev1", true, false)
	c.send(publish(7, "open"))
	c.receive(puback(7))
	data := c.encode(publish(8, "open"), again(publish(7, "open")))

	assert.Equal(t, rules.Verdict{Cleared: len(data)}, c.pass(rules.Client, data))

	assert.Nil(t, c.Output(rules.Client))
	require.Equal(t, []string{"resend-new-id suspected repair"}, e.verdicts())
	assert.False(t, e.findings[0].Repaired())
	stats := e.Stats().Repairs
	assert.Equal(t, [3]uint64{2, 1, 0}, [3]uint64{stats.WouldRepair[rules.Answered], stats.Resends, stats.Repaired[rules.Answered]})
}

func TestARepairIsCountedAndShownInTheTrail(t *testing.T) {
	options := repairingAll()
	options.Trail = 8
	e := newTestEngine(t, options)
	c := e.connect(decode.V5, "dev1", true, false)
	c.send(publish(7, "open"))
	c.receive(puback(7))
	c.send(publish(8, "open"), publish(9, "shut"))
	c.receive(encode.Packet{Type: decode.Puback, ID: 9, Code: 0x97})
	c.send(publish(10, "shut"))

	require.Equal(t, []string{"resend-new-id suspected repair", "resend-new-id suspected flag"}, e.verdicts())
	assert.True(t, e.findings[0].Repaired())
	var roles []rules.Role
	for _, s := range e.findings[0].Trail[2:] {
		roles = append(roles, s.Role)
	}
	assert.Equal(t, []rules.Role{rules.Original, rules.Bystander, rules.Offender, rules.Bystander, rules.ProxyAck}, roles)
	stats := e.Stats().Repairs
	assert.Equal(t, [2]uint64{1, 1}, [2]uint64{stats.Repaired[rules.Answered], stats.NotRepaired["refused"]})
}

func TestOurAckGoesAheadOfAKillInTheSameRead(t *testing.T) {
	options := repairingAll()
	options.Policy.Mode, options.Policy.Rules["resend-new-id"] = rules.Enforce, rules.Setting{Action: rules.Repair, Payloads: rules.PayloadsUnique}
	c := newTestEngine(t, options).connect(decode.V5, "dev1", true, false)
	c.send(publish(7, "open"))
	c.receive(puback(7))

	assert.Equal(t, rules.Verdict{Kill: true, Edited: true}, c.send(publish(8, "open"), connect("dev1", true)))

	assert.Equal(t, c.encode(puback(8)), c.Output(rules.Client))
	assert.Empty(t, c.Output(rules.Broker))
}

func TestTwoCertificatesShareNoOriginals(t *testing.T) {
	e := newTestEngine(t, repairingAll())
	for _, subject := range []string{"CN=one", "CN=two"} {
		c := &testConn{engine: e, version: decode.V311}
		c.Conn = e.Open(e.at(), rules.ConnInfo{BrokerName: "broker", Subject: subject})
		c.send(connect("dev1", true))
		c.receive(connack(false))
		assert.False(t, c.send(publish(7, "open")).Edited)
		c.receive(puback(7))
		c.hangUp()
	}
}

// The broker's lost acks are found by offsets in the client's stream, which a repair makes differ from the broker's.
func TestAWithheldCopyIsNoBacklogOfTheBrokers(t *testing.T) {
	e := newTestEngine(t, repairingAll())
	c := &editedConn{testConn: e.connect(decode.V311, "dev1", true, false)}
	c.feed(rules.Client, c.encode(publish(7, "open")), whole)
	c.feed(rules.Broker, c.encode(puback(7)), whole)
	c.feed(rules.Client, c.encode(publish(8, "open"), publish(9, "shut")), whole)
	e.wait(31 * time.Second)
	c.tick()
	e.wait(time.Second)
	c.tick()

	// With bytes stuck on their way to it, the broker's silence would be excused.
	assert.Equal(t, []string{"resend-new-id suspected repair", "answer-missing suspected flag"}, e.verdicts())
}

func TestOriginalsInTheStore(t *testing.T) {
	repairOn := func(store *oneRecord) (*testEngine, *testConn) {
		options := repairingAll()
		options.Store = store
		e := newTestEngine(t, options)
		e.SetSeed([16]byte{1})
		return e, e.connect(decode.V311, "dev1", true, false)
	}
	first := new(oneRecord)
	_, c := repairOn(first)
	c.send(publish(7, "secret"))
	c.receive(puback(7))
	c.hangUp()
	record := first.record
	require.NotContains(t, string(record), "secret")
	repaired := func(store *oneRecord) bool {
		_, c := repairOn(store)
		return c.send(publish(8, "secret")).Edited
	}

	assert.True(t, repaired(&oneRecord{record: record}))
	assert.False(t, repaired(&oneRecord{record: record, stale: true}))
	for size := range record {
		assert.False(t, repaired(&oneRecord{record: record[:size]}), "cut to %d bytes", size)
	}
	t.Run("a slow one is waited for", func(t *testing.T) {
		store := &oneRecord{record: record, silent: true}
		_, c := repairOn(store)
		assert.Equal(t, rules.Verdict{Edited: true}, c.send(publish(8, "secret")))
		store.loaded(record, true)
		c.Tick(c.engine.at())
		assert.Equal(t, c.encode(puback(8)), c.Output(rules.Client))
	})
	t.Run("a dead one costs a duplicate", func(t *testing.T) {
		_, c := repairOn(&oneRecord{silent: true})
		c.send(publish(8, "secret"))
		for len(c.Output(rules.Client)) == 0 && c.engine.now.Sub(time.Unix(1_700_000_000, 0)) < 2*time.Second {
			c.runTimer()
		}
		assert.Equal(t, c.encode(publish(8, "secret")), c.Output(rules.Broker))
	})
}

// repairFloods are as floods, for a connection under repair.
var repairFloods = map[string]func(c *testConn, size int) func(i int){
	"copies behind one that waits": func(c *testConn, size int) func(int) {
		c.sendEach(size, numbered)
		return func(i int) { c.send(publish(uint16(50_000+i), strconv.Itoa(1+i%size))) }
	},
	"one identifier at both QoS": func(c *testConn, _ int) func(int) {
		return func(i int) { c.send(atQoS2(publish(1, fmt.Sprint("a", i))), publish(1, fmt.Sprint("b", i))) }
	},
	"identifiers that share a bucket": func(c *testConn, size int) func(int) {
		c.sendEach(size, numbered)
		return func(i int) { c.send(publish(uint16(i%7+1)<<13, fmt.Sprint("new", i))) }
	},
	"new messages behind lost acks": func(c *testConn, size int) func(int) {
		c.downlinkDead = true
		c.exchange(size)
		return func(i int) {
			c.send(publish(1, fmt.Sprint("new", i)))
			c.receive(puback(1))
		}
	},
}

func TestTheWorkOfARepairDoesNotGrowWithTheState(t *testing.T) {
	const mostSteps = 3 * 128
	for name, flood := range repairFloods {
		for _, size := range floodSizes {
			t.Run(fmt.Sprint(name, "/", size), func(t *testing.T) {
				send := flood(newTestEngine(t, repairingAll()).connect(decode.V311, "dev1", true, false), size)
				steps := work.StepsOf(func() {
					for i := range floodPackets {
						send(i)
					}
				})
				assert.LessOrEqual(t, steps/floodPackets, mostSteps)
			})
		}
	}
}

func TestTheBudgetBoundsWhatRepairHolds(t *testing.T) {
	large := strings.Repeat("x", 300_000)
	for name, load := range map[string]func(c *editedConn){
		"the start of a packet": func(c *editedConn) {
			c.feed(rules.Client, c.encode(publish(1, "a"), publish(2, large))[:250_000], whole)
		},
		"a queue": func(c *editedConn) {
			c.feed(rules.Client, c.encode(publish(1, "a"), publish(2, "a"), publish(3, large)), whole)
		},
		"originals": func(c *editedConn) {
			c.downlinkDead = true
			c.exchange(2000)
		},
		"idle originals": func(c *editedConn) {
			c.downlinkDead = true
			c.exchange(2000)
			c.hangUp()
		},
	} {
		t.Run(name, func(t *testing.T) {
			const perConnection, evicted = 8 << 10, 1 << 20
			clients := race.Rounds(16, 4)
			budget := clients * 64 << 10
			options := repairingAll()
			options.Limits.Memory = budget
			e, before := newTestEngine(t, options), liveHeap()
			var conns []*editedConn
			for i := range clients {
				conns = append(conns, &editedConn{testConn: e.connect(decode.V311, fmt.Sprint("dev", i), true, false)})
				load(conns[i])
				require.LessOrEqual(t, e.Stats().Memory, budget)
			}
			for _, c := range conns {
				c.tick()
				c.got = [2][]byte{}
			}

			assert.LessOrEqual(t, int(liveHeap()-before), budget*3/5+clients*perConnection+evicted)
			assert.NotZero(t, e.Stats().LimitsReached["memory"])
			runtime.KeepAlive(conns)
		})
	}
}

func TestOriginalsAreForgottenAfterADay(t *testing.T) {
	e := newTestEngine(t, repairingAll())
	c := e.connect(decode.V311, "dev1", true, false)
	c.exchange(3)
	c.hangUp()
	require.NotZero(t, e.Stats().Memory)

	e.wait(24 * time.Hour)
	e.open(decode.V311).Close(e.at())

	assert.Zero(t, e.Stats().Memory)
}

func TestOrdinaryTrafficUnderRepairAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("the detector empties pools")
	}
	for _, batch := range []int{1, 32} {
		w := newTestEngine(t, repairingAll()).load(decode.V311, "dev1", batch, distinctPayloads)
		assert.Zero(t, testing.AllocsPerRun(1000, w.round))
	}
}

// BenchmarkRepair gives the cost of one PUBLISH and its PUBACK with no copies about.
func BenchmarkRepair(b *testing.B) {
	for name, options := range map[string]rules.Options{"enforce": enforcing(), "repair": repairingAll()} {
		for _, batch := range []int{1, 32} {
			b.Run(fmt.Sprint(name, "/", batch, " in flight"), func(b *testing.B) {
				w, rounds := newTestEngine(b, options).load(decode.V311, "dev1", batch, distinctPayloads), 0
				for ; b.Loop(); rounds++ {
					w.round()
				}
				b.ReportMetric(float64(b.Elapsed())/float64(rounds*batch), "ns/message")
			})
		}
	}
}

// chaos is a client and a broker that follow no rule, with few identifiers, contents and aliases.
type chaos struct {
	program
	e *testEngine
}

func (p *chaos) publish() encode.Packet {
	a, b := p.choose(256), p.choose(256)
	packet := encode.Packet{
		Type: decode.Publish, ID: uint16(1 + a%4), QoS: uint8([]int{1, 2, 2, 0}[a>>6]), Retain: a&0x3c == 0,
		Topic: []string{"a/b", "a/b", "a/b", "b"}[b>>6], Payload: []byte{byte(b % 3)},
	}
	if packet.Dup = packet.QoS > 0 && b&8 != 0; b&0x30 == 0 {
		packet.Properties = []encode.Property{encode.Number(decode.TopicAlias, 1)}
		packet.Topic = []string{packet.Topic, ""}[a>>2&1]
	}
	return packet
}

func (p *chaos) open() *editedConn {
	c := &editedConn{testConn: p.e.open(decode.Version(3 + p.choose(3)))}
	hello := connect("dev1", p.choose(3) == 0)
	hello.Connect.KeepAlive = uint16(p.choose(3))
	c.feed(rules.Client, c.encode(hello), whole)
	if p.choose(4) > 0 {
		p.accept(c)
	}
	return c
}

func (p *chaos) accept(c *editedConn) {
	answer := connack(p.choose(4) > 0)
	answer.Properties = []encode.Property{encode.Number(decode.MaximumPacketSize, uint32(13+p.choose(8)))}
	c.feed(rules.Broker, c.encode(answer), whole)
}

// step makes one call, and reports whether the connection goes on.
func (p *chaos) step(c *editedConn) bool {
	piece, ack := []int{1, 3, whole}[p.choose(3)], encode.Packet{ID: uint16(1 + p.choose(4))}
	switch op := p.choose(64); {
	case op < 20:
		c.feed(rules.Client, c.encode(p.publish()), piece)
	case op < 28:
		ack.Type = decode.Pubrel
		c.feed(rules.Client, c.encode(ack), piece)
	case op < 50:
		ack.Type, ack.Code = []decode.Type{decode.Puback, decode.Pubrec, decode.Pubcomp}[op%3], []uint8{0, 0, 0, 0, 0x10, 0x92}[p.choose(6)]
		c.feed(rules.Broker, c.encode(ack), piece)
	case op < 53:
		c.feed(rules.Side(op&1), c.encode(p.packet(decode.Type(1+p.choose(14)))), piece)
	case op < 55:
		p.accept(c)
	case op < 57:
		c.End(rules.Side(op&1), p.e.at())
	case op < 59:
		return false
	case op == 59:
		c.downlinkDead = !c.downlinkDead
	case op == 60:
		policy := repairing().Policy
		rule := policy.Rules["resend-new-id"]
		rule.Action = []rules.Action{rules.Repair, rules.Repair, rules.Repair, rules.Flag}[p.choose(4)]
		policy.Mode, policy.DryRun, policy.Rules["resend-new-id"] = rules.Mode(1+p.choose(4)), p.choose(4) == 0, rule
		_ = p.e.SetPolicy(policy)
	default:
		p.e.wait(time.Duration(p.choose(16)) * 400 * time.Millisecond)
	}
	c.tick()
	return !c.killed
}

// requireWholePackets fails unless the edits have kept the framing.
func requireWholePackets(t *testing.T, version decode.Version, data []byte) {
	t.Helper()
	var p decode.Packet
	for len(data) > 0 {
		_, event := (&decode.Decoder{Version: version}).Next(data, &p)
		require.Equal(t, decode.Done, event, "% x", data)
		require.True(t, p.Readable() || p.Type > decode.Pubcomp || p.Type < decode.Publish, "%s: %v", p.Type, p.Fault)
		data = data[p.Size:]
	}
}

func checkChaos(t *testing.T, data []byte) {
	t.Helper()
	p, options := &chaos{program: program{rest: data}}, repairing()
	if options.Trail = 3; p.choose(4) == 0 {
		options.Limits = rules.Limits{History: 4, EarlyPackets: 4, Memory: 16 << 10}
	}
	if p.choose(4) == 0 {
		options.Store = new(oneRecord)
	}
	p.e = newTestEngine(t, options)
	var conns [2]*editedConn
	finish := func(c *editedConn) {
		c.Flush(p.e.at())
		c.takeOutput()
		if c.Close(p.e.at()); !c.killed {
			requireWholePackets(t, c.version, c.got[rules.Client])
			requireWholePackets(t, c.version, c.got[rules.Broker])
		}
	}
	for len(p.rest) > 0 {
		i := p.choose(8) / 7
		if conns[i] == nil {
			conns[i] = p.open()
		}
		if !p.step(conns[i]) {
			finish(conns[i])
			conns[i] = nil
		}
	}
	for _, c := range conns {
		if c != nil {
			finish(c)
		}
	}
	for _, clientID := range []string{"dev1", "a", "b", "c"} {
		p.e.connect(decode.V311, clientID, true, false).hangUp()
	}
	p.e.wait(25 * time.Hour)
	p.e.open(decode.V311).Close(p.e.at())
	require.Zero(t, p.e.Stats().Memory, "memory that outlasts every session")
}

// FuzzRepair holds that no conversation makes a repair panic, break the framing or keep memory. The simulation
// holds that it is right.
func FuzzRepair(f *testing.F) {
	f.Add(randomProgram(0))
	f.Fuzz(checkChaos)
}

func TestRepairInChaos(t *testing.T) {
	data, source := make([]byte, 1000), rand.NewChaCha8([32]byte{})
	for range race.Rounds(100, 15) {
		_, _ = source.Read(data)
		checkChaos(t, data)
	}
}

// Paho Go writes its stored packets in any order, and a new message can slip in between.
func TestAReplayInOneReadIsRepairedBehindNewContent(t *testing.T) {
	t.Parallel()
	unique := map[string]rules.Setting{"resend-new-id": {Payloads: rules.PayloadsUnique}}
	e := newTestEngine(t, rules.Options{Edits: true, Policy: rules.Policy{Mode: rules.RepairMode, Rules: unique}})
	old := e.connect(decode.V311, "dev1", true, false)
	old.send(publish(5, "first"))
	old.downlinkDead = true
	old.receive(puback(5))
	old.hangUp()
	c := e.connect(decode.V311, "dev1", true, false)
	require.Zero(t, c.send(again(publish(6, "first")), publish(7, "next"), again(publish(5, "first"))).Cleared)
	c.receive(puback(7))
	assert.Equal(t, c.encode(publish(7, "next")), c.Output(rules.Broker))
	assert.Equal(t, c.encode(puback(6), puback(7), puback(5)), c.Output(rules.Client))
}
