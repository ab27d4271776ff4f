//go:build real

package interop

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

// meter is a scripted device on a unique topic. Every answer must be the next packet that it reads.
type meter struct {
	rawClient
	t          *testing.T
	subscriber *subscriber
	broker     *testbed.Mosquitto
	// addr is where it dials, and hello what it says there.
	addr  string
	hello encode.Connect
	topic string
	qos   uint8
	// unheard counts the bytes that this connection has lost.
	unheard int
}

// variant is the version and QoS of a meter.
type variant struct {
	version decode.Version
	qos     uint8
}

func variants(versions []decode.Version, levels ...uint8) (all []variant) {
	for _, version := range versions {
		for _, qos := range levels {
			all = append(all, variant{version, qos})
		}
	}
	return all
}

var (
	everyVariant = variants(everyVersion, 1, 2)
	// sessionPresent lists the versions whose CONNACK says whether a session still exists.
	sessionPresent = []decode.Version{decode.V311, decode.V5}
	onlyV5         = []decode.Version{decode.V5}
)

func newMeter(t *testing.T, name string, v variant, addr string, broker *testbed.Mosquitto, s *subscriber) *meter {
	id := fmt.Sprintf("%s-v%dq%d", name, v.version, v.qos)
	return &meter{
		rawClient: rawClient{version: v.version}, t: t, subscriber: s, broker: broker,
		addr: addr, hello: encode.Connect{ClientID: id}, topic: "meters/" + id, qos: v.qos,
	}
}

// story is what a meter does, in each of some variants.
type story struct {
	// name is short, since MQTT 3.1 allows a client identifier of 23 characters.
	name     string
	variants []variant
	play     func(*meter)
}

// playStories plays all at once through one repairing proxy, and returns its findings.
func playStories(t *testing.T, brokerConfig string, stories ...story) []testbed.Finding {
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{Config: "log_type all\n" + brokerConfig})
	c := newChain(t, broker.Addr, "repair")
	var group sync.WaitGroup
	for _, s := range stories {
		for _, v := range s.variants {
			group.Go(func() {
				t.Run(fmt.Sprintf("%s/%s/qos%d", s.name, v.version, v.qos), func(t *testing.T) {
					s.play(newMeter(t, s.name, v, c.proxy.Addr, broker, c.subscriber))
				})
			})
		}
	}
	group.Wait()
	front, own, behind := c.finish()
	assertProxyCausedNothing(t, front, behind)
	return own
}

// dial sends CONNECT, and does not wait for the answer.
func (m *meter) dial() {
	m.Client, m.unheard = testbed.Dial(m.t, m.addr), 0
	p := encode.Packet{Type: decode.Connect, Connect: m.hello}
	if !m.hello.Clean {
		p.Properties = []encode.Property{encode.Number(decode.SessionExpiry, 300)}
	}
	m.send(p)
}

func (m *meter) connect() testbed.Packet {
	m.dial()
	connack := m.Expect(decode.Connack)
	require.Zero(m.t, connack.ReasonCode)
	return connack
}

// drop resets the connection, and waits until the broker has noticed.
func (m *meter) drop() {
	closed := "Client " + m.hello.ClientID + " closed its connection"
	before := m.logged(closed)
	m.Reset()
	m.broker.AwaitLogCount(closed, before+1)
}

func (m *meter) reconnect() {
	m.drop()
	m.connect()
}

func (m *meter) logged(text string) int { return strings.Count(m.broker.Output(), text) }

func (m *meter) reading(id uint16, payload string, properties ...encode.Property) encode.Packet {
	return encode.Packet{Type: decode.Publish, QoS: m.qos, ID: id, Topic: m.topic, Payload: []byte(payload), Properties: properties}
}

func (m *meter) expectAck(kind decode.Type, id uint16) {
	m.t.Helper()
	ack := m.Expect(kind)
	require.Equal(m.t, []any{id, uint8(0)}, []any{ack.ID, ack.ReasonCode}, kind)
}

func (m *meter) firstAck() decode.Type { return []decode.Type{decode.Puback, decode.Pubrec}[m.qos-1] }

// start takes a message as far as its PUBACK or PUBREC.
func (m *meter) start(p encode.Packet) {
	m.t.Helper()
	m.send(p)
	m.expectAck(m.firstAck(), p.ID)
}

func (m *meter) release(id uint16) {
	m.t.Helper()
	if m.qos == 2 {
		m.send(encode.Packet{Type: decode.Pubrel, ID: id})
		m.expectAck(decode.Pubcomp, id)
	}
}

func (m *meter) publish(p encode.Packet) {
	m.t.Helper()
	m.start(p)
	m.release(p.ID)
}

// publishUnheard has the broker complete a message whose last ack the link loses, with all behind it.
func (m *meter) publishUnheard(p encode.Packet) {
	last := p
	if m.qos == 2 {
		m.start(p)
		last = encode.Packet{Type: decode.Pubrel, ID: p.ID}
	}
	before := len(m.subscriber.got(m.topic))
	require.NoError(m.t, testbed.Deafen(m.Conn))
	m.send(last)
	m.awaitDeliveries(before + 1)
	const ackSize = 4
	m.unheard += ackSize
	testbed.Await(m.t, "the proxy to write the ack", func() bool { return m.sendQueueOfProxy() >= m.unheard })
}

func (m *meter) sendQueueOfProxy() int {
	var received, sent int
	socket := testbed.Run(m.t, "ss", "-Htn", "state", "established", "src", m.Conn.RemoteAddr().String(), "dst", m.Conn.LocalAddr().String())
	_, err := fmt.Sscan(socket, &received, &sent)
	require.NoError(m.t, err)
	return sent
}

func (m *meter) awaitDeliveries(n int) {
	testbed.Await(m.t, "a message to reach the subscriber", func() bool { return len(m.subscriber.got(m.topic)) >= n })
}

// expectDelivered also wants the connection to be alive, with no answer to spare.
func (m *meter) expectDelivered(payloads ...string) {
	m.t.Helper()
	m.ask(encode.Packet{Type: decode.Pingreq}, decode.Pingresp)
	assert.Equal(m.t, payloads, m.subscriber.delivered(m.topic))
}
