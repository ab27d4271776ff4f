package rules_test

import (
	"bytes"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// wrongWay is a packet that only a broker may send.
var wrongWay = []byte{byte(decode.Pingresp) << 4, 0}

func TestARepeatedFaultIsCountedAfterItsFirstHundred(t *testing.T) {
	e := newTestEngine(t, enforcing())
	c, start := e.connect(decode.V311, "dev1", true, false), e.now

	c.pass(rules.Client, bytes.Repeat(wrongWay, 5000))
	e.wait(time.Second)
	c.pass(rules.Client, wrongWay)
	require.Len(t, e.findings, 100)
	c.runTimer()
	require.Len(t, e.findings, 101)
	count := e.findings[100]
	assert.Equal(t, 4901, count.Count)
	assert.Equal(t, []time.Time{start.UTC(), start.Add(time.Second).UTC()}, []time.Time{count.FirstTime, count.Time})
	assert.Equal(t, start.Add(time.Minute), e.now)

	c.pass(rules.Client, bytes.Repeat(wrongWay, 9))
	c.send(publish(0, "another fault"), connect("dev1", true))
	c.Close(e.at())

	assert.Equal(t, []string{"packet-id-zero certain flag", "second-connect certain kill", "wrong-direction certain flag"}, e.verdicts()[101:])
	total := 0
	for _, f := range e.findings {
		total += f.Faults()
	}
	assert.Equal(t, 5012, total)
}

func TestAKillIsNeverCountedAway(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	c := e.connect(decode.V311, "dev1", true, false)
	c.sendEach(150, func(uint16) encode.Packet { return connect("dev1", true) })
	require.NoError(t, e.SetPolicy(rules.Policy{Mode: rules.Enforce}))

	require.True(t, c.send(connect("dev1", true)).Kill)

	require.Len(t, e.findings, 101)
	assert.True(t, e.findings[100].Killed())
}

func TestACountedFaultBuildsNoFinding(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector empties pools at random")
	}
	c := newTestEngine(t, rules.Options{}).connect(decode.V311, strings.Repeat("n", 30_000), true, false)
	c.pass(rules.Client, bytes.Repeat(wrongWay, 101))

	assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { c.pass(rules.Client, wrongWay) }), 1.0)
}

func TestTextFromTheWireIsCutWithAMark(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	long := "x" + strings.Repeat("é", 15_000)
	c, connectPacket, wild := e.open(decode.V311), connect(long, true), publish(1, "")
	connectPacket.Connect.Username, wild.Topic = &long, long+"#"
	c.send(connectPacket, wild, connect(long+"2", true))

	require.Len(t, e.findings, 2)
	want := long[:rules.MaxText-1] + "…"
	assert.Equal(t, []any{want, want, want, want}, []any{e.findings[0].ClientID, e.findings[0].Username, e.findings[0].Topic, e.findings[1].Details["second_client_id"]})
	assert.True(t, utf8.ValidString(e.findings[0].Message))
	assert.Less(t, len(e.findings[0].Message), 300)
	assert.Equal(t, "short", rules.CutText("short"))
}
