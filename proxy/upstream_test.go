package proxy

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/rules"
)

func TestUnreachableBrokerClosesTheDeviceAndTheProxyGoesOn(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce)
		addr := testbed.FreeAddr(t)
		r.listener.Upstream.URLs = []string{p.upstream + "://" + addr}
		r.start()
		const attempts = 2 * logBurst
		for range attempts {
			device := r.dial()
			device.send(cleanConnect)
			device.expectCut()
		}
		assert.EqualValues(t, attempts, r.stats().Unreachable)
		assert.False(t, r.stats().Upstreams[0].Up)
		assert.Contains(t, r.logged(), "refused")
		assert.Less(t, strings.Count(r.logged(), "cannot reach the broker"), attempts)

		r.broker = listenTCP(t, addr)
		r.session()
		assert.True(t, r.stats().Upstreams[0].Up)
		assert.Empty(t, r.found())
	})
}

func TestFailoverSparesAFailedBroker(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		up := &r.listener.Upstream
		up.URLs = append([]string{p.upstream + "://" + testbed.FreeAddr(t)}, up.URLs...)
		r.start().session()
		device, broker := r.session()
		pass(device, broker, cleanConnect)
		stats := r.stats().Upstreams
		assert.Equal(t, UpstreamStats{URL: up.URLs[0], Dials: 1, Failures: 1}, stats[0])
		assert.Equal(t, UpstreamStats{URL: up.URLs[1], Dials: 2, Up: true}, stats[1])
		assert.Equal(t, r.broker.Addr().String(), r.found()[0].BrokerAddr.String())
	})
}

func TestSessionFollowsAFailover(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.setWait(10 * time.Millisecond)
		first, second := listenTCP(t, testbed.FreeAddr(t)), r.broker
		r.broker, r.listener.Upstream.URLs = first, []string{first.Addr().String(), second.Addr().String()}
		r.start().leaveUnacked()
		require.NoError(t, first.Close())
		r.broker = second
		device, broker := r.connect(lastingConnect, resumedConnack)
		pass(device, broker, reading(8, true))
		r.await("the finding", func() bool { return len(r.found()) > 0 })
		assert.Equal(t, []string{"resend-new-id"}, r.foundRules())
		assert.Equal(t, rules.Certain, r.found()[0].Confidence)
	})
}

func TestSessionIsFollowedToAnotherAddressAsASuspicion(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Enforce)
		r.setWait(10 * time.Millisecond)
		second := listenTCP(t, "127.0.0.1:0")
		r.config.Listeners = append(r.config.Listeners, Listener{URL: "127.0.0.1:0", Upstream: Upstream{URLs: []string{second.Addr().String()}}})
		r.start().leaveUnacked()
		r.broker, r.dialled = second, 1
		device, broker := r.connect(lastingConnect, resumedConnack)
		pass(device, broker, reading(8, true))
		r.await("the finding", func() bool { return len(r.found()) > 0 })
		assert.Equal(t, []string{"resend-new-id"}, r.foundRules())
		assert.Equal(t, rules.Suspected, r.found()[0].Confidence)
	})
}

func TestOnlyALoneAddressLeavesTheBrokerUnnamed(t *testing.T) {
	for want, config := range map[string]Upstream{
		"":            {URLs: []string{"127.0.0.1:1"}},
		"127.0.0.1:1": {URLs: []string{"127.0.0.1:1", "127.0.0.2:1"}},
		"broker:1":    {URLs: []string{"broker:1"}},
		"plant":       {URLs: []string{"127.0.0.1:1"}, BrokerName: "plant"},
	} {
		u, err := newUpstream(config)
		require.NoError(t, err)
		assert.Equal(t, want, u.name)
	}
}

func TestSessionsAreNotFollowedWhereThereIsOneAddress(t *testing.T) {
	r := newRig(t, loopPath, rules.Monitor).start()
	assert.Equal(t, r.broker.Addr().String(), r.server.listeners[0].upstream.name)
}

func TestOneConnectionRetriesAFailedBroker(t *testing.T) {
	u, err := newUpstream(Upstream{URLs: []string{"a:1", "b:1"}})
	require.NoError(t, err)
	a, b := u.brokers[0], u.brokers[1]
	a.retryAt.Store(int64(retryDelay))
	assert.Equal(t, []*broker{b, a}, u.order(retryDelay-1))
	assert.Equal(t, []*broker{a, b}, u.order(retryDelay))
	assert.Equal(t, []*broker{b, a}, u.order(retryDelay+1))
}

func TestBrokerByName(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.listener.Upstream.URLs = []string{p.upstream + "://localhost:" + testbed.Port(r.broker.Addr().String())}
		r.start().session()
		r.session()
		assert.Equal(t, r.broker.Addr().String(), r.server.Connections(0)[0].BrokerAddr.String())
		assert.Zero(t, r.stats().Upstreams[0].Failures)
	})
}

func TestIPv6(t *testing.T) {
	if _, err := newUpstream(Upstream{SourceAddrs: []netip.Addr{netip.IPv6Loopback()}}); err != nil {
		t.Skip(err)
	}
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.broker = listenTCP(t, "[::1]:0")
		r.listener.URL, r.listener.Upstream.URLs = p.listen+"://[::1]:0", []string{p.upstream + "://" + r.broker.Addr().String()}
		device, _ := r.start().session()
		assert.Equal(t, device.tcp.LocalAddr().String(), r.server.Connections(0)[0].ClientAddr.String())
	})
}

func TestBrokerThatNeverEndsItsHandshakeTimesOut(t *testing.T) {
	onPaths(t, onBothTransports(tlsPath, wsPath), func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.config.Limits.DialTimeout = 30 * time.Millisecond
		device := r.start().dial()
		device.send(cleanConnect)
		device.expectCut()
		assert.Contains(t, r.logged(), "timeout")
	})
}

func TestLimitsOnConnections(t *testing.T) {
	onPaths(t, plainPaths, func(t *testing.T, p path) {
		for name, limits := range map[string]Limits{"connections": {Connections: 2}, "connections_per_address": {ConnectionsPerAddress: 2}} {
			r := newRig(t, p, rules.Monitor)
			r.config.Limits = limits
			device, broker := r.start().session()
			r.session()
			r.dial().expectCut()
			r.awaitLog(`"limit":"` + name + `"`)
			assert.EqualValues(t, 1, r.server.Stats().LimitsReached[name])
			device.finish()
			broker.finish()
			r.awaitOpen(1)
			r.session()
		}
	})
}

func TestAnIPv6NetworkCountsAsOneAddress(t *testing.T) {
	var counts addressCounts
	assert.True(t, counts.take(netip.MustParseAddr("2001:db8::1"), 1))
	assert.False(t, counts.take(netip.MustParseAddr("2001:db8::2"), 1))
	assert.True(t, counts.take(netip.MustParseAddr("2001:db8:0:1::1"), 1))
}

func TestSilentClientTimesOut(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor)
		r.config.Limits.ConnectTimeout = 10 * time.Millisecond
		r.start().dialTCP().expectCut()
		assert.EqualValues(t, 1, r.server.Stats().LimitsReached["connect_timeout"])
	})
}

func TestConnectTimeoutEndsWithTheFirstPacket(t *testing.T) {
	onPaths(t, allPaths, func(t *testing.T, p path) {
		r := newRig(t, p, rules.Monitor).start()
		slow := r.dial()
		slow.send(cleanConnect[:5])
		r.accept()
		r.letTimeRunOut(r.server.limits.ConnectTimeout)
		slow.expectCut()
		r.awaitOpen(0)

		device, broker := r.session()
		r.letTimeRunOut(r.server.limits.ConnectTimeout)
		pass(device, broker, ping)
		assert.EqualValues(t, 1, r.server.Stats().LimitsReached["connect_timeout"])
		assert.Empty(t, r.found(), "our limit is not the device's fault")
	})
}

func TestRepeatedWarningsAreCounted(t *testing.T) {
	var log throttledLog
	now, written := time.Now(), 0
	for range 100 {
		if _, allowed := log.allow("one", now); allowed {
			written++
		}
	}
	assert.Equal(t, logBurst, written)
	_, allowed := log.allow("another", now)
	assert.True(t, allowed)
	suppressed, allowed := log.allow("one", now.Add(logPeriod))
	assert.True(t, allowed)
	assert.Equal(t, 100-logBurst, suppressed)
	assert.Equal(t, `"a\x1b[2J\u202e"`, printable("a\x1b[2J\u202e"))
	assert.Equal(t, strings.Repeat("a", rules.MaxText)+"…", printable(strings.Repeat("a", 30_000)))
}
