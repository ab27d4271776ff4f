//go:build real

package condition_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// startRsyslog returns the config of a sink, and a function that waits for a finding of a rule to be logged.
func startRsyslog(t *testing.T) (sink string, await func(rule string) (line string)) {
	dir, addr := t.TempDir(), testbed.FreeAddr(t)
	out := filepath.Join(dir, "out")
	config := fmt.Sprintf("global(workDirectory=%q)\nmodule(load=\"imtcp\")\ninput(type=\"imtcp\" address=\"127.0.0.1\" port=%q)\naction(type=\"omfile\" file=%q)\n",
		dir, testbed.Port(addr), out)
	testbed.Start(t, "rsyslogd", "-n", "-f", testbed.WriteFile(t, "rsyslog.conf", config), "-i", filepath.Join(dir, "pid")).AwaitPort(testbed.Local, addr)
	return fmt.Sprintf("sinks: [{url: 'syslog+tcp://%s', format: cef}]\n", addr), func(rule string) (found string) {
		testbed.Await(t, rule+" in rsyslog", func() bool {
			content, _ := os.ReadFile(out)
			for line := range strings.Lines(string(content)) {
				if strings.Contains(line, "|"+rule+"|") && strings.HasSuffix(line, "\n") {
					found = line
				}
			}
			return found != ""
		})
		return found
	}
}

func TestEachRecipeFiresInRsyslog(t *testing.T) {
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{})
	sink, await := startRsyslog(t)
	for id, text := range readRecipes(t) {
		proxy := testbed.StartProxy(t, testbed.ProxyOptions{Upstream: broker.Addr, Config: text + sink})
		for _, packets := range append(recipes[id].good, recipes[id].bad...) {
			c := testbed.Dial(t, proxy.Addr)
			c.Connect(packets[0].Bytes())
			for _, p := range packets[1:] {
				if c.Send(p.Bytes()); p.Type == decode.Subscribe {
					c.Expect(decode.Suback)
				}
			}
			c.Send(encode.Packet{Type: decode.Disconnect}.Bytes())
			c.ExpectClose()
			c.Close()
		}
		assert.Contains(t, await(id), "src=127.0.0.1")
		findings := proxy.Finish()
		assert.Len(t, findings, len(recipes[id].bad), id)
		for _, f := range findings {
			assert.Equal(t, id, f.Rule)
		}
	}
}

func TestPasswordGuessesReachRsyslogAsOneFinding(t *testing.T) {
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{Config: "allow_anonymous false"})
	sink, await := startRsyslog(t)
	proxy := testbed.StartProxy(t, testbed.ProxyOptions{Upstream: broker.Addr, Config: sink})
	for i := range 50 {
		c := testbed.Dial(t, proxy.Addr)
		c.Send(login(new(fmt.Sprint("guess", i))).Bytes())
		require.NotZero(t, c.Expect(decode.Connack).ReasonCode)
		c.Close()
	}
	assert.NotContains(t, await("connect-refused"), "guess9")
	assert.Len(t, proxy.Finish(), 1)
}

func TestAForbiddenPublishNeverReachesASubscriber(t *testing.T) {
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{})
	proxy := testbed.StartProxy(t, testbed.ProxyOptions{
		Upstream: broker.Addr, Mode: "enforce", Config: readRecipes(t)["own-tree"] + "limits: {header_bytes: 1KiB}\n",
	})
	subscriber := testbed.Dial(t, broker.Addr)
	subscriber.Connect(connect("subscriber").Bytes())
	subscriber.Send(subscribes("#")[1].Bytes())
	subscriber.Expect(decode.Suback)

	const forbidden = "meters/other/valve"
	padding := []encode.Property{encode.User("pad", strings.Repeat("x", 2000))}
	v5 := func(packets ...encode.Packet) (data []byte) {
		for _, p := range packets {
			p.Version = decode.V5
			data = append(data, p.Bytes()...)
		}
		return data
	}
	withWill := func(properties []encode.Property) encode.Packet {
		p := connect("dev1")
		p.Connect.Will, p.Properties = &encode.Will{Topic: forbidden, Payload: []byte("x")}, properties
		return p
	}
	publish := func(topic string, size int, properties ...encode.Property) encode.Packet {
		return encode.Packet{Type: decode.Publish, Topic: topic, Payload: make([]byte, size), Properties: properties}
	}
	alias := encode.Number(decode.TopicAlias, 1)
	attempts := [][2][]byte{
		{v5(connect("dev1")), v5(publish(forbidden, 1))},
		{v5(connect("dev1")), v5(publish(forbidden, 1<<20))},
		{v5(connect("dev1")), v5(publish(forbidden, 1, alias), publish("", 1, alias))},
		{v5(connect("dev1")), v5(publish(forbidden, 1, padding...))},
		{v5(connect("dev1")), v5(publish(forbidden+strings.Repeat("/x", 2000), 1))},
		{v5(connect("other/valve")), v5(publish(forbidden, 1))},
		{nil, v5(connect("dev1"), publish(forbidden, 1))},
		{nil, v5(withWill(nil))},
		{nil, v5(withWill(padding))},
	}
	for i, attempt := range attempts {
		c := testbed.Dial(t, proxy.Addr)
		if attempt[0] != nil {
			c.Connect(attempt[0])
		}
		_, _ = c.Conn.Write(attempt[1]) // the kill may come first
		c.ExpectClose()
		c.Close()

		good, topic := testbed.Dial(t, proxy.Addr), fmt.Sprint("meters/dev1/", i)
		good.Connect(connect("dev1").Bytes())
		good.Send(publish(topic, 1).Bytes(), encode.Packet{Type: decode.Disconnect}.Bytes())
		require.Equal(t, topic, string(subscriber.Expect(decode.Publish).Topic))
		good.Close()
	}
	findings := proxy.Finish()
	assert.Len(t, findings, len(attempts))
	for _, f := range findings {
		assert.Equal(t, "own-tree kill", f.Rule+" "+f.Action)
	}
}
