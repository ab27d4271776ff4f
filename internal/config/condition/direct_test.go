package condition

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// expressions makes random ones of every name and operation that has a direct function.
type expressions struct {
	*rand.Rand
	// names is indexed by type.
	names map[string][]string
}

func newExpressions(random *rand.Rand, packets []decode.Type) expressions {
	e := expressions{random, map[string][]string{}}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		// These are refused beside a text that they never equal, so they have tests of their own.
		if v := variables[name]; v.direct != nil && v.isIn(packets) && name != "version" && name != "packet" {
			e.names[v.kind.String()] = append(e.names[v.kind.String()], name)
		}
	}
	return e
}

func (e expressions) pick(all ...string) string { return all[e.IntN(len(all))] }

func (e expressions) number() string {
	return e.pick(e.pick(e.names["int"]...), e.pick("0", "1", "30", "-1"))
}

func (e expressions) text() string {
	name := e.pick(e.names["string"]...)
	return e.pick(name, name, e.pick(`"a"`, `"a/dev1"`, `""`, `"dev1"`, `"é"`, `"::1"`), "topic_level("+name+", "+e.number()+")")
}

func (e expressions) test(depth int) string {
	if depth > 0 {
		return e.pick("", "!") + "(" + e.test(depth-1) + e.pick(" && ", " || ") + e.test(e.IntN(depth)) + ")"
	}
	filter := e.pick(`"a/" + client_id`, `client_id + "/#"`, `"+/+"`, `"#"`, `username`, `topic_level(client_id, 0) + ("/+/" + username)`)
	return e.pick(e.pick(e.names["bool"]...), "!"+e.pick(e.names["bool"]...), `true`, `version == "5.0"`, `packet.startsWith("PUB")`,
		e.text()+e.pick(" == ", " != ")+e.text(), e.number()+e.pick(" == ", " != ", " < ", " <= ", " > ", " >= ")+e.number(),
		e.text()+e.pick(".startsWith(", ".endsWith(", ".contains(")+e.text()+")", e.text()+" in ["+e.text()+", "+e.text()+"]", e.number()+" in [1, 30]",
		e.text()+" in lists.known", "in_network("+e.text()+", lists.offices)", "topic_matches("+filter+", "+e.text()+")",
		e.text()+".matches("+e.pick(`"^a/"`, `"v.$"`, `""`, `"^" + "a"`)+")", "matches("+e.text()+`, "^..$")`,
		// These are close to what has a direct function.
		e.pick(e.number()+" < 1.5", e.number()+" >= 1u", e.text()+" < "+e.text(), "tls == clean", e.text()+" in []", "dyn("+e.number()+") == 1.0"))
}

// converse plays connections with odd names and topics, Wills, and packets of which a part is not known.
func converse(engine *rules.Engine, e expressions) {
	large := strings.Repeat("x", 2000)
	for _, name := range []string{"dev1", "a", "+", "", "a/dev1", "$a", "é\xff", "fe80::1%eth0", "::ffff:192.0.2.1", strings.Repeat("n", 300), large} {
		c := engine.Open(testMoment, rules.ConnInfo{
			ClientAddr: netip.MustParseAddrPort(e.pick("192.0.2.1:1", "[::1]:1", "[::ffff:192.0.2.1]:1", "[fe80::1%eth0]:1", "10.0.0.1:1")),
			TLS:        e.IntN(2) == 0, Listener: e.pick("a", ""), Subject: e.pick("dev1", ""),
		})
		first := hello(name)
		if first.Version = []decode.Version{decode.V311, decode.V5}[e.IntN(2)]; e.IntN(2) == 0 {
			first.Connect.Username, first.Connect.Password, first.Connect.KeepAlive = new(e.pick("dev1", "#")), new("p"), 30
			first.Connect.Will, first.Connect.Clean = &encode.Will{Topic: "a/dev1", QoS: 1}, false
		}
		c.Inspect(rules.Client, testMoment, first.Bytes())
		c.Inspect(rules.Broker, testMoment, encode.Packet{Type: decode.Connack, Version: first.Version, AckFlags: uint8(e.IntN(2))}.Bytes())
		packets := []encode.Packet{subscribe("a", "b", "#")}
		for i, topic := range []string{"a", "a/dev1", "dev1/a/dev1", "a/" + name, name + "/", "$a/b", "#", large} {
			packets = append(packets, encode.Packet{
				Type: decode.Publish, Topic: topic, QoS: uint8(i % 3), ID: uint16(i + 2), Retain: i%2 == 0, Dup: i == 1, Payload: make([]byte, i),
			})
		}
		for _, p := range packets {
			p.Version = first.Version
			c.Inspect(rules.Client, testMoment, p.Bytes())
		}
	}
}

func TestADirectFunctionAgreesWithTheInterpreter(t *testing.T) {
	random, results := rand.New(rand.NewPCG(5, 6)), map[string]int{}
	each := race.Rounds(150, 30)
	for _, packets := range [][]decode.Type{{decode.Publish}, {decode.Connect, decode.Publish, decode.Subscribe}, {decode.Connack}} {
		e, policy := newExpressions(random, packets), rules.Policy{}
		for i := range each {
			expression := e.test(i % 3)
			if len(packets) > 1 {
				expression = `packet == packet && (` + expression + `)` // so it may use what only one type has
			}
			p, err := compile(expression, packets, testLists)
			require.NoError(t, err, expression)
			rule := rules.CustomRule{ID: fmt.Sprint("r", i), Packets: packets, When: func(v *rules.View) (bool, error) {
				if p.direct != nil && v.Known(p.needs) {
					before := *v
					got := p.direct(v)
					assert.True(t, *v == before, "%s reads a part that it does not declare", expression)
					want, err := p.interpret(v)
					assert.NoError(t, err, expression)
					assert.Equal(t, want, got, expression)
					results[fmt.Sprint(want, v.Known(rules.ConnectPart|rules.TopicPart|rules.BodyPart))]++
				}
				return false, nil
			}}
			if packets[0] == decode.Connack {
				rule.From = rules.Broker
			}
			policy.Custom = append(policy.Custom, rule)
		}
		engine, err := rules.New(rules.Options{Policy: policy, Limits: rules.Limits{HeaderBytes: 1000}})
		require.NoError(t, err)
		converse(engine, e)
	}
	for _, kind := range []string{"true true", "false true", "true false", "false false"} {
		assert.Greater(t, results[kind], 2*each, "the result, and whether all was known: %s", kind)
	}
}
