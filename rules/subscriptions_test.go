package rules_test

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
	"github.com/mqttwarden/mqttwarden/rules/internal/work"
)

func subscribeTo(id int, filters ...string) encode.Packet {
	request := encode.Packet{Type: decode.Subscribe, ID: uint16(id)}
	for _, filter := range filters {
		request.Filters = append(request.Filters, encode.Filter{Filter: filter})
	}
	return request
}

func numberedFilters(format string, count int) (filters []string) {
	for i := range count {
		filters = append(filters, fmt.Sprintf(format, i))
	}
	return filters
}

// branchingFilters returns filters that each match a/a/a/... up to their last level.
func branchingFilters(count int) (filters []string) {
	levels := strings.NewReplacer("0", "a/", "1", "+/")
	for i := range count {
		filters = append(filters, levels.Replace(fmt.Sprintf("%014b", i))+"x")
	}
	return filters
}

func roomyEngine(t *testing.T) *testEngine {
	t.Helper()
	return newTestEngine(t, rules.Options{Limits: rules.Limits{SubscriptionBytes: 4 << 20}})
}

func deliveryOn(topic string, properties ...encode.Property) encode.Packet {
	return encode.Packet{Type: decode.Publish, Topic: topic, Properties: properties}
}

func TestCheckWorkFollowsThePacketNotTheTable(t *testing.T) {
	alias, id := encode.Number(decode.TopicAlias, 1), encode.Number(decode.SubscriptionID, 7)
	pend := func(c *testConn, size int) {
		for i := range size {
			c.send(subscribeTo(2+i, "a"))
		}
	}
	for name, test := range map[string]struct {
		fill     func(c *testConn, size int)
		probe    func(c *testConn)
		most     int
		findings []string
	}{
		"a new filter": {
			fill:  func(c *testConn, size int) { c.subscribe(numberedFilters("plant/%d/+", size)...) },
			probe: func(c *testConn) { c.subscribe("plant/1") }, most: 20,
		},
		"a delivery": {
			fill:  func(c *testConn, size int) { c.subscribe(numberedFilters("plant/%d/+", size)...) },
			probe: func(c *testConn) { c.receive(deliveryOn("plant/7/heat", id)) }, most: 20,
		},
		"a delivery that matches nothing": {
			fill:  func(c *testConn, size int) { c.subscribe(numberedFilters("plant/%d/+", size)...) },
			probe: func(c *testConn) { c.receive(deliveryOn("PLANT/7/heat")) }, most: 20,
			findings: []string{"unsubscribed-delivery suspected flag"},
		},
		"a topic of + levels": {
			fill:  func(c *testConn, size int) { c.subscribe(numberedFilters(strings.Repeat("+/", 40)+"%d", size)...) },
			probe: func(c *testConn) { c.receive(deliveryOn(strings.Repeat("+/", 40)+"1", id)) }, most: 60,
			findings: []string{"topic-wildcard certain flag"},
		},
		"filters that branch at each level": {
			fill:  func(c *testConn, size int) { c.subscribe(branchingFilters(size)...) },
			probe: func(c *testConn) { c.receive(deliveryOn(strings.Repeat("a/", 14) + "y")) }, most: 170,
		},
		"one filter under many share names": {
			fill:  func(c *testConn, size int) { c.subscribe(numberedFilters("$share/%d/a", size)...) },
			probe: func(c *testConn) { c.receive(deliveryOn("a")) }, most: 120,
		},
		"an alias for a long topic": {
			fill: func(c *testConn, size int) {
				c.subscribe("+")
				c.receive(deliveryOn(strings.Repeat("t", 6*size), alias, id))
			},
			probe: func(c *testConn) { c.receive(deliveryOn("", alias, id)) }, most: 20,
		},
		"an answer among many requests": {
			fill: func(c *testConn, size int) {
				c.subscribe("a")
				pend(c, size)
			},
			probe: func(c *testConn) { c.subscribe("b") }, most: 20,
		},
		"another DISCONNECT among many requests": {
			fill: func(c *testConn, size int) {
				pend(c, size)
				c.receive(encode.Packet{Type: decode.Disconnect, Code: 0x9B})
			},
			probe: func(c *testConn) { c.receive(encode.Packet{Type: decode.Disconnect, Code: 0x9B}) }, most: 20,
			findings: []string{"packet-after-disconnect certain flag"},
		},
	} {
		for _, size := range race.Rounds([]int{1000, 10_000}, []int{1000}) {
			t.Run(fmt.Sprint(name, "/", size), func(t *testing.T) {
				e := roomyEngine(t)
				c := e.open(decode.V5)
				connectPacket := connect("dev1", true)
				connectPacket.Properties = append(connectPacket.Properties, encode.Number(decode.TopicAliasMaximum, 1))
				c.send(connectPacket)
				c.receive(encode.Packet{Type: decode.Connack, Properties: []encode.Property{encode.Number(decode.MaximumQoS, 1)}})
				test.fill(c, size)
				assert.LessOrEqual(t, work.StepsOf(func() { test.probe(c) }), test.most)
				assert.Equal(t, test.findings, e.verdicts())
				assert.Zero(t, e.Stats().LimitsReached["subscription_bytes"])
			})
		}
	}
}

func TestAliasedDeliveryOfAnOrdinaryTopicIsJudged(t *testing.T) {
	e := roomyEngine(t)
	c := e.open(decode.V5)
	connectPacket, alias := connect("dev1", true), encode.Number(decode.TopicAlias, 1)
	connectPacket.Properties = append(connectPacket.Properties, encode.Number(decode.TopicAliasMaximum, 1))
	c.send(connectPacket)
	c.receive(connack(false))
	c.subscribe(numberedFilters("plant/%d/+/#", 2000)...)
	c.receive(deliveryOn("plant/1234/"+strings.Repeat("level/", 40), alias, encode.Number(decode.SubscriptionID, 7)))
	require.Empty(t, e.verdicts())
	c.receive(deliveryOn("", alias))
	assert.Equal(t, []string{"delivery-subscription-id suspected flag"}, e.verdicts())
}

func TestOnePacketEarnsFewFindings(t *testing.T) {
	e := roomyEngine(t)
	c := e.connect(decode.V5, "dev1", true, false)
	flawed := c.encode(subscribeTo(1, slices.Repeat([]string{"", "\xff", "\x00", "a#", "a+", "$share/"}, 5000)...))
	allocations := testing.AllocsPerRun(1, func() { c.pass(rules.Client, flawed) })
	assert.Less(t, allocations, 1000.0)
	assert.LessOrEqual(t, len(e.findings), 12, "of two packets")
}

func TestAcceptedSecondConnectDoesNotFormatTheFirstName(t *testing.T) {
	e := roomyEngine(t)
	c := e.connect(decode.V311, strings.Repeat("n", 30_000), true, false)
	c.send(connect("", true))
	c.receive(connack(false))
	require.Contains(t, e.verdicts(), "second-connect-accepted certain flag")
	assert.True(t, strings.HasSuffix(e.findings[len(e.findings)-1].Message, `…" instead of closing the connection`))
}

func TestSubscriptionMemoryIsWhatTheHeapHolds(t *testing.T) {
	for name, fill := range map[string]func(c *testConn, size int){
		"filters": func(c *testConn, size int) { c.subscribe(numberedFilters("plant/line-%d/+", size)...) },
		"requests": func(c *testConn, size int) {
			for i := range size {
				c.send(subscribeTo(1+i, "plant/line/+"))
			}
		},
		"a filter in a large packet": func(c *testConn, size int) {
			request := subscribeTo(1, "a")
			request.Properties = []encode.Property{encode.User("k", string(bytes.Repeat([]byte("v"), size)))}
			c.send(request)
		},
	} {
		for size, count := range race.Rounds(map[int]int{1: 1000, 1000: 10, 10_000: 1}, map[int]int{1: 500, 1000: 2}) {
			if size > 1 && name == "a filter in a large packet" {
				count = 500
			}
			e, said := roomyEngine(t), 0
			conns := make([]*testConn, count)
			for i := range conns {
				conns[i] = e.connect(decode.V5, fmt.Sprint("dev", i), true, false)
				fill(conns[i], size)
				said += conns[i].SubscriptionMemory()
			}
			before := liveHeap()
			for _, c := range conns {
				c.ForgetSubscriptions()
				said -= c.SubscriptionMemory()
			}
			assert.InEpsilon(t, before-liveHeap(), said, 0.2, "%s, %d", name, size)
			runtime.KeepAlive(conns)
		}
	}
}

func TestForgottenSubscriptionsCauseNoFinding(t *testing.T) {
	suback := encode.Packet{Type: decode.Suback, ID: 2, Codes: []byte{0}}
	for name, play := range map[string]func(c *testConn){
		"granted": func(c *testConn) {
			c.subscribe("a")
			c.ForgetSubscriptions()
		},
		"pending": func(c *testConn) {
			c.send(subscribeTo(2, "a"))
			c.ForgetSubscriptions()
			c.receive(suback)
		},
	} {
		e := newTestEngine(t, enforcing())
		c := e.connect(decode.V311, "dev1", false, false)
		play(c)
		c.subscribe("b")
		c.receive(deliveryOn("a"))
		c.hangUp()
		c = e.connect(decode.V311, "dev1", false, true)
		c.subscribe("c")
		c.receive(deliveryOn("a"))
		assert.Empty(t, e.verdicts(), name)
	}
}
