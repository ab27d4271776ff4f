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
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// wrongWay is a packet that only a broker may send.
var wrongWay = []byte{byte(decode.Pingresp) << 4, 0}

func TestARepeatedFaultIsCountedAfterItsFirstHundred(t *testing.T) {
	l := newLab(t, enforcing())
	c, start := l.connect(decode.V311, "dev1", true, false), l.now

	c.pass(rules.Client, bytes.Repeat(wrongWay, 5000))
	l.wait(time.Second)
	c.pass(rules.Client, wrongWay)
	require.Len(t, l.findings, 100)
	c.runTimer()
	require.Len(t, l.findings, 101)
	count := l.findings[100]
	assert.Equal(t, 4901, count.Count)
	assert.Equal(t, []time.Time{start.UTC(), start.Add(time.Second).UTC()}, []time.Time{count.FirstTime, count.Time})
	assert.Equal(t, start.Add(time.Minute), l.now)

	c.pass(rules.Client, bytes.Repeat(wrongWay, 9))
	c.send(publish(0, "another fault"), connect("dev1", true))
	c.Close(l.at())

	assert.Equal(t, []string{"packet-id-zero certain flag", "second-connect certain kill", "wrong-direction certain flag"}, l.verdicts()[101:])
	total := 0
	for _, f := range l.findings {
		total += f.Faults()
	}
	assert.Equal(t, 5012, total)
}

func TestAKillIsNeverCountedAway(t *testing.T) {
	l := newLab(t, rules.Options{})
	c := l.connect(decode.V311, "dev1", true, false)
	c.sendEach(150, func(uint16) encode.Packet { return connect("dev1", true) })
	require.NoError(t, l.SetPolicy(rules.Policy{Mode: rules.Enforce}))

	require.True(t, c.send(connect("dev1", true)).Kill)

	require.Len(t, l.findings, 101)
	assert.True(t, l.findings[100].Killed())
}

func TestACountedFaultBuildsNoFinding(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector empties pools at random")
	}
	c := newLab(t, rules.Options{}).connect(decode.V311, strings.Repeat("n", 30_000), true, false)
	c.pass(rules.Client, bytes.Repeat(wrongWay, 101))

	assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { c.pass(rules.Client, wrongWay) }), 1.0)
}

func TestTextFromTheWireIsCutWithAMark(t *testing.T) {
	l := newLab(t, rules.Options{})
	long := "x" + strings.Repeat("é", 15_000)
	c, hello, wild := l.open(decode.V311), connect(long, true), publish(1, "")
	hello.Connect.Username, wild.Topic = &long, long+"#"
	c.send(hello, wild, connect(long+"2", true))

	require.Len(t, l.findings, 2)
	want := long[:rules.MaxText-1] + "…"
	assert.Equal(t, []any{want, want, want, want}, []any{l.findings[0].ClientID, l.findings[0].Username, l.findings[0].Topic, l.findings[1].Details["second_client_id"]})
	assert.True(t, utf8.ValidString(l.findings[0].Message))
	assert.Less(t, len(l.findings[0].Message), 300)
	assert.Equal(t, "short", rules.CutText("short"))
}
