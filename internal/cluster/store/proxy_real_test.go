//go:build real && unix

package store

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/wire/encode"
)

const (
	payload  = "payload-7f3a"
	password = "password-91c2"
)

// fleet is real proxies with a real store, in front of a broker that the test plays.
type fleet struct {
	t      *testing.T
	redis  *server
	broker net.Listener
}

type proxy struct {
	*testbed.Proxy
	*fleet
	admin string
}

func newFleet(t *testing.T) *fleet {
	t.Parallel()
	return &fleet{t, startRedis(t, testbed.FreeAddr(t)), testbed.Local.Listen(t, "127.0.0.1:0")}
}

func (f *fleet) startProxy() *proxy {
	admin := testbed.FreeAddr(f.t)
	return &proxy{testbed.StartProxy(f.t, testbed.ProxyOptions{
		Upstream: f.broker.Addr().String(), Mode: "enforce", Args: []string{"--store", f.redis.url(), "--admin", admin},
	}), f, admin}
}

func (p *proxy) awaitMetric(line string) {
	testbed.Await(p.t, line, func() bool {
		response, err := http.Get("http://" + p.admin + "/metrics")
		require.NoError(p.t, err)
		defer func() { _ = response.Body.Close() }()
		text, err := io.ReadAll(response.Body)
		require.NoError(p.t, err)
		return strings.Contains(string(text), "\nmqttwarden_store_"+line+"\n")
	})
}

type conversation struct{ device, broker *testbed.Client }

func (p *proxy) connect(present uint8) conversation {
	device := testbed.Dial(p.t, p.Addr)
	connect := encode.Connect{ClientID: "dev1", Username: new("plant"), Password: new(password)}
	device.Send(encode.Packet{Type: decode.Connect, Connect: connect}.Bytes())
	conn, err := p.broker.Accept()
	require.NoError(p.t, err)
	broker := testbed.NewClient(p.t, conn)
	broker.Expect(decode.Connect)
	broker.Send(encode.Packet{Type: decode.Connack, AckFlags: present}.Bytes())
	device.Expect(decode.Connack)
	return conversation{device, broker}
}

func publish(id uint16, dup bool) []byte {
	return encode.Packet{Type: decode.Publish, QoS: 1, ID: id, Dup: dup, Topic: "a/b", Payload: []byte(payload)}.Bytes()
}

func (c conversation) pass(packet []byte) {
	c.device.Send(packet)
	c.broker.Expect(decode.Publish)
}

func (c conversation) close() {
	c.device.Close()
	c.broker.ExpectClose()
	c.broker.Close()
}

// leaveOwed starts the session, and publishes message 7 with no answer.
func (p *proxy) leaveOwed() conversation {
	c := p.connect(0)
	c.pass(publish(7, false))
	// Nodes know the store's clock only to within a round trip, and cannot order two claims that are closer than that.
	time.Sleep(250 * time.Millisecond)
	return c
}

func (p *proxy) expectKill() {
	c := p.connect(1)
	c.device.Send(publish(8, true))
	finding := p.AwaitFinding("resend-new-id", "dev1")
	require.Equal(p.t, "certain", finding.Confidence)
	assert.EqualValues(p.t, 7, finding.Details["original_packet_id"])
	c.device.ExpectClose()
}

func TestARenumberingOnAnotherNodeIsCertain(t *testing.T) {
	f := newFleet(t)
	a, b := f.startProxy(), f.startProxy()
	a.leaveOwed().close()
	b.expectKill()

	for _, key := range strings.Fields(f.redis.cli("keys", "*:session:*")) {
		stored := key + f.redis.cli("hgetall", key)
		assert.Contains(t, stored, "record")
		assert.NotContains(t, stored, payload)
		assert.NotContains(t, stored, password)
	}
	assert.Equal(t, "2", f.redis.cli("dbsize"))
}

func TestARenumberingAfterARestartIsCertain(t *testing.T) {
	f := newFleet(t)
	before := f.startProxy()
	before.leaveOwed().close()
	assert.Empty(t, before.Finish())
	f.startProxy().expectKill()
}

func TestARecordThatMayBeStaleKillsNobody(t *testing.T) {
	for _, crash := range []bool{false, true} {
		t.Run(fmt.Sprint("crash=", crash), func(t *testing.T) {
			f := newFleet(t)
			a, b := f.startProxy(), f.startProxy()
			a.leaveOwed().close()
			a.awaitMetric(`records_total{result="written"} 1`)
			// The store never hears what becomes of message 7 on this connection.
			a.connect(1).pass(publish(7, true))
			if crash {
				a.Kill()
			}
			c := b.connect(1)
			c.pass(publish(8, true))
			assert.Equal(t, "suspected", b.AwaitFinding("resend-new-id", "dev1").Confidence)
			c.pass(publish(7, true))
		})
	}
}

func TestAStalledOrDeadStoreHoldsNothingUp(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			f := newFleet(t)
			a, b := f.startProxy(), f.startProxy()
			a.leaveOwed().close()
			a.awaitMetric(`records_total{result="written"} 1`)
			f.redis.Signal(signal)
			defer f.redis.Kill()

			c := b.connect(1)
			c.pass(publish(8, true))
			b.awaitMetric("up 0")
			c.pass(publish(7, true))
			c.close()
			late := f.startProxy()
			late.connect(1).pass(publish(9, true))
			for _, finding := range append(b.Finish(), late.Finish()...) {
				assert.Equal(t, "suspected", finding.Confidence, finding.Line)
			}
		})
	}
}

func TestAVerdictThatWaitsForAStalledStoreIsWrittenAtShutdown(t *testing.T) {
	f := newFleet(t)
	a := f.startProxy()
	a.leaveOwed().close()
	a.awaitMetric(`records_total{result="written"} 1`)
	f.redis.Signal(syscall.SIGSTOP)
	defer f.redis.Kill()

	c := a.connect(1)
	c.pass(publish(8, true))
	c.close()
	findings := a.Finish()
	require.Len(t, findings, 1)
	assert.Equal(t, "resend-new-id", findings[0].Rule)
}

func TestAFailedStartSignsOff(t *testing.T) {
	f := newFleet(t)
	busy := f.broker.Addr().String()
	failed := testbed.Start(t, testbed.Binary(t), "proxy", "--listen", busy, "--upstream", testbed.FreeAddr(t), "--store", f.redis.url())
	require.NotZero(t, failed.Wait())
	require.Contains(t, failed.Output(), "sharing sessions")
	next := f.startProxy()
	next.AwaitLog("started")
	assert.NotContains(t, next.Output(), "without signing off")
}
