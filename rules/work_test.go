package rules_test

import (
	"fmt"
	"slices"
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

// The largest state is well above the steps that a packet may take.
var floodSizes, floodPackets = race.Rounds([]int{400, 4000}, []int{1000}), race.Rounds(2000, 500)

// Each flood builds a state of some size, and returns one packet's worth of traffic against it.
var floods = map[string]func(e *testEngine, size int) func(i int){
	"DUP against a full history": func(e *testEngine, size int) func(int) {
		c := e.connect(decode.V311, "dev1", false, true)
		c.exchange(size)
		return func(i int) {
			c.send(again(publish(1, fmt.Sprint("new", i))))
			c.receive(puback(1))
		}
	},
	"copies of the oldest messages": func(e *testEngine, size int) func(int) {
		c := e.connect(decode.V311, "dev1", false, true)
		c.exchange(size)
		return func(i int) { c.send(again(publish(uint16(50_000+i), strconv.Itoa(i%100)))) }
	},
	"PUBRELs that release nothing": func(e *testEngine, size int) func(int) {
		c := e.connect(decode.V311, "dev1", true, false)
		c.exchange(size)
		return func(i int) { c.send(encode.Packet{Type: decode.Pubrel, ID: uint16(i + 1)}) }
	},
	"new messages behind lost acks": func(e *testEngine, size int) func(int) {
		c := e.connect(decode.V311, "dev1", false, false)
		c.downlinkDead = true
		c.exchange(size)
		c.hangUp()
		c = e.connect(decode.V311, "dev1", false, true)
		return func(i int) { c.send(publish(uint16(i+1), fmt.Sprint("new", i))) }
	},
	"new messages behind overdue acks": func(e *testEngine, size int) func(int) {
		c := e.connect(decode.V311, "dev1", true, false)
		c.downlinkDead = true
		c.exchange(size)
		e.wait(2 * time.Second)
		return func(i int) { c.send(publish(uint16(i+1), fmt.Sprint("new", i))) }
	},
	"one identifier for all": func(e *testEngine, size int) func(int) {
		c := e.connect(decode.V311, "dev1", true, false)
		c.sendEach(size, func(i uint16) encode.Packet { return publish(1, strconv.Itoa(int(i))) })
		return func(i int) { c.send(publish(2, strconv.Itoa(size-i%100))) }
	},
	"gaps": func(e *testEngine, size int) func(int) {
		c := e.connect(decode.V311, "dev1", true, false)
		c.exchange(size)
		return func(int) { c.Gap(rules.Client, e.at(), 10) }
	},
	"unreadable packets after a burst": func(e *testEngine, size int) func(int) {
		c := e.connect(decode.V311, "dev1", true, false)
		c.sendEach(size, numbered)
		ping := encode.Packet{Type: decode.Pingresp}
		return func(i int) {
			c.send(numbered(uint16(i + 1)))
			c.pass(rules.Broker, append([]byte{0x36, 0}, c.encode(ping, ping)...))
		}
	},
	"an alias for a long topic": func(e *testEngine, size int) func(int) {
		c := e.connectV5("dev1", 0)
		c.send(aliased(60_000, 1, strings.Repeat("t", 15*size)))
		return func(i int) { c.send(aliased(uint16(i+1), 1, "")) }
	},
}

func TestTheWorkForAPacketDoesNotGrowWithTheState(t *testing.T) {
	const mostSteps = 2 * 128
	for name, flood := range floods {
		for _, size := range floodSizes {
			t.Run(fmt.Sprint(name, "/", size), func(t *testing.T) {
				send := flood(newTestEngine(t, rules.Options{}), size)
				steps := work.StepsOf(func() {
					for i := range floodPackets {
						send(i)
					}
				})
				t.Log(steps / floodPackets)
				assert.LessOrEqual(t, steps/floodPackets, mostSteps)
			})
		}
	}
}

func TestAReconnectGoesThroughABoundedNumberOfMessages(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	c := e.connect(decode.V311, "dev1", false, false)
	c.sendEach(20_000, numbered)
	c.hangUp()

	steps := work.StepsOf(func() { c = e.connect(decode.V311, "dev1", false, true) })

	assert.LessOrEqual(t, steps, 3*4096)
	c.send(again(numbered(20_000)), again(publish(30_000, "1")), encode.Packet{Type: decode.Disconnect})
	c.hangUp()
	assert.Equal(t, []string{"resend-new-id suspected flag"}, e.verdicts(), "what was forgotten lowers the confidence")
}

func TestALongTopicIsTheSameContentByItsAlias(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	c, topic := e.connectV5("dev1", 0), strings.Repeat("t", 2000)
	c.send(aliased(1, 1, topic+"a"), aliased(2, 2, topic+"b"), again(aliased(3, 2, "")))
	c.hangUp()

	require.Len(t, e.findings, 1)
	assert.Equal(t, int64(2), e.findings[0].Details["original_packet_id"])
}

func TestARefusedCONNECTDoesNotGoThroughALargeSession(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	owner := e.connect(decode.V311, "dev1", false, false)
	owner.sendEach(2000, numbered)
	c := e.open(decode.V311)
	c.send(connect("dev1", true))

	assert.Less(t, work.StepsOf(func() { c.receive(encode.Packet{Type: decode.Connack, Code: 5}) }), 100)

	owner.hangUp()
	c = e.connect(decode.V311, "dev1", false, true)
	c.send(again(publish(3001, "2")), encode.Packet{Type: decode.Disconnect})
	c.hangUp()
	assert.Contains(t, e.verdicts(), "resend-new-id suspected flag", "it still casts doubt")
	assert.NotContains(t, e.verdicts(), "resend-new-id certain flag")
}

func TestPacketBytesTellsWhereASliceMayEnd(t *testing.T) {
	c := newTestEngine(t, rules.Options{}).connect(decode.V311, "dev1", true, false)
	long := c.encode(publish(1, strings.Repeat("x", 20_000)))
	data := slices.Concat(long, c.encode(publish(2, "next")))

	assert.Equal(t, len(long), c.PacketBytes(rules.Client, data))
	assert.Equal(t, 100, c.PacketBytes(rules.Client, data[:100]))
	assert.Zero(t, c.PacketBytes(rules.Client, data[:2]), "inside the length")
	c.pass(rules.Client, data[:5])
	assert.Zero(t, c.PacketBytes(rules.Client, data[5:]), "inside the header")
	c.pass(rules.Client, data[5:100])
	assert.Equal(t, len(long)-100, c.PacketBytes(rules.Client, data[100:]))
}
