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
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func aliased(id, alias uint16, topic string) encode.Packet {
	p := publish(id, "x")
	p.Topic, p.Properties = topic, []encode.Property{encode.Number(decode.TopicAlias, uint32(alias))}
	return p
}

func (l *lab) connectV5(clientID string, expiry uint32) *line {
	c, hello, accept := l.open(decode.V5), connect(clientID, false), connack(false)
	hello.Properties = []encode.Property{encode.Number(decode.SessionExpiry, expiry)}
	accept.Properties = []encode.Property{encode.Number(decode.TopicAliasMaximum, 65535)}
	c.send(hello)
	c.receive(accept)
	return c
}

func (c *line) subscribeToMany(filters int) {
	request := encode.Packet{Type: decode.Subscribe, ID: 1}
	for i := range filters {
		request.Filters = append(request.Filters, encode.Filter{Filter: fmt.Sprintf("%03x", i)})
	}
	c.send(request)
	c.receive(encode.Packet{Type: decode.Suback, ID: 1, Codes: make([]byte, filters)})
}

func (c *line) sendEach(n int, packet func(i uint16) encode.Packet) {
	packets := make([]encode.Packet, n)
	for i := range packets {
		packets[i] = packet(uint16(i + 1))
	}
	c.send(packets...)
}

func numbered(i uint16) encode.Packet { return publish(i, strconv.Itoa(int(i))) }

// hoards are the ways in which a legal client makes the engine remember 100 to 300 kB.
var hoards = map[string]func(l *lab, clientID string){
	"messages in flight": func(l *lab, id string) {
		c := l.connect(decode.V311, id, true, false)
		c.sendEach(1500, numbered)
	},
	"history": func(l *lab, id string) {
		c := l.connect(decode.V311, id, true, false)
		c.exchange(2100)
	},
	"spare acks": func(l *lab, id string) {
		c := l.connect(decode.V311, id, false, true)
		c.sendEach(5000, puback)
	},
	"equal messages that wait": func(l *lab, id string) {
		c := l.connect(decode.V311, id, true, false)
		c.sendEach(600, func(i uint16) encode.Packet { return publish(i, strconv.Itoa(int(i/2))) })
	},
	"filters": func(l *lab, id string) {
		c := l.connectV5(id, 0)
		c.subscribeToMany(1000)
	},
	"aliases": func(l *lab, id string) {
		c := l.connectV5(id, 0)
		c.sendEach(200, func(i uint16) encode.Packet {
			p := aliased(0, i, strings.Repeat("t", 1000))
			p.QoS = 0
			return p
		})
	},
	"packets ahead of CONNACK": func(l *lab, id string) {
		c := l.open(decode.V5)
		c.send(connect(id, false), aliased(5000, 1, strings.Repeat("t", 1024)))
		c.sendEach(1500, func(i uint16) encode.Packet { return aliased(i, 1, "") })
	},
	"a packet that never ends": func(l *lab, id string) {
		c := l.connect(decode.V311, id, true, false)
		long := encode.Filter{Filter: strings.Repeat("f", 60_000)}
		c.pass(rules.Client, c.encode(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{long, long, long}})[:150_000])
	},
	"long names": func(l *lab, id string) {
		c, hello := l.open(decode.V311), connect(id+strings.Repeat("i", 60_000), true)
		hello.Connect.Username = new(strings.Repeat("u", 60_000))
		c.send(hello)
	},
	"idle sessions": func(l *lab, id string) {
		for i := range 150 {
			l.leaveOwed(fmt.Sprint(id, "-", i))
		}
	},
	"idle histories": func(l *lab, id string) {
		c := l.connect(decode.V311, id, false, false)
		c.exchange(2100)
		c.hangUp()
	},
}

func TestOneBudgetBoundsAllThatIsRemembered(t *testing.T) {
	// What a connection may hold beside the budget, and the table of evicted clients.
	const perConnection, evicted = 8 << 10, 1 << 20
	for name, hoard := range hoards {
		for _, clients := range []int{4, 40} {
			if raceEnabled && clients > 4 {
				continue // the detector is slow, and finds nothing on one goroutine
			}
			t.Run(fmt.Sprint(name, "/", clients), func(t *testing.T) {
				budget := clients * 64 << 10
				l := newLab(t, rules.Options{Limits: rules.Limits{Memory: budget}})
				before := liveHeap()
				for i := range clients {
					hoard(l, fmt.Sprint("dev", i))
					require.LessOrEqual(t, l.Stats().Memory, budget)
				}

				allowed := budget*2/3 + clients*perConnection
				if name == "idle sessions" {
					allowed += evicted
				}
				assert.LessOrEqual(t, int(liveHeap()-before), allowed)
				assert.NotZero(t, l.Stats().LimitsReached["memory"])
				assert.Empty(t, l.verdicts())
				runtime.KeepAlive(l)
			})
		}
	}
}

func TestTheLargestUserGivesWayFirst(t *testing.T) {
	l := newLab(t, rules.Options{Limits: rules.Limits{Memory: 512 << 10}})
	l.leaveOwed("quiet")
	modest, greedy := l.connect(decode.V311, "modest", true, false), l.connect(decode.V311, "greedy", true, false)
	greedy.sendEach(1500, numbered)
	require.Zero(t, l.Stats().LimitsReached["memory"])

	modest.sendEach(500, numbered)

	assert.NotZero(t, l.Stats().LimitsReached["memory"])
	assert.Equal(t, []int{0, 500}, []int{greedy.State().InFlight[rules.Client], modest.State().InFlight[rules.Client]})
	greedy.receive(puback(1))
	greedy.send(again(numbered(2)))
	l.connect(decode.V311, "quiet", false, true).renumber()
	assert.Equal(t, []string{"resend-new-id certain flag"}, l.verdicts(), "only the quiet client, which is at fault")
}

func TestStrangersCannotPushOutWhatAcceptedClientsNeed(t *testing.T) {
	l := newLab(t, rules.Options{Limits: rules.Limits{Memory: 1 << 20}})
	l.leaveOwed("quiet")
	busy := l.connect(decode.V311, "busy", true, false)
	busy.sendEach(1500, numbered)
	for i := range 20 {
		hoards["packets ahead of CONNACK"](l, fmt.Sprint("stranger", i))
		hoards["long names"](l, fmt.Sprint("stranger", i))
	}

	assert.Equal(t, 1500, busy.State().InFlight[rules.Client])
	l.connect(decode.V311, "quiet", false, true).renumber()
	assert.Equal(t, []string{"resend-new-id certain flag"}, l.verdicts())
}

func TestAConnectionHasASmallShareUntilItIsAccepted(t *testing.T) {
	l := newLab(t, rules.Options{})
	c := l.open(decode.V311)
	c.send(connect("dev1", true))
	c.sendEach(20_000, numbered)

	assert.Less(t, l.Stats().Memory, 256<<10*3/2)
	assert.NotZero(t, l.Stats().LimitsReached["memory"])
}

func TestAHoldEndsWhenItsBytesAreNeeded(t *testing.T) {
	options := enforcing()
	options.Limits.Memory = 128 << 10
	l := newLab(t, options)
	l.leaveOwed("dev1")
	c := l.connect(decode.V311, "dev1", false, true)
	require.True(t, c.send(again(publish(8, "open"))).Hold)

	c.send(publish(9, strings.Repeat("x", 100_000)))

	assert.Zero(t, c.Held())
	assert.Equal(t, 1, c.woke)
}

func TestAnExpiredSessionKeepsOnlyItsTailAndThenNothing(t *testing.T) {
	l := newLab(t, rules.Options{})
	other := l.connect(decode.V311, "other", true, false)
	c := l.connectV5("dev1", 10)
	c.subscribeToMany(1000)
	c.exchange(1000)
	c.deaf = true
	c.send(publish(7, "last"))
	c.receive(puback(7))
	c.hangUp()
	after := func(d time.Duration) int {
		l.wait(d)
		other.Tick(l.at())
		return l.Stats().Memory
	}

	assert.Greater(t, after(11*time.Second), 100_000)
	assert.InDelta(t, 1000, after(time.Second), 900)
	assert.Zero(t, l.Stats().History)
	assert.Zero(t, after(15*time.Minute))
}

func TestTheTailOutlastsAnExpiredSession(t *testing.T) {
	l := newLab(t, rules.Options{})
	c := l.connectV5("dev1", 1200)
	c.deaf = true
	c.send(publish(7, "last"))
	c.receive(puback(7))
	c.hangUp()
	l.wait(25 * time.Minute)
	l.connect(decode.V311, "other", true, false)

	l.connectV5("dev1", 1200).send(publish(1, "last"))

	assert.Equal(t, []string{"duplicate-message suspected flag"}, l.verdicts())
}

func TestAHandshakeThatTheBudgetSkipsAccusesNobody(t *testing.T) {
	long := strings.Repeat("x", 60_000)
	start := func() (*lab, *line, func(rules.Side, encode.Packet)) {
		options := enforcing()
		options.Limits.Memory = 64 << 10
		options.Policy.Overrides = []rules.Override{{ClientIDs: []string{"legacy-*"}, Mode: rules.Monitor}}
		l := newLab(t, options)
		c := l.open(decode.V5)
		return l, c, func(from rules.Side, p encode.Packet) {
			data := c.encode(p)
			c.pass(from, data[:len(data)-1])
			c.pass(from, data[len(data)-1:])
			require.NotZero(t, l.Stats().LimitsReached["memory"])
		}
	}
	t.Run("CONNECT", func(t *testing.T) {
		_, c, passInTwo := start()
		hello := connect("legacy-1", true)
		hello.Connect.Password = &long
		passInTwo(rules.Client, hello)
		c.receive(connack(false))
		assert.False(t, c.send(connect("legacy-1", true)).Kill)
	})
	t.Run("CONNACK", func(t *testing.T) {
		l, c, passInTwo := start()
		hello, accept := connect("dev1", true), connack(false)
		hello.Connect.KeepAlive = 10
		accept.Properties = []encode.Property{
			encode.Number(decode.TopicAliasMaximum, 10), encode.Number(decode.ServerKeepAlive, 600), encode.Text(decode.ReasonString, long),
		}
		c.send(hello)
		passInTwo(rules.Broker, accept)
		l.wait(20 * time.Second)
		c.send(aliased(1, 1, "a/b"))
		assert.Empty(t, l.verdicts())
	})
}

func TestASessionThatWasWrittenToTheStoreIsStillCounted(t *testing.T) {
	l := node(t, new(oneRecord), 1)
	c := l.connect(decode.V311, "dev1", false, false)
	c.exchange(1000)

	c.End(rules.Broker, l.at())

	assert.Greater(t, l.Stats().Memory, 48_000)
}

func TestConnectionsGiveWayToEachOtherAcrossGoroutines(t *testing.T) {
	engine, err := rules.New(rules.Options{Policy: rules.Policy{Mode: rules.Enforce}, Limits: rules.Limits{Memory: 32 << 10}})
	require.NoError(t, err)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			l := &lab{Engine: engine, now: time.Unix(1_700_000_000, 0)}
			for i := range 40 {
				c := &line{lab: l, version: decode.V5}
				c.Conn = engine.Open(l.at(), rules.ConnInfo{BrokerAddr: netip.AddrPortFrom(netip.IPv6Loopback(), uint16(1+i%2))})
				c.send(connect(fmt.Sprint("dev", i%5), false), again(publish(200, "3")))
				c.receive(connack(true))
				c.sendEach(100, numbered)
				c.receive(puback(1), puback(2))
				c.hangUp()
				l.wait(20 * time.Minute)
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
