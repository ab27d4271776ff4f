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
	pipeline := func(t *testing.T) (*testEngine, *testConn) {
		e := newTestEngine(t, enforcing())
		e.leaveUnacked("dev1")
		c := e.open(decode.V311)
		verdict := c.send(connect("dev1", false), again(publish(8, "open")))
		require.Equal(t, rules.Verdict{Cleared: len(c.encode(connect("dev1", false))), Hold: true}, verdict)
		require.True(t, c.Holding())
		return e, c
	}
	t.Run("and stopped if the session resumes", func(t *testing.T) {
		e, c := pipeline(t)
		assert.Equal(t, rules.Verdict{Cleared: 4}, c.receive(connack(true)))
		assert.True(t, c.Holding())
		assert.True(t, c.runTimer())
		assert.Equal(t, []string{"resend-new-id certain kill"}, e.verdicts())
	})
	t.Run("and let go if it does not", func(t *testing.T) {
		e, c := pipeline(t)
		assert.False(t, c.receive(connack(false)).Kill)
		assert.False(t, c.Holding())
		assert.Equal(t, []string{"session-lost suspected flag"}, e.verdicts())
	})
	t.Run("and let go if the broker is slow", func(t *testing.T) {
		e, c := pipeline(t)
		c.Pause(rules.Client, e.at())
		e.now = c.Deadline()
		assert.False(t, c.Tick(e.at()))
		assert.False(t, c.Holding())
	})
}

// resumeWithUnacked returns an enforced connection whose session has the messages 6 and 7 unacknowledged.
func resumeWithUnacked(t *testing.T, keepAlive uint16) *testConn {
	e := newTestEngine(t, enforcing())
	c := e.connect(decode.V311, "dev1", false, false)
	c.send(publish(6, "a"), publish(7, "b"))
	c.hangUp()
	c = e.open(decode.V311)
	connectPacket := connect("dev1", false)
	connectPacket.Connect.KeepAlive = keepAlive
	c.send(connectPacket)
	c.receive(connack(true))
	return c
}

func TestAHoldEndsInPartAsOriginalsComeBack(t *testing.T) {
	c := resumeWithUnacked(t, 0)
	ping := encode.Packet{Type: decode.Pingreq}
	require.Equal(t, rules.Verdict{Cleared: 2, Hold: true}, c.send(ping, again(publish(8, "a")), ping))
	require.Equal(t, rules.Verdict{Hold: true}, c.send(again(publish(9, "b"))))

	assert.Equal(t, rules.Verdict{Hold: true}, c.send(again(publish(6, "a"))))
	assert.Equal(t, len(c.encode(publish(9, "b"), publish(6, "a"))), c.Held())

	assert.False(t, c.send(again(publish(7, "b"))).Hold)
	assert.Zero(t, c.Held())
	assert.Empty(t, c.engine.findings)
}

func TestAKillStopsTheHeldCopyAndAllBehindIt(t *testing.T) {
	c := resumeWithUnacked(t, 0)
	c.send(again(publish(8, "a")), again(publish(9, "b")), again(publish(6, "a")))

	require.True(t, c.runTimer())

	assert.Equal(t, len(c.encode(publish(9, "b"), publish(6, "a"))), c.Held())
	assert.Equal(t, uint16(9), c.engine.findings[0].PacketID)
}

func TestStoppedCopiesLeaveTheSessionAsItWas(t *testing.T) {
	c := resumeWithUnacked(t, 0)
	for range 3 {
		// The second copy takes the identifier of the first one's original.
		c.send(again(publish(5, "a")), again(publish(6, "b")))
		require.True(t, c.runTimer())
		assert.Equal(t, len(c.encode(publish(5, "a"), publish(6, "b"))), c.Held())
		c.Close(c.engine.at())
		c = c.engine.connect(decode.V311, "dev1", false, true)
	}
	assert.Equal(t, 2, c.State().InFlight[rules.Client])
}

func TestAHoldHasBounds(t *testing.T) {
	for name, release := range map[string]func(*testConn){
		"the client closes":  func(c *testConn) { c.End(rules.Client, c.engine.at()) },
		"a megabyte follows": func(c *testConn) { c.send(publish(20, strings.Repeat("x", 1<<20))) },
		"a reload asks for a dry run": func(c *testConn) {
			require.NoError(t, c.engine.SetPolicy(rules.Policy{Mode: rules.Enforce, DryRun: true}))
			c.Tick(c.engine.at())
		},
		"the connection is paused for long": func(c *testConn) {
			c.Pause(rules.Broker, c.engine.at())
			assert.Equal(t, c.engine.now.Add(5*time.Second), c.Deadline())
			assert.False(t, c.runTimer())
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := resumeWithUnacked(t, 0)
			require.True(t, c.send(again(publish(8, "a"))).Hold)
			release(c)
			assert.False(t, c.Holding())
		})
	}
	t.Run("half a Keep Alive", func(t *testing.T) {
		c := resumeWithUnacked(t, 1)
		require.True(t, c.send(again(publish(8, "a"))).Hold)
		assert.WithinDuration(t, c.engine.now.Add(500*time.Millisecond), c.Deadline(), time.Millisecond)
		assert.False(t, c.runTimer())
		assert.False(t, c.Holding())
	})
}

func TestACopyThatFillsReceiveMaximumIsNotHeld(t *testing.T) {
	e := newTestEngine(t, enforcing())
	c := e.connect(decode.V5, "dev1", false, false)
	c.send(publish(7, "open"))
	c.hangUp()
	c = e.open(decode.V5)
	c.send(connect("dev1", false))
	accept := connack(true)
	accept.Properties = []encode.Property{encode.Number(decode.ReceiveMaximum, 1)}
	c.receive(accept)

	assert.False(t, c.send(again(publish(8, "open"))).Hold)
	assert.False(t, c.runTimer())
	assert.Equal(t, []string{"resend-new-id suspected flag"}, e.verdicts())
}

func TestWhatWasHeldBehindAStoppedCopyDoesNotSpareItsReplay(t *testing.T) {
	expiry := encode.Packet{Type: decode.Disconnect, Properties: []encode.Property{encode.Number(decode.SessionExpiry, 0)}}
	for name, behind := range map[string]encode.Packet{
		"a new message under the original's identifier": publish(7, "new"),
		"a second copy":                      again(publish(9, "open")),
		"a DISCONNECT that ends the session": expiry,
	} {
		t.Run(name, func(t *testing.T) {
			e := newTestEngine(t, enforcing())
			c := e.connect(decode.V5, "dev1", false, false)
			c.send(publish(7, "open"))
			c.hangUp()
			for id := uint16(8); id <= 9; id++ {
				c = e.connect(decode.V5, "dev1", false, true)
				require.Zero(t, c.send(again(publish(id, "open")), behind).Cleared)
				require.True(t, c.runTimer())
				c.Close(e.at())
			}
			assert.Equal(t, 2, strings.Count(strings.Join(e.verdicts(), ","), "resend-new-id certain kill"))
			assert.NotContains(t, e.verdicts(), "session-kept suspected flag")
		})
	}
}

func TestStrictStopsACopyOfASettledMessageAheadOfCONNACK(t *testing.T) {
	unique := rules.Setting{Payloads: rules.PayloadsUnique, After: new(time.Duration(0))}
	e := newTestEngine(t, rules.Options{Policy: rules.Policy{Mode: rules.Strict, Rules: map[string]rules.Setting{"resend-new-id": unique}}})
	c := e.connect(decode.V311, "dev1", false, false)
	c.exchange(1)
	c.hangUp()
	c = e.open(decode.V311)
	c.send(connect("dev1", false))

	assert.Equal(t, rules.Verdict{Hold: true}, c.send(publish(8, "0")))
	assert.True(t, c.receive(connack(true)).Kill)
	assert.Equal(t, len(c.encode(publish(8, "0"))), c.Held())
}
