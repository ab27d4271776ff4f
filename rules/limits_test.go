package rules_test

import (
	"fmt"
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

// exchange publishes and acknowledges n distinct messages.
func (c *testConn) exchange(n int) {
	for i := range n {
		id := uint16(i%65535 + 1)
		c.send(publish(id, strconv.Itoa(i)))
		c.receive(puback(id))
	}
}

func TestEvictedSessionIsForgottenAndCounted(t *testing.T) {
	var reached []rules.Limit
	e := newTestEngine(t, rules.Options{Limits: rules.Limits{Sessions: 2}, LimitReached: func(limit rules.Limit) { reached = append(reached, limit) }})
	for _, id := range []string{"oldest", "middle", "newest"} {
		e.leaveUnacked(id)
	}
	assert.Equal(t, []rules.Limit{"sessions"}, reached)
	assert.Equal(t, 2, e.Stats().Sessions)

	e.connect(decode.V311, "oldest", false, true).renumber()
	assert.Empty(t, e.findings)
	e.connect(decode.V311, "newest", false, true).renumber()
	assert.Equal(t, []string{"resend-new-id certain flag"}, e.verdicts())
}

func TestBusyConnectionTakesHistoryFromIdleSessions(t *testing.T) {
	e := newTestEngine(t, rules.Options{Limits: rules.Limits{TotalHistory: 600}})
	idle := e.connect(decode.V311, "idle", false, false)
	idle.exchange(400)
	idle.hangUp()

	busy := e.connect(decode.V311, "busy", true, false)
	busy.exchange(400)
	busy.send(again(publish(401, "0")))

	assert.Equal(t, []string{"resend-new-id certain flag"}, e.verdicts())
	assert.LessOrEqual(t, e.Stats().History, 600)
}

func TestHistoryCutShortLowersTheConfidence(t *testing.T) {
	e := newTestEngine(t, rules.Options{Limits: rules.Limits{History: 8}})
	c := e.connect(decode.V311, "dev1", true, false)
	c.exchange(20)
	c.send(publish(21, "open"), again(publish(22, "open")))
	c.hangUp()

	assert.Equal(t, []string{"resend-new-id suspected flag"}, e.verdicts())
	assert.Equal(t, uint64(1), e.Stats().LimitsReached["history"])
}

func TestEndedSessionsGiveAllTheirRoomBack(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	for i := range 50 {
		c := e.connect(decode.V311, fmt.Sprint("dev", i%7), true, false)
		c.exchange(i)
		c.send(publish(1000, "unacked"))
		c.hangUp()
	}
	stats := e.Stats()
	assert.Zero(t, stats.History)
	assert.Zero(t, stats.Sessions)
	assert.Equal(t, uint64(50), stats.Packets[rules.Broker][decode.Connack])
}

func TestOversizePacketPassesUnreadAndIsNoFault(t *testing.T) {
	options := enforcing()
	options.Limits.HeaderBytes = 100
	e := newTestEngine(t, options)
	c := e.connect(decode.V311, "dev1", true, false)
	data := c.encode(encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: strings.Repeat("a", 200)}}})

	assert.Equal(t, rules.Verdict{Cleared: len(data)}, c.pass(rules.Client, data))
	c.receive(encode.Packet{Type: decode.Suback, ID: 1, Codes: []byte{0}})

	assert.Empty(t, e.findings)
	assert.Equal(t, uint64(len(data)), e.Stats().UninspectedBytes)
	assert.True(t, c.send(connect("dev1", true)).Kill, "inspection goes on")
}

func TestLinkIsAskedOnceASecondAtMostWhileAcksArrive(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	c := e.connect(decode.V311, "dev1", true, false)
	for id := uint16(1); id <= 1000; id++ {
		c.send(publish(id, fmt.Sprint(id%3)))
		c.receive(puback(id))
		e.wait(10 * time.Millisecond)
	}
	assert.InDelta(t, 9, c.asked, 1)

	c.runTimer()
	c.asked = 0
	for !c.Deadline().IsZero() {
		c.runTimer()
	}
	assert.Zero(t, c.asked, "once all has arrived")
	assert.Empty(t, e.findings)
}

func TestCleanTrafficAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector empties pools at random")
	}
	for _, version := range []decode.Version{decode.V31, decode.V311, decode.V5} {
		load := newLoad(t, version, 32, distinctPayloads)
		assert.Zero(t, testing.AllocsPerRun(200, load.round), "MQTT %s", version)
		assert.Empty(t, load.engine.findings)
	}
}

func TestTakeoversFromManyGoroutines(t *testing.T) {
	engine, err := rules.New(rules.Options{Trail: 4, Limits: rules.Limits{Sessions: 1, TotalHistory: 40}})
	require.NoError(t, err)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			e := &testEngine{Engine: engine, now: time.Unix(1_700_000_000, 0)}
			for i := range 100 {
				c := e.open(decode.V311)
				c.Close(e.at())
				c.Conn = engine.Open(e.at(), rules.ConnInfo{BrokerName: "broker"})
				c.send(connect(fmt.Sprint("dev", i%3), i%5 == 0))
				c.receive(connack(i%5 != 0))
				c.exchange(20)
				c.hangUp()
			}
		})
	}
	group.Wait()
	assert.Equal(t, uint64(4*100*20), engine.Stats().Packets[rules.Client][decode.Publish])
}

func TestALateAckIsNoticedAfterTheBrokerHasClosed(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	c := e.connect(decode.V311, "dev1", true, false)
	c.downlinkDead = true
	c.send(publish(7, "4"))
	c.receive(puback(7))
	c.End(rules.Broker, e.at())
	for range 30 {
		c.runTimer()
	}
	c.arrived[rules.Client] += 4

	c.send(publish(8, "4"))

	assert.Equal(t, []string{"resend-new-id suspected flag"}, e.verdicts())
}

func TestAConnectionAllocatesSevenTimes(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector empties pools at random")
	}
	assert.LessOrEqual(t, testing.AllocsPerRun(200, shortConnection(t)), 7.0)
}
