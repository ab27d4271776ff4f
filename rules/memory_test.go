package rules_test

import (
	"fmt"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func aliased(id, alias uint16, topic string) encode.Packet {
	p := publish(id, "x")
	p.Topic, p.Properties = topic, []encode.Property{encode.Number(decode.TopicAlias, uint32(alias))}
	return p
}

func (e *testEngine) connectV5(clientID string, expiry uint32) *testConn {
	c, connectPacket, accept := e.open(decode.V5), connect(clientID, false), connack(false)
	connectPacket.Properties = []encode.Property{encode.Number(decode.SessionExpiry, expiry)}
	accept.Properties = []encode.Property{encode.Number(decode.TopicAliasMaximum, 65535)}
	c.send(connectPacket)
	c.receive(accept)
	return c
}

func (c *testConn) subscribeToMany(filters int) {
	request := encode.Packet{Type: decode.Subscribe, ID: 1}
	for i := range filters {
		request.Filters = append(request.Filters, encode.Filter{Filter: fmt.Sprintf("%03x", i)})
	}
	c.send(request)
	c.receive(encode.Packet{Type: decode.Suback, ID: 1, Codes: make([]byte, filters)})
}

func (c *testConn) sendEach(n int, packet func(i uint16) encode.Packet) {
	packets := make([]encode.Packet, n)
	for i := range packets {
		packets[i] = packet(uint16(i + 1))
	}
	c.send(packets...)
}

func numbered(i uint16) encode.Packet { return publish(i, strconv.Itoa(int(i))) }

// memoryLoads are the ways in which a legal client makes the engine remember 100 to 300 kB.
var memoryLoads = map[string]func(e *testEngine, clientID string){
	"messages in flight": func(e *testEngine, id string) {
		c := e.connect(decode.V311, id, true, false)
		c.sendEach(1500, numbered)
	},
	"history": func(e *testEngine, id string) {
		c := e.connect(decode.V311, id, true, false)
		c.exchange(2100)
	},
	"extra acks": func(e *testEngine, id string) {
		c := e.connect(decode.V311, id, false, true)
		c.sendEach(5000, puback)
	},
	"equal messages that wait": func(e *testEngine, id string) {
		c := e.connect(decode.V311, id, true, false)
		c.sendEach(600, func(i uint16) encode.Packet { return publish(i, strconv.Itoa(int(i/2))) })
	},
	"filters": func(e *testEngine, id string) {
		c := e.connectV5(id, 0)
		c.subscribeToMany(1000)
	},
	"aliases": func(e *testEngine, id string) {
		c := e.connectV5(id, 0)
		c.sendEach(200, func(i uint16) encode.Packet {
			p := aliased(0, i, strings.Repeat("t", 1000))
			p.QoS = 0
			return p
		})
	},
	"packets ahead of CONNACK": func(e *testEngine, id string) {
		c := e.open(decode.V5)
		c.send(connect(id, false), aliased(5000, 1, strings.Repeat("t", 1024)))
		c.sendEach(1500, func(i uint16) encode.Packet { return aliased(i, 1, "") })
	},
	"a packet that never ends": func(e *testEngine, id string) {
		c := e.connect(decode.V311, id, true, false)
		long := encode.Filter{Filter: strings.Repeat("f", 60_000)}
		c.pass(rules.Client, c.encode(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{long, long, long}})[:150_000])
	},
	"long names": func(e *testEngine, id string) {
		c, connectPacket := e.open(decode.V311), connect(id+strings.Repeat("i", 60_000), true)
		connectPacket.Connect.Username = new(strings.Repeat("u", 60_000))
		c.send(connectPacket)
	},
	"idle sessions": func(e *testEngine, id string) {
		for i := range 150 {
			e.leaveUnacked(fmt.Sprint(id, "-", i))
		}
	},
	"idle histories": func(e *testEngine, id string) {
		c := e.connect(decode.V311, id, false, false)
		c.exchange(2100)
		c.hangUp()
	},
}

func TestOneBudgetBoundsAllThatIsRemembered(t *testing.T) {
	// What a connection may hold beside the budget, and the table of evicted clients.
	const perConnection, evicted = 8 << 10, 1 << 20
	for name, memoryLoad := range memoryLoads {
		for _, clients := range race.Rounds([]int{4, 40}, []int{4}) {
			t.Run(fmt.Sprint(name, "/", clients), func(t *testing.T) {
				budget := clients * 64 << 10
				e := newTestEngine(t, rules.Options{Limits: rules.Limits{Memory: budget}})
				before := liveHeap()
				for i := range clients {
					memoryLoad(e, fmt.Sprint("dev", i))
					require.LessOrEqual(t, e.Stats().Memory, budget)
				}

				allowed := budget*3/5 + clients*perConnection
				if name == "idle sessions" {
					allowed += evicted
				}
				assert.LessOrEqual(t, int(liveHeap()-before), allowed)
				assert.NotZero(t, e.Stats().LimitsReached["memory"])
				assert.Empty(t, e.verdicts())
				runtime.KeepAlive(e)
			})
		}
	}
}

func TestTheLargestUserShrinksFirst(t *testing.T) {
	e := newTestEngine(t, rules.Options{Limits: rules.Limits{Memory: 512 << 10}})
	e.leaveUnacked("quiet")
	modest, greedy := e.connect(decode.V311, "modest", true, false), e.connect(decode.V311, "greedy", true, false)
	greedy.sendEach(1500, numbered)
	require.Zero(t, e.Stats().LimitsReached["memory"])

	modest.sendEach(500, numbered)

	assert.NotZero(t, e.Stats().LimitsReached["memory"])
	assert.Equal(t, []int{0, 500}, []int{greedy.State().InFlight[rules.Client], modest.State().InFlight[rules.Client]})
	greedy.receive(puback(1))
	greedy.send(again(numbered(2)))
	e.connect(decode.V311, "quiet", false, true).renumber()
	assert.Equal(t, []string{"resend-new-id certain flag"}, e.verdicts(), "only the quiet client, which is at fault")
}

func TestUnacceptedClientsCannotPushOutWhatAcceptedClientsNeed(t *testing.T) {
	e := newTestEngine(t, rules.Options{Limits: rules.Limits{Memory: 1 << 20}})
	e.leaveUnacked("quiet")
	busy := e.connect(decode.V311, "busy", true, false)
	busy.sendEach(1500, numbered)
	for i := range race.Rounds(20, 8) {
		memoryLoads["packets ahead of CONNACK"](e, fmt.Sprint("unaccepted", i))
		memoryLoads["long names"](e, fmt.Sprint("unaccepted", i))
	}

	assert.Equal(t, 1500, busy.State().InFlight[rules.Client])
	e.connect(decode.V311, "quiet", false, true).renumber()
	assert.Equal(t, []string{"resend-new-id certain flag"}, e.verdicts())
}

func TestAConnectionHasASmallShareUntilItIsAccepted(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	c := e.open(decode.V311)
	c.send(connect("dev1", true))
	c.sendEach(20_000, numbered)

	assert.Less(t, e.Stats().Memory, 256<<10*5/3)
	assert.NotZero(t, e.Stats().LimitsReached["memory"])
}

func TestAHoldEndsWhenItsBytesAreNeeded(t *testing.T) {
	options := enforcing()
	options.Limits.Memory = 128 << 10
	e := newTestEngine(t, options)
	e.leaveUnacked("dev1")
	c := e.connect(decode.V311, "dev1", false, true)
	require.True(t, c.send(again(publish(8, "open"))).Hold)

	c.send(publish(9, strings.Repeat("x", 100_000)))

	assert.Zero(t, c.Held())
	assert.Equal(t, 1, c.woke)
}

func TestAnExpiredSessionKeepsOnlyItsLeftoversAndThenNothing(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	other := e.connect(decode.V311, "other", true, false)
	c := e.connectV5("dev1", 10)
	c.subscribeToMany(1000)
	c.exchange(1000)
	c.downlinkDead = true
	c.send(publish(7, "last"))
	c.receive(puback(7))
	c.hangUp()
	after := func(d time.Duration) int {
		e.wait(d)
		other.Tick(e.at())
		return e.Stats().Memory
	}

	whole := after(9 * time.Second)
	history := after(2 * time.Second)
	assert.Greater(t, whole-history, 50_000, "the filters go first")
	assert.Greater(t, history, 50_000)
	assert.InDelta(t, 1000, after(time.Second), 900)
	assert.Zero(t, e.Stats().History)
	assert.Zero(t, after(15*time.Minute))
}

func TestLeftoversOutlastAnExpiredSession(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	c := e.connectV5("dev1", 1200)
	c.downlinkDead = true
	c.send(publish(7, "last"))
	c.receive(puback(7))
	c.hangUp()
	e.wait(25 * time.Minute)
	e.connect(decode.V311, "other", true, false)

	e.connectV5("dev1", 1200).send(publish(1, "last"))

	assert.Equal(t, []string{"duplicate-message suspected flag"}, e.verdicts())
}

func TestAHandshakeThatTheBudgetSkipsCausesNoFinding(t *testing.T) {
	long := strings.Repeat("x", 60_000)
	start := func() (*testEngine, *testConn, func(rules.Side, encode.Packet)) {
		options := enforcing()
		options.Limits.Memory = 64 << 10
		options.Policy.Overrides = []rules.Override{{ClientIDs: []string{"legacy-*"}, Mode: rules.Monitor}}
		e := newTestEngine(t, options)
		c := e.open(decode.V5)
		return e, c, func(from rules.Side, p encode.Packet) {
			data := c.encode(p)
			c.pass(from, data[:len(data)-1])
			c.pass(from, data[len(data)-1:])
			require.NotZero(t, e.Stats().LimitsReached["memory"])
		}
	}
	t.Run("CONNECT", func(t *testing.T) {
		_, c, passInTwo := start()
		connectPacket := connect("legacy-1", true)
		connectPacket.Connect.Password = &long
		passInTwo(rules.Client, connectPacket)
		c.receive(connack(false))
		assert.False(t, c.send(connect("legacy-1", true)).Kill)
	})
	t.Run("CONNACK", func(t *testing.T) {
		e, c, passInTwo := start()
		connectPacket, accept := connect("dev1", true), connack(false)
		connectPacket.Connect.KeepAlive = 10
		accept.Properties = []encode.Property{
			encode.Number(decode.TopicAliasMaximum, 10), encode.Number(decode.ServerKeepAlive, 600), encode.Text(decode.ReasonString, long),
		}
		c.send(connectPacket)
		passInTwo(rules.Broker, accept)
		e.wait(20 * time.Second)
		c.send(aliased(1, 1, "a/b"))
		assert.Empty(t, e.verdicts())
	})
}

func TestASessionThatWasWrittenToTheStoreIsStillCounted(t *testing.T) {
	e := node(t, new(oneRecord), 1)
	c := e.connect(decode.V311, "dev1", false, false)
	c.exchange(1000)

	c.End(rules.Broker, e.at())

	assert.Greater(t, e.Stats().Memory, 48_000)
}

func TestConnectionsGiveWayToEachOtherAcrossGoroutines(t *testing.T) {
	engine, err := rules.New(rules.Options{Policy: rules.Policy{Mode: rules.Enforce}, Limits: rules.Limits{Memory: 32 << 10}})
	require.NoError(t, err)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			e := &testEngine{Engine: engine, now: time.Unix(1_700_000_000, 0)}
			for i := range 40 {
				c := &testConn{engine: e, version: decode.V5}
				c.Conn = engine.Open(e.at(), rules.ConnInfo{BrokerAddr: netip.AddrPortFrom(netip.IPv6Loopback(), uint16(1+i%2))})
				c.send(connect(fmt.Sprint("dev", i%5), false), again(publish(200, "3")))
				c.receive(connack(true))
				c.sendEach(100, numbered)
				c.receive(puback(1), puback(2))
				c.hangUp()
				e.wait(20 * time.Minute)
			}
		})
	}
	group.Wait()
	require.NotZero(t, engine.Stats().LimitsReached["memory"])

	for day := range int64(2) {
		at := rules.Moment{Time: time.Unix(1_700_200_000+day*86400, 0)}
		engine.Open(at, rules.ConnInfo{}).Close(at)
	}
	assert.Zero(t, engine.Stats().Memory)
}
