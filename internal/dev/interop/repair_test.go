//go:build real

package interop

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

func TestCopyIsDeliveredOnce(t *testing.T) {
	t.Parallel()
	findings := playStories(t, "",
		story{"complete", everyVariant, func(m *meter) {
			m.connect()
			m.publish(m.reading(7, "a"))
			m.publish(m.reading(8, "a"))
			m.expectDelivered("a")
		}},
		story{"unanswered", everyVariant, func(m *meter) {
			m.connect()
			m.send(m.reading(7, "a"), m.reading(8, "a"))
			m.expectAck(m.firstAck(), 7)
			m.expectAck(m.firstAck(), 8)
			m.release(7)
			m.release(8)
			m.expectDelivered("a")
		}},
		story{"unreleased", variants(everyVersion, 2), func(m *meter) {
			m.connect()
			m.start(m.reading(7, "a"))
			m.publish(m.reading(8, "a"))
			m.expectDelivered("a")
		}},
		story{"earlier", variants(sessionPresent, 2), func(m *meter) {
			m.connect()
			m.start(m.reading(7, "a"))
			m.reconnect()
			m.publish(m.reading(8, "a"))
			m.publish(m.reading(7, "b")) // The broker would take it for "a", had that not been released.
			m.expectDelivered("a", "b")
		}},
		story{"clean", everyVariant, func(m *meter) {
			m.hello.Clean = true
			m.connect()
			m.publishUnheard(m.reading(7, "a"))
			m.reconnect()
			m.publish(m.reading(1, "a"))
			m.expectDelivered("a")
		}},
		// An application has tried all through a long outage, and its library has kept every try. A ninth would end repair.
		story{"backlog", variants(sessionPresent, 1), func(m *meter) {
			m.connect()
			m.publishUnheard(m.reading(1, "a"))
			time.Sleep(linkDown)
			m.reconnect()
			var tries []encode.Packet
			for id := range uint16(8) {
				tries = append(tries, m.reading(2+id, "a"))
			}
			m.send(tries...)
			for _, p := range tries {
				m.expectAck(decode.Puback, p.ID)
			}
			m.expectDelivered("a")
		}},
		story{"unheard", variants(sessionPresent, 1), func(m *meter) {
			m.connect()
			m.publishUnheard(m.reading(7, "a"))
			m.publishUnheard(m.reading(8, "b"))
			m.reconnect()
			m.publish(m.reading(9, "a"))
			m.publish(m.reading(10, "b"))
			m.expectDelivered("a", "b")
		}},
	)
	for name, remedy := range map[string]string{"complete": "answered", "unreleased": "released", "earlier": "restored", "clean": "answered"} {
		assertDetail(t, findings, name, "repair", remedy)
	}
}

// assertDetail wants a detail in every finding about a story's copies, and at least one such finding.
func assertDetail(t *testing.T, findings []testbed.Finding, story, key string, value any) {
	t.Helper()
	findings = slices.DeleteFunc(slices.Clone(findings), func(f testbed.Finding) bool {
		return !strings.HasPrefix(f.ClientID, story+"-") || f.Details["original_packet_id"] == nil
	})
	assert.NotEmpty(t, findings, story)
	for _, f := range findings {
		assert.Equal(t, value, f.Details[key], f.Line)
	}
}

// Each of these would lose a message if the later PUBLISH were taken for a copy.
func TestWhatIsNoOriginal(t *testing.T) {
	t.Parallel()
	playStories(t, "",
		story{"counter", everyVariant, restartCounter},
		story{"reused-id", variants(everyVersion, 2), reuseIdentifier},
		story{"expired", variants(onlyV5, 1, 2), outliveExpiry},
		story{"retained", everyVariant, restoreRetained},
		story{"no-session", everyVariant, loseSession},
		story{"mqtt31", variants([]decode.Version{decode.V31}, 1, 2), func(m *meter) {
			m.connect()
			m.publishUnheard(m.reading(7, "a"))
			m.reconnect()
			m.publish(m.reading(8, "a"))
			m.expectDelivered("a", "a")
		}},
	)
}

func restartCounter(m *meter) {
	m.hello.Clean = true
	for range 2 {
		m.connect()
		m.publish(m.reading(1, "1"))
		m.publish(m.reading(2, "2"))
		m.drop()
	}
	m.connect()
	m.expectDelivered("1", "2", "1", "2")
}

// The broker keeps one message for an identifier, and its one PUBCOMP does not say which.
func reuseIdentifier(m *meter) {
	m.connect()
	m.start(m.reading(7, "a"))
	m.publishUnheard(m.reading(7, "b"))
	m.hello.Clean = true
	m.reconnect()
	m.publish(m.reading(8, "b"))
	m.publish(m.reading(9, "a"))
	assert.Subset(m.t, m.subscriber.delivered(m.topic), []string{"a", "b"})
	assert.Len(m.t, m.subscriber.delivered(m.topic), 3)
}

func outliveExpiry(m *meter) {
	const expiry = 3
	lifetime := encode.Number(decode.MessageExpiry, expiry)
	m.connect()
	m.publish(m.reading(7, "a", lifetime))
	m.publish(m.reading(8, "a", lifetime))
	m.expectDelivered("a")
	time.Sleep(expiry * time.Second)
	m.publish(m.reading(9, "a", lifetime))
	m.expectDelivered("a", "a")
}

func restoreRetained(m *meter) {
	m.hello.Clean, m.hello.Will = true, &encode.Will{Topic: m.topic, Payload: []byte("offline"), Retain: true}
	online := m.reading(7, "online")
	online.Retain = true
	m.connect()
	m.publishUnheard(online)
	m.reconnect()
	m.awaitDeliveries(2)
	online.ID++
	m.publish(online)
	m.expectDelivered("online", "offline", "online")
}

// A broker that has lost the session may have lost what it had acknowledged too.
func loseSession(m *meter) {
	m.connect()
	if m.qos == 1 {
		m.publishUnheard(m.reading(7, "a"))
	} else {
		m.start(m.reading(7, "a"))
	}
	m.drop()
	connectRaw(m.t, m.broker.Addr, m.version, m.hello).send(encode.Packet{Type: decode.Disconnect})
	m.broker.AwaitLog("Client " + m.hello.ClientID + " disconnected")
	require.Zero(m.t, m.connect().AckFlags)
	m.publish(m.reading(8, "a"))
	m.expectDelivered([]string{"a", "a"}[m.qos-1:]...)
	m.broker.AwaitLog(fmt.Sprintf("Received PUBLISH from %s (d0, q%d, r0, m8,", m.hello.ClientID, m.qos))
}

func TestRepairKeepsTheRestOfTheConversationRight(t *testing.T) {
	t.Parallel()
	findings := playStories(t, "",
		story{"alias", variants(onlyV5, 1, 2), mapAliasInACopy},
		story{"keep-alive", everyVariant, sendOnlyCopies},
		story{"large", everyVariant, func(m *meter) { sendLargeTwice(m, 200<<10, 1) }},
		story{"huge", variants(onlyV5, 2), func(m *meter) { sendLargeTwice(m, 2<<20, 2) }},
		story{"two-users", everyVariant, func(m *meter) {
			m.hello.Clean = true
			for i, user := range []string{"ann", "bob"} {
				m.hello.Username = &user
				m.connect()
				m.publishUnheard(m.reading(uint16(7+i), "a"))
				m.drop()
			}
			m.connect()
			m.expectDelivered("a", "a")
		}},
		story{"two-clients", everyVariant, func(m *meter) {
			for i := range uint16(2) {
				m.hello.ClientID += "x"
				m.connect()
				m.publish(m.reading(7+i, "a"))
			}
			m.expectDelivered("a", "a")
		}},
	)
	assertDetail(t, findings, "huge", "not_repaired", "too_large")
}

func mapAliasInACopy(m *meter) {
	alias := encode.Number(decode.TopicAlias, 1)
	m.connect()
	m.publishUnheard(m.reading(7, "a", alias))
	m.reconnect()
	m.publish(m.reading(8, "a", alias))
	for i, payload := range []string{"b", "c"} {
		next := m.reading(uint16(9+i), payload, alias)
		next.Topic = ""
		m.publish(next)
	}
	m.expectDelivered("a", "b", "c")
}

func sendOnlyCopies(m *meter) {
	m.hello.KeepAlive = 2
	m.connect()
	for id := range uint16(6) {
		m.publish(m.reading(1+id, "a"))
		time.Sleep(800 * time.Millisecond)
	}
	assert.Positive(m.t, m.logged("Received PINGREQ from "+m.hello.ClientID+"\n"))
	m.publish(m.reading(9, "b"))
	m.expectDelivered("a", "b")
}

func sendLargeTwice(m *meter, size, deliveries int) {
	payload := strings.Repeat("0123456789", size/10)
	m.connect()
	m.publish(m.reading(7, payload))
	m.publish(m.reading(8, payload))
	got := m.subscriber.delivered(m.topic)
	assert.True(m.t, slices.Equal(slices.Repeat([]string{payload}, deliveries), got), "%d messages came", len(got))
}

func TestRepairKeepsToTheBrokersLimits(t *testing.T) {
	t.Parallel()
	playStories(t, "max_inflight_messages 2\nmax_packet_size 200",
		story{"receive-max", variants(onlyV5, 2), fillReceiveMaximum},
		story{"packet-size", variants(onlyV5, 1, 2), fillPacketBehindAnAlias},
	)
}

func fillReceiveMaximum(m *meter) {
	exchange := func(id uint16, first, second string) {
		m.send(m.reading(id, first), m.reading(id+1, second))
		m.expectAck(decode.Pubrec, id)
		m.expectAck(decode.Pubrec, id+1)
	}
	m.connect()
	exchange(1, "a", "b")
	m.reconnect()
	for i, pair := range [][2]string{{"a", "b"}, {"c", "c"}, {"d", "e"}} {
		id := uint16(3 + 2*i)
		exchange(id, pair[0], pair[1])
		m.release(id)
		m.release(id + 1)
	}
	m.expectDelivered("a", "b", "c", "d", "e")
}

// The next packet has no room for the topic that the copy would have mapped.
func fillPacketBehindAnAlias(m *meter) {
	alias, full := encode.Number(decode.TopicAlias, 1), strings.Repeat("b", 180)
	m.connect()
	m.publish(m.reading(7, "a"))
	m.publish(m.reading(8, "a", alias))
	next := m.reading(9, full, alias)
	next.Topic = ""
	m.publish(next)
	m.ask(encode.Packet{Type: decode.Pingreq}, decode.Pingresp)
	assert.Equal(m.t, []string{"a", full}, slices.Compact(m.subscriber.delivered(m.topic)))
}

// The broker stands still until the device has gone and come back, so only the proxy sees the last ack.
func TestAcksThatOutliveTheirDeviceCount(t *testing.T) {
	t.Parallel()
	var turn sync.Mutex
	playStories(t, "", story{"dies", everyVariant, func(m *meter) {
		turn.Lock()
		defer turn.Unlock()
		m.hello.Clean = true
		m.connect()
		last := m.reading(7, "a")
		if m.qos == 2 {
			m.start(last)
			last = encode.Packet{Type: decode.Pubrel, ID: 7}
		}
		m.broker.Signal(syscall.SIGSTOP)
		defer m.broker.Signal(syscall.SIGCONT)
		m.send(last)
		m.Reset()
		m.dial()
		time.Sleep(100 * time.Millisecond) // Nothing tells that the proxies have passed it all on.
		m.broker.Signal(syscall.SIGCONT)
		m.Expect(decode.Connack)
		m.publish(m.reading(8, "a"))
		m.expectDelivered("a")
	}})
}

func TestRepairFollowsADeviceToAnotherNode(t *testing.T) {
	t.Parallel()
	redis := testbed.FreeAddr(t)
	testbed.Start(t, "redis-server", "--bind", "127.0.0.1", "--port", testbed.Port(redis), "--dir", t.TempDir(), "--save", "").
		AwaitLog("Ready to accept connections")
	broker := testbed.StartMosquitto(t, testbed.MosquittoOptions{})
	behind := testbed.StartProxy(t, testbed.ProxyOptions{Upstream: broker.Addr, Mode: "monitor"})
	var nodes [2]*testbed.Proxy
	for i := range nodes {
		nodes[i] = testbed.StartProxy(t, testbed.ProxyOptions{
			Upstream: behind.Addr, Mode: "repair", Args: []string{"--unique", uniqueTopics, "--store", "redis://" + redis},
		})
		nodes[i].AwaitLog("sharing sessions through the store")
	}
	subscriber := subscribe(t, broker.Addr)
	move := func(name string, v variant, clean bool, first func(*meter)) {
		t.Run(fmt.Sprintf("%s/%s/qos%d", name, v.version, v.qos), func(t *testing.T) {
			m := newMeter(t, name, v, nodes[0].Addr, broker, subscriber)
			m.hello.Clean = clean
			m.connect()
			first(m)
			time.Sleep(100 * time.Millisecond) // Nodes cannot order two connections that are closer than a round trip to the store.
			m.addr = nodes[1].Addr
			m.reconnect()
			m.publish(m.reading(8, "a"))
			m.publish(m.reading(7, "b"))
			m.expectDelivered("a", "b")
		})
	}
	unheard := func(m *meter) { m.publishUnheard(m.reading(7, "a")) }
	for _, v := range everyVariant {
		move("clean", v, true, unheard)
	}
	for _, v := range variants(sessionPresent, 1, 2) {
		move("complete", v, false, unheard)
	}
	for _, v := range variants(sessionPresent, 2) {
		move("unreleased", v, false, func(m *meter) { m.start(m.reading(7, "a")) })
	}
	assert.Empty(t, behind.Finish())
}
