package devices_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/race"
	"github.com/mqttwarden/mqttwarden/internal/dev/scripted"
	"github.com/mqttwarden/mqttwarden/internal/results/devices"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

func numbers(from, to int) (list []string) {
	for n := from; n < to; n++ {
		list = append(list, fmt.Sprint(n))
	}
	return list
}

// burst sends messages with identifiers from 40,000 on, and returns their acks.
func burst(c *scripted.Conn, payloads ...string) (acks []encode.Packet) {
	for i, payload := range payloads {
		c.Send(scripted.Message(uint16(40_000+i), "t", payload))
		acks = append(acks, encode.Packet{Type: decode.Puback, ID: uint16(40_000 + i)})
	}
	return acks
}

func TestWhetherPayloadsRepeat(t *testing.T) {
	type play func(e *scripted.Engine, c *scripted.Conn)
	qos0 := func(c *scripted.Conn, payloads ...string) {
		for _, payload := range payloads {
			c.Send(encode.Packet{Type: decode.Publish, Topic: "t", Payload: []byte(payload)})
		}
	}
	// Each starts after the readings 0 to 29 on a lasting session.
	for want, plays := range map[devices.Payloads]map[string]play{
		devices.Unique: {
			"a long count": func(_ *scripted.Engine, c *scripted.Conn) { c.Publish("t", numbers(30, race.Rounds(70_000, 5000))...) },
			"a re-send with DUP after its ack": func(_ *scripted.Engine, c *scripted.Conn) {
				again := scripted.Message(30, "t", "29")
				again.Dup = true
				c.Send(again)
			},
			"a copy while the original is unanswered": func(_ *scripted.Engine, c *scripted.Conn) { c.Receive(burst(c, "x", "y", "x")...) },
			"a copy under the same identifier":        func(_ *scripted.Engine, c *scripted.Conn) { burst(c, "x"); burst(c, "x") },
			"copies that nobody answers": func(_ *scripted.Engine, c *scripted.Conn) {
				burst(c, slices.Repeat([]string{"x"}, 50)...)
			},
			"a copy whose ack is stuck": func(_ *scripted.Engine, c *scripted.Conn) {
				c.Deaf = true
				c.Publish("t", "x", "x")
			},
			"a copy after a PUBREC": func(_ *scripted.Engine, c *scripted.Conn) {
				message := scripted.Message(100, "t", "x")
				message.QoS = 2
				c.Send(message).Receive(encode.Packet{Type: decode.Pubrec, ID: 100})
				message.ID++
				c.Send(message)
			},
			"the last message again after a broken link": func(e *scripted.Engine, c *scripted.Conn) {
				c.HangUp(rules.Client)
				e.Connect("dev").Publish("t", "29", "30")
			},
			"a whole window again in a clean session": func(e *scripted.Engine, c *scripted.Conn) {
				c.Receive(burst(c, numbers(30, 62)...)[:10]...).HangUp(rules.Client)
				next := e.Connect("dev")
				next.Receive(burst(next, numbers(30, 62)...)...)
			},
			"the same payloads on another topic": func(_ *scripted.Engine, c *scripted.Conn) { c.Publish("u", "1", "1") },
		},
		devices.Repeat: {
			"a reading again after its ack": func(_ *scripted.Engine, c *scripted.Conn) { c.Publish("t", "29") },
			"an older reading again":        func(_ *scripted.Engine, c *scripted.Conn) { c.Publish("t", "11") },
			"a reading again after DISCONNECT": func(e *scripted.Engine, c *scripted.Conn) {
				c.Disconnect()
				e.Resume("dev", true).Publish("t", "29")
			},
			"a greeting on each connection": func(e *scripted.Engine, c *scripted.Conn) {
				c.Publish("t", "online").Publish("u", "1").HangUp(rules.Client)
				e.Connect("dev").Publish("t", "online")
			},
			"a counter that restarts": func(e *scripted.Engine, c *scripted.Conn) {
				c.Publish("t", numbers(30, 5000)...).HangUp(rules.Client)
				e.Connect("dev").Publish("t", "0")
			},
			"a counter that restarts ahead of CONNACK": func(e *scripted.Engine, c *scripted.Conn) {
				c.HangUp(rules.Client)
				e.Ask(encode.Connect{ClientID: "dev"}).Send(scripted.Message(1, "t", "0")).Receive(connack)
			},
			"a counter that wraps": func(_ *scripted.Engine, c *scripted.Conn) {
				c.Publish("t", numbers(30, 5000)...).Publish("t", numbers(1000, 5000)...)
			},
			"a constant that is always in flight": func(_ *scripted.Engine, c *scripted.Conn) {
				c.Send(scripted.Message(99, "t", "on"))
				for id := uint16(100); id < 120; id++ {
					c.Send(scripted.Message(id, "t", "on")).Receive(encode.Packet{Type: decode.Puback, ID: id - 1})
				}
			},
			"a constant on connections that always break": func(e *scripted.Engine, c *scripted.Conn) {
				for range 12 {
					c.HangUp(rules.Client)
					c = e.Connect("dev").Publish("t", "on")
				}
			},
			"a reading again at QoS 0": func(_ *scripted.Engine, c *scripted.Conn) { qos0(c, "x", "x") },
		},
	} {
		for name, play := range plays {
			table, e := start(devices.Options{})
			play(e, e.Resume("dev", false).Publish("t", numbers(0, 30)...))
			topic := only(t, table, "dev").Topics[0]
			require.Equal(t, "t", topic.Topic)
			assert.Equal(t, want, topic.Payloads, name)
		}
	}
}

func TestTooLittleWasSeenToTell(t *testing.T) {
	table, e := start(devices.Options{})
	e.Connect("few").Publish("t", numbers(0, 19)...)
	burst(e.Open(rules.ConnInfo{MidStream: true}), slices.Concat(numbers(0, 40), numbers(0, 40))...)
	for _, name := range []string{"few", "192.0.2.10"} {
		assert.Equal(t, devices.Unknown, only(t, table, name).Topics[0].Payloads, name)
	}
}
