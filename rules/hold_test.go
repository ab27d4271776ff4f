package rules_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestPipelinedCopyIsHeldForCONNACK(t *testing.T) {
	pipeline := func(t *testing.T) (*lab, *line) {
		l := newLab(t, enforcing())
		l.leaveOwed("dev1")
		c := l.open(decode.V311)
		verdict := c.send(connect("dev1", false), again(publish(8, "open")))
		require.Equal(t, rules.Verdict{Cleared: len(c.encode(connect("dev1", false))), Hold: true}, verdict)
		require.True(t, c.Holding())
		return l, c
	}
	t.Run("and stopped if the session resumes", func(t *testing.T) {
		l, c := pipeline(t)
		assert.Equal(t, rules.Verdict{Cleared: 4}, c.receive(connack(true)))
		assert.True(t, c.Holding())
		assert.True(t, c.runTimer())
		assert.Equal(t, []string{"resend-new-id certain kill"}, l.verdicts())
	})
	t.Run("and let go if it does not", func(t *testing.T) {
		l, c := pipeline(t)
		assert.False(t, c.receive(connack(false)).Kill)
		assert.False(t, c.Holding())
		assert.Equal(t, []string{"session-lost suspected flag"}, l.verdicts())
	})
	t.Run("and let go if the broker is slow", func(t *testing.T) {
		l, c := pipeline(t)
		c.Pause(rules.Client, l.at())
		l.now = c.Deadline()
		assert.False(t, c.Tick(l.at()))
		assert.False(t, c.Holding())
	})
}

// resumeOwing returns an enforced connection whose session owes the messages 6 and 7.
func resumeOwing(t *testing.T, keepAlive uint16) *line {
	l := newLab(t, enforcing())
	c := l.connect(decode.V311, "dev1", false, false)
	c.send(publish(6, "a"), publish(7, "b"))
	c.hangUp()
	c = l.open(decode.V311)
	hello := connect("dev1", false)
	hello.Connect.KeepAlive = keepAlive
	c.send(hello)
	c.receive(connack(true))
	return c
}

func TestAHoldEndsInPartAsOriginalsComeBack(t *testing.T) {
	c := resumeOwing(t, 0)
	ping := encode.Packet{Type: decode.Pingreq}
	require.Equal(t, rules.Verdict{Cleared: 2, Hold: true}, c.send(ping, again(publish(8, "a")), ping))
	require.Equal(t, rules.Verdict{Hold: true}, c.send(again(publish(9, "b"))))

	assert.Equal(t, rules.Verdict{Hold: true}, c.send(again(publish(6, "a"))))
	assert.Equal(t, len(c.encode(publish(9, "b"), publish(6, "a"))), c.Held())

	assert.False(t, c.send(again(publish(7, "b"))).Hold)
	assert.Zero(t, c.Held())
	assert.Empty(t, c.lab.findings)
}

func TestAKillStopsTheHeldTwinAndAllBehindIt(t *testing.T) {
	c := resumeOwing(t, 0)
	c.send(again(publish(8, "a")), again(publish(9, "b")), again(publish(6, "a")))

	require.True(t, c.runTimer())

	assert.Equal(t, len(c.encode(publish(9, "b"), publish(6, "a"))), c.Held())
	assert.Equal(t, uint16(9), c.lab.findings[0].PacketID)
}

func TestStoppedTwinsLeaveTheSessionAsItWas(t *testing.T) {
	c := resumeOwing(t, 0)
	for range 3 {
		// The second copy takes the identifier of the first one's original.
		c.send(again(publish(5, "a")), again(publish(6, "b")))
		require.True(t, c.runTimer())
		assert.Equal(t, len(c.encode(publish(5, "a"), publish(6, "b"))), c.Held())
		c.Close(c.lab.at())
		c = c.lab.connect(decode.V311, "dev1", false, true)
	}
	assert.Equal(t, 2, c.State().InFlight[rules.Client])
}

func TestAHoldHasBounds(t *testing.T) {
	for name, release := range map[string]func(*line){
		"the client closes":  func(c *line) { c.End(rules.Client, c.lab.at()) },
		"a megabyte follows": func(c *line) { c.send(publish(20, strings.Repeat("x", 1<<20))) },
		"a reload asks for a dry run": func(c *line) {
			require.NoError(t, c.lab.SetPolicy(rules.Policy{Mode: rules.Enforce, DryRun: true}))
			c.Tick(c.lab.at())
		},
		"the connection is paused for long": func(c *line) {
			c.Pause(rules.Broker, c.lab.at())
			assert.Equal(t, c.lab.now.Add(5*time.Second), c.Deadline())
			assert.False(t, c.runTimer())
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := resumeOwing(t, 0)
			require.True(t, c.send(again(publish(8, "a"))).Hold)
			release(c)
			assert.False(t, c.Holding())
		})
	}
	t.Run("half a Keep Alive", func(t *testing.T) {
		c := resumeOwing(t, 1)
		require.True(t, c.send(again(publish(8, "a"))).Hold)
		assert.WithinDuration(t, c.lab.now.Add(500*time.Millisecond), c.Deadline(), time.Millisecond)
		assert.False(t, c.runTimer())
		assert.False(t, c.Holding())
	})
}

func TestATwinThatFillsReceiveMaximumIsNotHeld(t *testing.T) {
	l := newLab(t, enforcing())
	c := l.connect(decode.V5, "dev1", false, false)
	c.send(publish(7, "open"))
	c.hangUp()
	c = l.open(decode.V5)
	c.send(connect("dev1", false))
	accept := connack(true)
	accept.Properties = []encode.Property{encode.Number(decode.ReceiveMaximum, 1)}
	c.receive(accept)

	assert.False(t, c.send(again(publish(8, "open"))).Hold)
	assert.False(t, c.runTimer())
	assert.Equal(t, []string{"resend-new-id suspected flag"}, l.verdicts())
}

func TestWhatWasHeldBehindAStoppedTwinDoesNotSpareItsReplay(t *testing.T) {
	expiry := encode.Packet{Type: decode.Disconnect, Properties: []encode.Property{encode.Number(decode.SessionExpiry, 0)}}
	for name, behind := range map[string]encode.Packet{
		"a new message under the original's identifier": publish(7, "new"),
		"a second copy":                      again(publish(9, "open")),
		"a DISCONNECT that ends the session": expiry,
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, enforcing())
			c := l.connect(decode.V5, "dev1", false, false)
			c.send(publish(7, "open"))
			c.hangUp()
			for id := uint16(8); id <= 9; id++ {
				c = l.connect(decode.V5, "dev1", false, true)
				require.Zero(t, c.send(again(publish(id, "open")), behind).Cleared)
				require.True(t, c.runTimer())
				c.Close(l.at())
			}
			assert.Equal(t, 2, strings.Count(strings.Join(l.verdicts(), ","), "resend-new-id certain kill"))
			assert.NotContains(t, l.verdicts(), "session-kept suspected flag")
		})
	}
}

func TestStrictStopsACopyOfASettledMessageAheadOfCONNACK(t *testing.T) {
	unique := rules.Setting{Payloads: rules.PayloadsUnique, After: new(time.Duration(0))}
	l := newLab(t, rules.Options{Policy: rules.Policy{Mode: rules.Strict, Rules: map[string]rules.Setting{"resend-new-id": unique}}})
	c := l.connect(decode.V311, "dev1", false, false)
	c.exchange(1)
	c.hangUp()
	c = l.open(decode.V311)
	c.send(connect("dev1", false))

	assert.Equal(t, rules.Verdict{Hold: true}, c.send(publish(8, "0")))
	assert.True(t, c.receive(connack(true)).Kill)
	assert.Equal(t, len(c.encode(publish(8, "0"))), c.Held())
}
