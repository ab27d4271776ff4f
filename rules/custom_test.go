package rules_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func customRule(id string, action rules.Action, kind decode.Type, when func(*rules.View) bool) rules.CustomRule {
	rule := rules.CustomRule{ID: id, Packets: []decode.Type{kind}, Action: action}
	if when != nil {
		rule.When = func(v *rules.View) (bool, error) { return when(v), nil }
	}
	return rule
}

func noSecret(action rules.Action) rules.CustomRule {
	return customRule("no-secret", action, decode.Publish, func(v *rules.View) bool { return strings.HasPrefix(v.Topic(), "secret") })
}

func enforcingCustom(all ...rules.CustomRule) rules.Options {
	options := enforcing()
	options.Policy.Custom = all
	return options
}

func publishOn(topic string, properties ...encode.Property) encode.Packet {
	return encode.Packet{Type: decode.Publish, Topic: topic, Payload: []byte("x"), Properties: properties}
}

var firstAlias = encode.Number(decode.TopicAlias, 1)

func allowingAliases() encode.Packet {
	return encode.Packet{Type: decode.Connack, Properties: []encode.Property{encode.Number(decode.TopicAliasMaximum, 100)}}
}

func (e *testEngine) openFrom(addr netip.Addr) *testConn {
	c := &testConn{engine: e, version: decode.V5}
	c.Conn = e.Open(e.at(), rules.ConnInfo{ClientAddr: netip.AddrPortFrom(addr, 1), BrokerName: "broker", Link: c})
	return c
}

func TestCustomRulesAreValidated(t *testing.T) {
	for key, change := range map[string]func(*rules.CustomRule){
		"id":          func(r *rules.CustomRule) { r.ID = "a b" },
		"id ":         func(r *rules.CustomRule) { r.ID = "Second_Connect" },
		"id  ":        func(r *rules.CustomRule) { r.ID = "no-secret" },
		"packet":      func(r *rules.CustomRule) { r.Packets = nil },
		"packet ":     func(r *rules.CustomRule) { r.Packets = []decode.Type{decode.Connack} },
		"action":      func(r *rules.CustomRule) { r.Action = rules.Repair },
		"action ":     func(r *rules.CustomRule) { r.Action, r.From = rules.Kill, rules.Broker },
		"rate.count":  func(r *rules.CustomRule) { r.Rate.Within = time.Second },
		"rate.within": func(r *rules.CustomRule) { r.Rate.Count = 1 },
	} {
		policy := rules.Policy{Custom: []rules.CustomRule{noSecret(0), customRule("mine", 0, decode.Publish, nil)}}
		require.NoError(t, policy.Validate())
		change(&policy.Custom[1])
		var mistake *rules.CustomRuleError
		require.ErrorAs(t, policy.Validate(), &mistake, key)
		assert.Equal(t, []any{1, strings.TrimSpace(key)}, []any{mistake.Index, mistake.Key})
	}
	for message, settings := range map[string]map[string]rules.Setting{
		"cannot kill":       {"reconnect-loop": {Action: rules.Kill}},
		`has no "count"`:    {"no-secret": {Count: 1}},
		`has no "within"`:   {"poison-message": {Within: time.Second}},
		"must be between 1": {"connect-refused": {Count: -1}},
	} {
		assert.ErrorContains(t, (&rules.Policy{Custom: []rules.CustomRule{noSecret(0)}, Rules: settings}).Validate(), message)
	}
}

func TestACustomFindingIsDescribedAsItsRuleWasWhenItFired(t *testing.T) {
	rule := noSecret(rules.Kill)
	rule.Message, rule.Severity = "tells a secret", rules.High
	e := newTestEngine(t, enforcingCustom(customRule("other", 0, decode.Pingreq, nil), rule))
	c := e.connect(decode.V5, "dev1", true, false)
	require.True(t, c.send(publishOn("secret/1")).Kill)
	require.NoError(t, e.SetPolicy(rules.Policy{}))

	f := e.findings[0]
	described, _ := f.Describe()
	assert.Equal(t, []any{"no-secret", rules.CustomKind, "tells a secret"}, []any{described.ID, described.Kind, described.Summary})
	assert.Equal(t, []any{rules.High, rules.Certain, "tells a secret", "secret/1"}, []any{f.Severity, f.Confidence, f.Message, f.Topic})
	assert.Empty(t, f.Spec)
	farewell, _ := c.Farewell()
	assert.Equal(t, []byte{0xE0, 2, 0x87, 0}, farewell)
}

func TestAFindingNamesTheFilterThatTheRuleSelects(t *testing.T) {
	filters := func(v *rules.View) []rules.TopicFilter { return slices.Collect(v.Filters()) }
	e := newTestEngine(t, enforcingCustom(
		customRule("everything", rules.Flag, decode.Subscribe, func(v *rules.View) bool {
			return slices.ContainsFunc(filters(v), func(f rules.TopicFilter) bool { return f.Text == "#" })
		}),
		customRule("many", rules.Flag, decode.Subscribe, func(v *rules.View) bool { return len(filters(v)) == 3 }),
		customRule("any", rules.Flag, decode.Subscribe, nil)))
	e.connect(decode.V5, "dev1", true, false).send(encode.Packet{
		Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "a"}, {Filter: "$share/g/#"}, {Filter: "b"}},
	})
	var got []string
	for _, f := range e.findings {
		got = append(got, f.Topic, f.Message)
		assert.Equal(t, []string{"a", "$share/g/#", "b"}, f.Details["filters"])
	}
	assert.Equal(t, []string{
		"$share/g/#", "the client sends SUBSCRIBE 1 for $share/g/#", "", "the client sends SUBSCRIBE 1", "a", "the client sends SUBSCRIBE 1 for a",
	}, got)
}

// Each conversation ends with a packet that must not arrive whole. Every built-in rule only flags.
func TestARuleThatKillsCannotBeDodged(t *testing.T) {
	const headerBytes = 200
	v5 := func(packets ...encode.Packet) []byte { return (&testConn{version: decode.V5}).encode(packets...) }
	padding := encode.User("pad", strings.Repeat("x", headerBytes))
	hello, secret := v5(connect("dev1", true)), v5(publishOn("secret/1"))
	withWill := func(topic string, properties ...encode.Property) []byte {
		p := connect("dev1", true)
		p.Connect.Will, p.Properties = &encode.Will{Topic: topic}, properties
		return v5(p)
	}
	subscribe := encode.Packet{Type: decode.Subscribe, ID: 1, Filters: []encode.Filter{{Filter: "a"}, {Filter: "$share/g/#"}}}
	largeSubscribe := subscribe
	largeSubscribe.Properties = []encode.Property{padding}
	long := strings.Repeat("x", 60)

	for name, c := range map[string]struct {
		accepted      bool
		before, last  []byte
		wantUnchecked any
	}{
		"plainly":                  {true, v5(publishOn("a")), secret, nil},
		"ahead of CONNACK":         {false, hello, secret, nil},
		"with no CONNECT":          {false, nil, secret, nil},
		"after DISCONNECT":         {true, v5(encode.Packet{Type: decode.Disconnect}), secret, nil},
		"after a second CONNECT":   {true, hello, secret, nil},
		"after a wrong length":     {true, []byte{0xC0, 1, 0}, secret, nil},
		"in a Will":                {false, nil, withWill("secret/1"), nil},
		"in a second Will":         {true, nil, withWill("secret/1"), nil},
		"in a large CONNECT":       {false, nil, withWill("secret/1", padding), "too_large"},
		"with large properties":    {true, nil, v5(publishOn("secret/1", padding)), nil},
		"on a long topic":          {true, nil, v5(publishOn("secret/" + strings.Repeat("x", headerBytes))), "too_large"},
		"with a bad property":      {true, nil, v5(publishOn("secret/1", encode.Number(0x7F, 1))), nil},
		"with a topic that is cut": {true, nil, []byte{0x30, 4, 0, 9, 's', 'e'}, "malformed"},
		"behind lost framing":      {true, []byte{0x00}, secret, "framing_lost"},
		"behind another protocol":  {false, nil, append([]byte("G"), secret...), "framing_lost"},
		"shared":                   {true, nil, v5(subscribe), nil},
		"in a large SUBSCRIBE":     {true, nil, v5(largeSubscribe), "too_large"},
		"mapping an alias":         {true, v5(publishOn("a", firstAlias)), v5(publishOn("secret/1", firstAlias)), nil},
		"behind an alias":          {true, v5(publishOn("loud", firstAlias)), v5(retained(publishOn("", firstAlias))), nil},
		"behind an alias over the limit": {
			true, v5(publishOn("loud"+long, firstAlias)), v5(retained(publishOn("", firstAlias))), "alias_forgotten",
		},
		"behind an alias that a large packet maps": {
			true, v5(publishOn("a", firstAlias), publishOn("loud", firstAlias, padding)), v5(retained(publishOn("", firstAlias))), "alias_forgotten",
		},
	} {
		options := enforcingCustom(noSecret(rules.Kill),
			customRule("not-retained", rules.Kill, decode.Publish, func(v *rules.View) bool {
				return strings.HasPrefix(v.Topic(), "loud") && v.Flags().Retain()
			}),
			customRule("everything", rules.Kill, decode.Subscribe, func(v *rules.View) bool {
				return slices.ContainsFunc(slices.Collect(v.Filters()), func(f rules.TopicFilter) bool { return f.Text == "#" })
			}))
		options.Limits, options.Edits, options.Policy.Rules = rules.Limits{HeaderBytes: headerBytes, AliasBytes: 100}, true, map[string]rules.Setting{}
		for _, rule := range rules.All() {
			options.Policy.Rules[rule.ID] = rules.Setting{Action: rules.Flag}
		}
		if name == "with no CONNECT" {
			c.last = (&testConn{version: decode.V311}).encode(publishOn("secret/1"))
		}
		data := slices.Concat(c.before, c.last, v5(publishOn("a")))
		for _, copies := range []rules.Action{rules.Flag, rules.Repair} {
			options.Policy.Rules["resend-new-id"] = rules.Setting{Action: copies, Payloads: rules.PayloadsUnique}
			for _, piece := range race.Rounds([]int{1, 2, 3, 7, 50, len(data) - 8, len(data)}, []int{1, len(data)}) {
				e := newTestEngine(t, options)
				conn := e.open(decode.V5)
				if c.accepted {
					conn.pass(rules.Client, hello)
					conn.receive(allowingAliases())
				}
				passed, killed := 0, false
				for part := range slices.Chunk(data, max(1, piece)) {
					verdict := conn.pass(rules.Client, part)
					passed, killed = passed+verdict.Cleared+len(conn.Output(rules.Broker)), killed || verdict.Kill
				}
				label := fmt.Sprint(name, " in pieces of ", piece, " with ", copies)
				require.True(t, killed, label)
				require.Less(t, passed, len(c.before)+len(c.last), label)
				require.GreaterOrEqual(t, passed, len(c.before), label)
				i := slices.IndexFunc(e.findings, func(f rules.Finding) bool { return f.Killed() })
				require.Equal(t, c.wantUnchecked, e.findings[i].Details["unchecked"], label)
			}
		}
	}
}

func retained(p encode.Packet) encode.Packet {
	p.Retain = true
	return p
}

func TestAClientCannotHideFromAnOverrideBehindALargeConnect(t *testing.T) {
	options := rules.Options{Limits: rules.Limits{HeaderBytes: 100}, Policy: rules.Policy{
		Custom:    []rules.CustomRule{noSecret(rules.Off)},
		Overrides: []rules.Override{{ClientIDs: []string{"meter-*"}, Mode: rules.Enforce, Rules: map[string]rules.Setting{"no-secret": {Action: rules.Kill}}}},
	}}
	e := newTestEngine(t, options)
	assert.False(t, e.connect(decode.V5, "lab", true, false).send(publishOn("secret")).Kill)
	assert.True(t, e.connect(decode.V5, "meter-1", true, false).send(publishOn("secret")).Kill)

	large := connect("meter-2", true)
	large.Properties = append(large.Properties, encode.User("pad", strings.Repeat("x", 100)))
	assert.True(t, e.open(decode.V5).send(large).Kill)
}

func TestAnOverrideByNameExemptsAConnectAndItsWillButNothingAheadOfConnack(t *testing.T) {
	options := enforcingCustom(noSecret(rules.Kill), customRule("nobody", rules.Kill, decode.Connect, nil))
	off := rules.Setting{Action: rules.Off}
	options.Policy.Overrides = []rules.Override{{ClientIDs: []string{"admin"}, Rules: map[string]rules.Setting{"no-secret": off, "nobody": off}}}
	e := newTestEngine(t, options)
	hello := connect("admin", true)
	hello.Connect.Will = &encode.Will{Topic: "secret"}
	c := e.open(decode.V5)
	c.send(hello)
	c.receive(connack(false))
	c.send(publishOn("secret"))
	assert.Empty(t, e.findings)
	assert.True(t, e.open(decode.V5).send(hello, publishOn("secret")).Kill)
}

func TestAClientCannotDodgeByMakingMemoryShort(t *testing.T) {
	options := enforcingCustom(customRule("stranger", rules.Kill, decode.Connect, func(v *rules.View) bool { return v.ClientID() != "known" }))
	options.Limits.Memory = 1 << 20
	e := newTestEngine(t, options)
	hello := connect("stranger", true)
	hello.Connect.Will = &encode.Will{Topic: "a", Payload: make([]byte, 60_000)}
	var all []*testConn
	for range 10 {
		c := e.open(decode.V5)
		all = append(all, c)
		c.pass(rules.Client, c.encode(hello)[:50_000])
	}
	require.NotZero(t, e.Stats().LimitsReached["memory"])
	for _, c := range all {
		verdict := c.pass(rules.Client, c.encode(hello)[50_000:])
		assert.Equal(t, rules.Verdict{Kill: true}, verdict)
	}
}

func TestAForgottenAliasPassesWhileItsTopicAloneClearedIt(t *testing.T) {
	options := enforcingCustom(noSecret(rules.Kill))
	options.Limits.AliasBytes = 1
	e := newTestEngine(t, options)
	c := e.open(decode.V5)
	c.send(connect("dev1", true))
	c.receive(allowingAliases())
	c.send(publishOn("a", firstAlias), publishOn("", firstAlias))
	require.Empty(t, e.findings)

	require.NoError(t, e.SetPolicy(options.Policy))
	assert.True(t, c.send(publishOn("", firstAlias)).Kill, "the new rule has not seen the topic")
}

func TestARuleThatFlagsSaysOnceWhatItCouldNotCheck(t *testing.T) {
	options := enforcingCustom(noSecret(rules.Flag))
	options.Limits.HeaderBytes = 100
	e := newTestEngine(t, options)
	c, long := e.connect(decode.V5, "dev1", true, false), publishOn(strings.Repeat("x", 200))
	assert.False(t, c.send(long, long, publishOn("secret")).Kill)
	assert.Equal(t, []string{"no-secret suspected flag", "no-secret certain flag"}, e.verdicts())
}

func TestWhatACaptureLacksGivesNoFinding(t *testing.T) {
	options := enforcingCustom(customRule("stranger", rules.Kill, decode.Publish, func(v *rules.View) bool { return v.ClientID() != "known" }), noSecret(rules.Kill))
	options.DryRun = true
	e := newTestEngine(t, options)
	c := &testConn{engine: e, version: decode.V5, Conn: e.Open(e.at(), rules.ConnInfo{MidStream: true})}
	c.AssumeVersion(decode.V5)
	c.send(publishOn("a"), publishOn("", firstAlias), publishOn("secret"))
	assert.Equal(t, []string{"no-secret suspected flag"}, e.verdicts(), "the version is a guess")
}

func TestACaptureShowsNeitherTheListenerNorACertificate(t *testing.T) {
	options := enforcingCustom(
		customRule("outside", rules.Flag, decode.Connect, func(v *rules.View) bool { return v.Listener() != "inside" }),
		customRule("not-a", rules.Kill, decode.Connect, func(v *rules.View) bool { return v.Subject() != "CN=a" }))
	options.DryRun = true
	for info, want := range map[rules.ConnInfo][]string{
		{TLS: true}:                  nil,
		{}:                           {"not-a"},
		{TLS: true, Subject: "CN=b"}: {"not-a"},
		{TLS: true, Listener: "b"}:   {"outside"},
	} {
		e := newTestEngine(t, options)
		c := &testConn{engine: e, version: decode.V5, Conn: e.Open(e.at(), info)}
		c.send(encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: "a"}})
		var found []string
		for _, verdict := range e.verdicts() {
			found = append(found, strings.Fields(verdict)[0])
		}
		assert.Equal(t, want, found, info)
	}
}

func TestAFailureIsCountedAndStopsOnlyWhatARuleThatKillsMustCheck(t *testing.T) {
	failing := customRule("failing", rules.Flag, decode.Publish, nil)
	failing.When = func(*rules.View) (bool, error) { return true, errors.New("no such level") }
	options := enforcingCustom(failing, customRule("sound", 0, decode.Pingreq, nil))
	var told []string
	options.RuleFailed = func(rule, _ string, err error) { told = append(told, rule+": "+err.Error()) }
	e := newTestEngine(t, options)
	c := e.connect(decode.V311, "dev1", true, false)
	assert.False(t, c.send(publishOn("a")).Kill)
	assert.Empty(t, e.findings)

	options.Policy.Custom[0].Action = rules.Kill
	require.NoError(t, e.SetPolicy(options.Policy))
	assert.True(t, c.send(publishOn("a")).Kill)
	assert.Equal(t, "error", e.findings[0].Details["unchecked"])
	assert.Equal(t, []string{"failing: no such level", "failing: no such level"}, told)
	assert.Equal(t, map[string]uint64{"failing": 2, "sound": 0}, e.Stats().RuleErrors)
}

func rated(action rules.Action, kind decode.Type, count int, per rules.Per) rules.Options {
	rule := customRule("chatty", action, kind, nil)
	rule.Rate = rules.Rate{Count: count, Within: 10 * time.Second, Per: per}
	return enforcingCustom(rule)
}

func (c *testConn) sendMany(count int) rules.Verdict {
	return c.pass(rules.Client, bytes.Repeat(c.encode(publishOn("a")), count))
}

func TestARateFiresOnceForEachWindowAcrossReconnectsAndReloads(t *testing.T) {
	options := rated(rules.Flag, decode.Publish, 100, 0)
	e := newTestEngine(t, options)
	e.connect(decode.V311, "other", true, false).sendMany(99)
	c := e.connect(decode.V311, "dev1", true, false)
	c.sendMany(50)
	c.hangUp()
	options.Policy.Custom = append([]rules.CustomRule{noSecret(0)}, options.Policy.Custom...)
	require.NoError(t, e.SetPolicy(options.Policy))
	c = e.connect(decode.V311, "dev1", true, false)
	c.sendMany(49)
	require.Empty(t, e.findings)
	c.sendMany(1)
	require.Len(t, e.findings, 1)
	assert.Equal(t, "100 PUBLISH packets within 10s from this client", e.findings[0].Message)

	for range 30 {
		e.wait(time.Second)
		c.sendMany(50)
	}
	assert.Len(t, e.findings, 4)
	for range 100 {
		e.wait(11 * time.Second)
		c.sendMany(99)
	}
	assert.Len(t, e.findings, 4)
}

func TestAnOverrideChangesARate(t *testing.T) {
	options := rated(rules.Flag, decode.Publish, 10, 0)
	options.Policy.Overrides = []rules.Override{{ClientIDs: []string{"gateway"}, Rules: map[string]rules.Setting{"chatty": {Count: 50}}}}
	e := newTestEngine(t, options)
	c := e.connect(decode.V311, "gateway", true, false)
	c.sendMany(49)
	assert.Empty(t, e.findings)
	c.sendMany(1)
	assert.Len(t, e.findings, 1)
}

func TestARateThatKillsHoldsAheadOfConnackAndAfterAReconnect(t *testing.T) {
	e := newTestEngine(t, rated(rules.Kill, decode.Publish, 10, 0))
	c := e.open(decode.V5)
	c.send(connect("dev1", true))
	c.sendMany(5)
	c.receive(connack(false))
	require.False(t, c.sendMany(4).Kill)
	require.True(t, c.sendMany(1).Kill)

	again := e.openFrom(netip.MustParseAddr("198.51.100.1"))
	again.send(connect("dev1", true))
	assert.True(t, again.sendMany(1).Kill)
	e.wait(10 * time.Second)
	assert.False(t, e.connect(decode.V5, "dev1", true, false).sendMany(9).Kill)
}

func TestAStrangerCannotUseUpAClientsRate(t *testing.T) {
	for _, kind := range []decode.Type{decode.Publish, decode.Connect} {
		e := newTestEngine(t, rated(rules.Kill, kind, 5, 0))
		for range 20 {
			stranger := e.openFrom(netip.MustParseAddr("203.0.113.9"))
			stranger.send(connect("dev1", true), publishOn("a"))
			stranger.receive(encode.Packet{Type: decode.Connack, Code: 0x87})
			stranger.hangUp()
		}
		require.NotEmpty(t, e.findings)
		c := e.open(decode.V5)
		c.send(connect("dev1", true), publishOn("a"))
		c.receive(connack(false))
		assert.False(t, c.sendMany(3).Kill, kind)
	}
}

// A small budget stands for the default with as many times the addresses.
func TestAFloodOfAddressesStaysWithinTheBudgetAndHidesNobody(t *testing.T) {
	options := rated(rules.Flag, decode.Connect, 20, rules.PerAddress)
	scale := race.Rounds(4, 1)
	options.Limits.Memory = scale * 2 << 20
	e := newTestEngine(t, options)
	e.leaveUnacked("dev1")
	refuse := func(addr netip.Addr, clientID string) {
		c := e.openFrom(addr)
		c.send(connect(clientID, true))
		c.receive(encode.Packet{Type: decode.Connack, Code: 0x87})
		c.hangUp()
	}
	addr := netip.MustParseAddr("2001:db8::")
	for i := range scale * 7500 {
		addr = addr.Next()
		e.wait(time.Microsecond)
		if refuse(addr, fmt.Sprint("guess", i)); i%(scale*25) == 0 && i > scale*6250 {
			refuse(netip.MustParseAddr("203.0.113.9"), "")
		}
	}
	assert.Equal(t, []string{"connect-refused suspected flag", "chatty certain flag"}, e.verdicts())
	assert.Less(t, e.Stats().Memory, options.Limits.Memory/8)

	e.findings = nil
	e.connect(decode.V311, "dev1", false, true).renumber()
	assert.Equal(t, []string{"resend-new-id certain kill"}, e.verdicts(), "the session is still there")
}

func TestListsAreTakenFromTheMemory(t *testing.T) {
	e := newTestEngine(t, rules.Options{Limits: rules.Limits{Memory: 64 << 20}, Policy: rules.Policy{CustomBytes: 15 << 20}})
	assert.Equal(t, 25<<20, e.Stats().Memory)
	assert.ErrorContains(t, e.SetPolicy(rules.Policy{CustomBytes: 20 << 20}), "need a memory limit of 81 MiB")
	require.NoError(t, e.SetPolicy(rules.Policy{}))
	assert.Zero(t, e.Stats().Memory)
}

func TestAReloadFreesTheOldLists(t *testing.T) {
	var lists []weak.Pointer[[64]byte]
	withList := func(expression string) rules.Options {
		list := new([64]byte)
		lists = append(lists, weak.Make(list))
		rule := customRule("stranger", rules.Flag, decode.Connect, func(*rules.View) bool { return list[0] == 0 })
		rule.Expression = expression
		return enforcingCustom(rule)
	}
	e := newTestEngine(t, enforcing())
	require.NoError(t, e.SetPolicy(withList("kept by a finding").Policy))
	e.connect(decode.V311, "gone", true, false).hangUp()
	require.NoError(t, e.SetPolicy(withList("kept by an idle connection").Policy))
	idle := e.connect(decode.V311, "idle", true, false)
	require.NoError(t, e.SetPolicy(withList("kept by an idle connection").Policy))

	runtime.GC()
	assert.Equal(t, []bool{true, true, false}, []bool{lists[0].Value() == nil, lists[1].Value() == nil, lists[2].Value() == nil})
	assert.Len(t, e.findings, 2)
	idle.hangUp()
}

func TestAMessageThatPassesCustomRulesAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector empties pools at random")
	}
	options := rated(rules.Kill, decode.Publish, 1_000_000, 0)
	options.Policy.Custom = append(options.Policy.Custom, noSecret(rules.Kill),
		customRule("other-type", 0, decode.Subscribe, func(*rules.View) bool { panic("it is not for this type") }))
	w := newTestEngine(t, options).load(decode.V311, "dev1", 1, distinctPayloads)
	assert.Zero(t, testing.AllocsPerRun(100, w.round))
}
