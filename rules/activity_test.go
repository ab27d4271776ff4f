package rules_test

import (
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// watchedEngine is a testEngine that keeps its activity.
type watchedEngine struct {
	*testEngine
	activity []rules.Activity
}

func newWatchedEngine(tb testing.TB, options rules.Options) *watchedEngine {
	e := new(watchedEngine)
	options.Observer = rules.Observers(options.Observer, rules.ActivityFunc(func(a rules.Activity) { e.activity = append(e.activity, a) }))
	e.testEngine = newTestEngine(tb, options)
	return e
}

// story returns each activity as its client's port and a few words.
func (e *watchedEngine) story() (lines []string) {
	for _, a := range e.activity {
		line := fmt.Sprint(a.ClientAddr.Port(), " ", a.Event)
		switch {
		case a.Event == rules.Close:
			line = fmt.Sprint(a.ClientAddr.Port(), " ", a.Close.Reason, " by ", a.Close.By)
			if a.Close.TakenBy.IsValid() {
				line += fmt.Sprint(" for ", a.Close.TakenBy.Port())
			}
		case a.Connect != nil && !a.Connect.Accepted:
			line += " failed"
		}
		if code, _ := a.Code(); code != 0 {
			line += fmt.Sprintf(" %02x", code)
		}
		lines = append(lines, line)
	}
	return lines
}

func (c *testConn) dropped() {
	c.End(rules.Broker, c.engine.at())
	c.Close(c.engine.at())
}

// asking opens a connection whose CONNECT has had no answer.
func (e *testEngine) asking(version decode.Version) *testConn {
	c, hello := e.open(version), connect("meter", true)
	hello.Connect.KeepAlive = 10
	c.send(hello)
	return c
}

func (e *testEngine) online(version decode.Version) *testConn {
	c := e.asking(version)
	c.receive(connack(false))
	return c
}

func farewell(code uint8) encode.Packet { return encode.Packet{Type: decode.Disconnect, Code: code} }

func refusal(code uint8) encode.Packet { return encode.Packet{Type: decode.Connack, Code: code} }

func subscription(kind decode.Type, id uint16, filters ...string) encode.Packet {
	p := encode.Packet{Type: kind, ID: id}
	for _, filter := range filters {
		p.Filters = append(p.Filters, encode.Filter{Filter: filter, Options: 1})
	}
	return p
}

func TestCloseReasonsAreTheSameLiveAndInACapture(t *testing.T) {
	const v3, v5 = decode.V311, decode.V5
	cases := map[string]struct {
		play func(e *testEngine)
		want string
	}{
		"DISCONNECT, and the broker closes first": {func(e *testEngine) {
			c := e.online(v3)
			c.send(farewell(0))
			c.dropped()
		}, "1 connect, 1 disconnect by client"},
		"DISCONNECT with a Will": {func(e *testEngine) {
			c := e.online(v5)
			c.send(farewell(4))
			c.Close(e.at())
		}, "1 connect, 1 disconnect by client 04"},
		"the client closes": {func(e *testEngine) { e.online(v3).hangUp() }, "1 connect, 1 closed by client"},
		"the broker closes": {func(e *testEngine) { e.online(v3).dropped() }, "1 connect, 1 closed by broker"},
		"the client resets": {func(e *testEngine) {
			c := e.online(v3)
			c.Reset(rules.Client, e.at())
			c.dropped()
		}, "1 connect, 1 reset by client"},
		"a refusal behind the client's own end": {func(e *testEngine) {
			c := e.asking(v3)
			c.send(farewell(0))
			c.End(rules.Client, e.at())
			c.receive(refusal(5))
			c.dropped()
		}, "1 connect failed 05, 1 refused by broker 05"},
		"no answer":  {func(e *testEngine) { e.asking(v3).dropped() }, "1 connect failed, 1 closed by broker"},
		"no CONNECT": {func(e *testEngine) { e.open(v3).hangUp() }, "1 closed by client"},
		"a takeover ahead of the CONNACK": {func(e *testEngine) {
			old, next := e.online(v3), e.asking(v3)
			old.dropped()
			next.receive(connack(false))
		}, "1 connect, 1 taken-over by broker for 2, 2 connect"},
		"a takeover behind it, as a reset": {func(e *testEngine) {
			old := e.online(v3)
			e.online(v3).hangUp()
			old.Reset(rules.Broker, e.at())
		}, "1 connect, 2 connect, 2 closed by client, 1 taken-over by broker for 2"},
		"a takeover between two that asked at once": {func(e *testEngine) {
			old, next := e.asking(v3), e.asking(v3)
			old.receive(connack(false))
			next.receive(connack(false))
			old.dropped()
		}, "1 connect, 2 connect, 1 taken-over by broker for 2"},
		"a takeover of a client past its Keep Alive": {func(e *testEngine) {
			old := e.online(v3)
			e.wait(16 * time.Second)
			next := e.asking(v3)
			old.dropped()
			next.receive(connack(false))
		}, "1 connect, 1 taken-over by broker for 2, 2 connect"},
		"a takeover with a code": {func(e *testEngine) {
			old := e.online(v5)
			e.asking(v5)
			old.receive(farewell(0x8E))
			old.dropped()
		}, "1 connect, 1 taken-over by broker for 2 8e"},
		"a refused rival takes nothing": {func(e *testEngine) {
			old, first, second := e.online(v3), e.asking(v3), e.asking(v3)
			old.dropped()
			first.receive(refusal(4))
			second.receive(refusal(4))
		}, "1 connect, 2 connect failed 04, 1 closed by broker, 3 connect failed 04"},
		"the broker goes down under both": {func(e *testEngine) {
			old, next := e.online(v3), e.asking(v3)
			old.dropped()
			next.dropped()
		}, "1 connect, 1 closed by broker, 2 connect failed, 2 closed by broker"},
		"a rival that the broker has dropped already": {func(e *testEngine) {
			old, late := e.online(v3), e.open(v3)
			late.End(rules.Broker, e.at())
			late.send(connect("meter", true))
			late.hangUp()
			old.dropped()
		}, "1 connect, 2 closed by broker, 1 closed by broker"},
		"a broker that has kept both": {func(e *testEngine) {
			old := e.online(v3)
			e.online(v3)
			e.wait(9 * time.Second)
			old.dropped()
		}, "1 connect, 2 connect, 1 closed by broker"},
		"the client leaves its old connection": {func(e *testEngine) {
			old := e.online(v3)
			e.online(v3)
			old.hangUp()
		}, "1 connect, 2 connect, 1 closed by client"},
		"Keep Alive": {func(e *testEngine) {
			c := e.online(v3)
			e.wait(15 * time.Second)
			c.dropped()
		}, "1 connect, 1 keep-alive by broker"},
		"Keep Alive with a code": {func(e *testEngine) {
			c := e.online(v5)
			e.wait(15 * time.Second)
			c.receive(farewell(0x8D))
			c.hangUp()
		}, "1 connect, 1 keep-alive by broker 8d"},
		"a silence that has ended": {func(e *testEngine) {
			c := e.online(v3)
			e.wait(20 * time.Second)
			c.send(encode.Packet{Type: decode.Pingreq})
			c.dropped()
		}, "1 connect, 1 closed by broker"},
		"a broker that never minded the silence": {func(e *testEngine) {
			c := e.online(v3)
			e.wait(time.Hour)
			c.dropped()
		}, "1 connect, 1 closed by broker"},
		"a broker's own reason, during a silence": {func(e *testEngine) {
			c := e.online(v5)
			e.wait(15 * time.Second)
			c.receive(farewell(0x98))
			c.dropped()
		}, "1 connect, 1 disconnect by broker 98"},
		"a broker that shuts down": {func(e *testEngine) {
			c := e.online(v5)
			c.receive(farewell(0x8B))
			c.dropped()
		}, "1 connect, 1 shutdown by broker 8b"},
	}
	for name, c := range cases {
		for _, capture := range []bool{false, true} {
			e := newWatchedEngine(t, rules.Options{DryRun: capture})
			c.play(e.testEngine)
			assert.Equal(t, c.want, strings.Join(e.story(), ", "), "%s, in a capture: %t", name, capture)
		}
	}
}

func TestACaptureThatEndsClosesNothing(t *testing.T) {
	for capture, want := range map[bool]string{false: "1 shutdown by proxy", true: "1 still-open"} {
		e := newWatchedEngine(t, rules.Options{DryRun: capture})
		e.online(decode.V311).Close(e.at())
		assert.Equal(t, []string{"1 connect", want}, e.story())
	}
}

func TestAKillIsToldAtOnceWithItsRule(t *testing.T) {
	e := newWatchedEngine(t, enforcing())
	e.online(decode.V5).send(connect("meter", true))
	require.Equal(t, []string{"1 connect", "1 killed by proxy 82"}, e.story())
	assert.Equal(t, "second-connect", e.activity[1].Close.Rule)

	e = newWatchedEngine(t, enforcing())
	c := e.online(decode.V311)
	c.pass(rules.Client, []byte{0x10, 40})
	require.True(t, c.runTimer())
	assert.Equal(t, []string{"1 connect", "1 killed by proxy"}, e.story())
}

func TestACaptureShowsAKillOnlyWhereThePolicyKillsAndTheCloseFollows(t *testing.T) {
	for _, c := range []struct {
		mode rules.Mode
		wait time.Duration
		want string
	}{{rules.Enforce, 0, "1 killed by broker"}, {rules.Enforce, 5 * time.Second, "1 closed by broker"}, {rules.Monitor, 0, "1 closed by broker"}} {
		e := newWatchedEngine(t, rules.Options{Policy: rules.Policy{Mode: c.mode}, DryRun: true})
		conn := e.online(decode.V311)
		conn.send(connect("meter", true))
		e.wait(c.wait)
		conn.dropped()
		require.Equal(t, []string{"1 connect", c.want}, e.story())
		assert.Equal(t, e.activity[1].Close.Reason == rules.ReasonKilled, e.activity[1].Close.WouldKill)
	}
}

func TestCloseHasTheTimeOfTheEndAndTheCounts(t *testing.T) {
	e := newWatchedEngine(t, rules.Options{})
	c := e.online(decode.V311)
	c.send(publish(1, "a"), publish(2, "b"))
	c.receive(puback(1), puback(2), publish(1, "c"))
	e.wait(3 * time.Second)
	c.Abort(e.at(), "no room")
	ended := e.now
	e.wait(time.Second)
	c.dropped()
	assert.True(t, ended.Equal(e.activity[1].Time))
	assert.Equal(t, &rules.Ending{
		Reason: rules.ReasonClosed, By: rules.ByProxy, Cause: "no room", Duration: 3 * time.Second,
		Packets: [2]uint64{3, 4}, Publishes: [2]uint64{2, 1}, Bytes: [2]uint64{c.arrived[rules.Broker], c.arrived[rules.Client]},
	}, e.activity[1].Close)
}

func TestConnectHasWhatIsInForce(t *testing.T) {
	e := newWatchedEngine(t, rules.Options{})
	c, hello, local := e.open(decode.V5), connect("", true), netip.MustParseAddrPort("192.0.2.2:50000")
	hello.Connect.Username, hello.Connect.Password = new("plant"), new("S3CRET")
	c.send(hello)
	c.SetLocalAddr(local)
	c.receive(encode.Packet{Type: decode.Connack, Properties: []encode.Property{
		encode.Text(decode.AssignedClientID, "auto-1"), encode.Number(decode.ServerKeepAlive, 30),
	}})
	require.Len(t, e.activity, 1)
	a := e.activity[0]
	assert.Equal(t, []any{"auto-1", "plant", local, c.State().ID}, []any{a.ClientID, a.Username, a.LocalAddr, a.ConnID})
	assert.Equal(t, &rules.Handshake{
		Answered: true, Accepted: true, Readable: true, Flags: hello.Connect.Flags(), KeepAlive: 30, SessionExpiry: 3600, AssignedID: true,
	}, a.Connect)
}

func TestAnAllowedSecondConnectIsAnEventOfTheSameConnection(t *testing.T) {
	e := newWatchedEngine(t, rules.Options{Policy: rules.Policy{Rules: map[string]rules.Setting{"second-connect": {Allow: rules.AllowAny}}}})
	c := e.online(decode.V311)
	c.send(farewell(0), connect("stranger", true), connect("pump", true))
	c.receive(refusal(5), connack(false))
	c.hangUp()
	require.Equal(t, []string{"1 connect", "1 connect failed 05", "1 connect", "1 closed by client"}, e.story())
	for i, want := range []string{"meter", "stranger", "pump", "pump"} {
		assert.Equal(t, want, e.activity[i].ClientID)
	}
	assert.True(t, e.activity[2].Connect.Second)
}

func TestAConnectionSeenInPartHasTheEventsThatWereSeen(t *testing.T) {
	e := newWatchedEngine(t, rules.Options{DryRun: true})
	late := &testConn{engine: e.testEngine, version: decode.V311, Conn: e.Open(e.at(), rules.ConnInfo{MidStream: true})}
	late.AssumeVersion(decode.V311)
	late.send(publish(1, "a"), subscription(decode.Subscribe, 2, "a"))
	late.receive(encode.Packet{Type: decode.Suback, ID: 2, Codes: []byte{1}})
	late.hangUp()
	oneWay := e.asking(decode.V311)
	oneWay.Gap(rules.Broker, e.at(), 0)
	oneWay.send(publish(1, "a"))
	require.Equal(t, []string{"0 subscribe", "0 closed by client", "1 connect"}, e.story())
	assert.True(t, e.activity[1].MidStream)
	assert.False(t, e.activity[2].Connect.Answered)
}

func TestRequestsMeetTheirAcks(t *testing.T) {
	e := newWatchedEngine(t, rules.Options{})
	c := e.online(decode.V311)
	c.send(subscription(decode.Subscribe, 1, "a", "#"), subscription(decode.Unsubscribe, 2, "b"), subscription(decode.Subscribe, 3, "c"))
	c.receive(encode.Packet{Type: decode.Unsuback, ID: 2}, encode.Packet{Type: decode.Suback, ID: 1, Codes: []byte{0, 0x80}})
	c.hangUp()
	require.Equal(t, []string{"1 connect", "1 unsubscribe", "1 subscribe", "1 subscribe", "1 closed by client"}, e.story())
	assert.Equal(t, []rules.Filter{{Filter: "b", Answered: true}}, e.activity[1].Request.Filters)
	assert.Equal(t, []rules.Filter{{"a", 1, true, 0}, {"#", 1, true, 0x80}}, e.activity[2].Request.Filters)
	assert.Equal(t, []rules.Filter{{Filter: "c", QoS: 1}}, e.activity[3].Request.Filters)
}

func TestNoFilterGoesUntoldAndFewAreKept(t *testing.T) {
	const requests, each = 300, 40
	for name, limits := range map[string]rules.Limits{"subscription_bytes": {SubscriptionBytes: 32 << 10}, "memory": {Memory: 128 << 10}} {
		e := newWatchedEngine(t, rules.Options{Limits: limits})
		c := e.online(decode.V311)
		told := func() (filters int) {
			for _, a := range e.activity {
				if a.Request != nil {
					require.LessOrEqual(t, len(a.Request.Filters), rules.MaxFilters)
					filters += len(a.Request.Filters)
				}
			}
			return filters
		}
		for id := range uint16(requests) {
			c.send(subscription(decode.Subscribe, id+1, strings.Fields(strings.Repeat(strings.Repeat("x", 100)+" ", each))...))
		}
		assert.Greater(t, told(), requests*each-700, name)
		c.hangUp()
		assert.Equal(t, requests*each, told(), name)
	}
}

// packetFunc is an Observer of every packet.
type packetFunc func(rules.Packet)

func (f packetFunc) Watch(rules.Identity) rules.Watcher { return f }
func (f packetFunc) Activity(rules.Activity)            {}
func (f packetFunc) Packet(p rules.Packet)              { f(p) }

func TestDigestsTellARepeat(t *testing.T) {
	var digests []uint64
	e := newWatchedEngine(t, rules.Options{Observer: packetFunc(func(p rules.Packet) {
		if p.Type() == decode.Publish {
			digests = append(digests, p.Digest())
		}
	})})
	c := e.online(decode.V311)
	plain := func(topic, payload string) encode.Packet {
		return encode.Packet{Type: decode.Publish, Topic: topic, Payload: []byte(payload)}
	}
	c.send(plain("a", "same"), plain("a", "same"), plain("a", "other"), plain("b", "same"), publish(1, "same"), publish(2, "same"))
	split := c.encode(plain("a", "same"))
	c.pass(rules.Client, split[:len(split)-2])
	c.pass(rules.Client, split[len(split)-2:])
	require.Len(t, digests, 7)
	assert.Equal(t, digests[0], digests[1])
	assert.Equal(t, digests[4], digests[5])
	assert.NotContains(t, digests[2:4], digests[0])
	assert.NotContains(t, digests[:6], uint64(0))
	assert.Zero(t, digests[6], "a part of a payload must not pass for the whole")
}

func TestAWatchedPacketAllocatesNothing(t *testing.T) {
	var sum uint64
	e := newWatchedEngine(t, rules.Options{Observer: packetFunc(func(p rules.Packet) { sum += p.Digest() + uint64(len(p.Topic())) })})
	c := e.online(decode.V311)
	message := c.encode(encode.Packet{Type: decode.Publish, Topic: "a", Payload: []byte("1")})
	if allocations := testing.AllocsPerRun(200, func() { c.pass(rules.Client, message) }); !race.Enabled {
		assert.Zero(t, allocations)
	}
	assert.NotZero(t, sum)
}

type switchedOff struct{ rules.ActivityFunc }

func (switchedOff) Observing() bool { return false }

func TestAnObserverThatIsOffCostsAConnectionNothing(t *testing.T) {
	allocations := func(observer rules.Observer) float64 {
		e := newTestEngine(t, rules.Options{Observer: observer})
		return testing.AllocsPerRun(100, func() { e.online(decode.V311).hangUp() })
	}
	off := switchedOff{func(rules.Activity) { t.Error("it was told") }}
	if with, without := allocations(rules.Observers(off, off)), allocations(nil); !race.Enabled {
		assert.Equal(t, without, with)
	}
}

func TestEachConnectionEndsOnceWhateverHappens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		options := rules.Options{DryRun: rapid.Bool().Draw(t, "capture"), Policy: rules.Policy{
			Mode:  rapid.SampledFrom([]rules.Mode{rules.Monitor, rules.Strict}).Draw(t, "mode"),
			Rules: map[string]rules.Setting{"second-connect": {Allow: rapid.SampledFrom([]rules.Allow{rules.AllowNone, rules.AllowAny}).Draw(t, "allow")}},
		}}
		e := newWatchedEngine(&testing.T{}, options)
		version := rapid.SampledFrom([]decode.Version{decode.V311, decode.V5}).Draw(t, "version")
		conns := []*testConn{e.online(version), e.asking(version), e.open(version)}
		steps := []func(c *testConn){
			func(c *testConn) { c.send(connect("meter", true)) }, func(c *testConn) { c.send(connect("pump", false)) },
			func(c *testConn) { c.receive(connack(false)) }, func(c *testConn) { c.receive(refusal(0x80)) },
			func(c *testConn) { c.send(farewell(0)) }, func(c *testConn) { c.receive(farewell(0x8E)) },
			func(c *testConn) { c.send(subscription(decode.Subscribe, 1, "a")) }, func(c *testConn) { c.pass(rules.Client, []byte{0xff}) },
			func(c *testConn) { c.End(rules.Client, e.at()) }, func(c *testConn) { c.Reset(rules.Broker, e.at()) },
			func(c *testConn) { c.Gap(rules.Broker, e.at(), 0) }, func(c *testConn) { c.runTimer() }, func(c *testConn) { c.Close(e.at()) },
		}
		for _, n := range rapid.SliceOfN(rapid.IntRange(0, len(steps)*len(conns)-1), 0, 25).Draw(t, "steps") {
			steps[n/len(conns)](conns[n%len(conns)])
		}
		for _, c := range conns {
			c.Close(e.at())
		}
		ended, ids, story := map[string]bool{}, map[string]bool{}, e.story()
		for _, a := range e.activity {
			require.False(t, ended[a.ConnID] || ids[a.ID], story)
			ended[a.ConnID], ids[a.ID] = a.Close != nil, true
		}
		for _, c := range conns {
			require.True(t, ended[c.State().ID], story)
		}
	})
}

// tally is a watcher with no lock, so the race detector sees calls that overlap.
type tally struct{ calls, closes int }

func (w *tally) Packet(rules.Packet) { w.calls++ }

func (w *tally) Activity(a rules.Activity) {
	if w.calls++; a.Event == rules.Close {
		w.closes++
	}
}

type tallies struct{ sync.Map }

func (all *tallies) Watch(rules.Identity) rules.Watcher {
	w := new(tally)
	all.Store(w, true)
	return w
}

func TestRivalsOnManyGoroutinesEachEndOnce(t *testing.T) {
	all := new(tallies)
	engine, err := rules.New(rules.Options{Observer: all})
	require.NoError(t, err)
	var rivals sync.WaitGroup
	for range 4 {
		rivals.Go(func() {
			e := &testEngine{Engine: engine, now: time.Unix(1_700_000_000, 0)}
			for range 200 {
				c := &testConn{engine: e, version: decode.V311, Conn: engine.Open(e.at(), rules.ConnInfo{BrokerName: "broker"})}
				c.send(connect("meter", true))
				c.receive(connack(false))
				c.End(rules.Broker, e.at())
				c.send(publish(1, "late"))
				c.Close(e.at())
			}
		})
	}
	rivals.Wait()
	for w := range all.Range {
		assert.Equal(t, &tally{calls: 5, closes: 1}, w)
	}
}

func BenchmarkWatchedPublish(b *testing.B) {
	var sum uint64
	for name, observer := range map[string]rules.Observer{
		"none": nil, "off": switchedOff{}, "activity": rules.ActivityFunc(func(rules.Activity) {}),
		"digest": packetFunc(func(p rules.Packet) { sum += p.Digest() + uint64(p.Size()+len(p.Topic())) }),
	} {
		b.Run(name, func(b *testing.B) {
			c := newTestEngine(b, rules.Options{Observer: observer}).online(decode.V311)
			message := c.encode(encode.Packet{Type: decode.Publish, Topic: "meters/17/reading", Payload: make([]byte, 64)})
			for b.Loop() {
				c.pass(rules.Client, message)
			}
		})
	}
}
