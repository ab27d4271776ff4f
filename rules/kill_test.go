package rules_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestKillClearsOnlyWhatCameBefore(t *testing.T) {
	c := newTestEngine(t, enforcing()).connect(decode.V311, "dev1", true, false)
	before := c.encode(publish(1, "a"))

	verdict := c.send(publish(1, "a"), connect("dev2", true), publish(2, "b"))

	assert.Equal(t, rules.Verdict{Cleared: len(before), Kill: true}, verdict)
	assert.Equal(t, rules.Verdict{Kill: true}, c.send(publish(3, "c")))
	lastPacket, ready := c.Farewell()
	assert.True(t, ready)
	assert.Empty(t, lastPacket, "MQTT 3.1.1 has no DISCONNECT from the broker")
}

func TestFarewellWaitsForTheEndOfTheBrokersPacket(t *testing.T) {
	c := newTestEngine(t, enforcing()).connect(decode.V5, "dev1", true, false)
	long := c.encode(publish(1, strings.Repeat("x", 100)))
	c.pass(rules.Broker, long[:30])
	require.True(t, c.send(connect("dev1", true)).Kill)

	_, ready := c.Farewell()
	assert.False(t, ready)
	assert.Equal(t, len(long)-30, c.pass(rules.Broker, append(long[30:], c.encode(publish(2, "next"))...)).Cleared)
	lastPacket, ready := c.Farewell()
	assert.True(t, ready)
	assert.Equal(t, []byte{0xe0, 2, 0x82, 0}, lastPacket)
}

func TestKillForAnUnknownLevelGivesTheCONNACKThatRefusesIt(t *testing.T) {
	c := newTestEngine(t, enforcing()).open(decode.V311)
	data := c.encode(connect("dev1", true))
	data[8] = 6

	require.Equal(t, rules.Verdict{Kill: true}, c.pass(rules.Client, data))

	lastPacket, ready := c.Farewell()
	assert.True(t, ready)
	assert.Equal(t, []byte{0x20, 2, 0, 1}, lastPacket)
}

func TestDryRunKillsAndHoldsNothingUnderAnyOverride(t *testing.T) {
	e := newTestEngine(t, rules.Options{Policy: rules.Policy{DryRun: true, Overrides: []rules.Override{{ClientIDs: []string{"*"}, Mode: rules.Strict}}}})
	e.leaveUnacked("dev1")
	c := e.connect(decode.V311, "dev1", false, true)

	assert.False(t, c.send(again(publish(8, "open"))).Hold)
	assert.False(t, c.runTimer())
	assert.False(t, c.send(publish(9, "a"), publish(10, "a")).Kill)
	assert.False(t, c.runTimer())

	require.Equal(t, []string{"resend-new-id certain kill", "resend-new-id suspected kill"}, e.verdicts())
	assert.True(t, e.findings[0].WouldKill && e.findings[1].WouldKill)
}

func TestSuspicionKillsAtItsDeadlineButNotWhilePaused(t *testing.T) {
	e := newTestEngine(t, rules.Options{Policy: rules.Policy{Mode: rules.Strict}})
	c := e.connect(decode.V311, "dev1", true, false)
	c.send(publish(7, "open"), publish(8, "open"))
	e.wait(400 * time.Millisecond)

	c.Pause(rules.Broker, e.at())
	e.wait(time.Hour)
	assert.True(t, c.Deadline().IsZero())
	assert.False(t, c.Tick(e.at()))
	c.Resume(rules.Broker, e.at())

	assert.Equal(t, e.now.Add(600*time.Millisecond), c.Deadline())
	e.now = c.Deadline()
	assert.True(t, c.Tick(e.at()))
	assert.Equal(t, []string{"resend-new-id suspected kill"}, e.verdicts())
}

func TestSecondConnectThatNeverEnds(t *testing.T) {
	e := newTestEngine(t, enforcing())
	c := e.connect(decode.V311, "dev1", true, false)
	assert.False(t, c.pass(rules.Client, []byte{0x10, 0x7f, 0}).Kill)

	e.now = c.Deadline()

	assert.True(t, c.Tick(e.at()))
	require.Equal(t, []string{"second-connect certain kill"}, e.verdicts())
	assert.Equal(t, "unknown", e.findings[0].Details["case"])
}

func TestNewPolicyReachesOpenConnections(t *testing.T) {
	e := newTestEngine(t, rules.Options{})
	c := e.connect(decode.V311, "dev1", true, false)
	assert.False(t, c.send(connect("dev1", true)).Kill)
	assert.True(t, e.findings[0].WouldKill)

	require.Error(t, e.SetPolicy(rules.Policy{Mode: rules.Enforce, Rules: map[string]rules.Setting{"no-such-rule": {}}}))
	assert.False(t, c.send(connect("dev1", true)).Kill)
	require.NoError(t, e.SetPolicy(rules.Policy{Mode: rules.Enforce}))
	assert.True(t, c.send(connect("dev1", true)).Kill)
}

func TestPolicyErrorsNameTheCause(t *testing.T) {
	for want, policy := range map[string]rules.Policy{
		`"packet-id-zero" does not wait`:     {Rules: map[string]rules.Setting{"packet-id-zero": {After: new(time.Second)}}},
		`"second-connect" has no "payloads"`: {Rules: map[string]rules.Setting{"second-connect": {Payloads: rules.PayloadsUnique}}},
		`"resend-new-id" has no "allow"`:     {Rules: map[string]rules.Setting{"resend-new-id": {Allow: rules.AllowAny}}},
		`"after" must be between`:            {Rules: map[string]rules.Setting{"resend-new-id": {After: new(-time.Second)}}},
		`override 1: unknown rule "typo"`:    {Overrides: []rules.Override{{Rules: map[string]rules.Setting{"typo": {}}}}},
		"lone backslash":                     {Overrides: []rules.Override{{ClientIDs: []string{`dev\`}}}},
	} {
		assert.ErrorContains(t, policy.Validate(), want)
	}
}

func TestOverrideGlobs(t *testing.T) {
	e := newTestEngine(t, rules.Options{Policy: rules.Policy{Overrides: []rules.Override{
		{ClientIDs: []string{"lab/*", "pump-?", `star\*`, "a.b"}, Mode: rules.Strict},
	}}})
	for id, want := range map[string]rules.Mode{
		"lab/a/b": rules.Strict, "lab/\n": rules.Strict, "pump-ü": rules.Strict, "star*": rules.Strict, "a.b": rules.Strict,
		"xlab/a": rules.Monitor, "pump-12": rules.Monitor, "starry": rules.Monitor, "axb": rules.Monitor,
	} {
		assert.Equal(t, want, e.connect(decode.V311, id, true, false).State().Mode, "%q", id)
	}
}
