package condition

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// BenchmarkRules gives the cost of a PUBLISH of QoS 0 that passes every rule. Take "none" from the others.
func BenchmarkRules(b *testing.B) {
	const ownTree = `!topic_matches("meters/" + client_id + "/#", topic)`
	for _, work := range []struct {
		name, expression string
		count            int
		packet           decode.Type
		rate             rules.Rate
	}{
		{name: "none"},
		{"1 own-tree", ownTree, 1, decode.Publish, rules.Rate{}},
		{"50 own-tree", ownTree, 50, decode.Publish, rules.Rate{}},
		{"1 list", `!(client_id in lists.known)`, 1, decode.Publish, rules.Rate{}},
		{"1 network", `!in_network(address, lists.offices)`, 1, decode.Publish, rules.Rate{}},
		{"1 flags", `retain && qos == 0`, 1, decode.Publish, rules.Rate{}},
		{"1 pattern", `!topic.matches("^meters/")`, 1, decode.Publish, rules.Rate{}},
		{"1 interpreted", `!topic.startsWith("meters/" + client_id)`, 1, decode.Publish, rules.Rate{}},
		{"1 loop", `lists.trees.exists(f, topic_matches(f, topic))`, 1, decode.Publish, rules.Rate{}},
		{"1 rate", "", 1, decode.Publish, rules.Rate{Count: 1_000_000_000, Within: time.Second}},
		{"50 of another type", `"#" in filters`, 50, decode.Subscribe, rules.Rate{}},
	} {
		b.Run(work.name, func(b *testing.B) {
			options := rules.Options{Report: func(f rules.Finding) { b.Fatal(f.Message) }}
			for i := range work.count {
				rule := rules.CustomRule{ID: fmt.Sprint("rule", i), Packets: []decode.Type{work.packet}, Rate: work.rate}
				if work.expression != "" {
					var err error
					rule.When, err = Compile(work.expression, rule.Packets, testLists)
					require.NoError(b, err)
				}
				options.Policy.Custom = append(options.Policy.Custom, rule)
			}
			engine, err := rules.New(options)
			require.NoError(b, err)
			c := engine.Open(testMoment, rules.ConnInfo{ClientAddr: netip.MustParseAddrPort("192.0.2.10:1")})
			c.Inspect(rules.Client, testMoment, hello("dev1").Bytes())
			c.Inspect(rules.Broker, testMoment, encode.Packet{Type: decode.Connack}.Bytes())
			message := publish("meters/dev1/power").Bytes()
			b.ReportAllocs()
			for b.Loop() {
				c.Inspect(rules.Client, testMoment, message)
			}
		})
	}
}

// BenchmarkAMillionAddresses gives the heap after each has connected once within a rate's time, at the default limits.
func BenchmarkAMillionAddresses(b *testing.B) {
	for name, code := range map[string]uint8{"accepted": 0, "refused": 5} {
		b.Run(name, func(b *testing.B) {
			connect, connack := hello("").Bytes(), encode.Packet{Type: decode.Connack, Code: code}.Bytes()
			for b.Loop() {
				before := heap()
				engine, err := rules.New(rules.Options{Policy: rules.Policy{Custom: []rules.CustomRule{{
					ID: "flood", Packets: []decode.Type{decode.Connect}, Rate: rules.Rate{Count: 50, Within: time.Minute, Per: rules.PerAddress},
				}}}})
				require.NoError(b, err)
				addr := netip.MustParseAddr("2001:db8::")
				for range 1_000_000 {
					addr = addr.Next()
					c := engine.Open(testMoment, rules.ConnInfo{ClientAddr: netip.AddrPortFrom(addr, 1)})
					c.Inspect(rules.Client, testMoment, connect)
					c.Inspect(rules.Broker, testMoment, connack)
					c.End(rules.Client, testMoment)
					c.Close(testMoment)
				}
				b.ReportMetric(float64(heap()-before)/(1<<20), "heap-MiB")
				b.ReportMetric(float64(engine.Stats().Memory)/(1<<20), "budget-MiB")
			}
		})
	}
}
