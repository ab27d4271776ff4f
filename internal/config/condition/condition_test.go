package condition

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
	"github.com/mqttwarden/mqttwarden/rules"
)

var (
	testLists = map[string]*List{
		"known":   NewList([]string{"dev1", "dev2", "dev1"}),
		"offices": NewList([]string{"::1", "192.0.2.7/24"}),
		"trees":   NewList([]string{"a/#", "b/+"}),
	}
	testMoment = rules.Moment{Time: time.Unix(1_700_000_000, 0)}
)

func hello(clientID string) encode.Packet {
	return encode.Packet{Type: decode.Connect, Connect: encode.Connect{ClientID: clientID, Clean: true}}
}

func publish(topic string) encode.Packet { return encode.Packet{Type: decode.Publish, Topic: topic} }

func subscribe(filters ...string) encode.Packet {
	p := encode.Packet{Type: decode.Subscribe, ID: 1}
	for i, filter := range filters {
		p.Filters = append(p.Filters, encode.Filter{Filter: filter, Options: uint8(i % 3)})
	}
	return p
}

// evaluate returns what an expression makes of the last packet of an MQTT 5 conversation: "true", "false" or its error.
func evaluate(t *testing.T, expression string, packets ...encode.Packet) (result string) {
	t.Helper()
	senderOf := func(p encode.Packet) rules.Side {
		if p.Type == decode.Connack || p.Type == decode.Suback {
			return rules.Broker
		}
		return rules.Client
	}
	last := packets[len(packets)-1]
	when, err := Compile(expression, []decode.Type{last.Type}, testLists)
	require.NoError(t, err, expression)
	engine, err := rules.New(rules.Options{Limits: rules.Limits{HeaderBytes: 100_000}, Policy: rules.Policy{Custom: []rules.CustomRule{{
		ID: "test", Packets: []decode.Type{last.Type}, From: senderOf(last),
		When: func(v *rules.View) (bool, error) {
			selected, err := when(v)
			if result = fmt.Sprint(selected); err != nil {
				result = err.Error()
			}
			return false, nil
		},
	}}}})
	require.NoError(t, err)
	c := engine.Open(testMoment, rules.ConnInfo{ClientAddr: netip.MustParseAddrPort("[::ffff:192.0.2.10]:1"), Listener: "plant", TLS: true, Subject: "CN=dev1"})
	for _, p := range packets {
		p.Version = decode.V5
		c.Inspect(senderOf(p), testMoment, p.Bytes())
	}
	return result
}

func TestEveryNameHasItsValue(t *testing.T) {
	full := hello("dev1")
	full.Connect.Username, full.Connect.Password, full.Connect.KeepAlive = new("u"), new("p"), 30
	full.Connect.Will = &encode.Will{Topic: "gone", Payload: []byte("abc"), QoS: 1}
	message := encode.Packet{Type: decode.Publish, Topic: "a/b", QoS: 2, ID: 1, Retain: true, Payload: []byte("12345")}
	var all []string
	for expression, p := range map[string]encode.Packet{
		`client_id == "dev1" && username == "u" && has_username && has_password && has_will && clean && keep_alive == 30`:    message,
		`address == "192.0.2.10" && listener == "plant" && tls && subject == "CN=dev1" && version == "5.0"`:                  message,
		`packet == "PUBLISH" && size == 15 && topic == "a/b" && qos == 2 && retain && !dup && !is_will && payload_size == 5`: message,
		`filters == ["a", "#"] && shared && qos == 1`:                                                                        subscribe("a", "$share/g/#"),
		`will_topic == "gone"`:                         full,
		`session_present && code == 0 && codes == [0]`: {Type: decode.Connack, AckFlags: 1},
		`code == 0x87 && codes == [0x87, 1]`:           {Type: decode.Suback, ID: 1, Codes: []byte{0x87, 1}},

		`client_id in lists.known && !(username in lists.known) && size(lists.known) == 2`:                            message,
		`in_network(address, "192.0.2.0/24") && in_network(address, lists.offices) && !in_network(address, ["::/0"])`: message,
		`in_network(address, "::ffff:192.0.2.0/120") && !in_network(client_id, "0.0.0.0/0")`:                          message,
		`topic_level(topic, 1) == "b" && topic_level(topic, 2) == "" && topic_level(topic, -1) == ""`:                 message,
		`lists.trees.exists(tree, topic_matches(tree, topic)) && topic_overlaps("+/b", topic)`:                        message,
		`filters.filter(f, f != "").exists(f, topic_matches(f, "x/y")) && topic_matches(filters[0], "x/y")`:           subscribe("x/+"),
	} {
		assert.Equal(t, "true", evaluate(t, expression, full, p), expression)
		all = append(all, expression)
	}
	for name := range variables {
		assert.Regexp(t, `\b`+name+`\b`, strings.Join(all, " "))
	}
}

func TestANameFromTheWireNeverWidensAFilter(t *testing.T) {
	for _, expression := range []string{
		`topic_matches("m/" + client_id + "/#", topic)`,
		`topic_matches("m/" + (client_id + "/") + "#", topic)`,
		`topic_matches(tls ? "m/" + client_id + "/#" : "none", topic)`,
		`topic_matches("m/" + (username == "a/b" ? username : client_id) + "/#", topic)`,
		`topic_matches("m/" + client_id.lowerAscii().trim() + "/#", topic)`,
		`topic_matches("m/" + string(bytes(client_id)) + "/#", topic)`,
		`topic_matches("m/" + dyn(client_id) + "/#", topic)`,
		`topic_matches("m/" + client_id.split("-")[0] + "/#", topic)`,
		`topic_matches("m/" + {"id": client_id}.id + "/#", topic)`,
		`topic_matches("m/" + [client_id].map(n, n)[0] + "/#", topic)`,
		`topic_matches("m/%s/#".format([client_id]), topic)`,
		`topic_matches(["m", client_id, "#"].join("/"), topic)`,
		`topic_matches("m/{id}/#".replace("{id}", client_id), topic)`,
		`topic_matches({"": "m/"}[username] + client_id + "/#", topic)`,
		`[client_id, "x"].exists(n, n != "" && topic_matches("m/" + n + "/#", topic))`,
		`["x/#", "m/" + client_id + "/#"].exists(f, topic_matches(f, topic))`,
		`[client_id].exists(filters, topic_matches("m/" + filters + "/#", topic))`,
		`topic_overlaps("m/" + client_id + "/#", topic)`,
		`topic_overlaps("m/dev1/x", "m/" + client_id + "/#")`,
	} {
		assert.Equal(t, "true", evaluate(t, expression, hello("dev1"), publish("m/dev1/x")), expression)
		for _, name := range []string{"+", "#", "dev1/x", "dev1/+", "+/x", "dev2", ""} {
			assert.Equal(t, "false", evaluate(t, expression, hello(name), publish("m/dev1/x")), "%s for %q", expression, name)
		}
	}
	assert.Equal(t, "false", evaluate(t, `topic_matches(client_id, topic)`, hello("#"), publish("a")))
	assert.Equal(t, "false", evaluate(t, `topic_matches("m/" + client_id + "/#", topic)`, hello("+"), publish("m/+/x")))
}

// The reference lists the topics of each filter, among all of up to four levels.
func TestFiltersCompareAsTheirTopicsDo(t *testing.T) {
	extend := func(all []string, levels ...string) (longer []string) {
		for _, start := range all {
			for _, level := range levels {
				if !strings.HasSuffix(start, "#") {
					longer = append(longer, start+"/"+level)
				}
			}
		}
		return longer
	}
	topics, filters := []string{"a", "b", "c", "$s"}, []string{"a", "b", "$s", "+", "#"}
	for last := topics; strings.Count(last[0], "/") < 3; topics = append(topics, last...) {
		last = extend(last, "a", "", "c")
	}
	two := extend(filters, "a", "", "+", "#")
	filters = append(append(filters, two...), extend(two, "a", "+", "#")...)
	matches := func(filter, topic string) bool {
		want, got := strings.Split(filter, "/"), strings.Split(topic, "/")
		for i, level := range want {
			wild := (level == "#" || level == "+") && (i > 0 || topic[0] != '$')
			if level == "#" || i == len(got) || !wild && level != got[i] {
				return level == "#" && wild
			}
		}
		return len(want) == len(got)
	}
	for _, a := range filters {
		for _, topic := range topics {
			require.Equal(t, matches(a, topic), covers(a, topic), "%s, %s", a, topic)
		}
	}
	for _, a := range filters {
		for _, b := range filters {
			some, all := false, true
			for _, topic := range topics {
				if matches(b, topic) {
					some, all = some || covers(a, topic), all && covers(a, topic)
				}
			}
			require.Equal(t, some, overlaps(a, b), "%s overlaps %s", a, b)
			require.Equal(t, all, covers(a, b), "%s covers %s", a, b)
		}
	}
}

func TestAnUnknownFieldMattersOnlyIfItDecides(t *testing.T) {
	large := subscribe(strings.Repeat("x", 60_000), strings.Repeat("y", 60_000))
	for expression, want := range map[string]string{
		`"#" in filters`:                        rules.ErrUnknown.Error(),
		`qos > 0`:                               rules.ErrUnknown.Error(),
		`"#" in filters && client_id != "dev1"`: "false",
		`"#" in filters || size > 1000`:         "true",
	} {
		assert.Equal(t, want, evaluate(t, expression, hello("dev1"), large), expression)
	}
}

func TestALargePacketIsCheckedUpToTheLimit(t *testing.T) {
	many := subscribe(append(strings.Split(strings.Repeat("a ", 3000), " "), "#")...)
	assert.Equal(t, "true", evaluate(t, `filters.exists(f, topic_overlaps("secret", f))`, hello("dev1"), many))
	assert.Equal(t, "true", evaluate(t, `topic.endsWith("z")`, hello("dev1"), publish(strings.Repeat("a", 60_000)+"z")))
	assert.Contains(t, evaluate(t, `filters.exists(f, topic_matches("m/" + client_id, f))`, hello(strings.Repeat("d", 60_000)), many), "cost limit")
	assert.Contains(t, evaluate(t, `topic.contains(client_id)`, hello(strings.Repeat("d", 30_000)), publish(strings.Repeat("a", 60_000))), "cost limit")
	assert.Contains(t, evaluate(t, `filters[1] == "#"`, hello("dev1"), subscribe("a")), "index out of bounds")
}
