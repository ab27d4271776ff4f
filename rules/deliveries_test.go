package rules_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func (c *testConn) subscribe(filters ...string) {
	request := encode.Packet{Type: decode.Subscribe, ID: 1, Properties: []encode.Property{encode.Number(decode.SubscriptionID, 7)}}
	for _, filter := range filters {
		request.Filters = append(request.Filters, encode.Filter{Filter: filter})
	}
	c.send(request)
	c.receive(encode.Packet{Type: decode.Suback, ID: 1, Codes: make([]byte, len(filters))})
}

// subscriber returns a connection under limits, with this many filters, and a delivery for it.
func (e *testEngine) subscriber(version decode.Version, filters int) (*testConn, encode.Packet) {
	c := e.open(version)
	c.send(connect("dev1", true))
	c.receive(encode.Packet{Type: decode.Connack, Properties: []encode.Property{
		encode.Number(decode.MaximumPacketSize, 1000), encode.Number(decode.MaximumQoS, 1), encode.Number(decode.TopicAliasMaximum, 5),
	}})
	for i := range filters {
		c.subscribe(fmt.Sprintf("plant/line-%d/+", i))
	}
	return c, encode.Packet{Type: decode.Publish, Topic: "plant/line-0/temperature", Properties: []encode.Property{encode.Number(decode.SubscriptionID, 7)}}
}

func TestCleanPublishWithPropertiesAllocatesNothing(t *testing.T) {
	if race.Enabled {
		t.Skip("under the race detector a sync.Pool drops items at random")
	}
	e := newTestEngine(t, enforcing())
	c, delivery := e.subscriber(decode.V5, 50)
	down, up := c.encode(delivery), c.encode(encode.Packet{Type: decode.Publish, Topic: "küche/温度", Retain: true, Properties: []encode.Property{
		encode.Number(decode.TopicAlias, 1), encode.Number(decode.PayloadFormat, 1), encode.Text(decode.ResponseTopic, "reply"),
		encode.Text(decode.ContentType, "text/plain"), encode.User("k", "v"),
	}})
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		c.pass(rules.Broker, down)
		c.pass(rules.Client, up)
	}))
	assert.Empty(t, e.verdicts())
}

func TestSubscriptionLimitIsOursNotTheDevices(t *testing.T) {
	for name, fill := range map[string]func(c *testConn, filter string){
		"granted": func(c *testConn, filter string) { c.subscribe(filter) },
		"unanswered": func(c *testConn, filter string) {
			c.send(encode.Packet{Type: decode.Subscribe, ID: uint16(len(filter)), Filters: []encode.Filter{{Filter: filter}}})
		},
	} {
		e := newTestEngine(t, rules.Options{Limits: rules.Limits{SubscriptionBytes: 1000}})
		c, _ := e.subscriber(decode.V311, 1)
		for i := range 30 {
			fill(c, strings.Repeat("x", 1+i))
		}
		c.receive(encode.Packet{Type: decode.Publish, Topic: "other"})
		assert.NotZero(t, e.Stats().LimitsReached["subscription_bytes"], name)
		assert.Empty(t, e.verdicts(), name)
	}
}

// BenchmarkDelivery gives the cost of a QoS 0 PUBLISH from the broker, with all rules on.
func BenchmarkDelivery(b *testing.B) {
	for _, version := range []decode.Version{decode.V311, decode.V5} {
		for _, filters := range []int{0, 1, 2000} {
			b.Run(fmt.Sprintf("%s/%d filters", version, filters), func(b *testing.B) {
				e := newTestEngine(b, enforcing())
				c, delivery := e.subscriber(version, filters)
				data := c.encode(delivery)
				b.ReportAllocs()
				for b.Loop() {
					c.pass(rules.Broker, data)
				}
				assert.Empty(b, e.verdicts())
			})
		}
	}
}
