package rules_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// successor is an engine that takes over from another.
type successor struct {
	*testEngine
	from *rules.Export
	into *rules.Import
}

func (e *testEngine) upgrade(t *testing.T, options rules.Options) *successor {
	s := &successor{testEngine: newTestEngine(t, options), from: e.Export()}
	s.now, s.port, s.brokerAddr, s.into = e.now, e.port+100, e.brokerAddr, s.Import(s.from.Seed())
	s.catchUp()
	return s
}

func (s *successor) catchUp() (states []rules.SessionState) {
	for next := s.from.Next(s.at()); len(next) > 0; next = s.from.Next(s.at()) {
		s.into.Add(next)
		states = append(states, next...)
	}
	return states
}

func (e *testEngine) stayUnacked() *testConn {
	c := e.connect(decode.V311, "dev1", false, false)
	c.send(publish(7, "open"))
	return c
}

var certainResend = []string{"resend-new-id certain kill"}

func TestAnIdleSessionGoesThroughTwoUpgrades(t *testing.T) {
	old := newTestEngine(t, enforcing())
	old.leaveUnacked("dev1")
	assert.Equal(t, certainResend, renumberOn(old.upgrade(t, enforcing()).upgrade(t, enforcing()).testEngine))
}

func TestAnExportThatIsGivenUpCostsNothing(t *testing.T) {
	old := newTestEngine(t, enforcing())
	old.leaveUnacked("dev1")
	old.upgrade(t, enforcing()).from.Close()
	assert.Equal(t, certainResend, renumberOn(old))
}

func TestASessionFollowsWhenItsConnectionEnds(t *testing.T) {
	old := newTestEngine(t, enforcing())
	c := old.stayUnacked()
	middle := old.upgrade(t, enforcing())
	next := middle.upgrade(t, enforcing())
	c.hangUp()
	require.Len(t, middle.from.Due(), 1)
	states := middle.catchUp()
	require.Len(t, states, 1)
	assert.NotContains(t, string(states[0].Record)+string(states[0].Extra), "dev1")
	next.catchUp()
	assert.Equal(t, certainResend, renumberOn(next.testEngine))
}

func TestAHalfOpenSessionFollowsWhenTheBrokerDropsIt(t *testing.T) {
	old := newTestEngine(t, enforcing())
	halfOpen := old.stayUnacked()
	next := old.upgrade(t, enforcing())
	c := next.connect(decode.V311, "dev1", false, true)
	c.send(again(publish(8, "open")), encode.Packet{Type: decode.Disconnect})
	c.hangUp()
	assert.Empty(t, next.verdicts())

	halfOpen.End(rules.Broker, old.at())
	next.catchUp()
	assert.Equal(t, []string{"resend-new-id certain flag"}, next.verdicts())
	halfOpen.Close(old.at())
	assert.Empty(t, next.catchUp(), "a second record would put the session in doubt")
	assert.Empty(t, old.verdicts())
}

// In each of these the device has had the ack of message 7, or may have, so an equal message is a new one.
func TestWhatOnlyOneProcessSawGroundsNoCertainFinding(t *testing.T) {
	finishOn := func(e *testEngine) {
		c := e.connect(decode.V311, "dev1", false, true)
		c.send(again(publish(7, "open")))
		c.receive(puback(7))
		c.hangUp()
	}
	for name, play := range map[string]func(old *testEngine, upgrade func() *successor){
		"acked after the upgrade": func(old *testEngine, upgrade func() *successor) {
			c := old.stayUnacked()
			next := upgrade()
			c.receive(puback(7))
			c.hangUp()
			next.catchUp()
		},
		"the record never comes": func(old *testEngine, upgrade func() *successor) {
			old.stayUnacked()
			upgrade().into.Close()
		},
		"a CONNECT reaches the old process late": func(old *testEngine, upgrade func() *successor) {
			old.leaveUnacked("dev1")
			next := upgrade()
			finishOn(old)
			next.catchUp()
		},
		"and after one has reached the new": func(old *testEngine, upgrade func() *successor) {
			old.leaveUnacked("dev1")
			next := upgrade()
			next.connect(decode.V311, "dev1", false, true).hangUp()
			finishOn(old)
			next.catchUp()
		},
		"the record comes after a whole connection": func(old *testEngine, upgrade func() *successor) {
			c := old.stayUnacked()
			next := upgrade()
			finishOn(next.testEngine)
			next.wait(2 * time.Second)
			next.into.Tick(next.at())
			c.hangUp()
			next.catchUp()
		},
		"a clean CONNECT was refused before the record came": func(old *testEngine, upgrade func() *successor) {
			c := old.stayUnacked()
			next := upgrade()
			refused := next.open(decode.V311)
			refused.send(connect("dev1", true))
			refused.receive(encode.Packet{Type: decode.Connack, Code: 5})
			refused.hangUp()
			next.wait(2 * time.Second)
			next.into.Tick(next.at())
			c.hangUp()
			next.catchUp()
		},
		"a refused connection outlasts the next": func(old *testEngine, upgrade func() *successor) {
			c := old.stayUnacked()
			next := upgrade()
			refused := next.open(decode.V311)
			refused.send(connect("dev1", false))
			refused.receive(encode.Packet{Type: decode.Connack, Code: 5})
			c.hangUp()
			next.catchUp()
			finishOn(next.testEngine)
			refused.hangUp()
		},
		"the device has been to another address": func(old *testEngine, upgrade func() *successor) {
			old.brokerAddr = netip.MustParseAddrPort("192.0.2.1:1883")
			old.leaveUnacked("dev1")
			next := upgrade()
			next.brokerAddr = netip.MustParseAddrPort("192.0.2.2:1883")
			finishOn(next.testEngine)
			next.brokerAddr = old.brokerAddr
		},
	} {
		t.Run(name, func(t *testing.T) {
			old := newTestEngine(t, enforcing())
			var next *successor
			play(old, func() *successor {
				next = old.upgrade(t, enforcing())
				return next
			})
			c := next.connect(decode.V311, "dev1", false, true)
			c.send(publish(8, "open"), encode.Packet{Type: decode.Disconnect})
			c.hangUp()
			next.into.Close()
			for _, f := range next.findings {
				assert.Equal(t, rules.Suspected, f.Confidence, f.Message)
			}
		})
	}
}

func TestWhatAStoreDoesNotKeepGoesOverToo(t *testing.T) {
	for rule, play := range map[string]struct{ before, after func(*testEngine) }{
		"session-lost": {
			func(e *testEngine) { e.connect(decode.V311, "dev1", false, false).hangUp() },
			func(e *testEngine) { e.connect(decode.V311, "dev1", false, false) },
		},
		"duplicate-message": {
			func(e *testEngine) {
				c := e.connect(decode.V311, "dev1", true, false)
				c.send(publish(7, "open"))
				c.downlinkDead = true
				c.receive(puback(7))
				e.wait(5 * time.Second)
				c.hangUp()
			},
			func(e *testEngine) {
				c := e.connect(decode.V311, "dev1", true, false)
				c.send(publish(1, "open"))
				c.hangUp()
			},
		},
	} {
		old := newTestEngine(t, rules.Options{})
		play.before(old)
		next := old.upgrade(t, rules.Options{})
		play.after(next.testEngine)
		play.after(old)
		require.Len(t, old.findings, 1, rule)
		assert.Equal(t, rule, old.findings[0].Rule)
		assert.Equal(t, old.verdicts(), next.verdicts())
	}
}

func TestRepairAcrossAnUpgrade(t *testing.T) {
	start := func(t *testing.T) (halfOpen *testConn, next *successor) {
		old := newTestEngine(t, repairingAll())
		halfOpen = old.connect(decode.V311, "dev1", true, false)
		next = old.upgrade(t, repairingAll())
		halfOpen.send(publish(7, "open"))
		halfOpen.receive(puback(7))
		return halfOpen, next
	}
	resume := func(next *successor) *testConn {
		c := next.connect(decode.V311, "dev1", true, false)
		c.send(publish(8, "open"), publish(9, "shut"))
		return c
	}
	t.Run("a copy is answered", func(t *testing.T) {
		halfOpen, next := start(t)
		c := resume(next)
		halfOpen.End(rules.Broker, next.at())
		next.catchUp()
		c.Tick(next.at())
		assert.Equal(t, c.encode(publish(9, "shut")), c.Output(rules.Broker))
		assert.Equal(t, c.encode(puback(8)), c.Output(rules.Client))
	})
	t.Run("with no record all passes", func(t *testing.T) {
		_, next := start(t)
		c := resume(next)
		next.wait(1100 * time.Millisecond)
		next.into.Tick(next.at())
		assert.Equal(t, 1, c.woke)
		c.Tick(next.at())
		assert.Equal(t, c.encode(publish(8, "open"), publish(9, "shut")), c.Output(rules.Broker))
	})
}

func TestAStateThatCannotBeReadGroundsNothingCertain(t *testing.T) {
	old := newTestEngine(t, enforcing())
	old.leaveUnacked("dev1")
	export := old.Export()
	whole := export.Next(old.at())[0]
	for size := range len(whole.Record) + len(whole.Extra) {
		cut, next := whole, newTestEngine(t, enforcing())
		if size < len(whole.Record) {
			cut.Record = cut.Record[:size]
		} else {
			cut.Extra = cut.Extra[:size-len(whole.Record)]
		}
		next.Import(export.Seed()).Add([]rules.SessionState{cut})
		assert.NotEqual(t, certainResend, renumberOn(next), "cut to %d bytes", size)
	}
}
