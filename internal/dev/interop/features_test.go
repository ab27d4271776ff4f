//go:build real

package interop

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

// features are legal uses of MQTT 5.
var features = map[string]func(*testing.T, string){
	"properties":    useEveryProperty,
	"aliases":       useTopicAliases,
	"subscriptions": useSubscriptionOptions,
	"shared":        useSharedSubscriptions,
	"retained":      useRetainedMessages,
	"will":          useWillAndTakeover,
	"flow":          useFlowControl,
	"odd-topics":    useOddTopics,
	"command-line":  useCommandLineClients,
}

func TestMQTT5FeaturesEarnNoCertainFinding(t *testing.T) {
	for broker, start := range brokers {
		for name, use := range features {
			t.Run(broker+"/"+name, func(t *testing.T) {
				proxy := startEnforcing(t, start(t))
				use(t, proxy.Addr)
				assertSpared(t, broker, proxy.Finish())
			})
		}
	}
}

// client5 is a Paho client on one connection.
type client5 struct {
	*paho.Client
	t       *testing.T
	connack *paho.Connack
	inbox   *testbed.Buffer
}

func connect5(t *testing.T, addr string, connect paho.Connect) client5 {
	c := client5{t: t, inbox: &testbed.Buffer{}}
	c.Client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(testbed.Local.Dial(t, addr)),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			c.inbox.AddLine("got " + string(r.Packet.Payload))
			return true, nil
		}},
	})
	connect.KeepAlive = 60
	var err error
	c.connack, err = c.Connect(t.Context(), &connect)
	require.NoError(t, err)
	return c
}

func fresh(id string) paho.Connect { return paho.Connect{ClientID: id, CleanStart: true} }

func (c client5) subscribe(id int, options ...paho.SubscribeOptions) {
	request := &paho.Subscribe{Subscriptions: options, Properties: &paho.SubscribeProperties{User: labels}}
	if id > 0 {
		request.Properties.SubscriptionIdentifier = &id
	}
	_, err := c.Subscribe(c.t.Context(), request)
	require.NoError(c.t, err)
}

func (c client5) publish(message paho.Publish, payload string) {
	message.Payload = []byte(payload)
	_, err := c.Publish(c.t.Context(), &message)
	require.NoError(c.t, err)
}

func (c client5) await(payload string, n int) {
	testbed.Await(c.t, fmt.Sprint(n, " of ", payload), func() bool { return strings.Count(c.inbox.String(), "got "+payload+"\n") >= n })
}

// leave disconnects, and waits until the connection has ended.
func (c client5) leave(disconnect paho.Disconnect) {
	require.NoError(c.t, c.Disconnect(&disconnect))
	<-c.Done()
}

var labels = paho.UserProperties{{Key: "site", Value: "Zürich"}, {Key: "site", Value: ""}, {Key: "", Value: "🌡"}}

func useEveryProperty(t *testing.T, addr string) {
	c := connect5(t, addr, paho.Connect{
		CleanStart: true, UsernameFlag: true, Username: "plant", PasswordFlag: true, Password: []byte{0, 0xff},
		Properties: &paho.ConnectProperties{
			SessionExpiryInterval: new(uint32(60)), ReceiveMaximum: new(uint16(10)), MaximumPacketSize: new(uint32(1 << 20)),
			RequestProblemInfo: true, RequestResponseInfo: true, User: labels,
		},
	})
	require.NotEmpty(t, c.connack.Properties.AssignedClientID)
	c.subscribe(268435455, paho.SubscribeOptions{Topic: "request/+", QoS: 2})
	for qos := range byte(3) {
		c.publish(paho.Publish{Topic: "request/1", QoS: qos, Properties: &paho.PublishProperties{
			PayloadFormat: new(byte(1)), MessageExpiry: new(uint32(60)), ContentType: "text/plain",
			ResponseTopic: "reply/1", CorrelationData: []byte{0, 1, 0xff}, User: labels,
		}}, "21 °C")
		c.publish(paho.Publish{Topic: "nobody/listens", QoS: qos}, "")
		c.publish(paho.Publish{Topic: "request/2", QoS: qos}, strings.Repeat("x", 200_000))
	}
	c.await("21 °C", 3)
	c.await(strings.Repeat("x", 200_000), 3)
	_, err := c.Unsubscribe(t.Context(), &paho.Unsubscribe{Topics: []string{"request/+", "never/subscribed"}, Properties: &paho.UnsubscribeProperties{User: labels}})
	require.NoError(t, err)
	c.leave(paho.Disconnect{Properties: &paho.DisconnectProperties{SessionExpiryInterval: new(uint32(0)), ReasonString: "done", User: labels}})
}

func useTopicAliases(t *testing.T, addr string) {
	connect := fresh("aliases")
	connect.Properties = &paho.ConnectProperties{TopicAliasMaximum: new(uint16(2)), RequestProblemInfo: true}
	c := connect5(t, addr, connect)
	c.subscribe(0, paho.SubscribeOptions{Topic: "alias/#", QoS: 1})
	topics := []string{"alias/a", "", "", "alias/b", "", "alias/c", "", "alias/a", ""}
	// Mosquitto only takes aliases, and mochi only gives them.
	highest := c.connack.Properties.TopicAliasMaximum
	for _, topic := range topics {
		if highest == nil {
			topic = cmp.Or(topic, "alias/a")
		}
		c.publish(paho.Publish{Topic: topic, QoS: 1, Properties: &paho.PublishProperties{TopicAlias: highest}}, "same")
	}
	c.await("same", len(topics))
	c.leave(paho.Disconnect{})
}

func useSubscriptionOptions(t *testing.T, addr string) {
	c, other := connect5(t, addr, fresh("subscriber")), connect5(t, addr, fresh("other"))
	c.subscribe(1, paho.SubscribeOptions{Topic: "plant/#", QoS: 0}, paho.SubscribeOptions{Topic: "quiet", QoS: 1, NoLocal: true})
	c.subscribe(2, paho.SubscribeOptions{Topic: "plant/+/level", QoS: 2, RetainAsPublished: true})
	c.subscribe(3, paho.SubscribeOptions{Topic: "plant/a/level", QoS: 1})
	for qos := range byte(3) {
		other.publish(paho.Publish{Topic: "plant/a/level", QoS: qos, Retain: true}, "overlap")
		c.publish(paho.Publish{Topic: "quiet", QoS: qos}, "own")
		other.publish(paho.Publish{Topic: "quiet", QoS: qos}, "other")
	}
	c.await("overlap", 3)
	c.await("other", 3)
	c.subscribe(4, paho.SubscribeOptions{Topic: "quiet", QoS: 0})
	other.publish(paho.Publish{Topic: "quiet", QoS: 2}, "downgraded")
	c.await("downgraded", 1)
	assert.NotContains(t, c.inbox.String(), "got own")
}

func useSharedSubscriptions(t *testing.T, addr string) {
	a, b := connect5(t, addr, fresh("worker-a")), connect5(t, addr, fresh("worker-b"))
	for _, worker := range []client5{a, b} {
		worker.subscribe(5, paho.SubscribeOptions{Topic: "$share/workers/jobs/#", QoS: 2})
	}
	const jobs = 12
	for i := range byte(jobs) {
		a.publish(paho.Publish{Topic: "jobs/paint", QoS: i % 3}, "job")
	}
	testbed.Await(t, "every job", func() bool { return strings.Count(a.inbox.String()+b.inbox.String(), "job") == jobs })
}

func useRetainedMessages(t *testing.T, addr string) {
	c := connect5(t, addr, fresh("retainer"))
	for handling := range byte(3) {
		topic := fmt.Sprint("kept/", handling)
		c.publish(paho.Publish{Topic: topic, QoS: 2, Retain: true, Properties: &paho.PublishProperties{User: labels}}, "kept")
		for range 2 {
			c.subscribe(0, paho.SubscribeOptions{Topic: topic, QoS: handling, RetainHandling: handling})
		}
		c.publish(paho.Publish{Topic: topic, QoS: 1, Retain: true}, "")
	}
	c.await("kept", 3)
	c.await("", 3)
}

func useWillAndTakeover(t *testing.T, addr string) {
	watcher := connect5(t, addr, fresh("watcher"))
	watcher.subscribe(0, paho.SubscribeOptions{Topic: "wills/#", QoS: 2})
	connect := fresh("mortal")
	connect.WillMessage = &paho.WillMessage{Topic: "wills/mortal", Payload: []byte("gone"), QoS: 2, Retain: true}
	connect.WillProperties = &paho.WillProperties{
		WillDelayInterval: new(uint32(0)), PayloadFormat: new(byte(1)), MessageExpiry: new(uint32(60)),
		ContentType: "text/plain", ResponseTopic: "reply", CorrelationData: []byte{1}, User: labels,
	}
	first := connect5(t, addr, connect)
	second := connect5(t, addr, connect)
	<-first.Done()
	watcher.await("gone", 1)
	second.leave(paho.Disconnect{ReasonCode: packets.DisconnectDisconnectWithWillMessage})
	watcher.await("gone", 2)
}

// useFlowControl queues messages for a session that returns with room for two in flight.
func useFlowControl(t *testing.T, addr string) {
	const queued = 30
	connect := paho.Connect{ClientID: "narrow", Properties: &paho.ConnectProperties{
		SessionExpiryInterval: new(uint32(60)), ReceiveMaximum: new(uint16(2)), MaximumPacketSize: new(uint32(100)),
	}}
	narrow := connect5(t, addr, connect)
	narrow.subscribe(0, paho.SubscribeOptions{Topic: "flow", QoS: 2})
	sender := connect5(t, addr, fresh("sender"))
	sender.publish(paho.Publish{Topic: "flow"}, strings.Repeat("too large ", 20))
	sender.publish(paho.Publish{Topic: "flow"}, "fits")
	narrow.await("fits", 1)
	narrow.leave(paho.Disconnect{})
	for i := range byte(queued) {
		sender.publish(paho.Publish{Topic: "flow", QoS: 1 + i%2}, "queued")
	}
	connect5(t, addr, connect).await("queued", queued)
}

func useOddTopics(t *testing.T, addr string) {
	c := connect5(t, addr, fresh("odd one/é"))
	c.subscribe(0, paho.SubscribeOptions{Topic: "#", QoS: 1}, paho.SubscribeOptions{Topic: "$SYS/#"}, paho.SubscribeOptions{Topic: "$own/+/+"})
	topics := []string{"/", "a//b/", " ", "温度/🌡", "\ufeffmark", "a/$b", strings.Repeat("long/", 100)}
	for _, topic := range topics {
		c.publish(paho.Publish{Topic: topic, QoS: 1}, "odd")
	}
	c.await("odd", len(topics))
}

func useCommandLineClients(t *testing.T, addr string) {
	common := "-V 5 -q 2 -h 127.0.0.1 -p " + testbed.Port(addr) + " -D connect user-property a b -D disconnect user-property c d "
	sub := testbed.Start(t, "stdbuf", strings.Fields("-oL "+testbed.Require(t, "mosquitto_sub")+" -d "+common+
		"-t cli/# -U old/# -C 3 --retain-as-published -D subscribe subscription-identifier 9 "+
		"-D connect request-problem-information 0 -D connect maximum-packet-size 500")...)
	sub.AwaitLog("received SUBACK")
	testbed.Run(t, "mosquitto_pub", strings.Fields(common+"-t cli/a -m x --repeat 3 -D publish correlation-data 7 "+
		"-D publish message-expiry-interval 9 --will-topic w --will-payload gone -D will will-delay-interval 5")...)
	assert.Zero(t, sub.Wait())
}

// Mosquitto announces limits in CONNACK, and refuses what its settings forbid.
func TestRestrictedMosquittoEarnsNoCertainFinding(t *testing.T) {
	acl := testbed.WriteFile(t, "acl", "topic readwrite open/#\n")
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{Config: "max_qos 1\nmax_topic_alias 0\nmax_keepalive 10\nmax_inflight_messages 2\n" +
		"max_packet_size 500\nretain_available false\nclientid_prefixes fleet-\nacl_file " + acl})
	proxy := startEnforcing(t, broker.Addr)

	c := connect5(t, proxy.Addr, fresh("fleet-1"))
	assert.EqualValues(t, 10, *c.connack.Properties.ServerKeepAlive)
	c.subscribe(0, paho.SubscribeOptions{Topic: "open/#", QoS: 2})
	for range 5 {
		c.publish(paho.Publish{Topic: "open/a", QoS: 1}, "allowed")
		_, err := c.Publish(t.Context(), &paho.Publish{Topic: "closed/a", QoS: 1})
		require.Error(t, err)
	}
	c.await("allowed", 5)
	c.leave(paho.Disconnect{})

	refusals := []string{"-V 31 -i stranger", "-V 311 -i stranger", "-V 5 -i stranger", "-V 5 -i fleet-2 -D connect authentication-method none"}
	for _, args := range refusals {
		pub := testbed.Start(t, "mosquitto_pub", strings.Fields("-h 127.0.0.1 -t open/a -m x -p "+testbed.Port(proxy.Addr)+" "+args)...)
		assert.NotZero(t, pub.Wait(), args)
	}
	assertSpared(t, "mosquitto", proxy.Finish())
}
